"""One pack at the model's output: which classes are tested, and every comparison's measures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from auditor.concepts.families import MOST_CELLS, Tests
from auditor.concepts.judging import Judged
from auditor.concepts.measures import Disparity, Readable, Values, disparities, joined
from auditor.concepts.plan import Labelled, Plan
from auditor.concepts.subgroups import Comparison
from auditor.inference.rows import chunks
from auditor.policy.limits import Bools, Limits, likely_tail
from auditor.record import MIN_CLEAR, MIN_TESTED
from auditor.stats.contrasts import Contrast, Floats, Ints, averaging
from auditor.stats.ranks import percentiles


@dataclass(frozen=True)
class Classes:
    candidates: list[int]
    """Those that are tested unless they are idle."""
    named: bool
    """Whether `targets` names them. They are then tested even if idle."""
    shown: list[int]
    """Those that get their rows even if idle."""


class Analysis:
    def __init__(
        self,
        pack: Labelled,
        comparisons: Sequence[Comparison],
        outputs: Readable,
        classes: Classes,
        plan: Plan,
    ) -> None:
        self.pack, self.outputs, self.classes, self.plan = pack, outputs, classes, plan
        self.own = [each for each in comparisons if not each.within and each.other is None]
        self.subgroups = comparisons[len(self.own) :]
        self.rule = None if plan.task.continuous else plan.rule
        self.fewest = dict(zip(classes.candidates, self._fewest().tolist(), strict=True))
        """For each class, the people who get it or those who do not, whichever are fewer."""
        self.idle = list(filter(self.is_idle, classes.candidates))
        self.tested = list(filter(self.tests_class, classes.candidates))
        judged = self.judge([each.contrast for each in comparisons], self.tested)
        self.judged = dict(zip(map(id, comparisons), judged, strict=False))

    def __getitem__(self, comparison: Comparison) -> Judged:
        """For the tested classes."""
        return self.judged[id(comparison)]

    def is_idle(self, k: int) -> bool:
        return self.fewest[k] < MIN_TESTED

    def tests_class(self, k: int) -> bool:
        return self.classes.named or not self.is_idle(k)

    def runs(self, classes: Sequence[int]) -> Iterator[Sequence[int]]:
        """As many classes as can be held at once."""
        return chunks(classes, len(self.pack.comparisons.labels[0]))

    def judge(self, contrasts: Sequence[Contrast], classes: Sequence[int]) -> list[Judged]:
        if not contrasts or not classes:
            return []
        parts = [
            list(disparities(contrasts, Values.read(self.outputs, run, self.rule)))
            for run in self.runs(classes)
        ]
        whole = map(joined, zip(*parts, strict=True))
        return [self.limited(*each, classes) for each in zip(contrasts, whole, strict=True)]

    def limited(self, contrast: Contrast, disparity: Disparity, classes: Sequence[int]) -> Judged:
        limits = Limits.of(self.plan.policy, self.plan.task.continuous, contrast.paired)
        return Judged(disparity, limits, self.sides(classes))

    def sides(self, classes: Sequence[int]) -> Bools:
        """(2, classes): whether the limits apply to getting each class, and to not getting it."""
        task, favourable = self.plan.task, self.plan.rule.favourable
        declared, every = self.plan.policy.favourable is not None, np.ones(len(classes), bool)
        is_favourable = np.array([declared and k == favourable for k in classes], bool)
        if task.two_sided:
            return np.array([is_favourable, ~is_favourable] if declared else [every, every])
        return np.array([every, ~every if task.exclusive else ~is_favourable])

    @cached_property
    def tests(self) -> Tests | None:
        """The pack's own comparisons, as its part of the family."""
        if not self.own or not self.tested:
            return None
        contrasts = [each.contrast for each in self.own]
        p = np.array([self[each].disparity.p.ravel() for each in self.own])
        if p.size * contrasts[0].design.size > MOST_CELLS:
            return Tests(self.pack.name, contrasts, p, None)
        values = Values.read(self.outputs, self.tested, self.rule)

        def judge(shuffled: Contrast) -> tuple[Floats, Bools]:
            [disparity] = disparities([shuffled], values)
            return disparity.p.ravel(), self.limited(shuffled, disparity, self.tested).past.ravel()

        return Tests(self.pack.name, contrasts, p, values.tested, self.rule is not None, judge)

    @cached_property
    def likely_idle(self) -> list[int]:
        """The untested classes in which a gap is likely, the widest first."""
        contrasts = [each.contrast for each in self.own if each.large]
        if self.classes.named or not self.idle or not contrasts:
            return []
        # Nearly all are far from any limit, which one matrix product shows.
        weights = np.array([contrast.image_weights() for contrast in contrasts])
        policy = self.plan.policy
        widest: dict[int, float] = {}
        for run in self.runs(self.idle):
            gaps = np.abs(weights @ percentiles(self.outputs.margins(run))).max(0)
            widest |= dict(zip(run, gaps.tolist(), strict=True))
        paired = any(contrast.paired for contrast in contrasts)
        limit = min(policy.max_rank_gap, policy.max_paired_rank_gap if paired else np.inf)
        binds = Limits.of(policy, self.plan.task.continuous).tolerance_binds
        close = [k for k in self.idle if binds or widest[k] >= limit or self.fewest[k] >= 4]
        tail = likely_tail(len(self.idle) * len(contrasts))
        past = np.any([each.wholly_past(tail) for each in self.judge(contrasts, close)], 0)
        likely = [k for i, k in enumerate(close) if past[i]]
        return sorted(likely, key=lambda k: -widest[k])

    def _fewest(self) -> Ints:
        classes, people = self.classes.candidates, self.pack.comparisons.labels[1]
        if self.rule is None or not len(people):
            return np.full(len(classes), MIN_CLEAR if self.rule is None else 0)
        mean, counts = averaging(people).astype(np.float32), []
        for run in self.runs(classes):
            share = mean @ self.outputs.given(run, self.rule).astype(np.float32)
            counts.append(np.minimum((share > 0).sum(0), (share < 1 - 1e-4).sum(0)))
        return np.concatenate(counts)
