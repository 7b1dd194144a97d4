"""A finding as two audits have it, and the status that a comparison gives it."""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from auditor.monitoring.measures import TrackedFinding, severity
from auditor.record.changes import Reading, Status


@dataclass(frozen=True, kw_only=True)
class FindingPair:
    """One finding in two audits, and what else bears on its status. One audit may lack it."""

    old: TrackedFinding | None
    new: TrackedFinding | None
    why_incomparable: str | None
    """Why the two do not measure the same thing, or None if they do."""
    same_examples: bool
    """Whether two models saw the same examples, so that no new sample can explain a difference."""
    same_people: bool
    """Whether the two audits tested mostly the same people, so that they are compared as pairs."""
    hidden_flag: bool
    """Whether it is flagged now at a layer that is not compared."""
    out_of_sight: bool
    """Whether a flag has gone only because its layer or subgroup is no longer compared."""
    waived: bool
    different_rules: bool
    """Whether the two audits judged it by different rules."""
    looser_than_defaults: bool
    """Whether the later audit has a limit that is looser than its default."""
    threshold_moved: bool
    why_no_credit: str | None
    """Why a smaller gap would not show a fairer model, or None if it would."""


class StatusReason(NamedTuple):
    """A status, with the sentence that explains it."""

    status: Status
    reason: str
    key: str | None = None
    """The key of the reading that shows it, if that is not the finding's lead."""
    moved: bool = False
    """Whether the gap has moved, but could have grown or shrunk."""


def has_grown(old: TrackedFinding, new: TrackedFinding, key: str) -> bool:
    """Return whether a reading is more severe than it was, or is flagged the other way round."""
    before, after = old.readings[key], new.readings[key]
    # A group that was ahead is held to the gap that its rival had.
    was = 1 / before.value if before.measure == "ratio" and before.value > 1 else before.value
    larger = severity(after.measure, after.value) > severity(before.measure, was)
    return larger or (key in new.flagged_keys and has_reversed(old, new, key))


def has_reversed(old: TrackedFinding, new: TrackedFinding, key: str) -> bool:
    """Return whether a reading has changed sign, so that the other group now loses."""
    before, after = old.readings[key], new.readings[key]
    equal = 1 if after.measure == "ratio" else 0
    return (before.value - equal) * (after.value - equal) < 0


def only_others_moved(old: TrackedFinding, new: TrackedFinding) -> bool:
    """Return whether an unflagged group's multiple of the overall rate moved, and not its own rate.

    When one group gets worse, every other group's multiple falls, and none of them has improved.
    """
    if old.is_flagged or new.is_flagged:
        return False
    before, after = old.readings["value"].ci, new.readings["value"].ci
    if new.readings["multiple"].value > old.readings["multiple"].value:
        return after[0] <= before[1]
    return after[1] >= before[0]


def least_paired_change(before: Reading, after: Reading) -> float:
    """Return the smallest change that is tested as paired: half the gap that the limit allows."""
    limits = [reading.limit for reading in (before, after) if reading.limit is not None]
    from_one = after.measure in ("ratio", "value")
    return min(((1 - limit if from_one else limit) / 2 for limit in limits), default=inf)


def shows_shortfall(finding: TrackedFinding, key: str) -> bool:
    """Return whether a reading is flagged, or its interval rules out that the groups are equal."""
    reading = finding.readings[key]
    equal = 1 if reading.measure in ("ratio", "value") else 0
    return key in finding.flagged_keys or not reading.ci[0] <= equal <= reading.ci[1]
