"""Intervals and one-sided tests for a metric, in all of an attribute's groups at once.

`tail` is the probability that an interval leaves on each side. In a test, `a` and `b` are indices
of groups, and `inflation` multiplies the variance of their difference.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from auditor.stats.counts import fisher_less_p
from auditor.stats.means import floor_at_pooled
from auditor.stats.proportions import wilson_interval

Bounds = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Shares:
    """Each group's mean of numbers from 0 to 1, which vary no more than coin tosses do."""

    value: np.ndarray
    size: np.ndarray
    """The effective number of people behind each value."""

    def interval(self, tail: float) -> Bounds:
        return wilson_interval(self.value, self.size, tail)

    def p_less(
        self, a: np.ndarray | int, b: np.ndarray | int, inflation: np.ndarray | float = 1
    ) -> np.ndarray:
        """Test that `a` is below `b` by Fisher's exact test.

        Fractions of people are rounded towards no difference.
        """
        size_a, size_b = np.floor(self.size[a] / inflation), np.floor(self.size[b] / inflation)
        hits_a = np.ceil(self.value[a] * size_a - 1e-7)
        hits_b = np.floor(self.value[b] * size_b + 1e-7)
        return fisher_less_p(hits_a, size_a, hits_b, size_b)


@dataclass(frozen=True)
class Means:
    """Each group's mean of errors, which are often skewed.

    A small group that drew no large error looks both better and steadier than it is, so no group
    is taken to vary less than the groups do together.
    """

    value: np.ndarray
    size: np.ndarray
    """The number of people behind each value."""
    variance: np.ndarray
    nonnegative: bool

    def interval(self, tail: float) -> Bounds:
        """Return Student's interval, on a log scale for errors that cannot be negative."""
        scale = -special.stdtrit(self.size - 1, tail) / np.sqrt(self.size)
        margin = scale * np.sqrt(floor_at_pooled(self.variance, self.size))
        if not self.nonnegative:
            return self.value - margin, self.value + margin
        log_margin = scale * np.sqrt(floor_at_pooled(self.variance / self.value**2, self.size))
        factor = np.exp(np.minimum(log_margin, 50))
        return self.value / factor, np.where(self.value == 0, margin, self.value * factor)

    def p_less(
        self, a: np.ndarray | int, b: np.ndarray | int, inflation: np.ndarray | float = 1
    ) -> np.ndarray:
        """Test that `a` is below `b` by a t-test, on the smaller group's degrees of freedom."""
        pair = np.stack(np.broadcast_arrays(a, b))
        sizes = self.size[pair]
        variance = (floor_at_pooled(self.variance[pair], sizes) / sizes).sum(0)
        t = (self.value[a] - self.value[b]) / np.sqrt(variance * inflation)
        return special.stdtr(sizes.min(0) - 1, np.nan_to_num(t))
