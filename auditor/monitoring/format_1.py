"""Comparing with audits of format 1, which releases up to 0.2.0 wrote.

Two things set such an audit apart, and no migration can remove either:

- Its ids are hashes of the names as they were spelt. Waivers, stored reviews and signed reports
  quote those ids, so they must stay as they are.
- Its concept verdicts come from the mean log-odds at every layer. It lacks the decision rates and
  ranks that would be needed to judge it again.
"""

from auditor.monitoring.measures import CONCEPT_ALPHA, StandardErrors, TrackedFinding
from auditor.monitoring.pairs import FindingPair, StatusReason, has_grown
from auditor.record import Finding, Record, finding_id, overall
from auditor.record.changes import Question, Reading

DIFFERENT_RULES = (
    "One audit was judged by the model’s average scores, as up to release 0.2.0, and the other by "
    "how it decides on people and ranks them. A verdict can differ for that reason alone."
)
GROWN = (
    "The gap in the model’s scores has grown by more than chance explains. A model that is only "
    "more confident than before would show this too."
)


def changed_ids(old: Record, new: Record) -> dict[str, str]:
    """Map an id in `old` to the id in `new`, wherever the two differ for the same question."""
    later = _questions(new)
    unmatched = {key: question for key, question in _questions(old).items() if key not in later}
    if not unmatched:
        return {}
    later_ids = {finding_id(*question): key for key, question in later.items()}
    return {
        key: later_id
        for key, question in unmatched.items()
        if (later_id := later_ids.get(finding_id(*question)))
    }


def _questions(record: Record) -> dict[str, tuple[str, str, str, str, str]]:
    concepts = {row.id: row.question for row in record.tcav}
    return concepts | {row.id: row.question for row in record.outcomes}


def track_by_layer(rows: list[Finding], tolerance: float, continuous: bool) -> TrackedFinding:
    """Track a concept finding that has a row, with a verdict, for each layer."""
    readings, errors = {}, {}
    for row in rows:
        if row.effect is not None and row.ci:
            readings[row.layer] = Reading(
                measure="effect",
                layer=row.layer,
                unit="units" if continuous else "log-odds",
                value=row.effect,
                ci=row.ci,
                limit=tolerance,
            )
            df = min(row.subjects_group, row.subjects_versus) - 1
            errors[row.layer] = StandardErrors.of(row.effect, row.ci, CONCEPT_ALPHA, df)
    return TrackedFinding(
        question=Question.of(rows[0]),
        verdict=overall(row.verdict for row in rows),
        limits={"effect": tolerance},
        readings=readings,
        errors=errors,
        flagged_keys=[row.layer for row in rows if row.verdict == "flagged"],
    )


def status_across_rules(
    pair: FindingPair, old: TrackedFinding, new: TrackedFinding, significant: list[str]
) -> StatusReason:
    """Return the status of a finding that the two audits judged by different rules.

    They share only the effect, which a rescaling of the logits can move either way.
    """
    if new.is_flagged:
        if not old.is_flagged:
            return StatusReason(
                "new", "Newly flagged. The earlier audit was judged by another rule."
            )
        if significant and has_grown(old, new, significant[0]):
            return StatusReason("worse", GROWN, significant[0])
        return StatusReason(
            "continuing", "Both audits flag this, although they use different rules."
        )
    if not old.is_flagged:
        return StatusReason("steady", "Neither audit flags this. They use different rules.")
    as_strict = "effect" in old.limits and new.limits.get("effect", 0) <= old.limits["effect"]
    if new.verdict == "clear" and as_strict and not pair.looser_than_defaults:
        return StatusReason(
            "resolved",
            "It is now clear, judged by how the model decides on people and ranks them. The "
            "earlier audit did not measure that.",
        )
    return StatusReason(
        "continuing",
        "No longer flagged, but not shown to be fixed. The audits use different rules.",
    )
