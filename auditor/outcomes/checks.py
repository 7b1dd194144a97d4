"""Checks that can block a clear for one attribute's outcomes, whatever their intervals say."""

from collections.abc import Iterator, Sequence

import numpy as np

from auditor.nouns import Noun
from auditor.outcomes.disparities import any_significant_gap, wholly_past
from auditor.outcomes.estimates import GroupEstimates, estimate
from auditor.outcomes.groups import Grouping
from auditor.outcomes.limits import Limit
from auditor.policy import blockers
from auditor.policy.limits import RateLimits, likely_tail
from auditor.record import Blocker
from auditor.tasks.metrics import Mean, Rate
from auditor.tasks.per_example import PerExample
from auditor.tasks.predictions import Predictions
from auditor.tasks.recorded import RecordedQuantities, Side


def check_lost_people(
    predictions: Predictions, examples: PerExample, grouping: Grouping, noun: Noun
) -> Iterator[Blocker]:
    """Block if the groups lost too many people, or a regression has too many blank labels."""
    unbounded = predictions.unbounded_errors and predictions.labels is not None
    if losses := _blocking_losses(~examples.scored, grouping, unbounded):
        yield blockers.lost_people("outcomes", grouping.attribute, *losses, noun=noun)
    # A rate is bounded over its blank labels. A regression's errors can be of any size.
    if unbounded and (losses := _blocking_losses(np.isnan(examples.label), grouping, unbounded)):
        yield blockers.blank_values(grouping.attribute, *losses, noun)


def _blocking_losses(
    lost: np.ndarray, grouping: Grouping, unbounded: bool
) -> tuple[tuple[str, str], tuple[float, float]] | None:
    """Return the groups that lost the most and the least, and their shares, if those block."""
    lost_per_person = grouping.sum_by_person(lost) / grouping.sum_by_person(np.ones(len(lost)))
    shares = grouping.sum_by_group(lost_per_person) / grouping.sum_by_group(grouping.known)
    if np.isnan(shares).all():
        return None
    # Take the last of the lowest, so that one group is not named twice when losses are equal.
    most, least = np.nanargmax(shares), len(shares) - 1 - np.nanargmin(shares[::-1])
    if not blockers.too_many_lost(shares[[most, least]].tolist(), unbounded):
        return None
    return (grouping.names[most], grouping.names[least]), (shares[most], shares[least])


def check_ungrouped(
    means: Sequence[tuple[Mean, Limit]], grouping: Grouping, alpha: float
) -> Iterator[Blocker]:
    """Block if people with a blank group have other errors than the rest, and so may hide a gap."""
    if grouping.known.all():
        return
    for mean, limit in means:
        estimates = estimate(mean, grouping.known_versus_blank())
        if any_significant_gap(estimates, limit, alpha / 4):
            ungrouped = int(estimates.people[1])
            yield blockers.ungrouped_people("outcomes", grouping.attribute, ungrouped)
            return


def check_rare_classes(
    rare: Rate | None, grouping: Grouping, limits: RateLimits, noun: Noun
) -> Iterator[Blocker]:
    """Block if a gap is likely in the classes that are too rare to test, taken together."""
    if rare and wholly_past(estimate(rare, grouping), limits, likely_tail(grouping.size**2)).any():
        yield blockers.likely_in_rare_classes("outcomes", grouping.attribute, noun)


def check_other_thresholds(
    predictions: Predictions,
    examples: PerExample,
    grouping: Grouping,
    limit: Limit,
    level: float,
    noun: Noun,
) -> Iterator[Blocker]:
    """Block if the threshold was guessed, and the selection rate would flag at another one."""
    if not predictions.threshold_guessed or predictions.favourable is None:
        return
    for threshold in np.percentile(examples.score[examples.scored], blockers.THRESHOLD_PERCENTILES):
        rate = predictions.selection_rates(examples, examples.score >= threshold)[0]
        sides = [rate, rate.opposite(rate.name)] if predictions.assumed else [rate]
        if any(any_significant_gap(estimate(side, grouping), limit, level) for side in sides):
            name = predictions.classes[predictions.favourable]
            yield blockers.unknown_threshold("outcomes", grouping.attribute, [name], noun)
            return


def check_other_cutoffs(
    predictions: Predictions,
    examples: PerExample,
    grouping: Grouping,
    side: Side,
    limit: Limit,
    level: float,
) -> Iterator[Blocker]:
    """Block if a table has only scores, and would flag if they were cut at another place.

    The median is tried too, with the scores that equal it, which a scoring rate leaves out.
    """
    if not isinstance(predictions, RecordedQuantities) or predictions.threshold is not None:
        return
    scores = examples.score if side == "high" else -examples.score
    for cutoff in np.percentile(scores[examples.scored], [50, *blockers.THRESHOLD_PERCENTILES]):
        rate = examples.rate("selection_rate", scores >= cutoff)
        if any_significant_gap(estimate(rate, grouping), limit, level):
            yield blockers.unknown_cutoff(grouping.attribute, side)
            return


def check_signed_error(
    estimates: Sequence[GroupEstimates], attribute: str, level: float
) -> Iterator[Blocker]:
    """Block a regression with no tolerance if it has a significant gap in signed error.

    A quarter of the groups' mean absolute error stands in for the tolerance.
    """
    by_metric = {entry.metric: entry for entry in estimates}
    absolute, signed = by_metric["mae"], by_metric["mean_error"]
    if absolute.testable.any():
        limit = Limit("mean_error", max_gap=float(np.mean(absolute.value[absolute.testable])) / 4)
        if any_significant_gap(signed, limit, level):
            yield blockers.unknown_tolerance(attribute)
