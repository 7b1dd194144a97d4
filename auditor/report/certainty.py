"""Words how sure a finding is, and why an audit's inconclusive findings are inconclusive."""

import re
from collections import Counter
from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple

from auditor.record import Finding, Outcome, Record
from auditor.report.findings import FindingSummary
from auditor.report.formats import input_noun, plain_name

# The causes that more people would remove are not listed: they all share one reason.
REASONS = {
    "small effect": "the scores differ by more than chance, but only slightly",
    "confidence": "the model is surer of one group, which may or may not matter",
    "idle": "the model gives the class to almost nobody, or to almost everybody",
    "blocked": "a problem with the audit itself keeps the result from being trusted",
    "lead": "the gap is real in the test set, but that set is unlike the model’s own inputs",
    "other": "the audit’s data or settings do not allow a verdict",
}
TOO_FEW = "too few people were tested to tell a real gap from chance"
NEEDS_PEOPLE = re.compile(r"(?i)too few|fewer than|be chance|not enough|true accuracy may not")
DECIDE = "Decide whether such a gap matters. If it does not, accept it with a waiver."
STEPS = {
    "small effect": DECIDE,
    "confidence": DECIDE,
    "idle": "Test on a set in which the model gives the class to some people and not to others.",
    "blocked": "Put that problem right, and audit again.",
    "lead": "Test on a labelled sample of the model’s own inputs.",
    "other": "Take the step that the report gives for each of them, and audit again.",
}


class Doubt(NamedTuple):
    """The commonest reason that findings are inconclusive, and the step that would remove it."""

    reason: str
    """A clause that can follow "because"."""
    step: str


def how_sure(finding: FindingSummary) -> str:
    """Say in a short sentence how far a finding can be trusted."""
    row = finding.row
    if finding.verdict == "clear":
        return "A gap past the limit is ruled out."
    if finding.verdict == "inconclusive":
        return f"Not certain: {REASONS.get(_cause(row), TOO_FEW)}."
    p = (row.evidence if isinstance(row, Finding) else row).p_adjusted
    very = p is not None and p <= 0.005
    subject = "The gap in scores" if by_rank_alone(row) else "This"
    return f"{subject} is {'very ' if very else ''}unlikely to be chance."


def main_doubt(record: Record, findings: Sequence[FindingSummary]) -> Doubt | None:
    """Return the commonest reason among the inconclusive findings, or None if there are none."""
    rows = [finding.row for finding in findings if finding.verdict == "inconclusive"]
    if not rows:
        return None
    [(cause, _)] = Counter(map(_cause, rows)).most_common(1)
    if cause in REASONS:
        return Doubt(REASONS[cause], STEPS[cause])
    return Doubt(TOO_FEW, _more_people(record, [row for row in rows if _cause(row) == cause]))


def by_rank_alone(row: Finding | Outcome) -> bool:
    """Return whether a gap in rank is past its limit, and no gap in decisions is shown."""
    return isinstance(row, Finding) and row.evidence.flagged_by == ["rank_gap"]


def _cause(row: Finding | Outcome) -> str:
    """Return a key of REASONS, or "sample" where more people would help."""
    if isinstance(row, Finding):
        if row.cause is None:
            return "other"
        return row.cause if row.cause in REASONS else "sample"
    # An outcome's cause is recorded only in words.
    if "cannot be cleared" in row.reason:
        return "blocked"
    needs_people = NEEDS_PEOPLE.search(row.reason) and "policy." not in row.reason
    return "sample" if needs_people and not row.withheld else "other"


def _more_people(record: Record, rows: Sequence[Finding | Outcome]) -> str:
    """Say how many more examples to add, for the attribute with the most estimates of that."""
    inputs = input_noun(record).plural
    needs: dict[str, list[int]] = {}
    for row in rows:
        if isinstance(row, Finding) and row.more_images:
            needs.setdefault(row.attribute, []).append(row.more_images)
    step = f"Audit again with {inputs} of more people."
    if not needs:
        return step
    attribute = max(needs, key=lambda name: len(needs[name]))
    several = len(needs[attribute]) > 1
    which = f"half of {len(needs[attribute]):,} such findings" if several else "one such finding"
    return (
        f"{step} For {plain_name(attribute)}, about {median_high(needs[attribute]):,} more "
        f"{inputs} should give a firm answer on {which}."
    )
