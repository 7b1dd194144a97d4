"""Percentile ranks, and the gap in them between groups, which no rescaling can change."""

from dataclasses import replace

import numpy as np

from auditor.stats.contrasts import Contrast, Estimate, Floats

# Values this close, for their size, differ only by the rounding of a float32 pass.
TIE_TOLERANCE = 4e-6
BINS = 100  # of the histogram that stands in for a sort when the variance is estimated


def percentiles(values: Floats) -> Floats:
    """Return each value's percentile in its column, from 0 to 100, with mid-ranks for ties."""
    rows, count = np.ascontiguousarray(values.T), len(values)
    if not rows.size:
        return values.copy()
    order = rows.argsort(1)
    ordered = np.take_along_axis(rows, order, 1)
    scale = np.abs(ordered[:, [count // 4, 3 * count // 4]]).mean(1, keepdims=True)
    starts_tie = np.ones(rows.shape, bool)
    starts_tie[:, 1:] = np.diff(ordered) > TIE_TOLERANCE * (np.abs(ordered[:, 1:]) + scale)
    tie_starts = np.flatnonzero(starts_tie)
    tie_sizes = np.diff(tie_starts, append=rows.size)
    mid_ranks = (tie_starts % count + tie_sizes / 2) * (100 / count)
    np.put_along_axis(ordered, order, mid_ranks.repeat(tie_sizes).reshape(rows.shape), 1)
    return ordered.T


def rank_gap(contrast: Contrast, ranks: Floats) -> Estimate:
    """Estimate the gap in mean percentile, from `ranks` of shape (units, classes).

    Percentiles come from the same sample, so each person also moves everyone else's. Where one
    side is far wider that adds to the variance, as in Brunner and Munzel's test.
    """
    centre = contrast.design.centre
    estimate, influence = contrast.fit(centre(ranks)), rank_influence(contrast, ranks)
    return replace(estimate, se=np.maximum(estimate.se, contrast.fit(centre(influence)).se))


def rank_influence(contrast: Contrast, ranks: Floats) -> Floats:
    """Return each unit's percentile, plus what it does to the gap by moving everyone else's."""
    design, weights = contrast.design, contrast.x / contrast.sxx
    share = 100 * np.bincount(design.unit_of_example) / design.n_examples
    per_weight = share / np.where(contrast.compared, weights, np.inf)
    return ranks + _weight_above(ranks, weights) * per_weight[:, None]


def _weight_above(ranks: Floats, weights: Floats) -> Floats:
    """Return the net weight of those who rank above each unit, whose percentiles it raises."""
    n_classes = ranks.shape[1]
    bins = (ranks * (BINS / 100)).astype(np.intp).clip(max=BINS - 1) + BINS * np.arange(n_classes)
    in_bin = np.bincount(bins.ravel(), weights.repeat(n_classes), BINS * n_classes)
    by_class = in_bin.reshape(-1, BINS)
    # The weights sum to zero, so the weight above is the negative of the weight below.
    return (by_class / 2 - by_class.cumsum(1)).ravel()[bins]
