"""When a gap between two sides is past its limit, and when it is inside."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from auditor.config import DEFAULT_TOLERANCE
from auditor.record.policy import Policy
from auditor.stats.proportions import TwoRates

Bools = NDArray[np.bool_]
EXACT = 1e-9  # 0.36 / 0.45 is under 0.8 in floating point
TAIL = 0.025  # of the intervals that are printed


def standard_error(low: Any, high: Any) -> Any:
    """The one that a printed 95% interval implies."""
    return (high - low) / 2 / -special.ndtri(TAIL)


def likely_tail(comparisons: int) -> float:
    """For a gap that is likely. Among hundreds of 95% intervals, chance would make several so."""
    return min(TAIL, 0.5 / max(comparisons, 1))


@dataclass(frozen=True)
class RateLimits:
    """On two rates, given as the lower over the higher and as the higher less the lower.

    A ratio alone would flag 0.2% against 0.3%, and could never clear a rare class. A gap alone
    would pass 4% against none. So a modest gap can be both past the limit, where it is
    significant, and inside it, where it is not.
    """

    ratio: float = 0.8
    gap: float = 0.05
    severe_ratio: float = 0.5
    negligible_gap: float = 0.01
    paired: bool = False
    """The same people are on both sides, so `gap` is the limit and `ratio` plays no part."""

    def past(self, ratio: ArrayLike, gap: ArrayLike) -> Bools:
        ratio, gap = np.add(ratio, EXACT), np.add(gap, EXACT)
        wide = (
            gap >= self.gap if self.paired else (ratio < self.ratio) & (gap >= self.negligible_gap)
        )
        return wide | (ratio < self.severe_ratio)

    def inside(self, ratio: ArrayLike, gap: ArrayLike) -> Bools:
        ratio, gap = np.asarray(ratio), np.asarray(gap)
        modest = (gap < self.gap) & ((ratio > self.severe_ratio) | (gap < self.negligible_gap))
        return modest if self.paired else modest | (ratio > self.ratio)

    def wholly_past(self, rates: TwoRates, tail: float) -> Bools:
        """Whether the whole interval is past the limit, in either direction."""
        bounds = (each.lower_bounds(tail) for each in (rates, rates.swapped))
        past = ((gap > 0) & self.past(1 / ratio.clip(min=1), gap) for ratio, gap in bounds)
        return np.logical_or(*past)

    def gaps_at(self, rate: float) -> tuple[float, float]:
        """For rates that average `rate`: the smallest gap that is past, and the largest inside."""
        usual, severe = (2 * rate * (1 - r) / (1 + r) for r in (self.ratio, self.severe_ratio))
        modest = min(self.gap, max(severe, self.negligible_gap))
        if self.paired:
            return min(self.gap, severe), modest
        return min(max(usual, self.negligible_gap), severe), max(usual, modest)


@dataclass(frozen=True)
class Limits:
    """Those of one concept comparison."""

    rates: RateLimits
    rank_gap: float
    tolerance: float
    """A rank gap flags only with an effect this large. A regression is judged by it alone."""
    tolerance_binds: bool
    """Whether a clear must be inside the tolerance too."""

    @classmethod
    def of(cls, policy: Policy, continuous: bool, paired: bool = False) -> Self:
        rates = RateLimits(
            policy.min_rate_ratio,
            policy.max_paired_rate_gap if paired else policy.max_rate_gap,
            min(policy.severe_rate_ratio, policy.min_rate_ratio),
            policy.negligible_rate_gap,
            paired,
        )
        rank_gap = policy.max_paired_rank_gap if paired else policy.max_rank_gap
        binds = continuous or policy.tolerance != DEFAULT_TOLERANCE
        return cls(rates, rank_gap, policy.tolerance, binds)
