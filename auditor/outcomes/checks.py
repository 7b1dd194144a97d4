"""Whether one attribute's outcomes can clear the model at all, whatever their intervals say."""

from collections.abc import Iterator, Sequence

import numpy as np

from auditor.outcomes.comparison import evidence
from auditor.outcomes.estimates import Estimate, estimate
from auditor.outcomes.groups import Grouping
from auditor.outcomes.limits import Limit
from auditor.outcomes.metrics import selection_rates
from auditor.outcomes.predictions import Photos, Predictions
from auditor.policy import blockers
from auditor.record import Blocker


def lost_people(photos: Photos, grouping: Grouping) -> Iterator[Blocker]:
    lost = grouping.per_member(~photos.scored) / grouping.per_member(np.ones(len(photos.scored)))
    shares = grouping.per_group(lost) / grouping.per_group(grouping.known)
    if np.isnan(shares).all():
        return
    most, least = np.nanargmax(shares), np.nanargmin(shares)
    if shares[most] - shares[least] > blockers.MOST_UNEVEN_LOSS:
        sides = grouping.names[most], grouping.names[least]
        yield blockers.lost_people(
            "outcomes", grouping.attribute, sides, (shares[most], shares[least])
        )


def threshold(
    predictions: Predictions, photos: Photos, grouping: Grouping, limit: Limit, level: float
) -> Iterator[Blocker]:
    """Whether the selection rate would flag, at `level`, at a threshold that may be served."""
    guessed = predictions.threshold is None and (
        predictions.two_sided or predictions.task == "multilabel"
    )
    if not guessed or predictions.favourable is None:
        return
    for cut in np.percentile(photos.score[photos.scored], blockers.THRESHOLD_PERCENTILES):
        rate = selection_rates(predictions, photos, photos.score >= cut)[0]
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
