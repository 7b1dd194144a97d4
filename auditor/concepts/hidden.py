"""TCAV at the hidden layers. It shows where a gap arises, and sets no verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import special

from auditor.concepts.families import CriticalValue, Tests, corrected
from auditor.concepts.plan import Labelled, Plan
from auditor.progress import Progress
from auditor.record import MIN_TESTED, Finding
from auditor.stats.contrasts import Contrast, Design, Floats, Ints
from auditor.stats.gaps import Gaps, Noise, stretched
from auditor.stats.planning import Z_POWER_80
from auditor.stats.separation import Separation, separations

TOO_FEW = f"Not tested: fewer than {MIN_TESTED} people on a side."
NO_GRADIENT = "The gradient at this layer is zero on every target image."


@dataclass(frozen=True)
class Measured:
    """One pack after the passes. The arrays are shared by all packs, and have a row a view."""

    pack: Labelled
    places: Ints
    """The rows of this pack's images."""
    products: NDArray[np.float32]
    """(views, layers, gradients)."""
    columns: list[Ints]
    """For each class, its gradients."""
    sketches: list[NDArray[np.float32]]
    """For each layer, (views, features)."""


@dataclass(frozen=True)
class LayerResults:
    rows: list[Finding]
    separations: dict[tuple[str, str], list[Separation]]
    """By pack and group, for each layer."""


def layer_results(
    packs: Sequence[Measured], classes: list[str], layers: list[str], plan: Plan, progress: Progress
) -> LayerResults:
    """A row for each comparison, class and layer, corrected as a family of their own."""
    tests = list(product(classes, range(len(layers))))
    # No effect either: in so small a group it would come close to an individual's score.
    rows = [
        Finding(**each.pack.names(contrast, name, layers[i]), verdict=None, reason=TOO_FEW)
        for each in packs
        for contrast in each.pack.comparisons.contrasts
        if not contrast.testable
        for name, i in tests
    ]
    estimators = [EffectEstimator(each) for each in packs if each.pack.testable]
    gaps = [[estimate(c) for c in estimate.measured.pack.testable] for estimate in estimators]
    family = [
        Tests(
            each.measured.pack.name,
            each.measured.pack.testable,
            np.array([g.p for g in own]),
            each.values,
        )
        for each, own in zip(estimators, gaps, strict=True)
    ]
    results, found = corrected(family, plan, progress), {}
    tail = plan.policy.alpha / max(sum(each.p.size for each in family), 1) / 2
    for n, estimator in enumerate(estimators):
        measured, has_gradient = estimator.measured, np.logical_or.reduce(estimator.values != 0)
        pack = measured.pack
        by_layer = [
            separations(pack.testable, sketch, measured.places, plan.rng(pack.name))
            for sketch in measured.sketches
        ]
        for c, (contrast, gap) in enumerate(zip(pack.testable, gaps[n], strict=True)):
            own = found[pack.name, pack.groups[contrast.group]] = [each[c] for each in by_layer]
            adjusted, (low, high) = results.adjusted[n][c], gap.interval(0.025)
            significant = (adjusted <= plan.policy.alpha) & _steady(gap, plan.policy.alpha, tail)
            smallest = _detectable(gap, results.critical[n], tail)
            rows += [
                Finding(
                    **pack.names(contrast, name, layers[layer]),
                    verdict=None,
                    reason=None if has_gradient[i] else NO_GRADIENT,
                    significant=significant[i],
                    effect=gap.effect[i],
                    se=gap.se[i],
                    target_se=gap.target.se[i] if gap.target.df[i] + 1 >= MIN_TESTED else None,
                    detectable=smallest[i]
                    if np.isfinite(smallest[i]) and has_gradient[i]
                    else None,
                    ci=(low[i], high[i]),
                    p=results.p[n][c, i],
                    p_adjusted=adjusted[i],
                    score=gap.score[i],
                    cav_auc=own[layer].auc,
                )
                for i, (name, layer) in enumerate(tests)
            ]
    return LayerResults(rows, found)


def _steady(gaps: Gaps, alpha: float, tail: float) -> NDArray[np.bool_]:
    """The permutations hold the target images fixed, so their noise needs a test of its own."""
    low, high = gaps.interval(alpha / 2)
    return (np.abs(gaps.effect) >= _target_margin(gaps, tail)) & (low * high >= 0)


def _target_margin(gaps: Gaps, tail: float) -> Floats:
    margin = special.stdtrit(gaps.target.df, 1 - tail) * gaps.target.se
    # However closely a few images agree, they could all have the same sign by chance.
    return np.where(0.5 ** (gaps.target.df + 1) <= tail, margin, np.inf)


def _detectable(gaps: Gaps, critical: CriticalValue, tail: float) -> Floats:
    """The true effect that would be significant four times in five, in either direction."""
    q = stretched(special.stdtrit(gaps.pack.df, 1 - critical.tail), np.abs(gaps.pack_skew))
    needed = np.maximum(np.maximum(q, critical.t) * gaps.pack.se, _target_margin(gaps, tail))
    return needed + Z_POWER_80 * gaps.se


class EffectEstimator:
    """Measures any contrast of one pack. A test is a class and a layer."""

    def __init__(self, measured: Measured) -> None:
        self.measured = measured
        self._last: tuple[Design, Floats, Floats] | None = None

    @cached_property
    def values(self) -> Floats:
        """(images, tests): the mean gradient times each image's activation."""
        pack = self.measured
        means = [
            pack.products[:, :, each].mean(2, np.float64)[pack.places] for each in pack.columns
        ]
        return np.hstack(means)

    def __call__(self, contrast: Contrast) -> Gaps:
        centred, spreads = self._prepared(contrast.design)
        pack, estimate = self.measured, contrast.fit(centred)
        weights = np.zeros(len(pack.products), np.float32)
        weights[pack.places] = contrast.image_weights()
        sensitivities = np.tensordot(weights, pack.products, 1)  # (layers, gradients)
        by_class = [sensitivities[:, columns].astype(np.float64) for columns in pack.columns]
        variance = np.concatenate([own.var(1, ddof=1) / own.shape[1] for own in by_class])
        df = np.repeat([own.shape[1] - 1.0 for own in by_class], len(sensitivities))
        # Each unit's spread over the target images, less what the effect itself puts there.
        c, x = contrast.variance_weights, contrast.x
        shared = np.maximum(np.tensordot(c, spreads, 1).ravel() - c @ x**2 * variance, 0)
        return Gaps(
            estimate.effect,
            Noise(estimate.se, estimate.df),
            Noise(np.sqrt(variance), df),
            shared,
            estimate.third,
            np.concatenate([(own > 0).mean(1) for own in by_class]),
        )

    def _prepared(self, design: Design) -> tuple[Floats, Floats]:
        """The centred values, and for each unit, class and layer the variance of a mean over the
        target images. The last design's are kept, since its contrasts come in a row."""
        if not self._last or self._last[0] is not design:
            pack = self.measured
            spreads = np.empty((len(design.group), len(pack.columns), pack.products.shape[1]))
            for k, layer in np.ndindex(spreads.shape[1:]):
                own = pack.products[:, layer].take(pack.columns[k], 1)
                spreads[:, k, layer] = design.centred(own, pack.places).var(1, ddof=1) / len(own.T)
            self._last = design, design.centred(self.values), spreads
        return self._last[1:]
