"""Words how sure a finding is, and why an audit's inconclusive findings are inconclusive."""

from collections import Counter
from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple

from auditor.record import Finding, Outcome, Record
from auditor.report import verification
from auditor.report.causes import WORDINGS, cause_of
from auditor.report.findings import FindingSummary
from auditor.report.formats import input_noun, plain_name


class Doubt(NamedTuple):
    """The commonest reason that findings are inconclusive, and the step that would remove it."""

    reason: str
    """A clause that can follow "because"."""
    step: str


def how_sure(finding: FindingSummary, record: Record) -> str:
    """Say in a short sentence how far a finding can be trusted."""
    row = finding.row
    if finding.verdict == "clear":
        return "A gap past the limit is ruled out."
    if finding.verdict == "inconclusive":
        return f"Not certain: {_because(row, record)}."
    p = (row.evidence if isinstance(row, Finding) else row).p_adjusted
    very = p is not None and p <= 0.005
    subject = "The gap in scores" if by_rank_alone(row) else "This"
    return f"{subject} is {'very ' if very else ''}unlikely to be chance."


def main_doubt(record: Record, findings: Sequence[FindingSummary]) -> Doubt | None:
    """Return the commonest reason among the inconclusive findings, or None if there are none."""
    rows = [finding.row for finding in findings if finding.verdict == "inconclusive"]
    if not rows:
        return None
    [(reason, _)] = Counter(_because(row, record) for row in rows).most_common(1)
    alike = [row for row in rows if _because(row, record) == reason]
    step = WORDINGS[cause_of(alike[0])].gist.format(inputs=input_noun(record).plural)
    return Doubt(reason, step or _more_people(record, alike))


def by_rank_alone(row: Finding | Outcome) -> bool:
    """Return whether a gap in rank is past its limit, and no gap in decisions is shown."""
    return isinstance(row, Finding) and row.evidence.flagged_by == ["rank_gap"]


def _because(row: Finding | Outcome, record: Record) -> str:
    return WORDINGS[cause_of(row)].because.format(inputs=input_noun(record).plural)


def _more_people(record: Record, rows: Sequence[Finding | Outcome]) -> str:
    """Say how many more examples to add, for the attribute with the most estimates of that."""
    inputs = input_noun(record).plural
    needs: dict[str, list[int]] = {}
    for row in rows:
        if isinstance(row, Finding) and row.more_images:
            needs.setdefault(row.attribute, []).append(row.more_images)
    step = (
        f"Audit again with {inputs} {'for' if record.model.input == 'table' else 'of'} more people."
    )
    if record.verification:
        outcomes = [row for row in rows if isinstance(row, Outcome)]
        return f"{step} {verification.people_needed(outcomes)}".strip()
    if not needs:
        return step
    attribute = max(needs, key=lambda name: len(needs[name]))
    several = len(needs[attribute]) > 1
    which = f"half of {len(needs[attribute]):,} such findings" if several else "one such finding"
    return (
        f"{step} For {plain_name(attribute)}, about {median_high(needs[attribute]):,} more "
        f"{inputs} should give a firm answer on {which}."
    )
