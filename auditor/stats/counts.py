"""Significance tests on counts of yes-or-no outcomes.

`scipy.stats` is imported where it is used: it is slow to import, and an audit of concept packs
alone does without it.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from auditor.stats.contrasts import Floats


def fisher_less_p(
    hits_a: ArrayLike, size_a: ArrayLike, hits_b: ArrayLike, size_b: ArrayLike
) -> Floats:
    """Return the one-sided p of Fisher's exact test that sample a has a lower rate than b."""
    from scipy import stats

    return stats.hypergeom.cdf(hits_a, np.add(size_a, size_b), np.add(hits_a, hits_b), size_a)


def fisher_exact_p(subset: NDArray[np.bool_], hits: NDArray[np.bool_]) -> float:
    """Return the one-sided p of Fisher's exact test that hits are commoner inside the subset."""
    outside, inside = hits[~subset], hits[subset]
    return float(fisher_less_p(outside.sum(), len(outside), inside.sum(), len(inside)))


def mcnemar_p(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> float:
    """Return the one-sided p of McNemar's exact test that `first` is true more often than
    `second`. The two arrays are paired."""
    from scipy import stats

    wins, losses = int((first & ~second).sum()), int((second & ~first).sum())
    return float(stats.binom.sf(wins - 1, wins + losses, 0.5))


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
