"""Bounds for every pair of groups, from each group's own interval (the MOVER method).

Entry [g, h] is about how far g falls short of h. It is NaN if either is undefined, or g is h.
"""

import numpy as np

from auditor.outcomes.estimates import Estimate
from auditor.stats.proportions import mover_ratio, mover_reach


def gaps(estimate: Estimate, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """The gaps, and their upper bounds. The lower bounds are the upper ones of h to g, negated."""
    value, down, up = _reaches(estimate, tail)
    gap = value.T - value
    high = gap + mover_reach(down, up.T, estimate.correlation)
    return _oriented(estimate, gap), _oriented(estimate, high)


def lowest_ratios(estimate: Estimate, tail: float) -> np.ndarray:
    """The ratios' lower bounds. The upper bounds are the lower ones of h to g, inverted."""
    value, down, up = _reaches(estimate, tail)
    return _oriented(estimate, mover_ratio(value, down, value.T, up.T, estimate.correlation))


def _reaches(estimate: Estimate, tail: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    value = estimate.sample.value
    low, high = estimate.sample.bounds(tail)
    return value[:, None], (value - low)[:, None], (high - value)[:, None]


def _oriented(estimate: Estimate, pairs: np.ndarray) -> np.ndarray:
    np.fill_diagonal(pairs, np.nan)
    return pairs if estimate.sign > 0 else pairs.T
