"""A contrast's effects with their noise: the intervals, and the test that allows for skew."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from auditor.stats.contrasts import Estimate, Floats

POOLED_SHARE = 2 / 3


@dataclass(frozen=True)
class Noise:
    """One source of an effect's sampling error."""

    se: Floats
    df: Floats


@dataclass(frozen=True)
class Gaps:
    """An entry a test."""

    effect: Floats
    pack: Noise
    target: Noise
    """Zero at the output layer, which has no target images."""
    shared: Floats
    """The variance that both sources measure: that of a pack image and a target image together."""
    third: Floats
    """The third cumulant of the pack's noise."""
    score: Floats
    """The TCAV score."""
    allowance: float = 40
    """A small sample misses most of a long tail, and so understates its own skew, which is raised
    by this over the degrees of freedom. 40 holds one test to its level on 20 lognormal values."""

    @classmethod
    def plain(cls, estimate: Estimate) -> Self:
        """Gaps in numbers that need no target images."""
        effect, zero = estimate.effect, np.zeros_like(estimate.effect)
        pack, target = Noise(estimate.se, estimate.df), Noise(zero, zero + np.inf)
        return cls(effect, pack, target, zero, estimate.third, zero + (effect > 0))

    @cached_property
    def own_target(self) -> Floats:
        """The variance that no number of pack images would remove."""
        return np.maximum(self.target.se**2 - self.shared, 0)

    @cached_property
    def se(self) -> Floats:
        return np.sqrt(np.maximum(self.pack.se**2, self.shared) + self.own_target)

    @cached_property
    def pack_skew(self) -> Floats:
        return self._skew(self.pack.se)

    def interval(self, tail: float) -> tuple[Floats, Floats]:
        """It leaves `tail` on each side, and reaches further where the data have a long tail."""
        # Welch and Satterthwaite's degrees of freedom.
        parts = ((each.se / (self.se + 1e-100)) ** 4 / each.df for each in (self.pack, self.target))
        q = special.stdtrit(1 / (sum(parts) + 1e-12), 1 - tail)
        skew = self._skew(self.se)
        return self.effect - self.se * stretched(q, -skew), self.effect + self.se * stretched(
            q, skew
        )

    @cached_property
    def p(self) -> Floats:
        """Welch's two-sided p with the same allowance for skew, for these target images."""
        se = self.pack.se + 1e-100
        against = np.maximum(-np.sign(self.effect) * self.pack_skew, 0)
        t = np.maximum(np.abs(self.effect) / se - against / 6, 0)
        q = t * np.exp(-special.lambertw(against * t / 3).real)  # undoes `stretched`
        return 2 * special.stdtr(self.pack.df, -q)

    def _skew(self, se: Floats) -> Floats:
        # The cap keeps one stray photo from hiding any gap, however plain.
        return (self.third / (se + 1e-100) ** 3 * (1 + self.allowance / self.pack.df)).clip(-1, 1)


def regression_p(gaps: Gaps) -> Floats:
    """The p that flags a regression. A corrected test reaches further into a long tail than one
    test does, so it takes twice the allowance to hold a family to its level."""
    return replace(gaps, allowance=2 * gaps.allowance).p


def stretched(q: Floats, skew: Floats) -> Floats:
    """Student's quantile on the side of a long tail. The short side is left as it is.

    To first order in the skew, this is the Cornish-Fisher quantile of a studentised mean.
    """
    skew = np.maximum(skew, 0)
    return q * np.exp(skew * q / 3) + skew / 6


def blended_p(estimate: Estimate, pooled_variance: Floats, continuity: float = 0) -> Floats:
    """A two-sided p for bounded values with many ties, such as rare decisions.

    Welch's variance vanishes when a small group has no events, and the pooled one is too small when
    it has several. This blend of the two is close to the likelihood ratio test in both tails.
    """
    variance = POOLED_SHARE * pooled_variance + (1 - POOLED_SHARE) * estimate.se**2
    t = np.maximum(np.abs(estimate.effect) - continuity, 0) / np.sqrt(variance + 1e-24)
    return 2 * special.stdtr(estimate.df, -t)
