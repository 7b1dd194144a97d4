"""How blockers change the verdicts of findings, and of the whole audit."""

from collections.abc import Sequence
from typing import TypeVar

from auditor.nouns import IMAGE, Noun
from auditor.policy.blockers.thresholds import LEAST_COVERAGE
from auditor.policy.blockers.wording import use_realistic_pack
from auditor.record import Blocker, Finding, Outcome, Verdict, overall

Row = TypeVar("Row", Finding, Outcome)


def block_clears(rows: Sequence[Row], blockers: Sequence[Blocker], noun: Noun = IMAGE) -> list[Row]:
    """Return the rows, with each clear one that is blocked made inconclusive. Flags stand."""
    updated = []
    for row in rows:
        blocker = _blocker_of(row, blockers)
        updated.append(_blocked(row, blocker, noun) if blocker else row)
    return updated


def _blocker_of(row: Finding | Outcome, blockers: Sequence[Blocker]) -> Blocker | None:
    """Return the first blocker that applies to a row, preferring one on the whole audit."""
    scope = "pack" if isinstance(row, Finding) else "outcomes"
    general = (b for b in blockers if b.scope == "audit")
    specific = (b for b in blockers if b.scope == scope and b.attribute in (None, row.attribute))
    return next(general, None) or next(specific, None)


def _blocked(row: Row, blocker: Blocker, noun: Noun) -> Row:
    if row.verdict == "clear":
        reason = (
            "What was measured is inside the limits, even allowing for chance, but this finding "
            f"cannot be cleared. {blocker.reason} {blocker.step}"
        )
        return row.model_copy(
            update={"verdict": "inconclusive", "cause": "blocked", "reason": reason}
        )
    if isinstance(row, Finding) and row.more_images:
        # More examples alone could flag it, and could not clear it.
        advice = (
            f"About {row.more_images:,} more {noun.plural} would probably be enough to flag or "
            "clear it, but only once the problems with the audit itself are put right."
        )
        return row.model_copy(update={"reason": f"{row.reason} {advice}", "more_images": None})
    return row


def doubt_flags(rows: Sequence[Outcome], order: Blocker) -> list[Outcome]:
    """Make flagged outcomes inconclusive, because the order of the classes is in doubt.

    With the classes in the wrong order, the group that seems worst off is the best off.
    """
    reason = (
        "This finding would be flagged, but it may name the wrong group as worse off. It cannot be "
        f"cleared either. {order.reason} {order.step}"
    )
    doubted = {"verdict": "inconclusive", "cause": "blocked", "reason": reason}
    return [row.model_copy(update=doubted) if row.verdict == "flagged" else row for row in rows]


def audit_verdict(rows: Sequence[Finding | Outcome], blockers: Sequence[Blocker]) -> Verdict:
    """Return the audit's verdict, which cannot be clear while there is any blocker."""
    return overall([*(row.verdict for row in rows), "inconclusive" if blockers else None])


def demote_to_leads(
    rows: list[Finding], coverage: float | None, min_coverage: float, noun: Noun = IMAGE
) -> list[Finding]:
    """Make a pack's flags inconclusive leads, if it covers too little of the evaluation set.

    A gap on examples that the model never sees can be far from its gap in use.
    """
    if coverage is None or coverage >= min(LEAST_COVERAGE, min_coverage):
        return rows
    reason = (
        f"On this pack’s {noun.plural} the gap is past the limit, and unlikely to be chance. It is "
        f"not flagged, because those {noun.plural} are unlike the model’s real inputs, on which "
        f"the gap could be larger, smaller or absent. {use_realistic_pack(noun)}."
    )
    lead = {"verdict": "inconclusive", "cause": "lead", "reason": reason}
    return [row.model_copy(update=lead) if row.verdict == "flagged" else row for row in rows]
