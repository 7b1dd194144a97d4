"""Percentiles, which no rescaling of the values can move."""

import numpy as np

from auditor.stats.contrasts import Floats

# Values this close, for their size, differ only by the rounding of a float32 pass.
ROUNDING = 4e-6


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
