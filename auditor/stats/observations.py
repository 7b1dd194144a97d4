"""People, groups, strata and values: all that the statistics see of a set of examples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from auditor.stats.contrasts import Contrast, Design, Floats, Ints, averaging, group_contrasts
from auditor.stats.crossed import CrossedDesign

NO_GROUP = -1


class ValueSource(Protocol):
    """A model's outputs on some examples, as arrays of (examples, classes).

    There can be too many classes to hold at once, so callers ask for a chunk at a time.
    """

    def scores(self, classes: Sequence[int]) -> Floats:
        """Return each class's log-odds, or a regression's own outputs."""

    def margins(self, classes: Sequence[int]) -> Floats:
        """Return each class's logit, less the best rival's if the classes exclude each other."""

    def decisions(self, classes: Sequence[int]) -> NDArray[np.bool_]:
        """Return whether the model gives each example each class."""

    @property
    def logit_spread(self) -> Floats | None:
        """The spread of each example's logits, (examples, 1), if three or more classes compete."""


@dataclass(frozen=True, eq=False)
class Observations:
    """The group, person and stratum of each example, as integer codes, and the examples' values."""

    group: Ints
    """From 0 to `n_groups - 1`, or `NO_GROUP` for an example that no contrast uses."""
    person: Ints
    """One person's examples are averaged within a group, and paired across groups."""
    stratum: Ints
    """People are compared only with others in the same stratum."""
    n_groups: int
    reference: int | None = None
    """The group that every other is compared with, if one was chosen."""
    source: ValueSource | None = None
    """None where only the contrasts are needed, as for the weights of a CAV."""
    matched_set: Ints | None = None
    """The set of faces or names, one of each group, that each example took its own from. The sets
    are then a second sample beside the people, and take the place of strata."""

    def __post_init__(self) -> None:
        if not len(self.group) == len(self.person) == len(self.stratum):
            raise ValueError("group, person and stratum need one entry for each example.")

    def __len__(self) -> int:
        return len(self.group)

    @property
    def values(self) -> ValueSource:
        """The examples' values, to be read a chunk of classes at a time."""
        if self.source is None:
            raise ValueError("These observations have no values.")
        return self.source

    @property
    def groups(self) -> range:
        return range(self.n_groups)

    @property
    def baseline(self) -> int | None:
        """The group on the other side of every contrast: the reference, or else the first of two.

        None means that each group is compared with the rest.
        """
        if self.reference is None and self.n_groups == 2:
            return 0
        return self.reference

    @cached_property
    def contrasts(self) -> list[Contrast]:
        """One contrast for each group other than the baseline."""
        return group_contrasts(self.design, self.n_groups, self.baseline)

    @property
    def testable_contrasts(self) -> list[Contrast]:
        return [contrast for contrast in self.contrasts if contrast.testable]

    def contrast(self, group: int, versus: Sequence[int]) -> Contrast:
        """Return the contrast of one group with the groups in `versus`, taken together."""
        return self.design([group, *versus]).contrast(group)

    def design(self, among: Sequence[int]) -> Design:
        """Return the design of a comparison among some of the groups."""
        if self.matched_set is None:
            return Design(self.group, self.person, self.stratum, among)
        return CrossedDesign(self.group, self.person, self.matched_set, among)

    def restricted_to(self, mask: NDArray[np.bool_]) -> Self:
        """Return observations whose contrasts use only the examples in `mask`.

        The others keep their rows, so that the same arrays of values serve both.
        """
        return replace(self, group=np.where(mask, self.group, NO_GROUP))

    def minority_counts(self, classes: Sequence[int]) -> Ints:
        """Count, for each class, the people who get it or those who do not, whichever are fewer.

        A person whose examples get different decisions counts on both sides.
        """
        share = self._person_means @ self.values.decisions(classes).astype(np.float32)
        return np.minimum((share > 0).sum(0), (share < 1 - 1e-4).sum(0))

    @cached_property
    def _person_means(self) -> sparse.csr_array:
        return averaging(self.person).astype(np.float32)
