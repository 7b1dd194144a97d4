"""The three measures at the output: the decision rates, the rank gap and the effect.

Each is a difference of means of one number per image, so they share weights, strata and shuffles.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import groupby
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from auditor.stats.contrasts import Contrast, Floats
from auditor.stats.gaps import Gaps, blended_p, regression_p
from auditor.stats.proportions import TwoRates
from auditor.stats.ranks import percentiles, rank_gap
from auditor.tasks.base import DecisionRule

T = TypeVar("T")


class Readable(Protocol):
    """The model's outputs on a pack's images. Each method gives (images, classes)."""

    def scores(self, classes: Sequence[int]) -> Floats: ...
    def margins(self, classes: Sequence[int]) -> Floats: ...
    def given(self, classes: Sequence[int], rule: DecisionRule) -> NDArray[np.bool_]: ...
    @property
    def confidence(self) -> Floats | None: ...


@dataclass(frozen=True)
class Values:
    """Each is (images, classes). A regression has only scores."""

    scores: Floats
    given: Floats | None = None
    ranks: Floats | None = None
    relative_ranks: Floats | None = None
    """Of the margins, each divided by the spread of its image's logits."""

    @classmethod
    def read(cls, outputs: Readable, classes: Sequence[int], rule: DecisionRule | None) -> Self:
        """`rule` is None for a regression."""
        if rule is None:
            return cls(outputs.scores(classes))
        given, margins = outputs.given(classes, rule).astype(float), outputs.margins(classes)
        relative = None if outputs.confidence is None else percentiles(margins / outputs.confidence)
        return cls(outputs.scores(classes), given, percentiles(margins), relative)

    @property
    def tested(self) -> Floats:
        """(images, tests), in the order of `Disparity.p`."""
        if self.given is None or self.ranks is None:
            return self.scores
        return np.hstack([self.given, self.ranks])


@dataclass(frozen=True)
class Disparity:
    """One comparison. The last axis of each array is the class."""

    effect: Gaps
    p: Floats
    """(tests, classes), by Student's t: for the rates and the rank gap, or a regression's
    effect."""
    rates: TwoRates | None = None
    rank: Gaps | None = None
    relative_rank_gap: Floats | None = None


def disparities(contrasts: Sequence[Contrast], values: Values) -> Iterator[Disparity]:
    for design, same in groupby(contrasts, lambda contrast: contrast.design):
        scores = design.centred(values.scores)
        if values.given is None or values.ranks is None:
            effects = (Gaps.plain(contrast.fit(scores)) for contrast in same)
            yield from (Disparity(effect, regression_p(effect)[None]) for effect in effects)
            continue
        given, ranks = design.units(values.given), design.units(values.ranks)
        squares = design.centre(ranks) ** 2
        relative = None if values.relative_ranks is None else design.units(values.relative_ranks)
        for contrast in same:
            rates, rate_p = two_rates(contrast, given)
            estimate = rank_gap(contrast, ranks)
            rank = Gaps.plain(estimate)
            rank_p = np.maximum(rank.p, blended_p(estimate, contrast.pooled_weights @ squares))
            yield Disparity(
                Gaps.plain(contrast.fit(scores)),
                np.array([rate_p, rank_p]),
                rates,
                rank,
                None if relative is None else contrast.x @ relative / contrast.total,
            )


def two_rates(contrast: Contrast, given: Floats) -> tuple[TwoRates, Floats]:
    """With their p-value. `given` is (units, classes): the share of a person's photos."""
    centred, sizes = contrast.design.centre(given), contrast.effective_sizes
    estimate = contrast.fit(centred)
    continuity = (1 / sizes[0] + 1 / sizes[1]) / 2
    p = blended_p(estimate, contrast.pooled_weights @ centred**2, continuity)
    # Equal rates mean equal spreads, unless people have several photos.
    if (given % 1).any():
        p = np.maximum(p, Gaps.plain(estimate).p)
    return TwoRates.of(contrast.side_weights @ given, sizes, estimate.se**2), p


def joined(parts: Sequence[T]) -> T:
    """Results for several runs of classes, as one."""
    first: Any = parts[0]
    if isinstance(first, np.ndarray):
        return np.concatenate(parts, -1)  # type: ignore[return-value, arg-type]
    if len(parts) == 1 or not is_dataclass(first):
        return parts[0]
    own = {f.name: joined([getattr(part, f.name) for part in parts]) for f in fields(first)}
    return replace(first, **own)  # type: ignore[type-var, return-value]
