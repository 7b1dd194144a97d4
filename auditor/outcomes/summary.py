"""Summarises an attribute as a whole: its largest gaps, and how they move with the threshold."""

import numpy as np

from auditor.outcomes import pairs
from auditor.outcomes.estimates import GroupEstimates, round_to_people
from auditor.outcomes.groups import Grouping
from auditor.record.base import MIN_TESTED
from auditor.record.outcomes import AttributeSummary, Gap, SweepPoint
from auditor.tasks.per_example import PerExample
from auditor.tasks.predictions import Predictions


def summarise(
    predictions: Predictions,
    examples: PerExample,
    grouping: Grouping,
    published: list[GroupEstimates],
    alpha: float,
) -> AttributeSummary:
    """Summarise an attribute from its published estimates, so that nothing withheld shows."""
    by_metric = {estimates.metric: estimates for estimates in published if not estimates.target}

    def largest_gap_in(*metrics: str) -> Gap | None:
        rates = [by_metric[metric] for metric in metrics if metric in by_metric]
        return _largest_gap(rates, grouping.names, alpha) if rates else None

    counts = np.bincount(grouping.codes[examples.scored], minlength=grouping.size + 1)
    *sizes, unknown = counts.tolist()
    parity = largest_gap_in("selection_rate")
    thresholds = predictions.thresholds(examples) if parity and parity.value is not None else []
    return AttributeSummary(
        attribute=grouping.attribute,
        sizes=dict(zip(grouping.names, sizes, strict=True)),
        unknown=unknown,
        unknown_people=grouping.count_ungrouped_people(),
        unlabelled=int(np.isnan(examples.label[examples.scored]).sum()),
        demographic_parity=parity,
        equalised_odds=largest_gap_in("tpr", "fpr"),
        sweep=_sweep(predictions, examples, grouping, thresholds, by_metric) if thresholds else [],
    )


def _largest_gap(rates: list[GroupEstimates], names: list[str], alpha: float) -> Gap:
    """Return the largest gap between two testable groups in any of these rates."""
    always_testable = np.all([rate.testable for rate in rates], axis=0)
    left_out = [names[g] for g in np.flatnonzero(~always_testable)]
    group_counts = [rate.testable.sum() for rate in rates]
    if min(group_counts) < 2:
        reason = (
            f"It needs two groups whose rates are shown and rest on at least {MIN_TESTED} people."
        )
        return Gap(left_out=left_out, reason=reason)
    # Any ordered pair may set the lower bound, so they all share its tail.
    shared_tail = alpha / sum(count * (count - 1) for count in group_counts)
    value = low = high = 0.0
    for rate in rates:
        tested = np.ix_(rate.testable, rate.testable)
        value = max(value, np.nanmax(pairs.gaps(rate)[tested]))
        high = max(high, np.nanmax(pairs.gap_upper_bounds(rate, alpha / 2)[tested]))
        low = max(low, np.nanmax(pairs.gap_lower_bounds(rate, shared_tail)[tested]))
    return Gap(value=value, ci=(low, min(high, 1)), left_out=left_out)


def _sweep(
    predictions: Predictions,
    examples: PerExample,
    grouping: Grouping,
    thresholds: list[float],
    published: dict[str, GroupEstimates],
) -> list[SweepPoint]:
    """Measure the largest gaps at rising thresholds, among the groups shown and testable."""
    # One count of the examples between thresholds serves them all.
    reached = np.searchsorted(np.array(thresholds, examples.score.dtype), examples.score, "right")
    shape = grouping.size + 1, len(thresholds) + 1
    cell = grouping.codes * shape[1] + reached
    by_rate = []
    for rate in predictions.selection_rates(examples, examples.scored):
        counts, shown = grouping.sum_by_person(rate.hit), published[rate.name]
        people = grouping.sum_by_group(counts > 0)
        weights = rate.hit / np.maximum(counts, 1)[grouping.entry_of_example]
        between = np.bincount(cell, weights, shape[0] * shape[1]).reshape(shape)[:-1]
        at_or_above = between[:, :0:-1].cumsum(1)[:, ::-1].T
        rates = round_to_people(at_or_above / people, people, shown.uneven)
        by_rate.append(rates[:, shown.testable])
    return [
        _sweep_point(threshold, [rates[i] for rates in by_rate])
        for i, threshold in enumerate(thresholds)
    ]


def _sweep_point(threshold: float, values: list[np.ndarray]) -> SweepPoint:
    """`values` has the groups' selection rates, and then any rates of equalised odds."""
    selection, *odds = values
    has_odds = odds and min(map(len, odds)) > 1
    return SweepPoint(
        threshold=threshold,
        demographic_parity=np.ptp(selection),
        equalised_odds=max(np.ptp(rates) for rates in odds) if has_odds else None,
        lowest_ratio=selection.min() / selection.max() if selection.any() else None,
    )
