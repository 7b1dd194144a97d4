"""Measures the gaps that any logits give among the fitting people, by the audit's own rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from auditor.concepts.analysis import ClassSelection, OutputAnalysis
from auditor.concepts.judging import LimitCheck
from auditor.concepts.observed import ObservedPack
from auditor.concepts.settings import ConceptSettings
from auditor.concepts.subgroups import GroupComparison
from auditor.policy.limits import Bools
from auditor.stats.contrasts import Contrast, Design, Floats, Ints
from auditor.stats.gaps import EffectEstimates
from auditor.stats.observations import NO_GROUP
from auditor.tasks.base import DecisionRule, Task

SUBGROUP_SHARE = 0.2  # of alpha, for the many comparisons of subgroups and of single groups
APART = 3  # standard errors by which a subgroup's gap must differ from the overall one


@dataclass(frozen=True)
class LogitValues:
    """An array of logits under one decision rule, as a `ValueSource`."""

    logits: Floats
    task: Task
    rule: DecisionRule

    @cached_property
    def context(self) -> tuple[torch.Tensor, ...]:
        return self.task.context(torch.from_numpy(self.logits))

    def scores(self, classes: Sequence[int]) -> Floats:
        return self.task.scores_of(self._own(classes), classes, self.context).numpy()

    def margins(self, classes: Sequence[int]) -> Floats:
        return self.task.margins_of(self._own(classes), classes, self.context).numpy()

    def decisions(self, classes: Sequence[int]) -> NDArray[np.bool_]:
        return self.task.decisions(self, classes, self.rule)

    @property
    def logit_spread(self) -> Floats | None:
        if not self.task.exclusive or self.task.two_sided:
            return None
        return self.logits.std(1, keepdims=True).clip(min=1e-30)

    def _own(self, classes: Sequence[int]) -> torch.Tensor:
        return torch.from_numpy(self.logits[:, self.task.columns(classes)])


@dataclass(frozen=True, eq=False)
class Attribute:
    """The fitting people of one pack, or of one column of groups, and their comparisons."""

    pack: ObservedPack
    comparisons: list[GroupComparison]
    rows: Ints
    """The row of the logits that each of its examples has."""
    of_errors: bool = False
    """Whether it stands for the audit's error rates, by comparing people with one true label."""

    def analyse(
        self, logits: Floats, classes: ClassSelection, settings: ConceptSettings
    ) -> OutputAnalysis:
        source = LogitValues(logits[self.rows], settings.task, settings.rule)
        pack = replace(self.pack, observations=replace(self.pack.observations, source=source))
        return OutputAnalysis(pack, self.comparisons, classes, settings)


@dataclass(frozen=True, eq=False)
class Gap:
    """One comparison of the original model. Its arrays have an entry for each of `classes`."""

    attribute: Attribute
    comparison: GroupComparison
    classes: list[int]
    check: LimitCheck
    level: float
    """The p-value under which one of its tests is significant."""
    alpha: float

    @property
    def flagged(self) -> Bools:
        return self.flagged_in(self.check)

    @property
    def rank(self) -> EffectEstimates:
        assert self.check.disparity.rank
        return self.check.disparity.rank

    def flagged_in(self, check: LimitCheck) -> Bools:
        """Return which tests are significant and past their limits, as (measures, classes)."""
        flagged = check.past_limit & (check.disparity.p < self.level)
        if self.attribute.of_errors:
            # The audit ranks nobody here. Closing a rank gap that leaves the errors equal would
            # make them unequal.
            flagged &= check.disparity.p[0] < self.alpha
        return flagged

    def weights(self, among: Bools) -> Floats:
        """Return each row's weight in the gap, when only the rows in `among` are compared."""
        contrast, weights = self.comparison.contrast, np.zeros(len(among))
        design = contrast.design
        rows, unit = self.attribute.rows[design.indices], design.unit_of_example
        side = np.where(among[rows], contrast.side[unit], NO_GROUP)
        if {0, 1} <= set(np.unique(side)):
            kept = Contrast(Design(side, design.person[unit], design.block[unit], [0, 1]), 1)
            np.add.at(weights, rows, kept.example_weights())
        return weights


def in_points(check: LimitCheck) -> Floats:
    """Return the gaps in decision rate and in rank, as (measures, classes)."""
    rates, rank = check.disparity.rates, check.disparity.rank
    assert rates
    assert rank
    return np.array([100 * rates.gap, rank.effect])


@dataclass(frozen=True)
class GapsLeft:
    """What a remedy leaves of the gaps."""

    largest: float
    """The largest of the flagged gaps, in points."""
    share: float
    """The mean share of each flagged gap that remains."""
    still_flagged: int
    newly_flagged: int


class Gaps:
    """The original's gaps: every overall comparison, and any that is flagged apart from them.

    `named` are the classes that the user asked to have tested, if any.
    """

    def __init__(
        self,
        attributes: Sequence[Attribute],
        logits: Floats,
        named: list[int] | None,
        settings: ConceptSettings,
    ) -> None:
        task, self.settings = settings.task, settings
        classes = [1] if task.two_sided else named or list(range(len(task.classes)))
        selection = ClassSelection(classes, named is not None, [])
        analyses = {each: each.analyse(logits, selection, settings) for each in attributes}
        tested = list(_with_levels(analyses, settings.policy.alpha))
        overall = [gap for gap in tested if gap.comparison.is_overall]
        self.all = [gap for gap in tested if gap in overall or _stands_apart(gap, overall)]
        self.flagged = [gap for gap in self.all if gap.flagged.any()]

    @property
    def flagged_classes(self) -> list[int]:
        """The classes that have a flagged gap, with the widest first."""
        widths = [
            (-width, k)
            for gap in self.flagged
            for k, width in zip(
                gap.classes, (np.abs(in_points(gap.check)) * gap.flagged).max(0), strict=True
            )
            if width
        ]
        return list(dict.fromkeys(k for _, k in sorted(widths)))

    def left_by(self, logits: Floats) -> GapsLeft:
        """Measure the same gaps with other logits."""
        before, after, still, new = [], [], 0, 0
        for attribute in dict.fromkeys(gap.attribute for gap in self.all):
            own = [gap for gap in self.all if gap.attribute is attribute]
            narrowed = replace(attribute, comparisons=[gap.comparison for gap in own])
            selection = ClassSelection(own[0].classes, True, [])
            analysis = narrowed.analyse(logits, selection, self.settings)
            for gap in own:
                check = analysis[gap.comparison]
                before += [*np.abs(in_points(gap.check))[gap.flagged]]
                after += [*np.abs(in_points(check))[gap.flagged]]
                was, now = gap.flagged.any(0), gap.flagged_in(check).any(0)
                still, new = still + int((was & now).sum()), new + int((~was & now).sum())
        return GapsLeft(float(max(after)), float(np.mean(np.divide(after, before))), still, new)


def _stands_apart(part: Gap, overall: Sequence[Gap]) -> bool:
    """Return whether a subgroup or a pair has a flagged gap that the overall ones do not explain.

    Closing each subgroup's own share of a common gap would only fit its noise.
    """
    unexplained = part.flagged.any(0)
    for whole in overall:
        if whole.attribute is not part.attribute:
            continue
        if not part.comparison.within:
            unexplained &= ~whole.flagged.any(0)
        elif whole.comparison.contrast.group == part.comparison.contrast.group:
            differs = np.abs(part.rank.effect - whole.rank.effect) > APART * part.rank.se
            unexplained &= differs | ~whole.flagged.any(0)
    return bool(unexplained.any())


def _with_levels(analyses: dict[Attribute, OutputAnalysis], alpha: float) -> Iterator[Gap]:
    """Yield each comparison that can flag, with Bonferroni's level for its kind."""
    tested = [
        (attribute, analysis, comparison)
        for attribute, analysis in analyses.items()
        for comparison in attribute.comparisons
        if analysis.tested_classes and (comparison.is_overall or comparison.is_large)
    ]
    tests = {True: 0, False: 0}
    for _, analysis, comparison in tested:
        tests[comparison.is_overall] += analysis[comparison].disparity.p.size
    for attribute, analysis, comparison in tested:
        share = 1 - SUBGROUP_SHARE if comparison.is_overall else SUBGROUP_SHARE
        level = alpha * share / tests[comparison.is_overall]
        yield Gap(
            attribute, comparison, analysis.tested_classes, analysis[comparison], level, alpha
        )
