"""The record in other tools' formats."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_json

from auditor.record import Finding, Outcome, Record
from auditor.record.base import Entry
from auditor.report.summary import Summary

INTERVALS = ("ci", "ratio_ci", "ratio_bounds", "gap_ci", "gap_bounds", "rate_ci", "rank_ci")


def table(rows: Sequence[Entry], kind: type[Entry]) -> bytes:
    """CSV with the record's own field names. The byte-order mark is for Excel."""
    names = list(dict.fromkeys([*kind.__annotations__, *kind.model_fields]))  # its own come first
    writer = csv.writer(text := io.StringIO())
    writer.writerow(
        column for n in names for column in ((f"{n}_low", f"{n}_high") if n in INTERVALS else (n,))
    )
    for row in map(dict, rows):
        writer.writerow(
            cell
            for n in names
            for cell in (row[n] or (None, None) if n in INTERVALS else (_inert(row[n]),))
        )
    return text.getvalue().encode("utf-8-sig")


def _inert(value: object) -> object:
    if isinstance(value, list | tuple):
        return to_json(value).decode() if value else ""
    # A spreadsheet would run a group named "=1+1".
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


def markdown(text: object) -> str:
    """Users' text, with nothing left that Markdown would act on."""
    return re.sub(
        r"([\\`*_\[\]<>|$&~#!]|(?<=\w):(?=//)|(?<=www)\.)", r"\\\1", " ".join(str(text).split())
    )


def cyclonedx(record: Record, summary: Summary) -> bytes:
    """A CycloneDX 1.6 document with the model as its one component."""
    metrics = [
        _metric(
            row.metric + (f" ({row.target})" if row.target else ""),
            f"{row.attribute}: {row.group}",
            row.value,
            row.ci,
        )
        for row in record.outcomes
        if row.value is not None and row.ci
    ] + [
        _metric(kind, f"{row.attribute}: {row.group} against {row.side(part)}", value, ci)
        for row in record.method.deciding(record.tcav)
        for part in (row, *(each for each in row.subgroups if each.flagged_by))
        for kind, value, ci in (
            (f"Gap in the rate of {row.target}", part.rate_gap, part.rate_ci),
            (f"Rank gap for {row.target}", part.rank_gap, part.rank_ci),
            (f"TCAV effect on {row.target} at {row.layer}", part.effect, part.ci),
        )
        if value is not None and ci
    ]
    assessments = [
        {
            "groupAtRisk": _at_risk(story.lead),
            "harms": f"{story.id}: {story.sentence} {story.detail}",
            "mitigationStrategy": story.advice,
        }
        for attribute in summary.attributes
        for each in attribute.stories
        for story in (each, *each.knock_ons)
        if story.verdict == "flagged"
    ]
    use = record.declared.intended_use
    tool = {
        "type": "application",
        "name": "concept-auditor",
        "version": record.run.versions["concept-auditor"],
    }
    facts = {
        "verdict": record.verdict,
        "weights-sha256": record.model.weights_sha256,
        "policy-sha256": record.policy.sha256,
    }
    component = {
        "type": "machine-learning-model",
        "name": record.model.name,
        "modelCard": {
            "quantitativeAnalysis": {"performanceMetrics": metrics},
            "considerations": {
                "useCases": [use] if use else [],
                "technicalLimitations": [
                    *(f"Blocks a clear: {each}" for each in summary.obstacles),
                    *(f"Not assessed: {line}" for line in summary.not_assessed),
                ],
                "fairnessAssessments": assessments,
            },
        },
        "properties": [{"name": f"concept-auditor:{k}", "value": v} for k, v in facts.items()],
    }
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {"timestamp": record.created.isoformat(), "tools": {"components": [tool]}},
        "components": [component],
    }
    return json.dumps(document, indent=1, ensure_ascii=False).encode()


def _at_risk(row: Finding | Outcome) -> str:
    """For a concept finding both sides are named, since getting a class may help or harm."""
    other = f" or {row.side(row.evidence)}" if isinstance(row, Finding) else ""
    return f"{row.attribute}: {row.group}{other}"


def _metric(kind: str, where: str, value: float, ci: tuple[float, float]) -> dict[str, Any]:
    interval = {"lowerBound": str(ci[0]), "upperBound": str(ci[1])}
    return {"type": kind, "slice": where, "value": str(value), "confidenceInterval": interval}
