"""Writes api.md from the public docstrings. Usage: python docs/make_api.py"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# Python API

[Commands and settings](config.md#python) shows common uses. This page is made from the docstrings
by `python docs/make_api.py`, and the tests run every example. The examples assume `import auditor`,
a config `audit.toml` for a biased model, its audit in `record` and saved in the folder `audit`, a
second config `scans.toml`, a config `linear.toml` for a biased model that ends in a linear layer,
and two folders of images, `january` and `february`.
"""
SECTIONS = {
    "Auditing": [
        "auditor.audit",
        "auditor.audit_each",
        "auditor.AuditRecord",
        "auditor.AuditRecord.save",
        "auditor.AuditRecord.load",
        "auditor.AuditRecord.to_frame",
        "auditor.AuditRecord.plot",
    ],
    "Settings, errors and progress": [
        "auditor.AuditConfig",
        "auditor.AuditConfig.load",
        "auditor.AuditConfig.parse",
        "auditor.InputError",
        "auditor.progress.Silent",
    ],
    "Monitoring": [
        "auditor.compare",
        "auditor.AuditComparison",
        "auditor.AuditComparison.save",
        "auditor.AuditComparison.load",
        "auditor.drift",
        "auditor.History",
        "auditor.History.review",
        "auditor.History.add",
        "auditor.History.runs",
        "auditor.History.promote",
        "auditor.History.schedule",
    ],
    "Accepting, signing and retention": [
        "auditor.accept",
        "auditor.sign",
        "auditor.verify",
        "auditor.purge_annexes",
    ],
    "Explaining": [
        "auditor.explain.explain",
        "auditor.explain.Explanation",
        "auditor.explain.Explanation.save",
        "auditor.explain.Explanation.load",
    ],
    "Fixing": ["auditor.fix", "auditor.Fix", "auditor.Fix.save"],
}


def signature(name: str, target: Any) -> str:
    """Return the call with its defaults. Types are left to the descriptions."""
    if not inspect.isroutine(target):
        return name
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(target).parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def entry(name: str) -> Iterator[str]:
    """Yield the Markdown blocks for one name, from its numpy-style docstring."""
    target = resolve_name(name)
    summary, *parts = re.split(r"^(\w+)\n-{3,}\n", inspect.getdoc(target) or "", flags=re.M)
    yield f"### `{name.removeprefix('auditor.')}`"
    yield f"`{signature(name, target)}`"
    yield summary.strip()
    for title, body in zip(parts[::2], map(str.strip, parts[1::2]), strict=True):
        if title == "Examples":
            yield f"```pycon\n{body}\n```"
            continue
        items = (item.partition("\n") for item in re.split(r"\n(?=\S)", body))
        lines = (f"- `{term}`: {' '.join(text.split())}".rstrip(": ") for term, _, text in items)
        yield f"**{title}**"
        yield "\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines)


def page() -> str:
    blocks = [INTRODUCTION.strip()]
    for title, names in SECTIONS.items():
        blocks += [f"## {title}", *(block for name in names for block in entry(name))]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
