"""Test TCAV effects at the hidden layers. They show where a gap arises, and set no verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import special

from auditor.concepts.families import CriticalValue, PackTests, correct_family
from auditor.concepts.observed import TOO_FEW, ObservedPack
from auditor.concepts.settings import ConceptSettings
from auditor.progress import Progress
from auditor.record import MIN_TESTED, Finding
from auditor.stats.contrasts import Contrast, Design, Floats, Ints
from auditor.stats.gaps import EffectEstimates, SamplingError, skew_adjusted_quantile
from auditor.stats.planning import Z_POWER_80
from auditor.stats.separation import Separation, separations

NO_GRADIENT = (
    "On every {} that was tried, small changes at this layer do not move the model’s score "
    "(the gradient is zero)."
)


@dataclass(frozen=True)
class PackProducts:
    """One pack, with the dot products of activations and target gradients that the pass left.

    The arrays are shared by all packs, and have a row for each example of any of them.
    """

    pack: ObservedPack
    indices: Ints
    """The rows of this pack's examples."""
    products: NDArray[np.float32]
    """(examples, layers, gradients)."""
    class_columns: list[Ints]
    """For each class, the positions of its gradients on the last axis of `products`."""
    sketches: list[NDArray[np.float32]]
    """For each layer, a count sketch of the activations, as (examples, features)."""


@dataclass(frozen=True)
class LayerResults:
    """The findings at the hidden layers, and how well each CAV separates its sides."""

    findings: list[Finding]
    separations: dict[tuple[str, str], list[Separation]]
    """By pack and group, with an entry for each layer."""


class EffectEstimator:
    """Estimates the TCAV effects of any contrast of one pack, for each class at each layer."""

    def __init__(self, measured: PackProducts) -> None:
        self.measured = measured
        self._last: tuple[Design, Floats, Floats] | None = None

    @cached_property
    def values(self) -> Floats:
        """The mean gradient times each example's activation, as (examples, tests)."""
        products, indices = self.measured.products, self.measured.indices
        by_class = self.measured.class_columns
        return np.hstack([products[:, :, each].mean(2, np.float64)[indices] for each in by_class])

    def estimate(self, contrast: Contrast) -> EffectEstimates:
        centred, unit_variances = self._for_design(contrast.design)
        measured, estimate = self.measured, contrast.fit(centred)
        weights = np.zeros(len(measured.products), np.float32)
        weights[measured.indices] = contrast.example_weights()
        sensitivities = np.tensordot(weights, measured.products, 1)  # (layers, gradients)
        by_class = [sensitivities[:, each].astype(np.float64) for each in measured.class_columns]
        variance = np.concatenate([each.var(1, ddof=1) / each.shape[1] for each in by_class])
        df = np.repeat([each.shape[1] - 1.0 for each in by_class], len(sensitivities))
        # Each unit's variance over the target examples, less what the effect itself puts there.
        c, x = contrast.variance_weights, contrast.x
        shared = np.tensordot(c, unit_variances, 1).ravel() - c @ x**2 * variance
        return EffectEstimates(
            estimate.effect,
            pack=SamplingError(estimate.se, estimate.df),
            target=SamplingError(np.sqrt(variance), df),
            shared_variance=np.maximum(shared, 0),
            third_cumulant=estimate.third_cumulant,
            tcav_score=np.concatenate([(each > 0).mean(1) for each in by_class]),
        )

    def _for_design(self, design: Design) -> tuple[Floats, Floats]:
        """Return the centred values, and the variances of their means over the target examples.

        The variances are (units, classes, layers). The last design's results are kept, since its
        contrasts come one after another.
        """
        if not self._last or self._last[0] is not design:
            products, class_columns = self.measured.products, self.measured.class_columns
            variances = np.empty((len(design.group), len(class_columns), products.shape[1]))
            for k, layer in np.ndindex(variances.shape[1:]):
                of_test = products[:, layer].take(class_columns[k], 1)
                centred = design.centred_units(of_test, self.measured.indices)
                variances[:, k, layer] = centred.var(1, ddof=1) / of_test.shape[1]
            self._last = design, design.centred_units(self.values), variances
        return self._last[1:]


def layer_results(
    packs: Sequence[PackProducts],
    classes: list[str],
    layers: list[str],
    settings: ConceptSettings,
    progress: Progress,
) -> LayerResults:
    """Return a finding for each contrast, class and layer, corrected as a family of their own."""
    tests, alpha = list(product(classes, range(len(layers)))), settings.policy.alpha
    findings = [
        Finding(**pack.finding_fields(contrast, name, layers[layer]), verdict=None, reason=TOO_FEW)
        for pack in (measured.pack for measured in packs)
        for contrast in pack.untestable_contrasts
        for name, layer in tests
    ]
    testable = [measured for measured in packs if measured.pack.testable_contrasts]
    estimated = [_estimate_effects(measured) for measured in testable]
    no_gradient = NO_GRADIENT.format(settings.noun.singular)
    family = correct_family([pack_tests for _, pack_tests in estimated], settings, progress)
    tail = alpha / max(sum(p.size for p in family.p), 1) / 2

    by_group = {}
    for n, (measured, (estimates, pack_tests)) in enumerate(zip(testable, estimated, strict=True)):
        pack, contrasts = measured.pack, measured.pack.testable_contrasts
        has_gradient = np.logical_or.reduce(pack_tests.values != 0)
        by_layer = [
            separations(contrasts, sketch, measured.indices, settings.rng(pack.name))
            for sketch in measured.sketches
        ]
        for c, (contrast, effects) in enumerate(zip(contrasts, estimates, strict=True)):
            separation = [results[c] for results in by_layer]
            by_group[pack.name, pack.groups[contrast.group]] = separation
            adjusted, (low, high) = family.adjusted[n][c], effects.interval(0.025)
            significant = (adjusted <= alpha) & _exceeds_target_noise(effects, alpha, tail)
            detectable = _smallest_detectable(effects, family.critical[n], tail)
            is_detectable = np.isfinite(detectable) & has_gradient
            enough_targets = effects.target.df + 1 >= MIN_TESTED
            findings += [
                Finding(
                    **pack.finding_fields(contrast, name, layers[layer]),
                    verdict=None,
                    reason=None if has_gradient[i] else no_gradient,
                    significant=significant[i],
                    effect=effects.effect[i],
                    se=effects.se[i],
                    target_se=effects.target.se[i] if enough_targets[i] else None,
                    detectable=detectable[i] if is_detectable[i] else None,
                    ci=(low[i], high[i]),
                    p=family.p[n][c, i],
                    p_adjusted=adjusted[i],
                    score=effects.tcav_score[i],
                    cav_auc=separation[layer].auc,
                )
                for i, (name, layer) in enumerate(tests)
            ]
    return LayerResults(findings, by_group)


def _estimate_effects(measured: PackProducts) -> tuple[list[EffectEstimates], PackTests]:
    """Return each testable contrast's effects, and the pack's part of the family of tests."""
    estimator, contrasts = EffectEstimator(measured), measured.pack.testable_contrasts
    estimates = [estimator.estimate(contrast) for contrast in contrasts]
    p = np.array([effects.p for effects in estimates])
    return estimates, PackTests(measured.pack.name, contrasts, p, estimator.values)


def _exceeds_target_noise(effects: EffectEstimates, alpha: float, tail: float) -> NDArray[np.bool_]:
    """Test the effects against the target examples' sampling error, which permutations ignore."""
    low, high = effects.interval(alpha / 2)
    return (np.abs(effects.effect) >= _target_margin(effects, tail)) & (low * high >= 0)


def _target_margin(effects: EffectEstimates, tail: float) -> Floats:
    """Return the margin of error that comes from the choice of target examples."""
    margin = special.stdtrit(effects.target.df, 1 - tail) * effects.target.se
    # However closely a few examples agree, they could all have the same sign by chance.
    return np.where(0.5 ** (effects.target.df + 1) <= tail, margin, np.inf)


def _smallest_detectable(effects: EffectEstimates, critical: CriticalValue, tail: float) -> Floats:
    """Return the true effect that would be significant with 80% power, in either direction."""
    quantile = special.stdtrit(effects.pack.df, 1 - critical.tail)
    quantile = skew_adjusted_quantile(quantile, np.abs(effects.pack_skew))
    pack_margin = np.maximum(quantile, critical.t) * effects.pack.se
    return np.maximum(pack_margin, _target_margin(effects, tail)) + Z_POWER_80 * effects.se
