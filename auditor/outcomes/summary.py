"""An attribute as a whole: its largest gaps, and how they move with the threshold."""

import numpy as np

from auditor.outcomes import pairs
from auditor.outcomes.estimates import Estimate, average, whole_people
from auditor.outcomes.groups import Grouping
from auditor.record.base import MIN_TESTED
from auditor.record.outcomes import AttributeSummary, Gap, SweepPoint
from auditor.tasks.per_example import PerExample
from auditor.tasks.predictions import Predictions


def summarise(
    predictions: Predictions,
    photos: PerExample,
    grouping: Grouping,
    estimates: list[Estimate],
    alpha: float,
) -> AttributeSummary:
    def largest(*metrics: str) -> Gap | None:
        rates = [
            estimate for estimate in estimates if estimate.metric in metrics and not estimate.target
        ]
        return _largest_gap(rates, grouping.names, alpha) if rates else None

    *sizes, unknown = np.bincount(
        grouping.codes[photos.scored], minlength=grouping.size + 1
    ).tolist()
    parity = largest("selection_rate")
    grid = predictions.thresholds(photos) if parity and parity.value is not None else []
    shown = {each.metric: each for each in estimates if not each.target}
    return AttributeSummary(
        attribute=grouping.attribute,
        sizes=dict(zip(grouping.names, sizes, strict=True)),
        unknown=unknown,
        unlabelled=int(np.isnan(photos.label[photos.scored]).sum()),
        demographic_parity=parity,
        equalised_odds=largest("tpr", "fpr"),
        sweep=[_point(predictions, photos, grouping, threshold, shown) for threshold in grid],
    )


def _largest_gap(rates: list[Estimate], names: list[str], alpha: float) -> Gap:
    left_out = [names[g] for g in np.flatnonzero(~np.all([rate.large for rate in rates], axis=0))]
    sizes = [rate.large.sum() for rate in rates]
    if min(sizes) < 2:
        reason = f"Fewer than two groups have each rate shown, for {MIN_TESTED} people or more."
        return Gap(left_out=left_out, reason=reason)
    # Any ordered pair may set the lower bound, so they all share its tail.
    shared = alpha / sum(size * (size - 1) for size in sizes)
    value = low = high = 0.0
    for rate in rates:
        among = np.ix_(rate.large, rate.large)
        gaps, highs = pairs.gaps(rate, alpha / 2)
        value = max(value, np.nanmax(gaps[among]))
        high = max(high, np.nanmax(highs[among]))
        low = max(low, np.nanmax(-pairs.gaps(rate, shared)[1][among]))
    return Gap(value=value, ci=(low, min(high, 1)), left_out=left_out)


def _point(
    predictions: Predictions,
    photos: PerExample,
    grouping: Grouping,
    threshold: float,
    shown: dict[str, Estimate],
) -> SweepPoint:
    values = []
    for rate in predictions.selection_rates(photos, photos.score >= threshold):
        hits, among = grouping.per_member(rate.hit), grouping.per_member(rate.hit | rate.miss)
        own = shown[rate.name]
        values.append(whole_people(*average(grouping, hits, among), own.uneven)[own.large])
    selection, *odds = values
    has_odds = odds and min(map(len, odds)) > 1
    return SweepPoint(
        threshold=threshold,
        demographic_parity=np.ptp(selection),
        equalised_odds=max(np.ptp(rates) for rates in odds) if has_odds else None,
        lowest_ratio=selection.min() / selection.max() if selection.any() else None,
    )
