"""The `Comparisons` type: faces, the scored pairs among them, and their errors by person."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from auditor.outcomes.groups import GroupColumn
from auditor.stats.contrasts import Floats, Ints
from auditor.stats.pair_rates import PairCounts

Mask = NDArray[np.bool_]
FMR, FNMR = METRICS = "fmr", "fnmr"


@dataclass(frozen=True)
class Pairs:
    """Pairs of faces, by their indices. A higher score is more alike, so distances are negated."""

    first: Ints
    second: Ints
    scores: Floats

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, chosen: Mask | Ints) -> Self:
        return type(self)(self.first[chosen], self.second[chosen], self.scores[chosen])

    def by_group(self, column: GroupColumn) -> list[Self]:
        """Return, for each group, the pairs that have both faces in it."""
        codes = column.codes.astype(np.int16)
        within = np.flatnonzero(codes[self.first] == codes[self.second])
        groups = codes[self.first[within]]
        order = np.argsort(groups, kind="stable")
        ends = np.searchsorted(groups[order], np.arange(1, len(column.names) + 1))
        return [self[part] for part in np.split(within[order], ends)[:-1]]


@dataclass(frozen=True)
class Attribute:
    """The groups of one attribute, with what was lost from each."""

    column: GroupColumn
    listed: Ints
    """For each group, and last for no group: the number of photos, or rows of scores, listed."""
    lost: Ints
    """How many of those gave no result."""
    traits: dict[str, Ints] = field(default_factory=dict)
    """The columns to match on. A pair's kind says in which of them its two faces differ."""


@dataclass(frozen=True)
class Comparisons:
    """One set of faces, and the scores of the pairs that were compared."""

    people: Ints
    """Each face's person, numbered from 0."""
    attributes: list[Attribute]
    mated: Pairs
    """Every pair that shows one person twice."""
    non_mated: Pairs
    """The pairs of two people. With `all_pairs`, only those that score `floor` or more."""
    all_pairs: bool
    floor: float = -np.inf

    @cached_property
    def non_mated_total(self) -> int:
        return count_non_mated(self.people) if self.all_pairs else len(self.non_mated)

    def pairs_for(self, metric: str) -> Pairs:
        return self.non_mated if metric == FMR else self.mated

    def count_everyone(self, metric: str, threshold: float) -> PairCounts:
        everyone = np.arange(len(self.people))
        return self._count(everyone, self.pairs_for(metric), metric, threshold, [])

    def count_groups(self, attribute: Attribute, metric: str, threshold: float) -> list[PairCounts]:
        """Count the errors among the pairs that lie within each group."""
        column, traits = attribute.column, [*attribute.traits.values()]
        return [
            self._count(np.flatnonzero(column.codes == code), pairs, metric, threshold, traits)
            for code, pairs in enumerate(self.pairs_for(metric).by_group(column))
        ]

    def _count(
        self, faces: Ints, pairs: Pairs, metric: str, threshold: float, traits: list[Ints]
    ) -> PairCounts:
        people, shared = np.unique(self.people[faces]), metric == FMR
        person = np.searchsorted(people, self.people)
        errors = _by_unit(pairs[is_error(pairs, metric, threshold)], person, len(people), traits)
        if shared and self.all_pairs:
            totals, mixed, sizes = _every_pair(person[faces], [t[faces] for t in traits], errors)
        else:
            units = _by_unit(pairs, person, len(people), traits)
            totals = _by_person(units, shared)
            mixed, sizes = _products(errors, units), _products(units, units)
        kept, products = totals.any(1), np.array([_products(errors, errors), mixed, sizes])
        return PairCounts(
            people[kept], _by_person(errors, shared)[kept], totals[kept], products, shared
        )


def is_error(pairs: Pairs, metric: str, threshold: float) -> Mask:
    return (pairs.scores >= threshold) == (metric == FMR)


def is_repeat(first: Ints, second: Ints, scores: Floats | None = None) -> Mask:
    """Mark each pair that came before in either order, and with the same score if any are given."""
    ends = {"low": np.minimum(first, second), "high": np.maximum(first, second), "score": scores}
    return pd.DataFrame(ends).duplicated().to_numpy()


def count_non_mated(people: Ints) -> int:
    """Count all the pairs of faces that show two people."""
    return int((len(people) ** 2 - (np.bincount(people) ** 2).sum()) // 2)


def _by_unit(pairs: Pairs, person: Ints, size: int, traits: list[Ints]) -> list[sparse.csr_array]:
    """For each kind of pair, count the pairs of each two people, in an upper triangle."""
    a, b = person[pairs.first], person[pairs.second]
    low, high, kinds = np.minimum(a, b), np.maximum(a, b), np.zeros(len(pairs), np.uint8)
    for bit, trait in enumerate(traits):
        kinds |= (trait[pairs.first] != trait[pairs.second]).astype(np.uint8) << bit
    masks = (kinds == kind for kind in range(2 ** len(traits)))
    return [sparse.csr_array((np.ones(m.sum()), (low[m], high[m])), (size, size)) for m in masks]


def _by_person(units: list[sparse.csr_array], shared: bool) -> Floats:
    return np.stack([each.sum(0) + shared * each.sum(1) for each in units], 1)


def _products(left: list[sparse.csr_array], right: list[sparse.csr_array]) -> Floats:
    return np.array([[a.multiply(b).sum() for b in right] for a in left], float)


def _every_pair(
    person: Ints, traits: list[Ints], errors: list[sparse.csr_array]
) -> tuple[Floats, Floats, Floats]:
    """Return each person's pairs, and the last two of `PairCounts.products`, without listing pairs.

    Faces with the same traits form a profile. Two people have a' K b pairs of a kind, where a and b
    count their faces by profile, and K says which two profiles make that kind.
    """
    values = np.stack([np.zeros_like(person), *traits], 1)
    profiles, profile = np.unique(values, axis=0, return_inverse=True)
    faces = np.zeros((errors[0].shape[0], len(profiles)))
    np.add.at(faces, (person, profile), 1)
    kinds = (profiles[:, None, 1:] != profiles[:, 1:]) @ 2 ** np.arange(len(traits))
    partners = np.stack([faces @ (kinds == kind) for kind in range(len(errors))])
    own = (partners * faces).sum(2)  # (kinds, people): the pairs of a person with themselves
    mixed = np.array([(partners * (each @ faces)).sum((1, 2)) for each in errors])
    gram = faces.T @ partners
    sizes = (np.einsum("kab,lba->kl", gram, gram) - own @ own.T) / 2
    return (partners @ faces.sum(0) - own).T, mixed, sizes
