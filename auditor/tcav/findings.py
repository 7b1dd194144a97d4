"""From what the passes measured to one finding for each contrast, class and layer."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from auditor.config import Correction
from auditor.progress import Progress
from auditor.record import MIN_TESTED, REST, Finding, finding_id
from auditor.tcav import significance
from auditor.tcav.contrasts import Comparisons, Contrast, Estimate, Floats
from auditor.tcav.separation import Separation, separation
from auditor.tcav.verdicts import SEPARATION_ALPHA, Evidence, Gap, Rules, decide


@dataclass(frozen=True)
class Measured:
    """One pack after the passes. A test is a (class, layer), and the output is the last layer."""

    name: str
    groups: list[str]
    comparisons: Comparisons
    projections: Floats
    """(images, tests): mean gradient times activation; at the output layer, the score."""
    predictions: Floats
    """(images, classes)."""
    sketches: list[NDArray[np.float32]]
    """For each layer, (images, features)."""
    sensitivities: list[Floats | None]
    """For each test, (contrasts, target images); None at the output layer."""
    has_gradient: list[bool]


@dataclass(frozen=True)
class Plan:
    classes: list[str]
    layers: list[str]
    rules: Rules
    correction: Correction
    permutations: int
    seed: int


def findings(packs: Sequence[Measured], plan: Plan, progress: Progress) -> list[Finding]:
    analyses = [_Analysis(pack, plan) for pack in packs]
    family = [analysis for analysis in analyses if analysis.tested]
    advance = progress.stage("Permuting labels", len(family) * plan.permutations)
    raw = [
        significance.permutation_test(
            a.tested, a.pack.projections, plan.permutations, a.rng(), advance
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
    def __init__(self, pack: Measured, plan: Plan) -> None:
        self.pack, self.plan = pack, plan
        self.tests = list(product(range(len(plan.classes)), range(len(plan.layers))))
        self.tested = [c for c in pack.comparisons.contrasts if c.testable]
        self._estimates: dict[tuple[int, ...], Estimate | None] = {}

    def rng(self) -> np.random.Generator:
        # Keyed by name, so that adding or moving another pack leaves this one's draws alone.
        return np.random.default_rng([self.plan.seed, zlib.crc32(self.pack.name.encode())])

    def untested(self, contrast: Contrast) -> list[Finding]:
        # No effect either: in so small a group it would come close to an individual's score.
        reason = f"Not tested: fewer than {MIN_TESTED} people on a side."
        return [
            self._blank(contrast, test).model_copy(update={"reason": reason}) for test in self.tests
        ]

    def judge(self, p: Floats, adjusted: Floats) -> dict[Contrast, list[Finding]]:
        results = {c: self._judge(c, p[i], adjusted[i]) for i, c in enumerate(self.tested)}
        if self.pack.comparisons.reference is None:
            for i in range(len(self.tests)):
                self._mark_knock_ons(results, i)
        return results

    def _blank(self, contrast: Contrast, test: tuple[int, int]) -> Finding:
        pack, reference = self.pack, self.pack.comparisons.reference
        group, target = pack.groups[contrast.group], self.plan.classes[test[0]]
        versus = REST if reference is None else pack.groups[reference]
        return Finding(
            id=finding_id("T", pack.name, group, versus, target),
            attribute=pack.name,
            group=group,
            versus=versus,
            target=target,
            layer=self.plan.layers[test[1]],
            n_group=contrast.images[0],
            n_versus=contrast.images[1],
            subjects_group=contrast.subjects[0],
            subjects_versus=contrast.subjects[1],
            n_unmatched=contrast.left_out,
            verdict="inconclusive",
        )

    def _judge(self, contrast: Contrast, p: Floats, adjusted: Floats) -> list[Finding]:
        pack = self.pack
        estimate = contrast.estimate(pack.projections)
        layers = self._separations[contrast]
        separable = min(layer.p for layer in layers) <= SEPARATION_ALPHA / len(layers)
        weights = contrast.image_weights()
        means = np.stack([weights.clip(min=0), -weights.clip(max=0)]) @ pack.predictions
        rows = []
        for i, test in enumerate(self.tests):
            sensitivities = self._sensitivities(contrast.group, i)
            gap = _gap(estimate, i, sensitivities)
            evidence = Evidence(
                *(gap, adjusted[i], min(contrast.subjects), sum(contrast.images)),
                *(separable, pack.has_gradient[i], self._others(contrast.group, i)),
            )
            margin = gap.margin(0.025)
            # At the output every image has the same sensitivity: the gap itself.
            positive = gap.effect > 0 if sensitivities is None else sensitivities > 0
            measured = {
                "effect": gap.effect,
                "se": np.hypot(gap.pack_se, gap.target_se),
                "ci": (gap.effect - margin, gap.effect + margin),
                "p": p[i],
                "p_adjusted": adjusted[i],
                "score": np.mean(positive),
                "cav_auc": layers[test[1]].auc,
                "mean_group": means[0, test[0]],
                "mean_versus": means[1, test[0]],
            }
            decision = vars(decide(evidence, self.plan.rules))
            rows.append(Finding(**dict(self._blank(contrast, test)) | measured | decision))
        return rows

    @cached_property
    def _separations(self) -> dict[Contrast, list[Separation]]:
        found: dict[Contrast, list[Separation]] = {contrast: [] for contrast in self.tested}
        for sketch, design in product(self.pack.sketches, dict.fromkeys(c.design for c in found)):
            units = design.units(sketch)
            for contrast in (c for c in found if c.design is design):
                found[contrast].append(separation(contrast, units, self.rng()))
        return found

    def _sensitivities(self, group: int, test: int) -> Floats | None:
        values = self.pack.sensitivities[test]
        if values is None:
            return None
        groups = [contrast.group for contrast in self.pack.comparisons.contrasts]
        return values[groups.index(group)] if group in groups else np.zeros(values.shape[1])

    def _between(self, group: int, versus: Sequence[int]) -> Estimate | None:
        key = (group, *versus)
        if key not in self._estimates:
            contrast = self.pack.comparisons.between(group, versus)
            self._estimates[key] = (
                contrast.estimate(self.pack.projections) if contrast.testable else None
            )
        return self._estimates[key]

    def _others(self, group: int, test: int) -> dict[str, Gap | None]:
        gaps = {}
        for other in self.pack.comparisons.groups:
            if other not in (group, self.pack.comparisons.reference):
                estimate = self._between(group, [other])
                own, theirs = (self._sensitivities(g, test) for g in (group, other))
                # A pair has no CAV of its own. Its target noise comes from the difference of the
                # two that exist, each scaled to a gap from the same baseline.
                noise = None
                if own is not None and theirs is not None:
                    noise = self._rest_share[group] * own - self._rest_share[other] * theirs
                gaps[self.pack.groups[other]] = _gap(estimate, test, noise) if estimate else None
        return gaps

    @cached_property
    def _rest_share(self) -> Floats:
        comparisons = self.pack.comparisons
        if comparisons.reference is not None:
            return np.ones(len(comparisons.groups))
        return np.array([1 - contrast.side.mean() for contrast in comparisons.contrasts])

    def _mark_knock_ons(self, results: dict[Contrast, list[Finding]], test: int) -> None:
        """One outlying group shifts everyone else's "rest". Say where that explains a flag."""
        effects = {c: rows[test].effect or 0.0 for c, rows in results.items()}
        flagged = [c for c, rows in results.items() if rows[test].verdict == "flagged"]
        driver = max(flagged, key=lambda c: abs(effects[c]), default=None)
        for contrast in flagged:
            if driver is None or effects[contrast] * effects[driver] > 0:
                continue
            rest = [
                g for g in self.pack.comparisons.groups if g not in (contrast.group, driver.group)
            ]
            without = self._between(contrast.group, rest)
            if without and abs(without.effect[test]) < self.plan.rules.tolerance:
                name = {"driven_by": self.pack.groups[driver.group]}
                results[contrast][test] = results[contrast][test].model_copy(update=name)


def _gap(estimate: Estimate, test: int, sensitivities: Floats | None) -> Gap:
    pack = (float(estimate.effect[test]), float(estimate.se[test]), float(estimate.df[test]))
    if sensitivities is None:
        return Gap(*pack)
    count = len(sensitivities)
    return Gap(*pack, float(sensitivities.std(ddof=1) / np.sqrt(count)), count - 1)
