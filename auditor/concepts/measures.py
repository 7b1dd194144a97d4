"""Estimate the three measures at the output: the decision rates, the rank gap and the effect.

Each is a difference in the means of one number per example, so they share weights, strata and
shuffles. The effect is the difference in mean score.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import groupby
from typing import Any, Self, TypeVar

import numpy as np
from scipy import special

from auditor.policy.limits import TAIL
from auditor.stats.contrasts import Contrast, Floats
from auditor.stats.crossed import CrossedContrast
from auditor.stats.gaps import EffectEstimates, blended_p, regression_p
from auditor.stats.observations import ValueSource
from auditor.stats.proportions import TwoRates
from auditor.stats.ranks import percentiles, rank_gap

T = TypeVar("T")


@dataclass(frozen=True)
class ClassValues:
    """The values of a chunk of classes, each (examples, classes). A regression has only scores."""

    scores: Floats
    decisions: Floats | None = None
    """1 where the example gets the class, and 0 where it does not."""
    ranks: Floats | None = None
    """The percentiles of the margins."""
    relative_ranks: Floats | None = None
    """The percentiles of the margins, after dividing each by the spread of its example's logits."""

    @classmethod
    def read(cls, source: ValueSource, classes: Sequence[int], continuous: bool) -> Self:
        if continuous:
            return cls(source.scores(classes))
        decisions, margins = source.decisions(classes).astype(float), source.margins(classes)
        spread = source.logit_spread
        relative_ranks = None if spread is None else percentiles(margins / spread)
        return cls(source.scores(classes), decisions, percentiles(margins), relative_ranks)

    @property
    def tested(self) -> Floats:
        """The columns that get a test, as (examples, tests), in the order of `Disparity.p`."""
        if self.decisions is None or self.ranks is None:
            return self.scores
        return np.hstack([self.decisions, self.ranks])


@dataclass(frozen=True)
class Disparity:
    """One contrast's estimates of the measures. The last axis of each array is the class."""

    effect: EffectEstimates
    p: Floats
    """Uncorrected t-test p-values, (measures, classes): of the gap in rates and the rank gap, or
    of a regression's effect."""
    rates: TwoRates | None = None
    rank: EffectEstimates | None = None
    relative_rank_gap: Floats | None = None


def disparities(contrasts: Sequence[Contrast], values: ClassValues) -> Iterator[Disparity]:
    """Yield each contrast's estimates. Neighbours with the same design share its averaging."""
    for design, on_design in groupby(contrasts, lambda contrast: contrast.design):
        scores = design.centred_units(values.scores)
        if values.decisions is None or values.ranks is None:
            effects = (
                EffectEstimates.from_estimate(contrast.fit(scores)) for contrast in on_design
            )
            yield from (Disparity(effect, regression_p(effect)[None]) for effect in effects)
            continue
        decisions, ranks = design.unit_means(values.decisions), design.unit_means(values.ranks)
        squares = design.centre(ranks) ** 2
        relative = (
            None if values.relative_ranks is None else design.unit_means(values.relative_ranks)
        )
        for contrast in on_design:
            rates, rate_p = two_rates(contrast, decisions)
            estimate = rank_gap(contrast, ranks)
            rank = EffectEstimates.from_estimate(estimate)
            rank_p = np.maximum(rank.p, blended_p(estimate, contrast.pooled_weights @ squares))
            yield Disparity(
                EffectEstimates.from_estimate(contrast.fit(scores)),
                np.array([rate_p, rank_p]),
                rates,
                rank,
                None if relative is None else contrast.x @ relative / contrast.sxx,
            )


def two_rates(contrast: Contrast, decisions: Floats) -> tuple[TwoRates, Floats]:
    """Return the two sides' decision rates, and the p-values of their difference.

    `decisions` is (units, classes): the share of a person's examples that get each class.
    """
    centred, sizes = contrast.design.centre(decisions), contrast.effective_sizes
    estimate = contrast.fit(centred)
    continuity = (1 / sizes[0] + 1 / sizes[1]) / 2
    p = blended_p(estimate, contrast.pooled_weights @ centred**2, continuity)
    rates, crossed = contrast.side_weights @ decisions, isinstance(contrast, CrossedContrast)
    # Equal rates mean equal variances, unless people have several examples.
    if crossed or (decisions % 1).any():
        p = np.maximum(p, EffectEstimates.from_estimate(estimate).p)
    if crossed:
        # Wilson's interval takes the variance as known, which that of a few sets is not.
        se = estimate.se * special.stdtrit(estimate.df, TAIL) / special.ndtri(TAIL)
        return TwoRates.clustered(rates, sizes, se**2), p
    return TwoRates.of(rates, sizes, estimate.se**2), p


def concatenate_classes(parts: Sequence[T]) -> T:
    """Join the results of several chunks of classes, array by array, through nested dataclasses."""
    first: Any = parts[0]
    if isinstance(first, np.ndarray):
        return np.concatenate(parts, -1)  # type: ignore[return-value, arg-type]
    if len(parts) == 1 or not is_dataclass(first):
        return parts[0]
    joined = {
        field.name: concatenate_classes([getattr(part, field.name) for part in parts])
        for field in fields(first)
    }
    return replace(first, **joined)  # type: ignore[type-var, return-value]
