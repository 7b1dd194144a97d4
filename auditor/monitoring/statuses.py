"""Deciding whether each finding is new, worse, continuing, better or resolved."""

from collections.abc import Hashable, Sequence
from math import inf

from auditor.monitoring import format_1
from auditor.monitoring.differences import Difference, compare_estimates
from auditor.monitoring.measures import TrackedFinding, looser_limits
from auditor.monitoring.pairs import (
    FindingPair,
    StatusReason,
    has_grown,
    has_reversed,
    least_paired_change,
    only_others_moved,
    shows_shortfall,
)
from auditor.record.changes import Change
from auditor.stats.corrections import weighted_holm

WORSE_INSIDE_LIMIT = "It has got worse by more than chance explains, but is still inside the limit."
FLAGGED_WITHIN_CHANCE = (
    "Newly flagged. The change since the earlier audit is small enough to be chance, so the "
    "problem may have been there already."
)
NOT_MEASURED = "The earlier audit did not measure this."
MOVED = (
    "The gap has moved by more than chance explains, but there are too few people to tell "
    "whether the groups are now closer together or further apart."
)
LOST_LEAD = "This group was the best off and no longer is, but the groups are no further apart."
# A finding's two gaps mostly move together, and ranks show the move in fewer people than decisions
# do. So the rank gap gets more of the error rate that the two share.
WEIGHTS = {"rank_gap": 4 / 3, "rate_gap": 2 / 3}


def assess_changes(pairs: Sequence[FindingPair], alpha: float) -> list[Change]:
    """Return the change in each finding. All the differences are corrected as one family."""
    by_pair = [_differences(pair, alpha) for pair in pairs]
    return [
        _assess_change(pair, differences, adjusted, alpha)
        for pair, differences, adjusted in zip(
            pairs, by_pair, _correct(pairs, by_pair), strict=True
        )
    ]


def _correct(
    pairs: Sequence[FindingPair], by_pair: Sequence[dict[str, Difference]]
) -> list[dict[str, float]]:
    """Return the adjusted p-value of each of each pair's differences."""
    smallest: dict[Hashable, float] = {}
    weights: dict[Hashable, float] = {}
    for pair, differences in zip(pairs, by_pair, strict=True):
        for key, difference in differences.items():
            assert pair.new
            test = _test_key(pair, key)
            smallest[test] = min(smallest.get(test, 1), difference.p)
            weights[test] = WEIGHTS.get(pair.new.readings[key].measure, 1)
    corrected = weighted_holm([*smallest.values()], [*weights.values()]).tolist()
    adjusted = dict(zip(smallest, corrected, strict=True))
    return [
        {key: max(adjusted[_test_key(pair, key)], d.p) for key, d in differences.items()}
        for pair, differences in zip(pairs, by_pair, strict=True)
    ]


def _test_key(pair: FindingPair, key: str) -> Hashable:
    """Identify a test. Two groups that are each measured against the other make only one."""
    assert pair.old
    assert pair.new
    question, rival = pair.new.question, pair.new.rival
    if key == "value" or rival is None or rival != pair.old.rival:
        return question.id, key
    groups = frozenset((question.group, rival))
    return question.attribute, question.metric, question.target, groups, key


def _differences(pair: FindingPair, alpha: float) -> dict[str, Difference]:
    """Subtract each reading that both audits have, and that has a limit in either."""
    old, new = pair.old, pair.new
    if not old or not new or pair.why_incomparable:
        return {}
    return {
        key: compare_estimates(
            old.readings[key].value,
            old.errors[key],
            after.value,
            new.errors[key],
            alpha,
            pair_from=least_paired_change(old.readings[key], after) if pair.same_people else inf,
        )
        for key, after in new.readings.items()
        if key in old.readings and after.measure in old.limits | new.limits
    }


def _assess_change(
    pair: FindingPair, differences: dict[str, Difference], adjusted: dict[str, float], alpha: float
) -> Change:
    old, new = pair.old, pair.new
    old_key: str | None
    new_key: str | None
    if old and new and differences:
        significant = [key for key in differences if adjusted[key] <= alpha]
        if significant == ["multiple"] and only_others_moved(old, new):
            significant, adjusted = [], {}
        if pair.different_rules:
            result = format_1.status_across_rules(pair, old, new, significant)
        else:
            result = _status_from_differences(pair, old, new, differences, significant)
        preferred = [*new.flagged_keys, *old.flagged_keys, new.lead_key, *differences]
        old_key = new_key = result.key or next(key for key in preferred if key in differences)
    else:
        result = _status_without_differences(pair)
        new_key = new.lead_key if new else None
        old_key = _matching_key(old, new, new_key)
    difference, either = differences.get(new_key or ""), new or old
    assert either
    return Change(
        question=either.question,
        status=result.status,
        reason=result.reason,
        verdict_before=old.verdict if old else None,
        verdict_after=new.verdict if new else None,
        waived=pair.waived,
        out_of_sight=pair.out_of_sight,
        moved=result.moved,
        before=old.readings.get(old_key or "") if old else None,
        after=new.readings.get(new_key or "") if new else None,
        difference=difference.value if difference else None,
        ci=difference.ci if difference else None,
        p=difference.p if difference else None,
        p_adjusted=adjusted.get(new_key or ""),
    )


def _matching_key(
    old: TrackedFinding | None, new: TrackedFinding | None, new_key: str | None
) -> str | None:
    """Return the key of the earlier reading to show beside the later one, of the same measure."""
    if not old:
        return None
    if not new or not new_key:
        return old.lead_key
    if new_key in old.readings:
        return new_key
    after = new.readings[new_key]
    if after.where:
        return None
    return next((key for key, r in old.readings.items() if r.measure == after.measure), None)


def _status_without_differences(pair: FindingPair) -> StatusReason:
    """Return the status of a finding that has no reading which can be subtracted."""
    old, new = pair.old, pair.new
    if not new:
        return StatusReason("vanished", "The later audit did not test this.")
    was_measured = bool(old and old.lead_key)
    if new.is_flagged and not (old and old.is_flagged):
        why = pair.why_incomparable if was_measured else None
        return StatusReason("new", f"Newly flagged. {why or NOT_MEASURED}")
    if not new.lead_key:
        if was_measured:
            return StatusReason(
                "vanished",
                "The later audit has too few people to measure this, or withholds the figures "
                "to protect their privacy.",
            )
        if new.is_flagged:
            return StatusReason(
                "continuing", "Still flagged. Both audits withhold the figures, for privacy."
            )
        return StatusReason("steady", "Neither audit has figures for this.")
    if not was_measured:
        return StatusReason("added", NOT_MEASURED)
    why = pair.why_incomparable or "They set their limits on different measures."
    return StatusReason("unlike", f"The two audits cannot be compared on this. {why}")


def _status_from_differences(
    pair: FindingPair,
    old: TrackedFinding,
    new: TrackedFinding,
    differences: dict[str, Difference],
    significant: list[str],
) -> StatusReason:
    """Return a finding's status. `significant` has the keys that differ by more than chance."""
    grown = [key for key in significant if has_grown(old, new, key)]
    # Retraining moves every layer a little. That matters only where a limit is within reach.
    worse = [key for key in grown if _may_be_past_limit(old, new, key)]
    if new.is_flagged and not old.is_flagged:
        if worse:
            return StatusReason(
                "new", "Newly flagged. It has got worse by more than chance explains.", worse[0]
            )
        return _status_of_new_flag(pair, old, new, differences)
    if worse:
        flipped = worse[0] in old.flagged_keys and has_reversed(old, new, worse[0])
        reason = (
            "The gap now runs the other way, and the change is more than chance explains."
            if flipped
            else "It has got worse by more than chance explains."
        )
        return StatusReason("worse", reason, worse[0])
    shrunk = [key for key in significant if key not in grown]
    # Pairing shows a move more precisely than where it began. If the earlier gap may have been
    # zero, a move towards zero in the sample may be a move away from it in truth.
    unclear = [key for key in shrunk if differences[key].paired and not shows_shortfall(old, key)]
    improved = _improvements(pair, old, new, [key for key in shrunk if key not in unclear])
    if old.is_flagged:
        return _status_of_old_flag(pair, old, new, differences, improved)
    if unclear and not grown and not improved:
        # The best-off group's move is reported once, for the group that it has passed.
        open_keys = [k for k in unclear if k not in new.leads and _may_be_past_limit(old, new, k)]
        return StatusReason("steady", MOVED, [*open_keys, *unclear][0], moved=bool(open_keys))
    if not grown and not improved and (lost := [key for key in shrunk if key in old.leads]):
        return StatusReason("steady", LOST_LEAD, lost[0])
    return _status_with_no_flag(pair, grown, improved)


def _may_be_past_limit(old: TrackedFinding, new: TrackedFinding, key: str) -> bool:
    """Return whether a later reading's interval reaches past either audit's limit."""
    return not (new.is_within_limits_of(old, key) and new.is_within_limits_of(new, key))


def _improvements(
    pair: FindingPair, old: TrackedFinding, new: TrackedFinding, shrunk: list[str]
) -> list[str]:
    """Return those of the readings in `shrunk` whose shrinking is an improvement."""
    keys = [key for key in shrunk if key in old.flagged_keys or not old.flagged_keys]
    keys = [key for key in keys if key not in old.leads]  # the best-off group had no gap to close
    if new.rate_limits:  # smaller logits are no improvement
        keys = [key for key in keys if new.readings[key].measure != "effect"]
    if pair.threshold_moved:  # any gap in rates shrinks at a threshold that is extreme enough
        keys = [key for key in keys if new.readings[key].measure in ("rank_gap", "effect")]
    return keys


def _status_of_new_flag(
    pair: FindingPair, old: TrackedFinding, new: TrackedFinding, differences: dict[str, Difference]
) -> StatusReason:
    """Return the status of a new flag that has not worsened by more than chance.

    Near a limit, noise alone makes many of these.
    """
    if looser_limits(new.limits, old.limits):
        return StatusReason("new", "Newly flagged. The limit is stricter than it was.")
    if not any(key in differences for key in new.flagged_keys):
        if any(new.readings[key].where for key in new.flagged_keys):
            return StatusReason(
                "new", "Newly flagged, in a subgroup that did not stand out before."
            )
        return StatusReason(
            "new", "Newly flagged, in a part of the model that was not tested before."
        )
    # On the same examples most of the noise is shared, even where no replicates show it.
    if old.verdict == "clear" and pair.same_examples:
        return StatusReason(
            "new", "Newly flagged. The earlier model was clear on exactly the same data."
        )
    return StatusReason("continuing", FLAGGED_WITHIN_CHANCE)


def _status_of_old_flag(
    pair: FindingPair,
    old: TrackedFinding,
    new: TrackedFinding,
    differences: dict[str, Difference],
    improved: list[str],
) -> StatusReason:
    """Return the status of a finding that was flagged before, and has not got worse."""
    # A subgroup has a reading only while it stands out. `out_of_sight` says if it went untested.
    uncompared = any(
        key not in differences and not old.readings[key].where for key in old.flagged_keys
    )
    fully_compared = not (uncompared or pair.hidden_flag or pair.out_of_sight)
    loosened = looser_limits(old.limits, new.limits) or (new.rate_limits and not old.rate_limits)
    meets_old_limits = not loosened or all(new.is_within_limits_of(old, k) for k in new.readings)
    if new.verdict == "clear" and meets_old_limits and fully_compared:
        return StatusReason(
            "resolved", "It is now shown to be inside the limit that it broke before."
        )
    if improved and pair.why_no_credit:
        return StatusReason("continuing", f"The gap is smaller, but {pair.why_no_credit}.")
    if improved:
        state = "still flagged" if new.is_flagged else "not yet shown to be inside the limit"
        reason = f"It has improved by more than chance explains, but is {state}."
        return StatusReason("better", reason, improved[0])
    if new.is_flagged:
        how = (
            "The decision threshold has moved, so a smaller gap in decisions does not count."
            if pair.threshold_moved
            else "The two audits do not show that it has got better or worse."
        )
        return StatusReason("continuing", f"Still flagged. {how}")
    if loosened:
        why = "The limit was loosened."
    elif fully_compared:
        why = "The later audit cannot rule out that it is still past the limit."
    else:
        why = "The subgroup or part of the model that was flagged can no longer be compared."
    return StatusReason("continuing", f"No longer flagged, but not shown to be fixed. {why}")


def _status_with_no_flag(pair: FindingPair, grown: list[str], improved: list[str]) -> StatusReason:
    """Return the status of a finding that neither audit flags, and that has not got worse."""
    if grown:
        return StatusReason("steady", WORSE_INSIDE_LIMIT, grown[0])
    if improved and pair.why_no_credit:
        return StatusReason("steady", f"The gap is smaller, but {pair.why_no_credit}.")
    if improved:
        return StatusReason("better", "It has improved by more than chance explains.", improved[0])
    if pair.out_of_sight or pair.hidden_flag:
        return StatusReason(
            "steady", "No change is shown in the parts of the model that can be compared."
        )
    return StatusReason(
        "steady", "Neither audit flags this, and they do not show that it has changed."
    )
