"""The Jinja environment, and the pages rendered through it."""

import base64
import re
from functools import cached_property, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import tomli_w

from auditor.errors import InputError
from auditor.modalities.nouns import IMAGE
from auditor.policy.limits import Limits
from auditor.record import MIN_CLEAR, MIN_TESTED, Record
from auditor.record.base import MIN_SHOWN
from auditor.record.header import Header
from auditor.record.trail import Trail
from auditor.report import changes, charts, clauses, formats, pdf
from auditor.report.exports import markdown
from auditor.report.pdf import Printer
from auditor.report.summary import summarise
from auditor.tasks import recorded_task


def environment(overrides: Path | None = None) -> jinja2.Environment:
    """A file in `overrides` replaces the template of its name, and can extend "default/NAME"."""
    if overrides and not overrides.is_dir():
        raise InputError(f"{overrides} is not a folder of templates.")
    default = jinja2.FileSystemLoader(str(files("auditor.templates")))
    own = [jinja2.FileSystemLoader(overrides, encoding="utf-8-sig")] if overrides else []
    env = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*own, default, jinja2.PrefixLoader({"default": default})]),
        autoescape=lambda name: not (name or "").endswith(".md"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    names = (
        "number",
        "percent",
        "points",
        "p_value",
        "ratio",
        "metric_value",
        "gap",
        "listing",
        "other_side",
    )
    env.filters |= {name: getattr(formats, name) for name in names}
    env.filters |= {
        "counted": formats.count,
        "markdown": markdown,
        "toml": _toml,
        "base64": lambda data: base64.b64encode(data).decode(),
    }
    env.globals |= {
        "changes": changes,
        "charts": charts,
        "CAUSES": formats.CAUSES,
        "METRICS": formats.METRICS,
        "MIN_TESTED": MIN_TESTED,
        "MIN_CLEAR": MIN_CLEAR,
        "MIN_SHOWN": MIN_SHOWN,
    }
    for name in own[0].list_templates() if own else []:
        if name.endswith((".html", ".css", ".md")):
            try:
                env.get_template(name)
            except (jinja2.TemplateSyntaxError, UnicodeError) as error:
                line = getattr(error, "lineno", 1)
                raise InputError(f"The template {name} fails at line {line}: {error}") from None
    return env


def _toml(settings: dict[str, Any]) -> str:
    """With each list on one line, since a thousand class names would otherwise take ten pages."""
    text = re.sub(r"(?<=\[)\n {4}|,\n(?=\])", "", tomli_w.dumps(settings))
    return text.replace(",\n    ", ", ")


class Pages:
    """Renders templates inside the frame that every document shares."""

    def __init__(self, header: Header, overrides: Path | None = None, **variables: Any) -> None:
        self._env, self._overridden = environment(overrides), overrides is not None
        self._env.globals |= {"header": header, "noun": IMAGE, **variables}

    @cached_property
    def printer(self) -> Printer:
        return Printer()

    def render(self, name: str, *, pdf: bool = False, **context: Any) -> str:
        try:
            return self._env.get_template(name).render(pdf=pdf, **context)
        except jinja2.TemplateError as error:
            if not self._overridden:
                raise
            raise InputError(f"{name} failed with your templates: {error}") from None


class AuditPages(Pages):
    """Renders the pages of one audit."""

    def __init__(
        self, record: Record, overrides: Path | None = None, trail: Trail | None = None
    ) -> None:
        trail, task = trail or Trail(), recorded_task(record.model)
        self.summary = summarise(record, trail)
        evidence = clauses.evidence(record, trail, pdf.available())
        super().__init__(
            record.header,
            overrides,
            record=record,
            review=trail.review,
            signatures=trail.signatures,
            summary=self.summary,
            scale=self.summary.scale,
            task=task,
            limits=partial(Limits.of, record.policy, task.continuous),
            evidence=evidence,
        )
        self._env.globals["clause_maps"] = clauses.clause_maps(self._env, evidence)
