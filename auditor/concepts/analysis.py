"""Analyse one pack at the model's output: choose the classes to test, and measure each comparison.

A class is rare in a pack if fewer than `MIN_TESTED` people get it, or fewer than that do not. The
record and the manual call such a class idle.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from auditor.concepts.families import MAX_PERMUTED_VALUES, PackTests
from auditor.concepts.judging import LimitCheck
from auditor.concepts.measures import ClassValues, Disparity, concatenate_classes, disparities
from auditor.concepts.observed import ObservedPack
from auditor.concepts.settings import ConceptSettings
from auditor.concepts.subgroups import GroupComparison
from auditor.inference.rows import chunks
from auditor.nouns import ROW
from auditor.policy.limits import Bools, Limits, likely_tail
from auditor.record import MIN_CLEAR, MIN_TESTED
from auditor.stats.contrasts import Contrast, Floats, Ints
from auditor.stats.ranks import percentiles

# A tabular model is so quick that, past this, permutations would take most of its audit.
MAX_PERMUTED_ROWS = 50_000


@dataclass(frozen=True)
class ClassSelection:
    """The classes that an audit tests and reports, by index."""

    candidates: list[int]
    """The classes that are tested unless they are rare."""
    named_by_user: bool
    """Whether `tcav.targets` names the candidates. They are then tested even if rare."""
    always_reported: list[int]
    """The classes that get findings even if rare. Any hidden layers are tested on these."""

    @property
    def in_report_order(self) -> list[int]:
        return list(dict.fromkeys([*self.always_reported, *self.candidates]))


class OutputAnalysis:
    """A pack's comparisons at the output, measured and set against the limits but not corrected.

    `comparisons` lists the overall ones first.
    """

    def __init__(
        self,
        pack: ObservedPack,
        comparisons: Sequence[GroupComparison],
        classes: ClassSelection,
        settings: ConceptSettings,
    ) -> None:
        self.pack, self.classes, self.settings = pack, classes, settings
        self.values = pack.observations.values
        self.overall = [comparison for comparison in comparisons if comparison.is_overall]
        self.subgroups = comparisons[len(self.overall) :]
        counts = self._count_minorities().tolist()
        self.minority_count = dict(zip(classes.candidates, counts, strict=True))
        """For each class, the people who get it or those who do not, whichever are fewer."""
        self.rare_classes = list(filter(self.is_rare, classes.candidates))
        self.tested_classes = list(filter(self.is_tested, classes.candidates))
        checks = self.measure([each.contrast for each in comparisons], self.tested_classes)
        self._checks = dict(zip(comparisons, checks, strict=False))

    def __getitem__(self, comparison: GroupComparison) -> LimitCheck:
        """Return a comparison's results for the tested classes."""
        return self._checks[comparison]

    def is_rare(self, k: int) -> bool:
        return self.minority_count[k] < MIN_TESTED

    def is_tested(self, k: int) -> bool:
        return self.classes.named_by_user or not self.is_rare(k)

    @property
    def untested_classes(self) -> list[int]:
        """The candidates that were not tested because they are rare."""
        return [] if self.classes.named_by_user else self.rare_classes

    @property
    def large_contrasts(self) -> list[Contrast]:
        """The overall contrasts that have enough people to be cleared."""
        return [comparison.contrast for comparison in self.overall if comparison.is_large]

    def class_chunks(self, classes: Sequence[int]) -> Iterator[Sequence[int]]:
        """Split classes into chunks whose values fit in memory."""
        return chunks(classes, len(self.pack.observations))

    def measure(self, contrasts: Sequence[Contrast], classes: Sequence[int]) -> list[LimitCheck]:
        """Estimate each contrast's disparities in these classes, and attach their limits."""
        if not contrasts or not classes:
            return []
        by_chunk = [
            list(disparities(contrasts, self._read(chunk))) for chunk in self.class_chunks(classes)
        ]
        by_contrast = map(concatenate_classes, zip(*by_chunk, strict=True))
        return [
            self.with_limits(contrast, disparity, classes)
            for contrast, disparity in zip(contrasts, by_contrast, strict=True)
        ]

    def with_limits(
        self, contrast: Contrast, disparity: Disparity, classes: Sequence[int]
    ) -> LimitCheck:
        limits = Limits.of(self.settings.policy, self.settings.task.continuous, contrast.paired)
        return LimitCheck(disparity, limits, self.limited_rates(classes))

    def limited_rates(self, classes: Sequence[int]) -> Bools:
        """Return whether limits apply to getting each class and to not getting it: (2, classes)."""
        task, favourable = self.settings.task, self.settings.rule.favourable
        declared = self.settings.policy.favourable is not None
        always = np.ones(len(classes), bool)
        is_favourable = np.array([declared and k == favourable for k in classes], bool)
        if task.two_sided:
            return np.array([is_favourable, ~is_favourable] if declared else [always, always])
        return np.array([always, ~always if task.exclusive else ~is_favourable])

    @cached_property
    def tests(self) -> PackTests | None:
        """The tests of the overall comparisons, which are this pack's part of the family."""
        classes = self.tested_classes
        if not self.overall or not classes:
            return None
        contrasts = [comparison.contrast for comparison in self.overall]
        p = np.array([self[comparison].disparity.p.ravel() for comparison in self.overall])
        count = len(self.pack.observations)
        is_long_table = self.settings.noun == ROW and count > MAX_PERMUTED_ROWS
        if is_long_table or p.size * count > MAX_PERMUTED_VALUES:
            return PackTests(self.pack.name, contrasts, p, None)
        values = self._read(classes)

        def retest(shuffled: Contrast) -> tuple[Floats, Bools]:
            [disparity] = disparities([shuffled], values)
            check = self.with_limits(shuffled, disparity, classes)
            return disparity.p.ravel(), check.past_limit.ravel()

        blended = not self.settings.task.continuous
        return PackTests(self.pack.name, contrasts, p, values.tested, blended, retest)

    @cached_property
    def rare_with_likely_gap(self) -> list[int]:
        """The untested classes in which a gap is likely, the widest rank gap first."""
        contrasts, untested = self.large_contrasts, self.untested_classes
        if not untested or not contrasts:
            return []
        # Nearly all are far from any limit, which one matrix product shows.
        weights = np.array([contrast.example_weights() for contrast in contrasts])
        widest: dict[int, float] = {}
        for chunk in self.class_chunks(untested):
            gaps = np.abs(weights @ percentiles(self.values.margins(chunk))).max(0)
            widest |= dict(zip(chunk, gaps.tolist(), strict=True))
        policy = self.settings.policy
        paired = any(contrast.paired for contrast in contrasts)
        limit = min(policy.max_rank_gap, policy.max_paired_rank_gap if paired else np.inf)
        tolerance_binds = Limits.of(policy, self.settings.task.continuous).tolerance_binds
        shortlist = [
            k
            for k in untested
            if tolerance_binds or widest[k] >= limit or self.minority_count[k] >= 4
        ]
        tail = likely_tail(len(untested) * len(contrasts))
        checks = self.measure(contrasts, shortlist)
        past = np.any([check.interval_past(tail) for check in checks], 0)
        likely = [k for i, k in enumerate(shortlist) if past[i]]
        return sorted(likely, key=lambda k: -widest[k])

    def _read(self, classes: Sequence[int]) -> ClassValues:
        return ClassValues.read(self.values, classes, self.settings.task.continuous)

    def _count_minorities(self) -> Ints:
        classes, observations = self.classes.candidates, self.pack.observations
        if self.settings.task.continuous:  # there are no decisions, so no output is rare
            return np.full(len(classes), MIN_CLEAR)
        if not len(observations):
            return np.full(len(classes), 0)
        return np.concatenate([*map(observations.minority_counts, self.class_chunks(classes))])
