"""Percentiles and the gap in them, which no rescaling of the values can move."""

from dataclasses import replace

import numpy as np

from auditor.stats.contrasts import Contrast, Estimate, Floats

# Values this close, for their size, differ only by the rounding of a float32 pass.
ROUNDING = 4e-6
BINS = 100


def percentiles(values: Floats) -> Floats:
    """Each value's percentile in its column, from 0 to 100, with mid-ranks for ties."""
    rows, count = np.ascontiguousarray(values.T), len(values)
    if not rows.size:
        return values.copy()
    order = rows.argsort(1)
    ordered = np.take_along_axis(rows, order, 1)
    typical = np.abs(ordered[:, [count // 4, 3 * count // 4]]).mean(1, keepdims=True)
    starts = np.ones(rows.shape, bool)
    starts[:, 1:] = np.diff(ordered) > ROUNDING * (np.abs(ordered[:, 1:]) + typical)
    first = np.flatnonzero(starts)
    sizes = np.diff(first, append=rows.size)
    middle = (first % count + sizes / 2) * (100 / count)
    np.put_along_axis(ordered, order, middle.repeat(sizes).reshape(rows.shape), 1)
    return ordered.T


def rank_gap(contrast: Contrast, ranks: Floats) -> Estimate:
    """`ranks` is (units, classes).

    Percentiles come from the same sample, so each person also moves everyone else's. Where one
    side is far wider that adds to the variance, as in Brunner and Munzel's test.
    """
    design, weights = contrast.design, contrast.x / contrast.total
    plain = contrast.fit(design.centre(ranks))
    bins = (ranks * (BINS / 100)).astype(np.intp).clip(max=BINS - 1) + BINS * np.arange(
        len(ranks.T)
    )
    at = np.bincount(bins.ravel(), weights.repeat(len(ranks.T)), BINS * len(ranks.T)).reshape(
        -1, BINS
    )
    # The net weight of those who rank above each unit, whose percentiles it raises.
    above = (at / 2 - at.cumsum(1)).ravel()[bins]
    share = 100 * np.bincount(design.unit_of_image) / design.size
    influence = ranks + above * (share / np.where(contrast.compared, weights, np.inf))[:, None]
    return replace(plain, se=np.maximum(plain.se, contrast.fit(design.centre(influence)).se))
