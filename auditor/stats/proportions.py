"""Intervals for one rate, and for the gap and the ratio of two."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from auditor.stats.contrasts import Floats


def wilson(rate: Floats, size: ArrayLike, tail: float) -> tuple[Floats, Floats]:
    """Wilson's interval, which leaves `tail` on each side."""
    pad = special.ndtri(tail) ** 2 / np.asarray(size)
    root = rate + pad / 2 + np.sqrt(pad * rate * (1 - rate) + pad**2 / 4)
    # Written so that the ends are exactly 0 and 1 when the rate is.
    return rate**2 / root, 1 - (1 - rate) ** 2 / (root + 1 - 2 * rate)


def mover_reach(down: Floats, up: Floats, correlation: Floats) -> Floats:
    """How far a - b can fall, if a can fall by `down` and b can rise by `up` (the MOVER method)."""
    return np.sqrt(np.maximum(down**2 + up**2 - 2 * correlation * down * up, 0))


def mover_ratio(a: Floats, down: Floats, b: Floats, up: Floats, correlation: Floats) -> Floats:
    """The lower bound of a / b: the ratio r at which that of a - r * b is 0."""
    square, middle, constant = b**2 - up**2, a * b - correlation * down * up, a**2 - down**2
    with np.errstate(divide="ignore", invalid="ignore"):
        root = constant / (middle + np.sqrt(np.maximum(middle**2 - square * constant, 0)))
    return np.where((constant == 0) & ~np.isnan(square), 0, root)


@dataclass(frozen=True)
class TwoRates:
    """The rates of a group and of its other side, with an element for each class."""

    group: Floats
    versus: Floats
    sizes: tuple[float, float]
    """The effective number of people on each side."""
    correlation: Floats
    """Of the two estimates. It is positive where they share people or strata."""

    @classmethod
    def of(cls, rates: Floats, sizes: tuple[float, float], variance: Floats) -> Self:
        """`rates` is (2, classes), and `variance` is that of their difference."""
        rates = rates.clip(0, 1).round(12)
        own = rates * (1 - rates) / np.array(sizes)[:, None]
        scale = 2 * np.sqrt(own.prod(0))

        def implied(variance: Floats) -> Floats:
            return ((own.sum(0) - variance) / np.where(scale > 0, scale, np.inf)).clip(-1, 1)

        # A sample in which no decision changes does not show that none would. So only so much of
        # the correlation counts as would be left with four changes more.
        cautious = implied(variance + 4 / min(sizes) ** 2).clip(min=0)
        return cls(rates[0], rates[1], sizes, np.minimum(implied(variance), cautious))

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
        return replace(self, group=self.versus, versus=self.group, sizes=self.sizes[::-1])

    def lower_bounds(self, tail: float) -> tuple[Floats, Floats]:
        """Of the group's rate over the other side's, and of the first less the second."""
        down = self.group - wilson(self.group, self.sizes[0], tail)[0]
        up = wilson(self.versus, self.sizes[1], tail)[1] - self.versus
        ratio = mover_ratio(self.group, down, self.versus, up, self.correlation)
        return ratio, self.gap - mover_reach(down, up, self.correlation)

    def interval(self, tail: float) -> tuple[Floats, Floats]:
        """Of the gap."""
        return self.lower_bounds(tail)[1], -self.swapped.lower_bounds(tail)[1]
