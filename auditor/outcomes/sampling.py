"""Sampling error: intervals and one-sided tests, for all of an attribute's groups at once.

`tail` is the chance of missing on one side. `inflation` multiplies a difference's variance.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from auditor.stats.proportions import wilson

Bounds = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Shares:
    """Means of numbers from 0 to 1, which vary no more than coin tosses do."""

    value: np.ndarray
    units: np.ndarray

    def bounds(self, tail: float) -> Bounds:
        return wilson(self.value, self.units, tail)

    def p_less(self, a: np.ndarray, b: np.ndarray, inflation: np.ndarray) -> np.ndarray:
        """Fisher's exact test of a below b. Fractions of people round towards no difference."""
        from scipy import stats  # slow to import, and an audit of packs alone does without it

        n_a, n_b = np.floor(self.units[a] / inflation), np.floor(self.units[b] / inflation)
        x_a, x_b = np.ceil(self.value[a] * n_a - 1e-7), np.floor(self.value[b] * n_b + 1e-7)
        return stats.hypergeom.cdf(x_a, n_a + n_b, x_a + x_b, n_a)


@dataclass(frozen=True)
class Means:
    """Means of errors, which are often skewed.

    A small group that drew no large error looks both better and steadier than it is, so no group
    is taken to vary less than the groups do together.
    """

    value: np.ndarray
    units: np.ndarray
    variance: np.ndarray
    positive: bool

    def bounds(self, tail: float) -> Bounds:
        """Student's interval, on a log scale for errors that cannot be negative."""
        scale = -special.stdtrit(self.units - 1, tail) / np.sqrt(self.units)
        reach = scale * np.sqrt(self._floored(self.variance))
        if not self.positive:
            return self.value - reach, self.value + reach
        relative = scale * np.sqrt(self._floored(self.variance / self.value**2))
        factor = np.exp(np.minimum(relative, 50))
        return self.value / factor, np.where(self.value == 0, reach, self.value * factor)

    def p_less(self, a: np.ndarray, b: np.ndarray, inflation: np.ndarray) -> np.ndarray:
        """A t-test of a below b, on the smaller group's degrees of freedom."""
        n_a, n_b, v_a, v_b = self.units[a], self.units[b], self.variance[a], self.variance[b]
        pooled = (n_a * v_a + n_b * v_b) / (n_a + n_b)
        variance = np.maximum(v_a, pooled) / n_a + np.maximum(v_b, pooled) / n_b
        t = (self.value[a] - self.value[b]) / np.sqrt(variance * inflation)
        return special.stdtr(np.minimum(n_a, n_b) - 1, np.nan_to_num(t))

    def _floored(self, spread: np.ndarray) -> np.ndarray:
        known = np.isfinite(spread)
        pooled = np.average(spread[known], weights=self.units[known]) if known.any() else 0.0
        return np.fmax(spread, pooled)
