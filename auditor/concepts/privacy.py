"""The concept tests' totals overlap, and their differences must not show a few people's results."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import ceil, floor, inf

import numpy as np
import pandas as pd

from auditor.concepts.subgroups import other_attributes
from auditor.data.packs import SINGLED_OUT, ImageSet, Pack
from auditor.record import MIN_TESTED, Finding
from auditor.record.base import MIN_SHOWN
from auditor.stats.disclosure import Disclosure, SharedSums

Mask = np.ndarray
PerExample = np.ndarray  # places in `Population.photos`
Within = tuple[
    str, str, tuple[str, str]
]  # a pack, one of its groups, and another attribute's group


class PackPeople:
    """A pack's photos in use, as integers."""

    def __init__(self, pack: Pack, photos: pd.Index) -> None:
        self.pack, self.rows = pack, pack.used
        self.photo = photos.get_indexer(self.rows.identity)
        self.group = pd.Index(pack.groups).get_indexer(self.rows.group)
        self.person, self.stratum = (pd.factorize(self.rows[c])[0] for c in ("subject", "stratum"))
        self.sizes = np.array([self.people(self.group == g) for g in range(len(pack.groups))])

    def people(self, side: Mask) -> int:
        return len(np.unique(self.person[side]))

    def sides(self, group: str) -> tuple[Mask, Mask]:
        """A group, and those whom it is compared with."""
        groups, reference = self.pack.groups, self.pack.reference
        own = self.group == groups.index(group)
        if reference:
            return own, ~own & (self.group == groups.index(reference))
        small = self.sizes < MIN_TESTED  # these join the rest only if they are enough together
        return own, ~own & ~(small[self.group] & (self.sizes[small].sum() < MIN_TESTED))

    def has_rare_weight(self, side: Mask, by_photos: bool) -> Mask:
        """For each of a side's photos, whether few people share its stratum and, with `by_photos`,
        its person's number of photos."""
        person = self.person[side]
        photos = np.bincount(person)[person]
        keys = self.stratum[side] * (len(side) + 1) + (photos if by_photos else 0)
        kind = np.unique(keys, return_inverse=True)[1]
        return (np.bincount(kind, 1 / photos) < MIN_SHOWN - 0.5)[kind]

    def totals(self) -> Iterator[PerExample]:
        """The photos behind each figure of the whole pack."""
        for group in self.pack.groups:
            own, other = self.sides(group)
            matched = np.isin(self.stratum, np.intersect1d(self.stratum[own], self.stratum[other]))
            sides = own & matched, other & matched
            for side in sides if min(map(self.people, sides)) >= MIN_TESTED else ():
                yield self.photo[side]
                # A mean that is weighted by strata differs from a plain one by the small strata.
                if (rare := self.has_rare_weight(side, by_photos=False)).any():
                    yield self.photo[side][~rare]


class Population:
    """The photos of all the packs that show real pixels, each once."""

    def __init__(self, packs: Sequence[Pack]) -> None:
        rows = pd.concat([pack.used[["identity", "subject"]] for pack in packs])
        rows = rows.drop_duplicates("identity")
        self.photos, self._person = pd.Index(rows.identity), pd.factorize(rows.subject)[0]
        self.packs = [PackPeople(pack, self.photos) for pack in packs]
        self.totals = [np.arange(len(rows)), *(each for p in self.packs for each in p.totals())]

    def cells(self, more: Sequence[PerExample] = ()) -> "Cells":
        cell = np.zeros(len(self.photos), int)
        for photos in (*self.totals, *more):
            cell *= 2
            cell[photos] += 1
            cell = pd.factorize(cell)[0]
        members = np.unique(cell * len(cell) + self._person) // max(len(cell), 1)
        return Cells(cell, np.bincount(members))


@dataclass(frozen=True)
class Cells:
    """Photos that are in exactly the same totals share a cell."""

    of_photo: np.ndarray
    people: np.ndarray

    def within(self, photos: PerExample) -> dict[int, int]:
        return dict.fromkeys(np.unique(self.of_photo[photos]).tolist(), 1)

    def unknowns(self) -> Disclosure:
        sums = Disclosure(MIN_SHOWN)
        for cell, people in enumerate(self.people.tolist()):
            sums.add(cell, people)
        return sums


def leave_out_singled(packs: Sequence[Pack]) -> None:
    """Leave out the few people by whom two totals differ, such as a group of one in "the rest"."""
    packs = [pack for pack in packs if not pack.simulated]
    while packs:
        population = Population(packs)
        cells = population.cells()
        sums = cells.unknowns()
        disclosed = [c for each in population.totals for c in sums.assume(cells.within(each))]
        if not disclosed:
            return
        photos = population.photos[np.isin(cells.of_photo, disclosed)]  # type: ignore[arg-type]
        for pack in packs:
            pack.exclude(pack.rows.identity.isin(photos), SINGLED_OUT)


def published(
    findings: list[Finding],
    packs: Sequence[Pack],
    data: ImageSet | None,
    data_groups: Sequence[str],
) -> tuple[list[Finding], SharedSums | None]:
    """The findings, less any subgroup that would complete a subtraction; and the totals that they
    tell of the evaluation images, used and then lost."""
    real = [pack for pack in packs if not pack.simulated]
    if not real:
        return findings, None
    asked: dict[str, dict[Within, float]] = {}
    for row in findings:
        order = asked.setdefault(row.target, {})
        # A finding's plainest subgroup comes first, and so is the last to be withheld.
        for i, within in enumerate(each.within for each in row.subgroups if each.within):
            order[row.attribute, row.group, within] = i
        for gaps in row.subgroup_gaps:
            order.setdefault((row.attribute, row.group, gaps.within), inf)
    population = Population(real)
    wanted = {key for order in asked.values() for key in order}
    parts = _subgroups(population, packs, data, data_groups, wanted)
    cells = population.cells([side for sides in parts.values() for side in sides])
    totals = [cells.within(each) for each in population.totals]
    terms = {key: [cells.within(side) for side in sides] for key, sides in parts.items()}

    @cache
    def allowed(order: tuple[Within, ...]) -> frozenset[Within]:
        sums = cells.unknowns()
        for each in totals:
            sums.assume(each)
        return frozenset(key for key in order if all(map(sums.publish, terms.get(key, []))))

    shown = {
        target: allowed(tuple(sorted(order, key=order.__getitem__)))
        for target, order in asked.items()
    }
    findings = [_without_hidden(row, shown[row.target]) for row in findings]
    uneven = {each.pack.name for each in population.packs if _has_rare_weights(each)}
    findings = [_rounded(row) if row.attribute in uneven else row for row in findings]
    if data is None or not data.used.identity.isin(population.photos).any():
        return findings, None
    return findings, _shared(data, population.photos, cells, totals, terms, shown)


def _subgroups(
    population: Population,
    packs: Sequence[Pack],
    data: ImageSet | None,
    data_groups: Sequence[str],
    wanted: set[Within],
) -> dict[Within, list[PerExample]]:
    """The photos on the two sides of each subgroup's comparison."""
    found = {}
    for each in population.packs:
        keys = sorted(key for key in wanted if key[0] == each.pack.name)
        attributes = other_attributes(each.pack, packs, data, data_groups) if keys else {}
        labels = {name: values[each.rows.index].to_numpy() for name, values in attributes.items()}
        for key in keys:
            _, group, (name, value) = key
            found[key] = [each.photo[side & (labels[name] == value)] for side in each.sides(group)]
    return found


def _without_hidden(row: Finding, shown: frozenset[Within]) -> Finding:
    update = {
        name: [
            e
            for e in getattr(row, name)
            if not e.within or (row.attribute, row.group, e.within) in shown
        ]
        for name in ("subgroups", "subgroup_gaps")
    }
    return row.model_copy(update=update) if row.subgroups or row.subgroup_gaps else row


def _has_rare_weights(pack: PackPeople) -> bool:
    tested = np.flatnonzero(pack.sizes >= MIN_TESTED)
    return any(pack.has_rare_weight(pack.group == g, by_photos=True).any() for g in tested)


def _rounded(row: Finding) -> Finding:
    """Rates in whole people, and no counts. The last digits of a weighted rate spell out the
    decisions of those with a weight of their own."""
    if row.rate_group is None or row.rate_versus is None or row.rate_ci is None:
        return row
    sizes = row.subjects_group, row.subjects_versus
    group, versus = (
        round(r * n) / n for r, n in zip((row.rate_group, row.rate_versus), sizes, strict=True)
    )
    steps = max(sizes)
    update = {"rate_group": group, "rate_versus": versus, "count_group": None, "count_versus": None}
    ci = floor(row.rate_ci[0] * steps) / steps, ceil(row.rate_ci[1] * steps) / steps
    ratios = {name: getattr(row, name) for name in ("rate_ratio", "rate_ratio_low")}
    return row.model_copy(
        update=update | {"rate_ci": ci} | {k: v and round(v, 2) for k, v in ratios.items()}
    )


def _shared(
    data: ImageSet,
    photos: pd.Index,
    cells: Cells,
    totals: list[dict[int, int]],
    terms: Mapping[Within, list[dict[int, int]]],
    shown: Mapping[str, frozenset[Within]],
) -> SharedSums:
    outside = len(cells.people)
    places = photos.get_indexer(pd.concat([data.used, data.lost]).identity)
    of_photo = np.where(places < 0, outside, cells.of_photo[places])
    # A total that also covers enough other people tells nothing of these.
    elsewhere = cells.of_photo[~photos.isin(data.used.identity)]
    strangers = np.bincount(elsewhere, minlength=outside)

    def of_class(name: str) -> list[np.ndarray]:
        parts = (side for key in sorted(shown.get(name, ())) for side in terms.get(key, []))
        sets = [[*each] for each in (*totals, *parts)] if name in shown else []
        return [np.isin(np.arange(outside + 1), s) for s in sets if strangers[s].sum() < MIN_SHOWN]

    return SharedSums(of_photo, of_class)
