"""Significance tests on counts of yes-or-no outcomes.

`scipy.stats` is imported where it is used: it is slow to import, and an audit of concept packs
alone does without it.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from auditor.stats.contrasts import Floats

LARGE_SAMPLE = 10_000  # from which scipy takes milliseconds for each exact test


def fisher_less_p(
    hits_a: ArrayLike, size_a: ArrayLike, hits_b: ArrayLike, size_b: ArrayLike
) -> Floats:
    """Return the one-sided p of Fisher's exact test that sample a has a lower rate than b."""
    counts = np.broadcast_arrays(hits_a, np.add(size_a, size_b), np.add(hits_a, hits_b), size_a)
    large, p = counts[1] >= LARGE_SAMPLE, np.empty(counts[0].shape)
    p[large] = [*map(_hypergeometric_cdf, *(each[large].tolist() for each in counts))]
    if not large.all():
        from scipy import stats

        p[~large] = stats.hypergeom.cdf(*(each[~large] for each in counts))
    return p[()]


def _hypergeometric_cdf(hits: float, total: float, successes: float, draws: float) -> float:
    """Sum the distribution from the ratios of its terms, as far out as a float can tell."""
    if math.isnan(hits + successes):
        return math.nan
    mean = draws * successes / total
    reach = 40 * math.sqrt(mean * (1 - successes / total) * (1 - draws / total)) + 400
    lowest = max(0, draws + successes - total, math.floor(mean - reach))
    k = np.arange(lowest, min(draws, successes, math.ceil(mean + reach)))
    ratios = (successes - k) * (draws - k) / ((k + 1) * (total - successes - draws + k + 1))
    logs = np.r_[0, np.log(ratios).cumsum()]
    terms = np.exp(logs - logs.max())
    return float(terms[: max(int(hits - lowest) + 1, 0)].sum() / terms.sum())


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
