"""Who is in which group."""

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from auditor.errors import InputError
from auditor.text import CROSS

MAX_GROUPS = 500


@dataclass(frozen=True)
class Column:
    attribute: str
    names: list[str]
    codes: np.ndarray
    """Each photo's index into `names`. One past the end means unknown."""


def encode(
    groups: Mapping[str, np.ndarray], photos: int, listed: Mapping[str, Collection[str]]
) -> list[Column]:
    """A column for each attribute, then one for their intersection."""
    columns = [
        _column(name, values, photos, listed.get(name, ())) for name, values in groups.items()
    ]
    return [*columns, _cross(columns)] if len(columns) > 1 else columns


def _column(attribute: str, values: np.ndarray, photos: int, listed: Collection[str]) -> Column:
    cells = np.asarray(values, dtype=object)
    if cells.shape != (photos,) or not all(isinstance(cell, str) for cell in cells):
        raise InputError(f'"{attribute}" needs a group name, or "", for each of {photos} photos.')
    names = sorted(map(str, {*cells, *listed} - {""}))
    if not names:
        raise InputError(f'"{attribute}" is blank for every photo, so it has no groups to compare.')
    _check_size(attribute, len(names), "Merge some, or put numbers into bands.")
    index = {name: code for code, name in enumerate([*names, ""])}
    return Column(attribute, names, np.array([index[cell] for cell in cells]))


def _cross(columns: list[Column]) -> Column:
    attribute = CROSS.join(column.attribute for column in columns)
    shape = [len(column.names) for column in columns]
    _check_size(attribute, math.prod(shape), "Merge some, or audit fewer attributes at once.")
    names = [CROSS.join(cell) for cell in itertools.product(*(c.names for c in columns))]
    codes = np.ravel_multi_index([column.codes for column in columns], shape, mode="clip")
    unknown = np.any([column.codes == len(column.names) for column in columns], axis=0)
    return Column(attribute, names, np.where(unknown, len(names), codes))


def _check_size(attribute: str, size: int, advice: str) -> None:
    if size > MAX_GROUPS:
        raise InputError(f'"{attribute}" has {size} groups; the most is {MAX_GROUPS}. {advice}')


class Grouping:
    """Sums from photos to members and from members to groups.

    A member is one person within one group, and is the unit of every interval and test.
    """

    def __init__(self, column: Column, rows: np.ndarray, people: np.ndarray) -> None:
        self.attribute, self.names, self.codes = column.attribute, column.names, column.codes[rows]
        self.size, self._people = len(self.names), people
        self.population = int(people.max(initial=0)) + 1
        keys, self.member = np.unique(self.codes * self.population + people, return_inverse=True)
        self.group, self.person = np.divmod(keys, self.population)  # (members,)
        self.known = self.group < self.size
        self.overlaps = bool((np.bincount(self.person[self.known]) > 1).any())

    def among(self, rows: np.ndarray) -> "Grouping":
        people = np.unique(self._people[rows], return_inverse=True)[1]
        return Grouping(Column(self.attribute, self.names, self.codes), rows, people)

    def known_or_not(self) -> "Grouping":
        """Two groups: the photos whose group is known, and the others."""
        column = Column(self.attribute, ["known", "blank"], 1 * (self.codes == self.size))
        return Grouping(column, np.arange(len(self.codes)), self._people)

    def per_member(self, photos: np.ndarray) -> np.ndarray:
        return np.bincount(self.member, photos, len(self.group))

    def per_group(self, members: np.ndarray) -> np.ndarray:
        return np.bincount(self.group, members, self.size + 1)[:-1]

    def photos(self, mask: np.ndarray) -> np.ndarray:
        return np.bincount(self.codes[mask], minlength=self.size + 1)[:-1]

    def spread(self, groups: np.ndarray) -> np.ndarray:
        """Each member's entry of a per-group array, or 0 where the group is unknown."""
        return np.append(groups, 0)[self.group]
