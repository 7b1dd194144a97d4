"""Corrections of p-values for multiple tests."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

FloatOrArray = TypeVar("FloatOrArray", float, np.ndarray)


def bonferroni(p: FloatOrArray, tests: int | np.ndarray) -> FloatOrArray:
    """Apply Bonferroni's correction for this many tests to one p-value, or to an array of them."""
    adjusted = np.minimum(p * tests, 1)
    return adjusted if isinstance(p, np.ndarray) else float(adjusted)


def holm(p: ArrayLike) -> np.ndarray:
    """Apply Holm's step-down correction to a family of p-values, of any shape."""
    # statsmodels has it, but is slow to import, and runs the garbage collector on each call.
    return _step_down(p, bonferroni)


def weighted_holm(p: ArrayLike, weights: ArrayLike) -> np.ndarray:
    """Apply Holm's correction to a list of tests that share the error rate by these weights."""
    scaled = np.divide(p, weights)
    order = scaled.argsort()
    remaining = np.asarray(weights)[order][::-1].cumsum()[::-1]
    return np.maximum.accumulate(np.minimum(scaled[order] * remaining, 1))[order.argsort()]


def sidak(p: ArrayLike, most: float) -> np.ndarray:
    """Apply Šidák's step-down correction to tests worth at most `most` independent ones."""
    return _step_down(p, lambda ordered, tests: 1 - (1 - ordered) ** np.minimum(tests, most))


def _step_down(p: ArrayLike, correct: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """Correct each p for the number of tests that are no stronger, and keep their order."""
    flat = np.ravel(p)
    order = flat.argsort()
    adjusted = np.maximum.accumulate(correct(flat[order], np.arange(len(flat), 0, -1)))
    return adjusted[order.argsort()].reshape(np.shape(p))
