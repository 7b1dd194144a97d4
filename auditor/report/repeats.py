"""Finds the findings that show the same result, so that a report describes each result once.

They remain separate findings, with their own ids and limits, and are all counted.
"""

from collections.abc import Hashable, Iterable
from math import isclose

from auditor.record import REST, Finding, Outcome, Record, Subgroup
from auditor.report import phrases
from auditor.report.findings import FindingSummary, worst_first
from auditor.tasks import recorded_task


def link_repeats(findings: Iterable[FindingSummary], record: Record) -> None:
    """Set `same_as` and `repeats`, given the findings that no other finding drives."""
    first: dict[Hashable, FindingSummary] = {}
    flagged: dict[Hashable, FindingSummary] = {}
    # Concept findings go first, so that one which names a gap's columns stands for its outcome.
    for finding in sorted(worst_first(findings), key=lambda each: isinstance(each.row, Outcome)):
        row = finding.row
        if isinstance(row, Finding):
            result = _pair(row)
        else:
            result = _mistakes(row, record) or _same_rates(row, record)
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
    if other == REST or (isinstance(row.evidence, Subgroup) and row.evidence.within):
        return None
    return row.attribute, frozenset((row.group, other)), row.target, row.layer


def _same_rates(row: Outcome, record: Record) -> Hashable | None:
    """Identify the concept finding that flags this selection rate, in the same two groups' rows."""
    packs = {pack.name for pack in record.packs if pack.from_data}
    if row.metric != "selection_rate" or row.verdict != "flagged" or row.attribute not in packs:
        return None
    for each in record.tcav:
        rate = {each.group: each.rate_group, each.versus: each.rate_versus}.get(row.group)
        is_flagged = "rate_gap" in each.flagged_by and each.evidence is each
        same_rate = rate is not None and row.value is not None and isclose(rate, row.value)
        if each.attribute == row.attribute and is_flagged and same_rate:
            return _pair(each)
    return None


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
