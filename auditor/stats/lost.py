"""Bounds for missing data: how far a gap could move if people were lost because of their scores."""

import numpy as np
import scipy  # which loads scipy.special on first use, so that reports do without it
from numpy.typing import ArrayLike

from auditor.stats.contrasts import Floats


def widest_rank_gap(gap: ArrayLike, lost: tuple[float, float], whole_pack: bool) -> Floats:
    """Return the size that a rank gap could reach if each side's lost share were put back.

    Two sides that make up the pack are at most 50 points apart. Parts of it can be 100.
    """
    size = np.abs(gap)
    largest = np.maximum(size, 50) if whole_pack else 100
    return largest - (1 - lost[0]) * (1 - lost[1]) * (largest - size)


def mean_shift(lost: ArrayLike) -> Floats:
    """Return how far a mean moves, in standard deviations, when this share is cut from one tail.

    A regression's output has no worst case, so a normal distribution stands in for one.
    """
    return np.exp(-(scipy.special.ndtri(lost) ** 2) / 2) / np.sqrt(2 * np.pi) / np.subtract(1, lost)


def widest_mean_gap(
    gap: ArrayLike, se: ArrayLike, people: tuple[int, ...], lost: tuple[float, float]
) -> Floats:
    """Return the size that a gap in means could reach if the two sides lost opposite tails."""
    sd = np.divide(se, np.sqrt(1 / people[0] + 1 / people[1]))
    return np.abs(gap) + sd * mean_shift(lost).sum()
