"""Sets up Jinja, and renders the templates with the variables that they need."""

import base64
import re
from collections.abc import Callable
from functools import cached_property, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import tomli_w

from auditor.errors import InputError
from auditor.policy.limits import Limits
from auditor.record import MIN_CLEAR, MIN_TESTED, Record
from auditor.record.base import MIN_SHOWN
from auditor.record.header import Header
from auditor.record.trail import Trail
from auditor.report import (
    changes,
    charts,
    clauses,
    columns,
    error_curves,
    formats,
    own_photos,
    page_one,
    pdf,
    phrases,
    terms,
    verification,
)
from auditor.report.body import Body
from auditor.report.pdf import Printer
from auditor.report.rules import rule_of
from auditor.report.summary import summarise
from auditor.report.template_cache import template_cache
from auditor.tasks import recorded_task


def _toml(settings: dict[str, Any]) -> str:
    """Format settings as TOML with each list on one line, or 1,000 classes would fill ten pages."""
    text = re.sub(r"(?<=\[)\n {4}|,\n(?=\])", "", tomli_w.dumps(settings))
    return text.replace(",\n    ", ", ")


FILTERS: dict[str, Callable[..., str]] = {
    "number": formats.number,
    "percent": formats.percent,
    "points": formats.points,
    "p_value": formats.p_value,
    "ratio": formats.ratio,
    "metric_value": formats.metric_value,
    "gap": formats.gap,
    "small_rate": formats.small_rate,
    "multiple": formats.multiple,
    "label": formats.label,
    "plain_name": formats.plain_name,
    "listing": formats.listing,
    "other_side": formats.other_side,
    "counted": formats.count,
    "counted_inputs": formats.count_inputs,
    "clip": page_one.clip,
    "markdown": formats.escape_markdown,
    "toml": _toml,
    "base64": lambda data: base64.b64encode(data).decode(),
}
GLOBALS = {
    "changes": changes,
    "charts": charts,
    "columns": columns,
    "phrases": phrases,
    "error_curves": error_curves,
    "own_photos": own_photos,
    "verification": verification,
    "page_one": page_one,
    "terms": terms,
    "CAUSES": formats.CAUSES,
    "METRICS": formats.METRICS,
    "MIN_TESTED": MIN_TESTED,
    "MIN_CLEAR": MIN_CLEAR,
    "MIN_SHOWN": MIN_SHOWN,
}


def environment(overrides: Path | None = None) -> jinja2.Environment:
    """Build the Jinja environment, raising InputError if one of the user's templates is broken.

    A file in `overrides` replaces the template of its name, which remains as "default/NAME".
    """
    if overrides and not overrides.is_dir():
        raise InputError(f"{overrides} is not a folder of templates.")
    shipped = Path(str(files("auditor.templates")))
    default = jinja2.FileSystemLoader(shipped)
    custom = [jinja2.FileSystemLoader(overrides, encoding="utf-8-sig")] if overrides else []
    env = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*custom, default, jinja2.PrefixLoader({"default": default})]),
        autoescape=lambda name: not (name or "").endswith(".md"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        bytecode_cache=template_cache(shipped),
    )
    env.filters |= FILTERS
    env.globals |= GLOBALS
    for loader in custom:
        _check_syntax(env, loader.list_templates())
    return env


def _check_syntax(env: jinja2.Environment, names: list[str]) -> None:
    for name in names:
        if name.endswith((".html", ".css", ".md")):
            try:
                env.get_template(name)
            except (jinja2.TemplateSyntaxError, UnicodeError) as error:
                line = getattr(error, "lineno", 1)
                raise InputError(f"The template {name} fails at line {line}: {error}") from None


class Pages:
    """Renders templates inside the frame that every document shares.

    Every template gets `header`, `noun` (what to call the model's inputs) and `variables`.
    """

    def __init__(self, header: Header, overrides: Path | None = None, **variables: Any) -> None:
        self._env, self._overridden = environment(overrides), overrides is not None
        self._env.globals |= {"header": header, "noun": formats.input_noun(header), **variables}

    @cached_property
    def printer(self) -> Printer:
        return Printer()

    def render(self, name: str, *, pdf: bool = False, **context: Any) -> str:
        """Render one template. With `pdf`, it is laid out for print."""
        try:
            return self._env.get_template(name).render(pdf=pdf, **context)
        except jinja2.TemplateError as error:
            if not self._overridden:
                raise
            raise InputError(f"{name} failed with your templates: {error}") from None


class AuditPages(Pages):
    """Renders the pages of one audit.

    Besides the record, its summary and the `body`, templates get the `rule` that gave the verdicts,
    and `by_decisions`, which says whether concept findings have rates and rank gaps.
    """

    def __init__(
        self, record: Record, overrides: Path | None = None, trail: Trail | None = None
    ) -> None:
        trail, task, rule = trail or Trail(), recorded_task(record.model), rule_of(record)
        self._record, self.summary = record, summarise(record, trail)
        evidence = clauses.available_evidence(record, trail, pdf.available())
        super().__init__(
            record.header,
            overrides,
            record=record,
            review=trail.review,
            signatures=trail.signatures,
            summary=self.summary,
            scale=self.summary.scale,
            task=task,
            rule=rule,
            by_decisions=rule.compares_decisions and not task.continuous,
            limits=partial(Limits.of, record.policy, task.continuous),
            evidence=evidence,
        )
        self._env.globals["clause_maps"] = clauses.load_clause_maps(self._env, evidence, task.name)

    def render(self, name: str, *, pdf: bool = False, **context: Any) -> str:
        body = Body(self._record, self.summary, pdf)
        return super().render(name, pdf=pdf, body=body, **context)
