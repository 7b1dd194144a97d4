"""Guard the concept tests' results against differencing attacks.

The published totals overlap, and subtracting one from another must not reveal the results of a few
people.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import ceil, floor, inf

import numpy as np
import pandas as pd

from auditor.concepts.subgroups import other_attributes
from auditor.data.image_sets import SINGLED_OUT, ImageSet, Pack
from auditor.record import MIN_TESTED, Finding
from auditor.record.base import MIN_SHOWN
from auditor.stats.disclosure import Disclosure, SharedSums

Mask = np.ndarray
ExampleIndices = np.ndarray  # positions in `Population.identities`
CellSum = dict[int, int]  # a total, as the coefficient of each cell in it
SubgroupKey = tuple[str, str, tuple[str, str]]  # a pack, its group, and another attribute's group


class EncodedPack:
    """A pack's examples in use, with their groups, people and strata as integer codes."""

    def __init__(self, pack: Pack, identities: pd.Index) -> None:
        self.pack, self.rows = pack, pack.used
        self.example = identities.get_indexer(self.rows.identity)
        self.group = pd.Index(pack.groups).get_indexer(self.rows.group)
        self.person, self.stratum = (pd.factorize(self.rows[c])[0] for c in ("subject", "stratum"))
        self.sizes = np.array([self.count_people(self.group == g) for g in range(len(pack.groups))])

    def count_people(self, side: Mask) -> int:
        return len(np.unique(self.person[side]))

    def sides(self, group: str) -> tuple[Mask, Mask]:
        """Return the masks of a group and of those whom it is compared with."""
        groups, reference = self.pack.groups, self.pack.reference
        in_group = self.group == groups.index(group)
        if reference:
            return in_group, ~in_group & (self.group == groups.index(reference))
        small = self.sizes < MIN_TESTED
        # Small groups join the rest only if they are enough together.
        if self.sizes[small].sum() < MIN_TESTED:
            return in_group, ~in_group & ~small[self.group]
        return in_group, ~in_group

    def has_rare_weight(self, side: Mask, by_count: bool) -> Mask:
        """Return, for each of a side's examples, whether few people have the same weight as it.

        The weight depends on the stratum and, with `by_count`, on its person's number of examples.
        """
        person = self.person[side]
        per_person = np.bincount(person)[person]
        keys = self.stratum[side] * (len(side) + 1) + (per_person if by_count else 0)
        weight_class = np.unique(keys, return_inverse=True)[1]
        return (np.bincount(weight_class, 1 / per_person) < MIN_SHOWN - 0.5)[weight_class]

    def totals(self) -> Iterator[ExampleIndices]:
        """Yield the examples behind each figure of the pack's overall comparisons."""
        for group in self.pack.groups:
            in_group, other = self.sides(group)
            matched = np.isin(
                self.stratum, np.intersect1d(self.stratum[in_group], self.stratum[other])
            )
            sides = in_group & matched, other & matched
            if min(map(self.count_people, sides)) < MIN_TESTED:
                continue
            for side in sides:
                yield self.example[side]
                # A mean that is weighted by strata differs from a plain one by the small strata.
                if (rare := self.has_rare_weight(side, by_count=False)).any():
                    yield self.example[side][~rare]


class Population:
    """The distinct examples of some packs, and the totals that are published about them."""

    def __init__(self, packs: Sequence[Pack]) -> None:
        rows = pd.concat([pack.used[["identity", "subject"]] for pack in packs])
        rows = rows.drop_duplicates("identity")
        self.identities, self._person = pd.Index(rows.identity), pd.factorize(rows.subject)[0]
        self.packs = [EncodedPack(pack, self.identities) for pack in packs]
        self.totals = [np.arange(len(rows)), *(each for p in self.packs for each in p.totals())]

    def cells(self, extra_totals: Sequence[ExampleIndices] = ()) -> "Cells":
        """Partition the examples by which of the totals they are in."""
        cell = np.zeros(len(self.identities), int)
        for examples in (*self.totals, *extra_totals):
            cell *= 2
            cell[examples] += 1
            cell = pd.factorize(cell)[0]
        person_cells = np.unique(cell * len(cell) + self._person) // max(len(cell), 1)
        return Cells(cell, np.bincount(person_cells))


@dataclass(frozen=True)
class Cells:
    """A partition in which examples that are in exactly the same totals share a cell."""

    of_example: np.ndarray
    people: np.ndarray
    """The number of people in each cell."""

    def sum_over(self, examples: ExampleIndices) -> CellSum:
        return dict.fromkeys(np.unique(self.of_example[examples]).tolist(), 1)

    def disclosure(self) -> Disclosure:
        """Return a linear system with an unknown for each cell, and no total published yet."""
        disclosure = Disclosure(MIN_SHOWN)
        for cell, people in enumerate(self.people.tolist()):
            disclosure.add(cell, people)
        return disclosure


def leave_out_singled(packs: Sequence[Pack]) -> None:
    """Leave out the few people by whom two totals differ, such as a group of one in "the rest"."""
    packs = [pack for pack in packs if not pack.simulated]
    while packs:
        population = Population(packs)
        cells = population.cells()
        disclosure = cells.disclosure()
        disclosed = [
            c for each in population.totals for c in disclosure.assume(cells.sum_over(each))
        ]
        if not disclosed:
            return
        singled_out = population.identities[np.isin(cells.of_example, disclosed)]  # type: ignore[arg-type]
        for pack in packs:
            pack.exclude(pack.rows.identity.isin(singled_out), SINGLED_OUT)


def withhold_disclosures(
    findings: list[Finding],
    packs: Sequence[Pack],
    data: ImageSet | None,
    data_groups: Sequence[str],
) -> tuple[list[Finding], SharedSums | None]:
    """Withhold from the findings any subgroup that would let a subtraction single people out.

    Also return the totals that the findings reveal about the evaluation set, if it shares examples
    with a pack. Those cover its examples in use, followed by its lost ones.
    """
    real = [pack for pack in packs if not pack.simulated]
    if not real:
        return findings, None
    priorities: dict[str, dict[SubgroupKey, float]] = {}
    for finding in findings:
        priority = priorities.setdefault(finding.target, {})
        # A finding's strongest subgroup comes first, and so is the last to be withheld.
        for i, within in enumerate(each.within for each in finding.subgroups if each.within):
            priority[finding.attribute, finding.group, within] = i
        for gaps in finding.subgroup_gaps:
            priority.setdefault((finding.attribute, finding.group, gaps.within), inf)
    population = Population(real)
    wanted = {key for priority in priorities.values() for key in priority}
    subgroup_sides = _subgroup_sides(population, packs, data, data_groups, wanted)
    cells = population.cells([side for sides in subgroup_sides.values() for side in sides])
    totals = [cells.sum_over(each) for each in population.totals]
    terms = {key: [cells.sum_over(side) for side in sides] for key, sides in subgroup_sides.items()}

    @cache
    def allowed(priority: tuple[SubgroupKey, ...]) -> frozenset[SubgroupKey]:
        disclosure = cells.disclosure()
        for each in totals:
            disclosure.assume(each)
        return frozenset(
            key for key in priority if all(map(disclosure.publish, terms.get(key, [])))
        )

    shown = {
        target: allowed(tuple(sorted(priority, key=priority.__getitem__)))
        for target, priority in priorities.items()
    }
    findings = [_without_withheld(finding, shown[finding.target]) for finding in findings]
    uneven = {each.pack.name for each in population.packs if _has_rare_weights(each)}
    findings = [
        _rounded(finding) if finding.attribute in uneven else finding for finding in findings
    ]
    if data is None or not data.used.identity.isin(population.identities).any():
        return findings, None
    return findings, _shared_sums(data, population.identities, cells, totals, terms, shown)


def _subgroup_sides(
    population: Population,
    packs: Sequence[Pack],
    data: ImageSet | None,
    data_groups: Sequence[str],
    wanted: set[SubgroupKey],
) -> dict[SubgroupKey, list[ExampleIndices]]:
    """Return the examples on the two sides of each subgroup's comparison."""
    sides = {}
    for each in population.packs:
        keys = sorted(key for key in wanted if key[0] == each.pack.name)
        attributes = other_attributes(each.pack, packs, data, data_groups) if keys else {}
        labels = {name: values[each.rows.index].to_numpy() for name, values in attributes.items()}
        for key in keys:
            _, group, (name, value) = key
            sides[key] = [
                each.example[side & (labels[name] == value)] for side in each.sides(group)
            ]
    return sides


def _without_withheld(finding: Finding, shown: frozenset[SubgroupKey]) -> Finding:
    if not finding.subgroups and not finding.subgroup_gaps:
        return finding

    def is_shown(within: tuple[str, str] | None) -> bool:
        return not within or (finding.attribute, finding.group, within) in shown

    subgroups = [subgroup for subgroup in finding.subgroups if is_shown(subgroup.within)]
    gaps = [gaps for gaps in finding.subgroup_gaps if is_shown(gaps.within)]
    return finding.model_copy(update={"subgroups": subgroups, "subgroup_gaps": gaps})


def _has_rare_weights(pack: EncodedPack) -> bool:
    tested = np.flatnonzero(pack.sizes >= MIN_TESTED)
    return any(pack.has_rare_weight(pack.group == g, by_count=True).any() for g in tested)


def _rounded(finding: Finding) -> Finding:
    """Round a finding's rates to whole people, and drop its counts.

    The last digits of a weighted rate would reveal the decisions of people with a unique weight.
    """
    if finding.rate_group is None or finding.rate_versus is None or finding.rate_ci is None:
        return finding
    n_group, n_versus = finding.subjects_group, finding.subjects_versus
    steps, (low, high) = max(n_group, n_versus), finding.rate_ci
    update = {
        "rate_group": round(finding.rate_group * n_group) / n_group,
        "rate_versus": round(finding.rate_versus * n_versus) / n_versus,
        "count_group": None,
        "count_versus": None,
        "rate_ci": (floor(low * steps) / steps, ceil(high * steps) / steps),
        "rate_ratio": finding.rate_ratio and round(finding.rate_ratio, 2),
        "rate_ratio_low": finding.rate_ratio_low and round(finding.rate_ratio_low, 2),
    }
    return finding.model_copy(update=update)


def _shared_sums(
    data: ImageSet,
    identities: pd.Index,
    cells: Cells,
    totals: list[CellSum],
    terms: Mapping[SubgroupKey, list[CellSum]],
    shown: Mapping[str, frozenset[SubgroupKey]],
) -> SharedSums:
    """Return the published totals that cover evaluation examples and almost nobody else."""
    outside = len(cells.people)
    indices = identities.get_indexer(pd.concat([data.used, data.lost]).identity)
    of_example = np.where(indices < 0, outside, cells.of_example[indices])
    # A total that also covers enough other people reveals nothing about these.
    elsewhere = cells.of_example[~identities.isin(data.used.identity)]
    outsiders = np.bincount(elsewhere, minlength=outside)

    def of_class(name: str) -> list[np.ndarray]:
        if name not in shown:
            return []
        subgroup_totals = (side for key in sorted(shown[name]) for side in terms.get(key, []))
        covered = [list(total) for total in (*totals, *subgroup_totals)]
        revealing = [each for each in covered if outsiders[each].sum() < MIN_SHOWN]
        return [np.isin(np.arange(outside + 1), each) for each in revealing]

    return SharedSums(of_example, of_class)
