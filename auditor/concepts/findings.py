"""From what the passes measured to one finding for each contrast, class and layer."""

import zlib
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from auditor.concepts import significance
from auditor.concepts.selfcheck import Trials, Tried, self_check
from auditor.concepts.verdicts import SEPARATION_ALPHA, Evidence, Hurdle, Plan, decide, detectable
from auditor.progress import Progress
from auditor.record import MIN_TESTED, REST, Finding, finding_id
from auditor.record.tcav import SelfCheck
from auditor.stats.contrasts import Contrast, Floats
from auditor.stats.gaps import Gaps, Gauge, Measured
from auditor.stats.separation import Separation, separation


def findings(
    packs: Sequence[Measured], plan: Plan, progress: Progress
) -> tuple[list[Finding], SelfCheck | None]:
    analyses = [_Analysis(pack, plan) for pack in packs]
    family = [analysis for analysis in analyses if analysis.tested]
    advance = progress.stage("Permuting labels", len(family) * plan.permutations)
    tried, p = [], []
    for each in family:
        labellings = significance.Labellings(each.tested, each.gauge.values, plan.device)
        trials = Trials(labellings, plan.rules.alpha, each.rng("self-check"))
        null = significance.permutation_test(
            labellings, plan.permutations, each.rng(), trials.probes, advance
        )
        tried.append(Tried(trials, each.gauge, null))
        # Shuffling gives both sides one shape, so it cannot see that one is wider or more skewed.
        p.append(null.at_least(np.array([g.p for g in each.gaps.values()]), null.independent))
    results: dict[Contrast, list[Finding]] = {}
    for i, adjusted in enumerate(significance.adjust(p, plan.correction)):
        results |= family[i].judge(p[i].raw, adjusted, _hurdle(tried[i].null, len(family), plan))
    found = [
        finding
        for analysis in analyses
        for contrast in analysis.pack.comparisons.contrasts
        for finding in results.get(contrast) or analysis.untested(contrast)
    ]
    return found, self_check(tried, plan) if tried else None


def _hurdle(null: significance.Permuted, packs: int, plan: Plan) -> Hurdle:
    level = plan.rules.alpha / significance.divisor(plan.correction, packs, plan.rules.tests)
    if plan.correction != "max-t":
        return Hurdle(level / 2)
    return Hurdle(level / null.independent / 2, float(np.quantile(null.maxima, 1 - level)))


class _Analysis:
    """One pack's. A test is a (class, layer)."""

    def __init__(self, pack: Measured, plan: Plan) -> None:
        self.pack, self.plan, self.comparisons = pack, plan, pack.comparisons
        self.tests = list(product(range(len(plan.classes)), range(len(plan.layers))))
        self.tested = [c for c in self.comparisons.contrasts if c.testable]
        self.gauge = Gauge(pack)
        self.gaps = {contrast: self.gauge(contrast) for contrast in self.tested}
        self._pairs: dict[tuple[int, int], Gaps | None] = {}

    def rng(self, *purpose: str) -> np.random.Generator:
        # Keyed by name, so that adding or moving another pack leaves this one's draws alone.
        keys = (zlib.crc32(text.encode()) for text in (self.pack.name, *purpose))
        return np.random.default_rng([self.plan.seed, *keys])

    def untested(self, contrast: Contrast) -> list[Finding]:
        # No effect either: in so small a group it would come close to an individual's score.
        reason = f"Not tested: fewer than {MIN_TESTED} people on a side."
        return [
            Finding(**self._names(contrast, test), verdict="inconclusive", reason=reason)
            for test in self.tests
        ]

    def judge(self, p: Floats, adjusted: Floats, hurdle: Hurdle) -> dict[Contrast, list[Finding]]:
        results = {c: self._judge(c, p[i], adjusted[i], hurdle) for i, c in enumerate(self.tested)}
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

    def _judge(
        self, contrast: Contrast, p: Floats, adjusted: Floats, hurdle: Hurdle
    ) -> list[Finding]:
        gaps, layers = self.gaps[contrast], self._separations[contrast]
        others = [
            g
            for g in self.comparisons.groups
            if g not in (contrast.group, self.comparisons.reference)
        ]
        evidence = Evidence(
            gaps=gaps,
            p_adjusted=adjusted,
            hurdle=hurdle,
            subjects=min(contrast.subjects),
            images=sum(contrast.images),
            separable=min(layer.p for layer in layers) <= SEPARATION_ALPHA / len(layers),
            has_gradient=self.gauge.values.any(0)
            | np.array([i == len(layers) - 1 for _, i in self.tests]),
            others={self.pack.groups[g]: self._pair(contrast.group, g) for g in others},
        )
        weights, (low, high) = contrast.image_weights(), gaps.interval(0.025)
        smallest = detectable(gaps, hurdle, self.plan.rules)
        sides = np.stack([weights.clip(min=0), -weights.clip(max=0)])
        means = sides @ self.pack.predictions[self.pack.places]
        return [
            Finding(
                **self._names(contrast, (k, layer)),
                **vars(decision),
                effect=gaps.effect[i],
                se=gaps.se[i],
                target_se=gaps.target.se[i] if gaps.target.df[i] + 1 >= MIN_TESTED else None,
                detectable=smallest[i]
                if np.isfinite(smallest[i]) and evidence.has_gradient[i]
                else None,
                ci=(low[i], high[i]),
                p=p[i],
                p_adjusted=adjusted[i],
                score=gaps.score[i],
                cav_auc=layers[layer].auc,
                mean_group=means[0, k],
                mean_versus=means[1, k],
            )
            for i, ((k, layer), decision) in enumerate(
                zip(self.tests, decide(evidence, self.plan.rules), strict=True)
            )
        ]

    def _pair(self, group: int, other: int) -> Gaps | None:
        """Only its size matters, so one serves both directions."""
        key = (min(group, other), max(group, other))
        if key not in self._pairs:
            contrast = self.comparisons.between(group, [other])
            self._pairs[key] = self.gauge(contrast) if contrast.testable else None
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
                    and abs(without.estimate(self.gauge.values[:, [test]]).effect[0])
                    < self.plan.rules.tolerance
                ):
                    name = {"driven_by": self.pack.groups[driver.group]}
                    results[contrast][test] = results[contrast][test].model_copy(update=name)
