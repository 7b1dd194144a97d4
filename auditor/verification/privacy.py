"""Keeps the results of a few people from following from the published ones by subtraction."""

from collections.abc import Sequence

import numpy as np

from auditor.record.base import MIN_SHOWN
from auditor.stats.disclosure import Disclosure
from auditor.verification.pairs import FNMR, Comparisons, is_error


class MatedSums:
    """Decides which counts of false non-matches may be published, in the order that they are asked.

    Each mated pair is one person's, so these counts add up over groups. False matches within groups
    do not, since pairs also run between groups.
    """

    def __init__(self, comparisons: Comparisons, threshold: float) -> None:
        mated, self._disclosure = comparisons.mated, Disclosure(MIN_SHOWN)
        # With no errors at all, nobody's result differs from anyone else's.
        self._harmless = not is_error(mated, FNMR, threshold).any()
        if self._harmless:
            return
        groups = []
        for column in (attribute.column for attribute in comparisons.attributes):
            first, second = column.codes[mated.first], column.codes[mated.second]
            groups.append(np.where(first == second, first, len(column.names)))
        rows = np.unique(np.stack([*groups, comparisons.people[mated.first]], 1), axis=0)
        self._cells, people = np.unique(rows[:, :-1], axis=0, return_counts=True)
        for cell, count in enumerate(people.tolist()):
            self._disclosure.add(cell, count)
        for index, codes in enumerate(self._cells.T):  # a small group can be spread over cells
            for code in np.unique(codes):
                if (codes == code).sum() > 1 and people[codes == code].sum() < MIN_SHOWN:
                    self._disclosure.protect((index, code), self._terms(index, [code]))

    def publish(self, attribute: int, groups: Sequence[int]) -> bool:
        """Publish the total over these groups of one attribute if it is safe. Say whether it is."""
        return self._harmless or self._disclosure.publish(self._terms(attribute, groups))

    def publish_everyone(self) -> bool:
        return self._harmless or self._disclosure.publish(dict.fromkeys(range(len(self._cells)), 1))

    def _terms(self, attribute: int, groups: Sequence[int]) -> dict[int, int]:
        return dict.fromkeys(np.flatnonzero(np.isin(self._cells[:, attribute], groups)).tolist(), 1)
