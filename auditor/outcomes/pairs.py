"""Gaps and ratios between every pair of groups, with bounds by the MOVER method.

Each result is a (groups, groups) matrix whose entry [g, h] is about how far g falls short of h, so
that a large gap or a small ratio is bad for g. An entry is NaN if either value is undefined, or if
g is h. `tail` is the probability that the truth lies beyond a bound.
"""

import numpy as np

from auditor.outcomes.estimates import GroupEstimates
from auditor.stats import mover


def gaps(estimates: GroupEstimates) -> np.ndarray:
    value = estimates.value[:, None]
    return _orient(estimates, value.T - value)


def gap_upper_bounds(estimates: GroupEstimates, tail: float) -> np.ndarray:
    value, down, up = _values_and_margins(estimates, tail)
    margin = mover.difference_margin(down, up.T, estimates.correlation)
    return _orient(estimates, value.T - value + margin)


def gap_lower_bounds(estimates: GroupEstimates, tail: float) -> np.ndarray:
    return -gap_upper_bounds(estimates, tail).T


def ratio_lower_bounds(estimates: GroupEstimates, tail: float) -> np.ndarray:
    value, down, up = _values_and_margins(estimates, tail)
    bounds = mover.ratio_lower_bound(value, down, value.T, up.T, estimates.correlation)
    return _orient(estimates, bounds)


def ratio_upper_bounds(estimates: GroupEstimates, tail: float) -> np.ndarray:
    return 1 / ratio_lower_bounds(estimates, tail).T


def _values_and_margins(
    estimates: GroupEstimates, tail: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each group's value, and how far its interval reaches down and up, as columns."""
    value = estimates.value
    low, high = estimates.sample.interval(tail)
    return value[:, None], (value - low)[:, None], (high - value)[:, None]


def _orient(estimates: GroupEstimates, matrix: np.ndarray) -> np.ndarray:
    """Blank the diagonal, and exchange the two groups where less is better."""
    np.fill_diagonal(matrix, np.nan)
    return matrix if estimates.sign > 0 else matrix.T
