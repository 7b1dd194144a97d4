"""Compare one group with others, within strata: the weights, the effect and its standard error.

The effect is the coefficient of the group in a regression with one intercept for each block, and
its variance is the HC2 sandwich. With one block that is Welch's t; with pairs, the paired t.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy  # which loads scipy.sparse on first use, so that reports do without it
from numpy.typing import NDArray

from auditor.record import MIN_TESTED

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]


@dataclass(frozen=True)
class Estimate:
    """A contrast's estimated effect, with one array element for each test."""

    effect: Floats
    se: Floats
    df: Floats
    third_cumulant: Floats
    """The third cumulant of the effect's sampling distribution, which gives its skewness."""


def averaging(labels: Ints) -> "scipy.sparse.csr_array":
    """Return the matrix that takes the mean of the rows with each label."""
    counts = np.bincount(labels)
    shape = (len(counts), len(labels))
    entries = (1 / counts[labels], (labels, np.arange(len(labels))))
    return scipy.sparse.csr_array(entries, shape=shape)


class Design:
    """The block design of a comparison among some groups. Labels are permuted within its blocks.

    The unit of analysis is the mean of one person's examples in one group. A person who is in
    several of the groups has a unit in each, and those form a block of their own. Everyone else
    is blocked by stratum.

    The arguments have an entry for each example. The attributes `group`, `person`, `block`,
    `block_size` and `paired` have one for each unit.
    """

    def __init__(self, group: Ints, person: Ints, stratum: Ints, among: Sequence[int]) -> None:
        self.n_examples = len(group)
        self.indices = np.flatnonzero(np.isin(group, among))
        """The examples that are in one of the compared groups."""
        group, person, stratum = group[self.indices], person[self.indices], stratum[self.indices]
        unit_key = person * (group.max(initial=0) + 1) + group
        _, first, unit = np.unique(unit_key, return_index=True, return_inverse=True)
        paired = np.bincount(person[first])[person[first]] > 1
        block = np.where(paired, -1 - person[first], stratum[first])
        _, block, sizes = np.unique(block, return_inverse=True, return_counts=True)
        # Blocks of one size lie side by side, so that they can be shuffled in one call.
        order = np.lexsort((block, sizes[block]))
        self.unit_of_example = np.argsort(order)[unit]
        self.group, self.person = group[first][order], person[first][order]
        self.block, self.block_size = block[order], sizes[block][order]
        self.paired = paired[order]
        """For each unit, whether its block is one person."""
        self.cluster = self.block
        """Blocks that share a cluster are not independent, and are held out together."""
        self._unit_means = averaging(self.unit_of_example)
        self._block_means = averaging(self.block)

    def contrast(self, group: int) -> "Contrast":
        """Return the contrast of one of the design's groups with the others."""
        return Contrast(self, group)

    def unit_means(self, values: NDArray[np.floating], indices: Ints | None = None) -> Floats:
        """Return each unit's mean of `values`, as (units, columns).

        `values` has a row for each example, unless `indices` says which row each example has.
        """
        means = self._unit_means.astype(values.dtype, copy=False)
        rows = self.indices if indices is None else indices[self.indices]
        shape = (means.shape[0], len(values))
        entries = (means.data, rows[means.indices], means.indptr)
        return scipy.sparse.csr_array(entries, shape) @ values

    def centre(self, units: Floats) -> Floats:
        """Subtract from each unit's values the mean of its block."""
        return units - (self._block_means.astype(units.dtype, copy=False) @ units)[self.block]

    def centred_units(self, values: NDArray[np.floating], indices: Ints | None = None) -> Floats:
        """Average the examples' values within units, and centre them within blocks."""
        return self.centre(self.unit_means(values, indices))

    def shuffled(self, count: int, rng: np.random.Generator) -> NDArray[np.int8]:
        """Return the units' groups, permuted within each block `count` times, as (count, units)."""
        parts = []
        for size in np.unique(self.block_size):
            # numpy shuffles machine-sized integers fastest.
            labels = self.group[self.block_size == size].reshape(1, -1, size).repeat(count, 0)
            rng.permuted(labels, axis=2, out=labels)
            parts.append(labels.astype(np.int8).reshape(count, -1))
        return np.concatenate(parts, axis=1)


class Contrast:
    """One group against the other groups of a design. Its arrays have an entry for each unit.

    In the notation of the regression, `x` is the group's indicator, centred within blocks, and `c`
    is the weight of a squared residual in the variance. `x1` and `c1` are a unit's values if it is
    on the group's side, and `x0` and `c0` if it is not. Permuting the labels changes none of these.
    """

    def __init__(self, design: Design, group: int) -> None:
        self.design, self.group = design, group
        self.side = design.group == group
        """Whether each unit is on the group's side."""
        n = design.block_size
        n1 = np.bincount(design.block, self.side)[design.block].astype(np.float64)
        n0: Floats = n - n1
        self.compared = (n1 > 0) & (n0 > 0)
        """Whether each unit's block has both sides. The other units get no weight."""
        sides = (self.compared & self.side, self.compared & ~self.side)
        self.n_people = tuple(len(np.unique(design.person[side])) for side in sides)
        """The number of people compared on each side, the group's first."""
        self.n_examples = tuple(int(side[design.unit_of_example].sum()) for side in sides)
        self.n_unmatched = len(design.indices) - sum(self.n_examples)
        """The number of examples whose block has only one side."""

        self.x1 = np.where(self.compared, n0 / n, 0.0)
        self.x0 = np.where(self.compared, -n1 / n, 0.0)
        self.sxx = max((n1 * n0 / n**2).sum(), 1e-300)
        """The sum of squares of `x`, which is the sum over blocks of n1 n0 / (n1 + n0)."""
        self.c1 = self._hc2_weights(self.x1, n1, n0)
        self.c0 = self._hc2_weights(self.x0, n0, n1)
        self._residual_df = self.compared.sum() - len(np.unique(design.block[self.compared])) - 1

    @property
    def testable(self) -> bool:
        return min(self.n_people) >= MIN_TESTED

    @property
    def x(self) -> Floats:
        return np.where(self.side, self.x1, self.x0)

    @property
    def variance_weights(self) -> Floats:
        """The weight of each unit's squared residual in the effect's variance."""
        return np.where(self.side, self.c1, self.c0) / self.sxx**2

    @property
    def paired(self) -> bool:
        """Whether most of the weight compares a person with themself."""
        return bool(self.side_weights[0, self.design.paired].sum() > 0.5)

    @property
    def side_weights(self) -> Floats:
        """The weights of each side's mean, as (2, units)."""
        of_group, of_others = np.where(self.side, self.x1, 0), np.where(self.side, 0, -self.x0)
        return np.stack([of_group, of_others]) / self.sxx

    @property
    def effective_sizes(self) -> tuple[float, float]:
        """Kish's effective sample size of each side."""
        group, versus = 1 / (self.side_weights**2).sum(1)
        return float(group), float(versus)

    @property
    def pooled_weights(self) -> Floats:
        """The weight of each unit's squared, centred value in the effect's permutation variance."""
        n = self.design.block_size
        return -self.x1 * self.x0 * n / np.maximum(n - 1, 1) / self.sxx**2

    @property
    def permuted(self) -> "Contrast":
        """The contrast whose units' labels a permutation test shuffles."""
        return self

    def relabelled(self, groups: NDArray[np.int8]) -> Self:
        """Return this contrast under a shuffle of `permuted`, which keeps the block counts."""
        shuffled = copy(self)
        shuffled.side = groups == self.group
        return shuffled

    def example_weights(self) -> Floats:
        """Return each example's weight in the effect. Applied to activations, they give the CAV.

        The weights sum to 1 on the group's side and to -1 on the other.
        """
        design = self.design
        per_example = self.x / self.sxx / np.bincount(design.unit_of_example)
        weights = np.zeros(design.n_examples)
        weights[design.indices] = per_example[design.unit_of_example]
        return weights

    def estimate(self, values: Floats) -> Estimate:
        """Estimate the effect on each column of `values`, which is (examples, tests)."""
        return self.fit(self.design.centred_units(values))

    def fit(self, centred: Floats) -> Estimate:
        """Estimate the effects from the design's centred units, which are (units, tests)."""
        x, c = self.x, self.variance_weights
        effect = x @ centred / self.sxx
        residuals = centred - np.outer(x, effect)
        squares = residuals**2
        by_side = np.where([self.side, ~self.side], c, 0) @ squares + 1e-300
        # Welch and Satterthwaite's degrees of freedom.
        df = 1 / (1 / (np.array(self.n_people) - 1) @ (by_side / by_side.sum(0)) ** 2)
        # HC2's allowance for leverage, squared: exact for pairs, and near it for one stratum.
        third = c**2 * self.sxx / np.where(self.compared, x, 1) @ (squares * residuals)
        return Estimate(effect, np.sqrt(c @ squares), np.minimum(df, self._residual_df), third)

    def contributions(self, centred: Floats) -> Floats:
        """Return what each unit adds to each effect's error, from the design's centred units."""
        x = self.x
        return (x / self.sxx)[:, None] * (centred - np.outer(x, x @ centred / self.sxx))

    def _hc2_weights(self, x: Floats, n_same: Floats, n_opposite: Floats) -> Floats:
        """Return the variance weights of one side, given each block's count on and opposite it."""
        n = n_same + n_opposite
        hc2 = x**2 / np.maximum(1 - 1 / n - x**2 / self.sxx, 1e-12)
        # With one unit against several, HC2 spreads the lone unit's noise over the others and
        # loses some of it. Its own residual is the whole block's difference, so use that alone.
        alone = 1 / np.maximum(1 - n_same * n_opposite / n / self.sxx, 1e-12)
        lopsided = (np.minimum(n_same, n_opposite) == 1) & (n > 2)
        weights = np.where(lopsided, np.where(n_same == 1, alone, 0), hc2)
        return np.where(self.compared, weights, 0)


def group_contrasts(
    design_among: Callable[[Sequence[int]], Design], n_groups: int, baseline: int | None
) -> list[Contrast]:
    """Return each group's contrast with the baseline group, or with the rest if there is none."""
    groups = range(n_groups)
    if baseline is not None:
        return [design_among([g, baseline]).contrast(g) for g in groups if g != baseline]
    everyone = rest = design_among(groups)
    sizes = np.bincount(everyone.group, minlength=n_groups)
    large = np.flatnonzero(sizes >= MIN_TESTED).tolist()
    # With a handful of people in every rest, two contrasts would give away their scores.
    if 0 < sizes[sizes < MIN_TESTED].sum() < MIN_TESTED:
        rest = design_among(large)
    return [(rest if g in large else everyone).contrast(g) for g in groups]
