"""Finds the findings that show the same result, so that a report describes each result once.

They remain separate findings, with their own ids and limits, and are all counted.
"""

from collections.abc import Hashable, Iterable

from auditor.record import REST, Finding, Outcome, Record
from auditor.report import phrases
from auditor.report.findings import FindingSummary, worst_first
from auditor.tasks import recorded_task


def link_repeats(findings: Iterable[FindingSummary], record: Record) -> None:
    """Set `same_as` and `repeats`, given the findings that no other finding drives."""
    first: dict[Hashable, FindingSummary] = {}
    flagged: dict[Hashable, FindingSummary] = {}
    for finding in worst_first(findings):
        row = finding.row
        result = _pair(row) if isinstance(row, Finding) else _mistakes(row, record)
        if result is None or finding.driven:
            continue
        original = first.setdefault((result, finding.verdict, finding.waived), finding)
        if original is not finding:
            finding.same_as = original.id
            original.repeats.append(finding.id)
        elif finding.verdict == "flagged":
            flagged.setdefault(result, finding)
        elif finding.verdict == "inconclusive" and result in flagged:
            finding.flagged_as = flagged[result].id


def _pair(row: Finding) -> Hashable | None:
    """Identify a comparison of two single groups, which can be flagged from either side."""
    other = phrases.compared_with(row)
    if other == REST or phrases.subgroup(row):
        return None
    return row.attribute, frozenset((row.group, other)), row.target, row.layer


def _mistakes(row: Outcome, record: Record) -> Hashable | None:
    """Identify how often one group's examples of one true class get the right answer."""
    favourable = record.outcome_overview.favourable if record.outcome_overview else None
    true_class = row.target or favourable
    if row.value is None or row.metric not in ("tpr", "recall", "fnr", "fpr"):
        return None
    right = row.value if row.metric in ("tpr", "recall") else 1 - row.value
    of_class: Hashable = true_class
    if recorded_task(record.model).two_sided and favourable:
        # A false positive for one of two classes is a miss for the other.
        of_class = (true_class == favourable) != (row.metric == "fpr")
    elif row.metric == "fpr":
        return None
    return row.attribute, row.group, of_class, row.n, round(right, 9)
