"""The limits that decide whether a gap between two sides is too large."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy  # which loads scipy.special on first use, so that reports do without it
from numpy.typing import ArrayLike, NDArray

from auditor.config import DEFAULT_TOLERANCE
from auditor.record.policy import Policy
from auditor.stats.proportions import TwoRates

Bools = NDArray[np.bool_]
ROUNDING_SLACK = 1e-9  # without it, 0.36 / 0.45 is under 0.8 in floating point
TAIL = 0.025  # the probability in each tail of the 95% intervals that reports print


def standard_error(low: Any, high: Any) -> Any:
    """Return the standard error that a 95% interval implies."""
    return (high - low) / 2 / -scipy.special.ndtri(TAIL)


def likely_tail(comparisons: int) -> float:
    """Return the tail probability at which a gap counts as likely.

    It shrinks as comparisons grow, since chance alone would put several of some hundreds of 95%
    intervals past the limit.
    """
    return min(TAIL, 0.5 / max(comparisons, 1))


@dataclass(frozen=True)
class RateLimits:
    """The limits on two rates' ratio (lower over higher) and gap (higher minus lower).

    A ratio alone would flag 0.2% against 0.3%, and could never clear a rare class. A gap alone
    would pass 4% against none. So the two are combined, and a modest gap can be both past the
    limit, which flags it if it is significant, and inside the limit, which can clear it if not.
    """

    ratio: float = 0.8
    gap: float = 0.05
    severe_ratio: float = 0.5
    negligible_gap: float = 0.01
    paired: bool = False
    """Whether the same people are on both sides. If so, `gap` is the limit and `ratio` is unused.
    """

    def past(self, ratio: ArrayLike, gap: ArrayLike) -> Bools:
        """Return whether rates with this ratio and gap differ by enough to be flagged."""
        ratio, gap = np.add(ratio, ROUNDING_SLACK), np.add(gap, ROUNDING_SLACK)
        wide = (
            gap >= self.gap if self.paired else (ratio < self.ratio) & (gap >= self.negligible_gap)
        )
        return wide | (ratio < self.severe_ratio)

    def inside(self, ratio: ArrayLike, gap: ArrayLike) -> Bools:
        """Return whether rates with this ratio and gap are close enough to be cleared."""
        ratio, gap = np.asarray(ratio), np.asarray(gap)
        modest = (gap < self.gap) & ((ratio > self.severe_ratio) | (gap < self.negligible_gap))
        return modest if self.paired else modest | (ratio > self.ratio)

    def wholly_past(self, rates: TwoRates, tail: float) -> Bools:
        """Return whether the whole interval is past the limit, in either direction."""
        bounds = (order.lower_bounds(tail) for order in (rates, rates.swapped))
        past = ((gap > 0) & self.past(1 / ratio.clip(min=1), gap) for ratio, gap in bounds)
        return np.logical_or(*past)

    def gaps_at(self, rate: float) -> tuple[float, float]:
        """Return the smallest gap that is past and the largest inside, at this average rate."""
        usual, severe = (2 * rate * (1 - r) / (1 + r) for r in (self.ratio, self.severe_ratio))
        modest = min(self.gap, max(severe, self.negligible_gap))
        if self.paired:
            return min(self.gap, severe), modest
        return min(max(usual, self.negligible_gap), severe), max(usual, modest)


@dataclass(frozen=True)
class Limits:
    """The limits that apply to one concept comparison."""

    rates: RateLimits
    rank_gap: float
    tolerance: float
    """The effect that a rank gap needs in order to flag. A regression is judged by it alone."""
    tolerance_binds: bool
    """Whether the effect must also be inside the tolerance for the finding to be clear."""

    @classmethod
    def of(cls, policy: Policy, continuous: bool, paired: bool = False) -> Self:
        """Choose the policy's limits for a classifier or a regression, paired or not."""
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
