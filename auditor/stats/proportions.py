"""Confidence intervals for one rate, and for the gap and the ratio between two.

`tail` is the probability that an interval leaves on each side: 0.025 for a 95% interval.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy  # which loads scipy.special on first use, so that reports do without it
from numpy.typing import ArrayLike

from auditor.stats import mover
from auditor.stats.contrasts import Floats

EXTRA_CHANGES = 4  # changed decisions that a sample is assumed to have missed


def wilson_interval(rate: Floats, size: ArrayLike, tail: float) -> tuple[Floats, Floats]:
    """Return Wilson's score interval. `size` may be an effective number of people."""
    z2_over_n = scipy.special.ndtri(tail) ** 2 / np.asarray(size)
    root = rate + z2_over_n / 2 + np.sqrt(z2_over_n * rate * (1 - rate) + z2_over_n**2 / 4)
    # Written so that the ends are exactly 0 and 1 when the rate is.
    return rate**2 / root, 1 - (1 - rate) ** 2 / (root + 1 - 2 * rate)


def agresti_caffo_interval(
    rate_a: float, size_a: float, rate_b: float, size_b: float, tail: float
) -> tuple[float, float]:
    """Return Agresti and Caffo's interval for `rate_b - rate_a`, from independent samples."""
    # statsmodels has the same formula, and is the oracle in the tests. Importing it would slow
    # every review and comparison.
    a, b = (rate_a * size_a + 1) / (size_a + 2), (rate_b * size_b + 1) / (size_b + 2)
    se = np.sqrt(a * (1 - a) / (size_a + 2) + b * (1 - b) / (size_b + 2))
    margin = scipy.special.ndtri(1 - tail) * se
    return b - a - margin, b - a + margin


@dataclass(frozen=True)
class TwoRates:
    """The rates of a group and of the side that it is compared with, for each class."""

    group: Floats
    versus: Floats
    sizes: tuple[float, float]
    """The effective number of people on each side."""
    correlation: Floats
    """The correlation of the two estimates. It is positive where they share people or strata."""
    design_effect: Floats | float = 1.0
    """How many times the variance exceeds that of independent samples of these sizes."""

    @classmethod
    def of(cls, rates: Floats, sizes: tuple[float, float], variance: Floats) -> Self:
        """Infer the correlation of `rates`, shaped (2, classes), from their gap's `variance`."""
        rates = rates.clip(0, 1).round(12)
        variances = rates * (1 - rates) / np.array(sizes)[:, None]
        scale = 2 * np.sqrt(variances.prod(0))

        def correlation_at(gap_variance: Floats) -> Floats:
            shortfall = variances.sum(0) - gap_variance
            return (shortfall / np.where(scale > 0, scale, np.inf)).clip(-1, 1)

        # A sample in which no decision changes does not show that none would. So only so much of
        # the correlation counts as would be left with a few more changes.
        cautious = correlation_at(variance + EXTRA_CHANGES / min(sizes) ** 2).clip(min=0)
        return cls(rates[0], rates[1], sizes, np.minimum(correlation_at(variance), cautious))

    @classmethod
    def clustered(cls, rates: Floats, sizes: tuple[float, float], variance: Floats) -> Self:
        """Do as `of` does, where something that people share can make the variance of any size."""
        independent = (rates * (1 - rates) / np.array(sizes)[:, None]).sum(0)
        effect = np.maximum(variance / np.maximum(independent, 1e-12), 1)
        return replace(cls.of(rates, sizes, variance / effect), design_effect=effect)

    @property
    def gap(self) -> Floats:
        return self.group - self.versus

    @property
    def ratio(self) -> Floats:
        """The lower rate over the higher, or 1 where both are 0."""
        low, high = np.minimum(self.group, self.versus), np.maximum(self.group, self.versus)
        return np.divide(low, high, out=np.ones_like(low), where=high > 0)

    @property
    def complement(self) -> Self:
        """The rates of not getting the class."""
        return replace(self, group=1 - self.group, versus=1 - self.versus)

    @property
    def swapped(self) -> Self:
        """The same rates with the two sides exchanged."""
        return replace(self, group=self.versus, versus=self.group, sizes=self.sizes[::-1])

    def lower_bounds(self, tail: float) -> tuple[Floats, Floats]:
        """Return the lower bounds of `group / versus` and of `group - versus`."""
        n_group, n_versus = (size / self.design_effect for size in self.sizes)
        down = self.group - wilson_interval(self.group, n_group, tail)[0]
        up = wilson_interval(self.versus, n_versus, tail)[1] - self.versus
        ratio = mover.ratio_lower_bound(self.group, down, self.versus, up, self.correlation)
        return ratio, self.gap - mover.difference_margin(down, up, self.correlation)

    def interval(self, tail: float) -> tuple[Floats, Floats]:
        """Return the confidence interval of the gap."""
        return self.lower_bounds(tail)[1], -self.swapped.lower_bounds(tail)[1]
