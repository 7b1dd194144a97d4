"""Confidence intervals and p-values for a contrast's effects, with an allowance for skewness."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from auditor.stats.contrasts import Estimate, Floats

POOLED_SHARE = 2 / 3  # the weight of the pooled variance in `blended_p`


@dataclass(frozen=True)
class SamplingError:
    """The standard error from one source of noise, and its degrees of freedom."""

    se: Floats
    df: Floats


@dataclass(frozen=True)
class EffectEstimates:
    """Effect estimates, with one array element for each test.

    At a hidden layer two samples make an effect uncertain: the pack's examples, which give the
    CAV, and the target examples, which give the gradients.
    """

    effect: Floats
    pack: SamplingError
    target: SamplingError
    """Zero at the output layer, which has no target examples."""
    shared_variance: Floats
    """The variance that both sources include: the interaction of a pack and a target example."""
    third_cumulant: Floats
    """The third cumulant of the error that comes from the pack."""
    tcav_score: Floats
    skew_allowance: float = 40
    """A small sample misses most of a long tail, and so understates its own skewness. The estimate
    is multiplied by 1 + allowance / df. 40 holds one test to its level on 20 lognormal values."""

    @classmethod
    def from_estimate(cls, estimate: Estimate) -> Self:
        """Wrap an estimate whose only sampling error comes from the pack."""
        effect, zero = estimate.effect, np.zeros_like(estimate.effect)
        return cls(
            effect,
            pack=SamplingError(estimate.se, estimate.df),
            target=SamplingError(zero, np.full_like(effect, np.inf)),
            shared_variance=zero,
            third_cumulant=estimate.third_cumulant,
            tcav_score=(effect > 0).astype(effect.dtype),
        )

    @cached_property
    def se(self) -> Floats:
        """The standard error from both sources, with their shared variance counted once."""
        target_only = np.maximum(self.target.se**2 - self.shared_variance, 0)
        return np.sqrt(np.maximum(self.pack.se**2, self.shared_variance) + target_only)

    @cached_property
    def pack_skew(self) -> Floats:
        """The skewness of the effect, with the target examples held fixed."""
        return self._skew(self.pack.se)

    def interval(self, tail: float) -> tuple[Floats, Floats]:
        """Return the confidence interval that leaves probability `tail` on each side.

        It reaches further on the side where the data have a long tail.
        """
        # Welch and Satterthwaite's degrees of freedom.
        sources = (self.pack, self.target)
        terms = ((source.se / (self.se + 1e-100)) ** 4 / source.df for source in sources)
        quantile = special.stdtrit(1 / (sum(terms) + 1e-12), 1 - tail)
        skew = self._skew(self.se)
        low = self.effect - self.se * skew_adjusted_quantile(quantile, -skew)
        high = self.effect + self.se * skew_adjusted_quantile(quantile, skew)
        return low, high

    @cached_property
    def p(self) -> Floats:
        """Welch's two-sided p-value, adjusted for skewness, with the target examples held fixed."""
        se = self.pack.se + 1e-100
        skew_towards_zero = np.maximum(-np.sign(self.effect) * self.pack_skew, 0)
        # This inverts `skew_adjusted_quantile`, so that the test and the interval agree.
        t = np.maximum(np.abs(self.effect) / se - skew_towards_zero / 6, 0)
        quantile = t * np.exp(-special.lambertw(skew_towards_zero * t / 3).real)
        return 2 * special.stdtr(self.pack.df, -quantile)

    def _skew(self, se: Floats) -> Floats:
        skew = self.third_cumulant / (se + 1e-100) ** 3
        # Without the cap, one outlier could hide any gap, however large.
        return (skew * (1 + self.skew_allowance / self.pack.df)).clip(-1, 1)


def regression_p(effects: EffectEstimates) -> Floats:
    """Return the p-values by which a regression is flagged.

    A corrected test reaches further into a long tail than a single test does, so it takes twice
    the allowance for skewness to hold a family to its level.
    """
    return replace(effects, skew_allowance=2 * effects.skew_allowance).p


def skew_adjusted_quantile(quantile: Floats, skew: Floats) -> Floats:
    """Widen Student's quantile on the side of a long tail, and leave the short side as it is.

    To first order in the skewness, this is the Cornish-Fisher quantile of a studentised mean.
    """
    skew = np.maximum(skew, 0)
    return quantile * np.exp(skew * quantile / 3) + skew / 6


def blended_p(estimate: Estimate, pooled_variance: Floats, continuity: float = 0) -> Floats:
    """Return two-sided p-values for bounded values with many ties, such as rare decisions.

    Welch's variance vanishes when a small group has no events, and the pooled one is too small when
    it has several. This blend of the two is close to the likelihood ratio test in both tails.
    """
    variance = POOLED_SHARE * pooled_variance + (1 - POOLED_SHARE) * estimate.se**2
    t = np.maximum(np.abs(estimate.effect) - continuity, 0) / np.sqrt(variance + 1e-24)
    return 2 * special.stdtr(estimate.df, -t)
