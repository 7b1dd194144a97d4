"""Bounds on the difference or ratio of two estimates, built from each one's own interval.

This is the method of variance estimates recovery (MOVER). An estimate's *margin* is the distance
from it to one end of its interval. The two margins can differ, as they do for a rate near 0 or 1.

statsmodels has the special case of two independent rates (`confint_proportions_2indep`, with
Newcombe's method). It allows no correlation and no other kind of estimate, and is slow to import,
so it serves only as the oracle in the tests.
"""

import numpy as np
from numpy.typing import ArrayLike

from auditor.stats.contrasts import Floats


def difference_margin(down: ArrayLike, up: ArrayLike, correlation: Floats | float = 0) -> Floats:
    """Return how far a - b can fall, if a can fall by `down` and b can rise by `up`."""
    down, up = np.asarray(down), np.asarray(up)
    return np.sqrt(np.maximum(down**2 + up**2 - 2 * correlation * down * up, 0))


def ratio_lower_bound(
    a: Floats, down: Floats, b: Floats, up: Floats, correlation: Floats | float = 0
) -> Floats:
    """Return the lower bound of a / b, if a can fall by `down` and b can rise by `up`.

    It is the ratio r at which the lower bound of a - r * b is 0, which is a root of a quadratic.
    """
    quadratic, linear, constant = b**2 - up**2, a * b - correlation * down * up, a**2 - down**2
    with np.errstate(divide="ignore", invalid="ignore"):
        root = constant / (linear + np.sqrt(np.maximum(linear**2 - quadratic * constant, 0)))
    return np.where((constant == 0) & ~np.isnan(quadratic), 0, root)
