"""Assigns examples to groups, and sums values over people and over groups."""

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from auditor.errors import InputError
from auditor.text import CROSS

MAX_GROUPS = 500


@dataclass(frozen=True)
class GroupColumn:
    """The group of every example under one attribute."""

    attribute: str
    names: list[str]
    codes: np.ndarray
    """Each example's index into `names`. One past the end means unknown."""


def encode_groups(
    groups: Mapping[str, np.ndarray], count: int, listed: Mapping[str, Collection[str]]
) -> list[GroupColumn]:
    """Return a column of `count` examples for each attribute, then one for their intersection."""
    columns = [
        _encode(name, values, count, listed.get(name, ())) for name, values in groups.items()
    ]
    return [*columns, _intersection(columns)] if len(columns) > 1 else columns


def _encode(attribute: str, values: np.ndarray, count: int, listed: Collection[str]) -> GroupColumn:
    column = pd.Series(values if np.shape(values) == (count,) else [None])
    codes, cells = pd.factorize(column, use_na_sentinel=False)
    if not all(isinstance(cell, str) for cell in cells):
        raise InputError(f'"{attribute}" needs a group name, or "", for each of {count} examples.')
    names = sorted(map(str, {*cells, *listed} - {""}))
    if not names:
        raise InputError(
            f'"{attribute}" is blank for every example, so it has no groups to compare.'
        )
    _check_size(attribute, len(names), "Merge some, or put numbers into bands.")
    index = {name: code for code, name in enumerate([*names, ""])}
    return GroupColumn(attribute, names, np.array([index[cell] for cell in cells])[codes])


def _intersection(columns: list[GroupColumn]) -> GroupColumn:
    attribute = CROSS.join(column.attribute for column in columns)
    shape = [len(column.names) for column in columns]
    _check_size(attribute, math.prod(shape), "Merge some, or audit fewer attributes at once.")
    names = [CROSS.join(cell) for cell in itertools.product(*(c.names for c in columns))]
    codes = np.ravel_multi_index([column.codes for column in columns], shape, mode="clip")
    unknown = np.any([column.codes == len(column.names) for column in columns], axis=0)
    return GroupColumn(attribute, names, np.where(unknown, len(names), codes))


def _check_size(attribute: str, size: int, advice: str) -> None:
    if size > MAX_GROUPS:
        raise InputError(f'"{attribute}" has {size} groups; the most is {MAX_GROUPS}. {advice}')


class Grouping:
    """Sums values from examples to people, and from people to the groups of one attribute.

    Every interval and test counts people. A per-person array has an entry for each person *in each
    of their groups*, so someone with examples in two groups has two entries.

    `indices` picks the examples from `column`, and `people` numbers the person in each of those.
    """

    def __init__(self, column: GroupColumn, indices: np.ndarray, people: np.ndarray) -> None:
        self.attribute, self.names = column.attribute, column.names
        self.codes, self.size, self._people = column.codes[indices], len(self.names), people
        self.population = int(people.max(initial=0)) + 1
        keys, entries = np.unique(self.codes * self.population + people, return_inverse=True)
        self.entry_of_example = entries
        """Each example's position in a per-person array."""
        self.group, self.person = np.divmod(keys, self.population)  # both are per-person arrays
        self.known = self.group < self.size
        starts = np.searchsorted(self.group, np.arange(self.size + 1)).tolist()
        self._runs = [slice(*ends) for ends in itertools.pairwise(starts)]
        self.overlaps = bool((np.bincount(self.person[self.known]) > 1).any())
        """Whether anyone is in more than one group."""
        self.one_each = bool(np.bincount(people).max(initial=0) <= 1)
        """Whether every example is of a different person."""

    def subset(self, indices: np.ndarray) -> "Grouping":
        """Return the same groups, with only these examples in them."""
        people = np.unique(self._people[indices], return_inverse=True)[1]
        return Grouping(GroupColumn(self.attribute, self.names, self.codes), indices, people)

    def known_versus_blank(self) -> "Grouping":
        """Regroup the examples into those whose group is known, and those whose group is blank."""
        blank = (self.codes == self.size).astype(int)
        column = GroupColumn(self.attribute, ["known", "blank"], blank)
        return Grouping(column, np.arange(len(self.codes)), self._people)

    def sum_by_person(self, per_example: np.ndarray) -> np.ndarray:
        return np.bincount(self.entry_of_example, per_example, len(self.group))

    def sum_by_group(self, per_person: np.ndarray) -> np.ndarray:
        if per_person.dtype == bool:  # each group's people are together, and counting is quicker
            return np.array([np.count_nonzero(per_person[run]) for run in self._runs], float)
        return np.bincount(self.group, per_person, self.size + 1)[:-1]

    def count_examples(self, mask: np.ndarray) -> np.ndarray:
        """Count each group's examples that are in the mask."""
        return np.bincount(self.codes[mask], minlength=self.size + 1)[:-1]

    def count_people(self, mask: np.ndarray) -> np.ndarray:
        """Count each group's people who have an example in the mask."""
        return self.sum_by_group(self.sum_by_person(mask) > 0)

    def count_ungrouped_people(self) -> int:
        """Count the people who are in no known group."""
        grouped = np.bincount(self.person[self.known], minlength=self.population) > 0
        return int((~grouped[self.person[~self.known]]).sum())

    def mean_of_people(
        self, totals: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each group's mean of its people's own means, and its number of people.

        `totals` and `counts` are each person's sum of values and number of examples.
        """
        people = self.sum_by_group(counts > 0)
        return self.sum_by_group(totals / np.maximum(counts, 1)) / people, people

    def to_people(self, per_group: np.ndarray) -> np.ndarray:
        """Give each person their group's value, or 0 where the group is unknown."""
        return np.append(per_group, 0)[self.group]
