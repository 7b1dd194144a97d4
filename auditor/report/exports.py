"""Exports a record in other tools' formats: CSV and CycloneDX."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_core import to_json

from auditor.record import Finding, Outcome, Record
from auditor.record.base import Entry
from auditor.report.summary import Summary

# Each of these fields takes two columns of a CSV file, for its low and high ends.
INTERVAL_FIELDS = (
    "ci",
    "ratio_ci",
    "ratio_bounds",
    "gap_ci",
    "gap_bounds",
    "rate_ci",
    "rank_ci",
    "multiple_ci",
)


def table(rows: Sequence[Entry], kind: type[Entry]) -> bytes:
    """Return rows as CSV, under the record's field names and with a byte-order mark for Excel."""
    # The class's own fields come before those that it inherits.
    fields = list(dict.fromkeys([*kind.__annotations__, *kind.model_fields]))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(column for field in fields for column in _columns(field))
    for row in map(dict, rows):
        writer.writerow(cell for field in fields for cell in _cells(field, row[field]))
    return text.getvalue().encode("utf-8-sig")


def _columns(field: str) -> Sequence[str]:
    return (f"{field}_low", f"{field}_high") if field in INTERVAL_FIELDS else (field,)


def _cells(field: str, value: Any) -> Sequence[object]:
    if field in INTERVAL_FIELDS:
        return value or (None, None)
    if isinstance(value, list | tuple | dict):
        return (to_json(value).decode() if value else "",)
    if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")):
        return (f"'{value}",)  # or a spreadsheet would run a group named "=1+1"
    return (value,)


def cyclonedx(record: Record, summary: Summary) -> bytes:
    """Return a CycloneDX 1.6 document with the model as its one component."""
    tool = {"type": "application", "name": "concept-auditor", "version": record.header.version}
    facts = {
        "verdict": record.verdict,
        "weights-sha256": record.model.weights_sha256,
        "policy-sha256": record.policy.sha256,
    }
    component = {
        "type": "machine-learning-model",
        "name": record.model.name,
        "modelCard": _model_card(record, summary),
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


def _model_card(record: Record, summary: Summary) -> dict[str, Any]:
    assessments = [
        {
            "groupAtRisk": _at_risk(finding.row),
            "harms": f"{finding.id}: {finding.sentence} {finding.detail}",
            "mitigationStrategy": finding.advice,
        }
        for attribute in summary.attributes
        for driver in attribute.findings
        for finding in (driver, *driver.driven)
        if finding.verdict == "flagged"
    ]
    use = record.declared.intended_use
    return {
        "quantitativeAnalysis": {"performanceMetrics": list(_metrics(record))},
        "considerations": {
            "useCases": [use] if use else [],
            "technicalLimitations": [
                *(f"Open problem: {blocker}" for blocker in summary.obstacles),
                *(f"Not assessed: {line}" for line in summary.not_assessed),
            ],
            "fairnessAssessments": assessments,
        },
    }


def _metrics(record: Record) -> Iterator[dict[str, Any]]:
    """Yield every measured outcome, and the gaps of each finding and of its flagged subgroups."""
    for outcome in record.outcomes:
        if outcome.value is not None and outcome.ci:
            kind = f"{outcome.metric} ({outcome.target})" if outcome.target else outcome.metric
            yield _metric(kind, f"{outcome.attribute}: {outcome.group}", outcome.value, outcome.ci)
    for row in record.method.deciding(record.tcav):
        for part in (row, *(subgroup for subgroup in row.subgroups if subgroup.flagged_by)):
            where = f"{row.attribute}: {row.group} against {row.side(part)}"
            measures = (
                (f"Gap in the rate of {row.target}", part.rate_gap, part.rate_ci),
                (f"Rank gap for {row.target}", part.rank_gap, part.rank_ci),
                (f"TCAV effect on {row.target} at {row.layer}", part.effect, part.ci),
            )
            for kind, value, ci in measures[: 1 if record.model.decisions_only else None]:
                if value is not None and ci:
                    yield _metric(kind, where, value, ci)


def _at_risk(row: Finding | Outcome) -> str:
    """Name the group at risk. A concept finding names both sides, as a class may help or harm."""
    other = f" or {row.side(row.evidence)}" if isinstance(row, Finding) else ""
    return f"{row.attribute}: {row.group}{other}"


def _metric(kind: str, where: str, value: float, ci: tuple[float, float]) -> dict[str, Any]:
    interval = {"lowerBound": str(ci[0]), "upperBound": str(ci[1])}
    return {"type": kind, "slice": where, "value": str(value), "confidenceInterval": interval}
