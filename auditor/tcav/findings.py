"""From what the passes measured to one finding for each contrast, class and layer."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from auditor.config import Correction
from auditor.progress import Progress
from auditor.record import MIN_TESTED, REST, Finding, finding_id
from auditor.tcav import significance
from auditor.tcav.contrasts import Comparisons, Contrast, Floats, Ints
from auditor.tcav.separation import Separation, separation
from auditor.tcav.verdicts import SEPARATION_ALPHA, Evidence, Gaps, Rules, decide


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
    """(views, hidden layers, gradients): each target image's gradient times the activation."""
    columns: list[Ints]
    """For each class, its gradients."""
    sketches: list[NDArray[np.float32]]
    """For each layer, (views, features)."""


@dataclass(frozen=True)
class Plan:
    classes: list[str]
    layers: list[str]
    """The output is the last."""
    rules: Rules
    correction: Correction
    permutations: int
    seed: int
    device: torch.device


def findings(packs: Sequence[Measured], plan: Plan, progress: Progress) -> list[Finding]:
    analyses = [_Analysis(pack, plan) for pack in packs]
    family = [analysis for analysis in analyses if analysis.tested]
    advance = progress.stage("Permuting labels", len(family) * plan.permutations)
    raw = [
        significance.permutation_test(
            a.tested, a.values, plan.permutations, a.rng(), plan.device, advance
        )
        for a in family
    ]
    results: dict[Contrast, list[Finding]] = {}
    for analysis, p, adjusted in zip(
        family, raw, significance.adjust(raw, plan.correction), strict=True
    ):
        results |= analysis.judge(p.raw, adjusted)
    return [
        finding
        for analysis in analyses
        for contrast in analysis.pack.comparisons.contrasts
        for finding in results.get(contrast) or analysis.untested(contrast)
    ]


class _Analysis:
    """One pack's. A test is a (class, layer)."""

    def __init__(self, pack: Measured, plan: Plan) -> None:
        self.pack, self.plan, self.comparisons = pack, plan, pack.comparisons
        self.tests = list(product(range(len(plan.classes)), range(len(plan.layers))))
        self.tested = [c for c in self.comparisons.contrasts if c.testable]
        self._pairs: dict[tuple[int, int], Gaps | None] = {}

    def rng(self) -> np.random.Generator:
        # Keyed by name, so that adding or moving another pack leaves this one's draws alone.
        return np.random.default_rng([self.plan.seed, zlib.crc32(self.pack.name.encode())])

    @cached_property
    def values(self) -> Floats:
        """(images, tests): mean gradient times activation; at the output, the score itself."""
        pack = self.pack
        values = np.empty((len(pack.places), len(self.plan.classes), len(self.plan.layers)))
        values[:, :, -1] = pack.scores[pack.places]
        for k, columns in enumerate(pack.columns):
            values[:, k, :-1] = pack.products[:, :, columns].mean(2, np.float64)[pack.places]
        return values.reshape(len(values), -1)

    def untested(self, contrast: Contrast) -> list[Finding]:
        # No effect either: in so small a group it would come close to an individual's score.
        reason = f"Not tested: fewer than {MIN_TESTED} people on a side."
        return [
            Finding(**self._names(contrast, test), verdict="inconclusive", reason=reason)
            for test in self.tests
        ]

    def judge(self, p: Floats, adjusted: Floats) -> dict[Contrast, list[Finding]]:
        results = {c: self._judge(c, p[i], adjusted[i]) for i, c in enumerate(self.tested)}
        if self.comparisons.reference is None:
            self._mark_knock_ons(results)
        return results

    def _names(self, contrast: Contrast, test: tuple[int, int]) -> dict[str, Any]:
        pack, reference = self.pack, self.comparisons.reference
        group, target = pack.groups[contrast.group], self.plan.classes[test[0]]
        versus = REST if reference is None else pack.groups[reference]
        return {
            "id": finding_id("T", pack.name, group, versus, target),
            "attribute": pack.name,
            "group": group,
            "versus": versus,
            "target": target,
            "layer": self.plan.layers[test[1]],
            "n_group": contrast.images[0],
            "n_versus": contrast.images[1],
            "subjects_group": contrast.subjects[0],
            "subjects_versus": contrast.subjects[1],
            "n_unmatched": contrast.left_out,
        }

    def _judge(self, contrast: Contrast, p: Floats, adjusted: Floats) -> list[Finding]:
        gaps, score = self._measure(contrast)
        layers = self._separations[contrast]
        others = [
            g
            for g in self.comparisons.groups
            if g not in (contrast.group, self.comparisons.reference)
        ]
        evidence = Evidence(
            gaps=gaps,
            p_adjusted=adjusted,
            subjects=min(contrast.subjects),
            images=sum(contrast.images),
            separable=min(layer.p for layer in layers) <= SEPARATION_ALPHA / len(layers),
            has_gradient=self.values.any(0)
            | np.array([i == len(layers) - 1 for _, i in self.tests]),
            others={self.pack.groups[g]: self._pair(contrast.group, g) for g in others},
        )
        weights, margin = contrast.image_weights(), gaps.margin(0.025)
        sides = np.stack([weights.clip(min=0), -weights.clip(max=0)])
        means = sides @ self.pack.predictions[self.pack.places]
        return [
            Finding(
                **self._names(contrast, (k, layer)),
                **vars(decision),
                effect=gaps.effect[i],
                se=np.hypot(gaps.pack_se[i], gaps.target_se[i]),
                target_se=gaps.target_se[i],
                ci=(gaps.effect[i] - margin[i], gaps.effect[i] + margin[i]),
                p=p[i],
                p_adjusted=adjusted[i],
                score=score[i],
                cav_auc=layers[layer].auc,
                mean_group=means[0, k],
                mean_versus=means[1, k],
            )
            for i, ((k, layer), decision) in enumerate(
                zip(self.tests, decide(evidence, self.plan.rules), strict=True)
            )
        ]

    def _measure(self, contrast: Contrast) -> tuple[Gaps, Floats]:
        """The effects with their noise, and the TCAV scores."""
        pack, estimate = self.pack, contrast.estimate(self.values)
        shape = (len(self.plan.classes), len(self.plan.layers))
        # At the output every image has the same sensitivity: the gap itself.
        se, df, score = (
            np.zeros(shape),
            np.full(shape, np.inf),
            (estimate.effect > 0).reshape(shape).astype(float),
        )
        if pack.columns:
            weights = np.zeros(len(pack.products), np.float32)
            weights[pack.places] = contrast.image_weights()
            sensitivities = np.tensordot(weights, pack.products, 1)  # (layers, gradients)
            for k, columns in enumerate(pack.columns):
                own = sensitivities[:, columns]
                se[k, :-1], df[k, :-1] = (
                    own.std(1, ddof=1) / np.sqrt(len(columns)),
                    len(columns) - 1,
                )
                score[k, :-1] = (own > 0).mean(1)
        return Gaps(
            estimate.effect, estimate.se, estimate.df, se.ravel(), df.ravel()
        ), score.ravel()

    def _pair(self, group: int, other: int) -> Gaps | None:
        """Only its size matters, so one serves both directions."""
        key = (min(group, other), max(group, other))
        if key not in self._pairs:
            contrast = self.comparisons.between(group, [other])
            self._pairs[key] = self._measure(contrast)[0] if contrast.testable else None
        return self._pairs[key]

    @cached_property
    def _separations(self) -> dict[Contrast, list[Separation]]:
        found: dict[Contrast, list[Separation]] = {contrast: [] for contrast in self.tested}
        for sketch, design in product(self.pack.sketches, dict.fromkeys(c.design for c in found)):
            units = design.units(sketch, self.pack.places)
            for contrast in (c for c in found if c.design is design):
                found[contrast].append(separation(contrast, units, self.rng()))
        return found

    def _mark_knock_ons(self, results: dict[Contrast, list[Finding]]) -> None:
        """One outlying group shifts everyone else's "rest". Say where that explains a flag."""
        for test in range(len(self.tests)):
            flagged = {
                c: rows[test].effect or 0
                for c, rows in results.items()
                if rows[test].verdict == "flagged"
            }
            driver = max(flagged, key=lambda c: abs(flagged[c]), default=None)
            for contrast, effect in flagged.items():
                if driver is None or effect * flagged[driver] > 0:
                    continue
                rest = [
                    g for g in self.comparisons.groups if g not in (contrast.group, driver.group)
                ]
                without = self.comparisons.between(contrast.group, rest)
                if (
                    without.testable
                    and abs(without.estimate(self.values[:, [test]]).effect[0])
                    < self.plan.rules.tolerance
                ):
                    name = {"driven_by": self.pack.groups[driver.group]}
                    results[contrast][test] = results[contrast][test].model_copy(update=name)
