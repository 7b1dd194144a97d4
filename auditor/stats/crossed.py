"""Comparisons that rest on two samples at once: people, and the faces or names that they are given.

The faces or names come in *matched sets*, with one of each group. A person's photo or text gets
whole sets, and a set serves many people. Counting only the people would take the quirks of a few
faces for a gap between groups, so the variance is clustered both ways (Cameron, Gelbach and Miller
2011), and labels are permuted within sets.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from auditor.record import MIN_TESTED
from auditor.stats.contrasts import Contrast, Design, Estimate, Floats, Ints


class CrossedDesign(Design):
    """A paired design in which each block is one person with one matched set."""

    def __init__(self, group: Ints, person: Ints, matched_set: Ints, among: Sequence[int]) -> None:
        n_sets = matched_set.max(initial=0) + 1
        block = person * n_sets + matched_set
        super().__init__(group, block, block, among)
        self.person, self.cluster = np.divmod(self.person, n_sets)
        self.by_set = Design(group, matched_set, matched_set, among)
        """The same examples, averaged over the people that each face or name was given to."""

    def contrast(self, group: int) -> "CrossedContrast":
        return CrossedContrast(self, group)


@dataclass(frozen=True)
class _Clusters:
    """One way to cluster a contrast's units: by person, by matched set or by block."""

    sums: sparse.csr_array
    """Sums the units' contributions by cluster, with HC2's allowance for a cluster's leverage."""
    count: int
    size: float
    """Kish's effective number of clusters."""

    @classmethod
    def of(cls, labels: Ints, leverage: Floats) -> Self:
        shares = np.bincount(labels, leverage, 1)
        scale = 1 / np.sqrt(np.maximum(1 - shares, 1e-12))
        entries = (scale[labels], (labels, np.arange(len(labels))))
        sums = sparse.csr_array(entries, shape=(len(shares), len(labels)))
        return cls(sums, int((shares > 0).sum()), 1 / max((shares**2).sum(), 1e-300))


class CrossedContrast(Contrast):
    """A contrast whose error comes from the choice of people and from the choice of sets."""

    design: CrossedDesign

    def __init__(self, design: CrossedDesign, group: int) -> None:
        super().__init__(design, group)
        leverage = self.x**2 / self.sxx
        self._people, self._sets, self._blocks = (
            _Clusters.of(labels, leverage)
            for labels in (design.person, design.cluster, design.block)
        )

    @property
    def testable(self) -> bool:
        return super().testable and self._sets.count >= MIN_TESTED

    @property
    def effective_sizes(self) -> tuple[float, float]:
        return self._people.size, self._people.size

    @cached_property
    def permuted(self) -> Contrast:
        return Contrast(self.design.by_set, self.group)

    def relabelled(self, groups: NDArray[np.int8]) -> Self:
        """Return this contrast with each face or name in the group that a shuffle gave it."""
        design = self.design
        of_unit = np.empty(len(design.group), groups.dtype)
        of_unit[design.unit_of_example] = groups[design.by_set.unit_of_example]
        return super().relabelled(of_unit)

    def fit(self, centred: Floats) -> Estimate:
        contributions = self.contributions(centred)
        people, sets, blocks = (
            clusters.sums @ contributions for clusters in (self._people, self._sets, self._blocks)
        )
        of_people, of_sets, of_both = ((each**2).sum(0) for each in (people, sets, blocks))
        # Each sample's variance includes the noise of single blocks, which must count only once.
        # By chance the subtraction can leave less than one sample's alone, which would be too bold.
        variance = np.max([of_people + of_sets - of_both, of_people, of_sets], 0)
        # Welch and Satterthwaite's degrees of freedom.
        sources = ((of_people, self._people), (of_sets, self._sets))
        terms = ((part / (variance + 1e-300)) ** 2 / max(c.size - 1, 1) for part, c in sources)
        df = 1 / np.maximum(sum(terms), 1 / (self._people.size + self._sets.size))
        third = (people**3).sum(0) + (sets**3).sum(0) - (blocks**3).sum(0)
        return Estimate(self.x @ centred / self.sxx, np.sqrt(variance), df, third)
