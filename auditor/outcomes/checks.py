"""Whether one attribute's outcomes can clear the model at all, whatever their intervals say."""

from collections.abc import Iterator, Sequence

import numpy as np

from auditor.outcomes.comparison import evidence, wholly_past
from auditor.outcomes.estimates import Estimate, estimate
from auditor.outcomes.groups import Grouping
from auditor.outcomes.limits import Limit
from auditor.policy import blockers
from auditor.policy.limits import RateLimits, likely_tail
from auditor.record import Blocker
from auditor.tasks.metrics import Mean, Rate
from auditor.tasks.per_example import PerExample
from auditor.tasks.predictions import Predictions


def lost_people(
    predictions: Predictions, photos: PerExample, grouping: Grouping
) -> Iterator[Blocker]:
    unbounded = predictions.unbounded_errors and predictions.labels is not None
    if found := _too_many(~photos.scored, grouping, unbounded):
        yield blockers.lost_people("outcomes", grouping.attribute, *found)
    # A rate is bounded over its blank labels. A regression's errors can be of any size.
    if unbounded and (found := _too_many(np.isnan(photos.label), grouping, unbounded)):
        yield blockers.blank_values(grouping.attribute, *found)


def _too_many(
    lost: np.ndarray, grouping: Grouping, unbounded: bool
) -> tuple[tuple[str, str], tuple[float, float]] | None:
    """The groups that lost the most and the least, and their shares, if those block a clear."""
    members = grouping.per_member(lost) / grouping.per_member(np.ones(len(lost)))
    shares = grouping.per_group(members) / grouping.per_group(grouping.known)
    if np.isnan(shares).all():
        return None
    # The last of the lowest, so that groups with equal losses are not named twice.
    most, least = np.nanargmax(shares), len(shares) - 1 - np.nanargmin(shares[::-1])
    if not blockers.too_many_lost(shares[[most, least]].tolist(), unbounded):
        return None
    return (grouping.names[most], grouping.names[least]), (shares[most], shares[least])


def ungrouped(
    means: Sequence[tuple[Mean, Limit]], grouping: Grouping, alpha: float
) -> Iterator[Blocker]:
    """Blank groups can hide a gap in a mean error, if those people's errors are unlike the rest."""
    for mean, limit in means if not grouping.known.all() else []:
        found = estimate(mean, grouping.known_or_not())
        if any(e.past and e.p <= alpha / 4 for e in evidence(found, limit).values()):
            yield blockers.ungrouped_people("outcomes", grouping.attribute, int(found.people[1]))
            return


def rare_classes_together(
    rare: Rate | None, grouping: Grouping, limits: RateLimits
) -> Iterator[Blocker]:
    if rare and wholly_past(estimate(rare, grouping), limits, likely_tail(grouping.size**2)).any():
        yield blockers.likely_in_rare_classes("outcomes", grouping.attribute)


def threshold(
    predictions: Predictions, photos: PerExample, grouping: Grouping, limit: Limit, level: float
) -> Iterator[Blocker]:
    """Whether the selection rate would flag, at `level`, at a threshold that may be served."""
    if not predictions.threshold_guessed or predictions.favourable is None:
        return
    for cut in np.percentile(photos.score[photos.scored], blockers.THRESHOLD_PERCENTILES):
        rate = predictions.selection_rates(photos, photos.score >= cut)[0]
        for side in [rate, rate.opposite(rate.name)] if predictions.assumed else [rate]:
            if any(
                e.past and e.p <= level for e in evidence(estimate(side, grouping), limit).values()
            ):
                name = predictions.classes[predictions.favourable]
                yield blockers.unknown_threshold("outcomes", grouping.attribute, [name])
                return


def signed_error(estimates: Sequence[Estimate], attribute: str, level: float) -> Iterator[Blocker]:
    """For a regression with no tolerance: a real gap in signed error, of some size."""
    size, signed = (
        next(e for e in estimates if e.metric == name) for name in ("mae", "mean_error")
    )
    if size.large.any():
        limit = Limit("mean_error", max_gap=float(np.mean(size.sample.value[size.large])) / 4)
        if any(each.past and each.p <= level for each in evidence(signed, limit).values()):
            yield blockers.unknown_tolerance(attribute)
