"""One group against others, within strata: the image weights, the effect and its standard error.

The effect is the coefficient of the group in a regression with one intercept for each block, and
its variance is the HC2 sandwich. With one block that is Welch's t; with pairs, the paired t.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from auditor.record import MIN_TESTED

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]


@dataclass(frozen=True)
class Estimate:
    effect: Floats
    se: Floats
    df: Floats
    third: Floats
    """The effect's third cumulant."""


def averaging(labels: Ints) -> sparse.csr_array:
    """The matrix that takes the mean of the rows with each label."""
    counts = np.bincount(labels)
    shape = (len(counts), len(labels))
    return sparse.csr_array((1 / counts[labels], (labels, np.arange(len(labels)))), shape=shape)


class Design:
    """The units of a comparison among some groups, and the blocks that labels may move within.

    A unit is one subject's photos in one group. A subject in several of the groups is a block of
    its own. The other subjects are blocked by their stratum.
    """

    def __init__(self, group: Ints, subject: Ints, stratum: Ints, among: Sequence[int]) -> None:
        self.size = len(group)
        self.images = np.flatnonzero(np.isin(group, among))
        group, subject, stratum = group[self.images], subject[self.images], stratum[self.images]
        key = subject * (group.max(initial=0) + 1) + group
        _, first, unit = np.unique(key, return_index=True, return_inverse=True)
        paired = np.bincount(subject[first])[subject[first]] > 1
        block = np.where(paired, -1 - subject[first], stratum[first])
        _, block, sizes = np.unique(block, return_inverse=True, return_counts=True)
        # Blocks of one size lie side by side, so that they can be shuffled in one call.
        order = np.lexsort((block, sizes[block]))
        self.unit_of_image = np.argsort(order)[unit]
        self.group, self.subject = group[first][order], subject[first][order]
        self.block, self.block_size = block[order], sizes[block][order]
        self.paired = paired[order]
        """For each unit, whether its block is one person."""
        self._unit_means, self._block_means = averaging(self.unit_of_image), averaging(self.block)

    def units(self, values: NDArray[np.floating], places: Ints | None = None) -> Floats:
        """(units, columns), from a row for each image, or for each of `places`."""
        means = self._unit_means.astype(values.dtype)
        rows = self.images if places is None else places[self.images]
        shape = (means.shape[0], len(values))
        return sparse.csr_array((means.data, rows[means.indices], means.indptr), shape) @ values

    def centred(self, values: NDArray[np.floating], places: Ints | None = None) -> Floats:
        return self.centre(self.units(values, places))

    def centre(self, units: Floats) -> Floats:
        return units - (self._block_means.astype(units.dtype) @ units)[self.block]

    def shuffled(self, count: int, rng: np.random.Generator) -> NDArray[np.int8]:
        """(count, units): the groups, permuted within each block."""
        parts = []
        for size in np.unique(self.block_size):
            # numpy shuffles machine-sized integers fastest.
            labels = self.group[self.block_size == size].reshape(1, -1, size).repeat(count, 0)
            parts.append(
                rng.permuted(labels, axis=2, out=labels).astype(np.int8).reshape(count, -1)
            )
        return np.concatenate(parts, axis=1)


class Contrast:
    """`group` against the other groups of its design."""

    def __init__(self, design: Design, group: int) -> None:
        self.design, self.group = design, group
        self.side = design.group == group
        n = design.block_size
        n1 = np.bincount(design.block, self.side)[design.block].astype(np.float64)
        n0: Floats = n - n1
        self.compared = (n1 > 0) & (n0 > 0)
        """Units whose block has both sides. The others get no weight."""
        self.subjects = tuple(
            len(np.unique(design.subject[self.compared & side])) for side in (self.side, ~self.side)
        )
        sides = (self.compared & self.side, self.compared & ~self.side)
        self.images = tuple(int(side[design.unit_of_image].sum()) for side in sides)
        self.left_out = len(design.images) - sum(self.images)

        # For a unit on either side: its centred indicator, and its weight in the variance.
        self.x1, self.x0 = n0 / n * self.compared, -n1 / n * self.compared
        self.total = max((n1 * n0 / n**2).sum(), 1e-300)  # the sum of n1 n0 / (n1 + n0)
        self.c1 = self._variance_weight(self.x1, n1, n0)
        self.c0 = self._variance_weight(self.x0, n0, n1)
        self._residual_df = self.compared.sum() - len(np.unique(design.block[self.compared])) - 1

    @property
    def testable(self) -> bool:
        return min(self.subjects) >= MIN_TESTED

    @property
    def x(self) -> Floats:
        return np.where(self.side, self.x1, self.x0)

    @property
    def variance_weights(self) -> Floats:
        """What each unit's squared residual adds to the effect's variance."""
        return np.where(self.side, self.c1, self.c0) / self.total**2

    @property
    def paired(self) -> bool:
        """Whether most of the weight compares a person with themself."""
        return bool(self.side_weights[0, self.design.paired].sum() > 0.5)

    @property
    def side_weights(self) -> Floats:
        """(2, units): the weights of each side's mean."""
        return np.stack([self.x1 * self.side, -self.x0 * ~self.side]) / self.total

    @property
    def effective_sizes(self) -> tuple[float, float]:
        """Kish's: the number of equally weighted people that each side is worth."""
        group, versus = 1 / (self.side_weights**2).sum(1)
        return float(group), float(versus)

    @property
    def pooled_weights(self) -> Floats:
        """What each unit's squared, centred value adds to the effect's variance over shuffles."""
        n = self.design.block_size
        return -self.x1 * self.x0 * n / np.maximum(n - 1, 1) / self.total**2

    def relabelled(self, groups: NDArray[np.int8]) -> Self:
        """Under one of the design's shuffles, which leave each block's counts as they were."""
        twin = copy(self)
        twin.side = groups == self.group
        return twin

    def _variance_weight(self, x: Floats, own: Floats, other: Floats) -> Floats:
        n = own + other
        hc2 = x**2 / np.maximum(1 - 1 / n - x**2 / self.total, 1e-12)
        # With one unit against several, HC2 spreads the lone unit's noise over the others and
        # loses some of it. Its own residual is the whole block's difference, so use that alone.
        alone = 1 / np.maximum(1 - own * other / n / self.total, 1e-12)
        lopsided = (np.minimum(own, other) == 1) & (n > 2)
        return np.where(lopsided, alone * (own == 1), hc2) * self.compared

    def image_weights(self) -> Floats:
        """Over all images. They sum to 1 on the group's side, and to -1 on the other."""
        design = self.design
        per_unit = self.x / self.total
        weights = np.zeros(design.size)
        weights[design.images] = (per_unit / np.bincount(design.unit_of_image))[
            design.unit_of_image
        ]
        return weights

    def estimate(self, values: Floats) -> Estimate:
        """`values` is (all images, tests)."""
        return self.fit(self.design.centred(values))

    def fit(self, centred: Floats) -> Estimate:
        """`centred` is (units, tests), from the design."""
        x, c = self.x, self.variance_weights
        effect = x @ centred / self.total
        residuals = centred - np.outer(x, effect)
        squares = residuals**2
        sides = np.stack([c * self.side, c * ~self.side]) @ squares + 1e-300
        # Welch and Satterthwaite's degrees of freedom.
        df = 1 / (1 / (np.array(self.subjects) - 1) @ (sides / sides.sum(0)) ** 2)
        # HC2's allowance for leverage, squared: exact for pairs, and near it for one stratum.
        third = c**2 * self.total / np.where(self.compared, x, 1) @ (squares * residuals)
        return Estimate(effect, np.sqrt(c @ squares), np.minimum(df, self._residual_df), third)


class Comparisons:
    """A pack's labels, as integers for each image, and the contrasts that they allow."""

    def __init__(
        self, group: Ints, subject: Ints, stratum: Ints, groups: int, reference: int | None
    ) -> None:
        self.labels, self.groups = (group, subject, stratum), range(groups)
        self.reference = 0 if reference is None and groups == 2 else reference
        if self.reference is None:
            everyone = rest = Design(*self.labels, self.groups)
            sizes = np.bincount(everyone.group, minlength=groups)
            large = np.flatnonzero(sizes >= MIN_TESTED).tolist()
            # With a handful of people in every rest, two contrasts would give away their scores.
            if 0 < sizes[sizes < MIN_TESTED].sum() < MIN_TESTED:
                rest = Design(*self.labels, large)
            self.contrasts = [Contrast(rest if g in large else everyone, g) for g in self.groups]
        else:
            others = [g for g in self.groups if g != self.reference]
            self.contrasts = [self.between(g, [self.reference]) for g in others]

    def between(self, group: int, versus: Sequence[int]) -> Contrast:
        return Contrast(Design(*self.labels, [group, *versus]), group)
