"""A contrast's effects with their noise: the intervals, and the test that allows for skew."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from auditor.stats.contrasts import Comparisons, Contrast, Design, Estimate, Floats, Ints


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
        # A small sample misses most of a long tail, and so understates its own skew. The 40 holds
        # one test to its level on 20 lognormal values. The cap keeps one stray photo from hiding
        # any gap, however plain.
        return (self.third / (se + 1e-100) ** 3 * (1 + 40 / self.pack.df)).clip(-1, 1)


def stretched(q: Floats, skew: Floats) -> Floats:
    """Student's quantile on the side of a long tail. The short side is left as it is.

    To first order in the skew, this is the Cornish-Fisher quantile of a studentised mean.
    """
    skew = np.maximum(skew, 0)
    return q * np.exp(skew * q / 3) + skew / 6


@dataclass(frozen=True)
class Measured:
    """One pack after the passes. The arrays are shared by all packs, and have a row a view."""

    name: str
    groups: list[str]
    comparisons: Comparisons
    places: Ints
    """The rows of this pack's images."""
    scores: Floats
    """(views, classes)."""
    predictions: Floats
    products: NDArray[np.float32]
    """(views, hidden layers, gradients)."""
    columns: list[Ints]
    """For each class, its gradients."""
    sketches: list[NDArray[np.float32]]
    """For each layer, (views, features)."""


class Gauge:
    """Measures any contrast of one pack. A test is a class and a layer, with the output last."""

    def __init__(self, pack: Measured) -> None:
        self.pack = pack
        self._shape = (pack.scores.shape[1], pack.products.shape[1] + 1)
        self._last: tuple[Design, Floats, Floats] | None = None

    @cached_property
    def values(self) -> Floats:
        """(images, tests): mean gradient times activation; at the output, the score itself."""
        pack = self.pack
        values = np.empty((len(pack.places), *self._shape))
        values[:, :, -1] = pack.scores[pack.places]
        for k, columns in enumerate(pack.columns):
            values[:, k, :-1] = pack.products[:, :, columns].mean(2, np.float64)[pack.places]
        return values.reshape(len(values), -1)

    def __call__(self, contrast: Contrast) -> Gaps:
        centred, spreads = self._prepared(contrast.design)
        pack, estimate = self.pack, contrast.fit(centred)
        if not pack.columns:
            return Gaps.plain(estimate)
        # At the output every image has the same sensitivity: the gap itself.
        variance, shared = np.zeros((2, *self._shape))
        df, score = np.full(self._shape, np.inf), (estimate.effect > 0).reshape(self._shape) * 1.0
        weights = np.zeros(len(pack.products), np.float32)
        weights[pack.places] = contrast.image_weights()
        sensitivities = np.tensordot(weights, pack.products, 1)  # (layers, gradients)
        for k, columns in enumerate(pack.columns):
            own, n = sensitivities[:, columns].astype(np.float64), len(columns)
            variance[k, :-1], df[k, :-1] = own.var(1, ddof=1) / n, n - 1
            score[k, :-1] = (own > 0).mean(1)
        # Each unit's spread over the target images, less what the effect itself puts there.
        c, x = contrast.variance_weights, contrast.x
        spread = np.tensordot(c, spreads, 1)
        shared[:, :-1] = np.maximum(spread - c @ x**2 * variance[:, :-1], 0)
        return Gaps(
            estimate.effect,
            Noise(estimate.se, estimate.df),
            Noise(np.sqrt(variance).ravel(), df.ravel()),
            shared.ravel(),
            estimate.third,
            score.ravel().astype(np.float64),
        )

    def _prepared(self, design: Design) -> tuple[Floats, Floats]:
        """The centred values, and for each unit, class and hidden layer the variance of a mean over
        the target images. The last design's are kept, since its contrasts come in a row."""
        if not self._last or self._last[0] is not design:
            pack = self.pack
            spreads = np.empty((len(design.group), len(pack.columns), pack.products.shape[1]))
            for k, layer in np.ndindex(spreads.shape[1:]):
                own = pack.products[:, layer].take(pack.columns[k], 1)
                spreads[:, k, layer] = design.centred(own, pack.places).var(1, ddof=1) / len(own.T)
            self._last = design, design.centred(self.values), spreads
        return self._last[1:]
