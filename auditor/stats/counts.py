"""Significance tests on counts of yes-or-no outcomes.

They do without `scipy.stats`, which takes longer to import than most audits' statistics take.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from auditor.stats.contrasts import Floats


def fisher_less_p(
    hits_a: ArrayLike, size_a: ArrayLike, hits_b: ArrayLike, size_b: ArrayLike
) -> Floats:
    """Return the one-sided p of Fisher's exact test that sample a has a lower rate than b."""
    tables = np.broadcast(hits_a, size_a, hits_b, size_b)
    return np.reshape([_fisher_less_p(*table) for table in tables], tables.shape)[()]


def _fisher_less_p(*table: Any) -> float:
    """Sum the hypergeometric distribution up to `hits_a`. An impossible table gives NaN."""
    if not all(float(count).is_integer() for count in table):
        return math.nan
    hits_a, size_a, hits_b, size_b = map(int, table)
    hits = hits_a + hits_b
    if min(size_a, size_b, hits) < 0 or hits > size_a + size_b or not size_a + size_b:
        return math.nan
    low, high = max(0, hits - size_b), min(hits, size_a)
    mode = (size_a + 1) * (hits + 1) // (size_a + size_b + 2)
    # By Hoeffding's inequality, the chance of a count further away is too small for a float.
    reach = 20 * math.isqrt(high - low) + 20
    low, high = max(low, mode - reach), min(high, mode + reach)
    if not low <= hits_a < high:
        return float(hits_a >= high)
    # Each count's chance follows from its neighbour's. Starting at the mode, nothing overflows.
    k = np.arange(low, high, dtype=float)
    step = (hits - k) * (size_a - k) / ((k + 1) * (size_b - hits + k + 1))
    below, above = np.cumprod(1 / step[: mode - low][::-1])[::-1], np.cumprod(step[mode - low :])
    chances = np.concatenate([below, [1], above])
    tail, rest = chances[: hits_a - low + 1].sum(), chances[hits_a - low + 1 :].sum()
    return tail / (tail + rest)


def fisher_exact_p(subset: NDArray[np.bool_], hits: NDArray[np.bool_]) -> float:
    """Return the one-sided p of Fisher's exact test that hits are commoner inside the subset."""
    outside, inside = hits[~subset], hits[subset]
    return float(fisher_less_p(outside.sum(), len(outside), inside.sum(), len(inside)))


def mcnemar_p(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> float:
    """Return the one-sided p of McNemar's exact test that `first` is true more often than
    `second`. The two arrays are paired."""
    wins, losses = int((first & ~second).sum()), int((second & ~first).sum())
    return float(special.betainc(wins, losses + 1, 0.5)) if wins else 1.0


def g_test_p(rate_a: float, size_a: float, rate_b: float, size_b: float) -> float:
    """Return the two-sided p of the G-test that two rates are equal, with Yates's correction.

    The sizes may be effective ones, and so need not be whole numbers.
    """
    pooled = (rate_a * size_a + rate_b * size_b) / (size_a + size_b)
    # Every cell of the 2 × 2 table is this far from its expected count, after the correction.
    excess = np.copysign(max(abs(rate_b - pooled) * size_b - 0.5, 0), rate_b - pooled)
    if not excess:
        return 1.0
    expected = np.outer([size_b, size_a], [pooled, 1 - pooled])
    deviation = excess * np.array([[1, -1], [-1, 1]])
    g = 2 * ((expected + deviation) * np.log(1 + deviation / expected)).sum()
    return float(special.chdtrc(1, max(g, 0)))
