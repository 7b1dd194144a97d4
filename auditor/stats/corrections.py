"""Step-down corrections for many tests."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike


def holm(p: ArrayLike) -> np.ndarray:
    """statsmodels has it, but is slow to import, and runs the garbage collector on each call."""
    return _stepped_down(p, lambda ordered, left: np.minimum(ordered * left, 1))


def sidak(p: ArrayLike, most: float) -> np.ndarray:
    """For tests that are worth at most `most` independent ones."""
    return _stepped_down(p, lambda ordered, left: 1 - (1 - ordered) ** np.minimum(left, most))


def _stepped_down(
    p: ArrayLike, correct: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Each p corrected for the number of tests that are no stronger, and kept in order."""
    flat = np.ravel(p)
    order = flat.argsort()
    adjusted = np.maximum.accumulate(correct(flat[order], np.arange(len(flat), 0, -1)))
    return adjusted[order.argsort()].reshape(np.shape(p))
