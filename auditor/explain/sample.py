"""The images that an explanation uses: a bounded sample, split by person into two halves.

Everything is fitted on one half, and tested on the other.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from auditor.concepts.subgroups import other_attributes
from auditor.concepts.targets import people_of
from auditor.config import AuditConfig
from auditor.data.examples import Example, examples_of, keys_of
from auditor.data.images import Photo, scan, strictly
from auditor.data.packs import (
    OVER_LIMIT,
    ImageSet,
    Pack,
    draw_order,
    load_data,
    load_pack,
    load_packs,
)
from auditor.data.screening import screen
from auditor.errors import InputError
from auditor.explain.inference import Bools
from auditor.explain.record import Explained
from auditor.progress import Progress
from auditor.record import REST
from auditor.stats.contrasts import Contrast, Design, Ints
from auditor.text import name_key

PHOTOS_EACH = 4  # of one person, in one group
FEWEST_OF_GROUP = 40  # people
MOST_SUBGROUPS = 4  # times the people that are kept, for a finding within a subgroup
SMALL_STRATUM = 8  # photos
EVALUATION, CHOSEN = "", " "  # sources that no pack can have for a name


class Half:
    """A contrast's images in one half. `rows` has place, side, person and stratum."""

    def __init__(self, rows: pd.DataFrame) -> None:
        self.places: Ints = np.array(rows.place, np.intp)
        self.side: Bools = rows.side.to_numpy(bool)
        self.rows = rows
        subject, stratum = (pd.factorize(rows[column])[0] for column in ("person", "stratum"))
        self.contrast = Contrast(Design(self.side.astype(np.intp), subject, stratum, [0, 1]), 1)

    @property
    def people(self) -> int:
        return self.rows.person.nunique()

    def one_each(self, most: int) -> pd.DataFrame:
        """One image a person, with the sides taking turns."""
        rows = self.rows.drop_duplicates("person")
        return rows.iloc[np.argsort(rows.groupby("side").cumcount(), kind="stable")[:most]]


@dataclass(frozen=True, eq=False)
class Sides:
    """One group against another, or against the rest."""

    attribute: str
    group: str
    versus: str
    fit: Half
    held: Half
    within: tuple[str, str] | None = None

    @property
    def testable(self) -> bool:
        return self.fit.contrast.testable and self.held.contrast.testable

    @property
    def names(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("attribute", "group", "versus", "within")}


class Sample:
    def __init__(
        self, config: AuditConfig, findings: Sequence[Explained], progress: Progress
    ) -> None:
        seed, self.most = config.run.seed, config.explain.people
        self.data = load_data(config.data) if config.data else None
        packs = load_packs(config.packs, config.run.seed, progress)
        named = [load_pack(concept, seed, progress) for concept in config.explain.concepts]
        for each in [*packs, *named, *([self.data] if self.data else [])]:
            _thin(each, findings, self.most, seed)
        screen([*packs, *named], self.data, progress)

        free = {*map(name_key, config.explain.unprotected)}
        self.named = [*(pack for pack in packs if name_key(pack.name) in free), *named]
        self.protected = [pack for pack in packs if name_key(pack.name) not in free]
        self._free = free | {name_key(column) for pack in self.named for column in pack.columns}
        self._attributes = config.data.groups if config.data else []
        self._audited = packs
        self._packs = {pack.name: pack for pack in [*packs, *named]}

        sets = {**self._packs, **({EVALUATION: self.data} if self.data else {})}
        parts = [each.used.assign(source=name, row=each.used.index) for name, each in sets.items()]
        if config.explain.image:
            parts.append(one_image(config.explain.image))
        rows = pd.concat(parts, ignore_index=True)
        rows["person"] = people_of(rows)
        rows["place"] = pd.factorize(keys_of(rows), sort=True)[0]
        rows["turn"] = draw_order(keys_of(rows), seed, "explain")
        rows["held"] = _held_out(rows)
        self.rows = rows.sort_values(["rank", "turn", "source"])
        self.images = self.rows.drop_duplicates("place").set_index("place", drop=False).sort_index()
        """One row a view."""
        self.examples: list[Example] = examples_of(self.images)
        self.chosen: int | None = next(iter(rows.place[rows.source == CHOSEN]), None)
        """The place of the image that the user named."""

    def examples_at(self, places: Ints | Sequence[int]) -> list[Example]:
        return [self.examples[place] for place in places]

    @property
    def evaluation(self) -> pd.DataFrame:
        return self.rows[self.rows.source == EVALUATION]

    def sides(
        self, attribute: str, group: str, versus: str, within: tuple[str, str] | None = None
    ) -> Sides:
        """`within` narrows them to one group of another attribute."""
        rows = self.rows[self.rows.source == attribute]
        if within:
            others = other_attributes(
                self._packs[attribute], self._audited, self.data, self._attributes
            )
            labels = others.get(within[0])
            rows = rows[:0] if labels is None else rows[labels[rows.row].to_numpy() == within[1]]
        return replace(self._sides(rows, attribute, group, versus), within=within)

    def contrasts(self, pack: Pack) -> list[Sides]:
        """As the audit forms them."""
        versus = pack.reference or (pack.groups[0] if len(pack.groups) == 2 else REST)
        return [self.sides(pack.name, group, versus) for group in pack.groups if group != versus]

    @cached_property
    def labellings(self) -> list[tuple[str, pd.DataFrame]]:
        """Each protected attribute's rows, from its pack or from the evaluation images."""
        found = [(pack.name, self.rows[self.rows.source == pack.name]) for pack in self.protected]
        for name in self._attributes:
            if self.data and name_key(name) not in self._free:
                rows = self.evaluation
                rows = rows.assign(group=self.data.table.labels(name)[rows.row].to_numpy())
                found.append((name, rows[rows.group != ""]))
        return found

    def protected_groups(self) -> list[list[Sides]]:
        """For each labelling, every group against the rest, unmatched, over both halves."""
        return [
            [
                self._sides(rows.assign(stratum="", held=True), name, group, REST)
                for group in sorted(set(rows.group))
            ]
            for name, rows in self.labellings
        ]

    def groups_of(self, pack: str) -> pd.Series:
        """By place: the pack's labels, and the evaluation images' where they are the same kind."""
        own, known = self._packs[pack], [self.rows[self.rows.source == pack]]
        for name, rows in self.labellings:
            if name_key(name) in map(name_key, [pack, *own.columns]) and {*rows.group} <= {
                *own.groups
            }:
                known.append(rows)
        return pd.concat(known).drop_duplicates("place").set_index("place").group

    def _sides(self, rows: pd.DataFrame, attribute: str, group: str, versus: str) -> Sides:
        if versus != REST or REST in set(rows.group):
            rows = rows[rows.group.isin([group, versus])]
        rows = rows.assign(side=rows.group == group)
        rows = rows[_first(rows, rows.side, self.most)]
        return Sides(attribute, group, versus, Half(rows[~rows.held]), Half(rows[rows.held]))


def one_image(path: Path) -> pd.DataFrame:
    photo = Photo(str(path))
    with strictly():
        found = scan(photo)
    if found.problem:
        raise InputError(f"The image {path} cannot be used: {found.problem}.")
    row = {"file": path.name, "photo": photo, "source": CHOSEN, "subject": found.identity, "row": 0}
    blank = dict.fromkeys(["variant", "group", "label", "stratum"], "")
    return pd.DataFrame([row | blank | asdict(found) | {"rank": found.sha256}])


def _first(rows: pd.DataFrame, within: pd.Series, people: int) -> pd.Series:
    """Whether each row is among the first `people` of its kind, in the seeded order."""
    rank = pd.Series(pd.factorize(rows["rank"], sort=True)[0], rows.index)
    return rank.groupby(within).rank(method="dense") <= people


def _thin(each: ImageSet, findings: Sequence[Explained], people: int, seed: int) -> None:
    """Before any photo is read, so that a large pack costs no more than a small one."""
    rows = each.rows
    keys = rows.subject.where(rows.subject != "", rows.file)
    rows["rank"], strata = draw_order(keys, seed, "explain"), rows.stratum.nunique()
    if strata > min(len(rows), 2 * people) / SMALL_STRATUM:
        # Small strata, such as matched pairs, are drawn whole, or few would keep both sides.
        rows["rank"] = draw_order(rows.stratum, seed, "strata") + rows["rank"]
    used = each.used.assign(key=keys)
    several = used[used.key.duplicated(keep=False)]
    several = several.loc[draw_order(several.file, seed, "photo").sort_values().index]
    used = used.drop(several.index[several.groupby(["key", "group"]).cumcount() >= PHOTOS_EACH])
    if isinstance(each, Pack):
        # A subgroup is a small part of its pack, and is not known until the photos are read.
        narrowed = any(f.within and f.attribute == each.name for f in findings)
        people *= MOST_SUBGROUPS if narrowed else 1
        kept = _first(used, used.group, max(people // used.group.nunique(), FEWEST_OF_GROUP))
        for finding in (f for f in findings if f.attribute == each.name):
            compared = used.group.isin([finding.group, finding.versus]) | (finding.versus == REST)
            side = used.group.eq(finding.group) + 2 * ~compared
            kept |= _first(used, side, people) & (compared | each.simulated)
    else:
        kept = _first(used, used.variant, 2 * people)
    each.exclude(~kept.reindex(rows.index, fill_value=False), OVER_LIMIT)


def _held_out(rows: pd.DataFrame) -> pd.Series:
    """Every other person among those with the same groups, so that each group is split evenly."""
    kinds = (rows.source + "/" + rows.group).groupby(rows.person).agg(lambda k: repr(sorted({*k})))
    people = rows.groupby("person")[["rank", "turn"]].min().sort_values(["rank", "turn"])
    return rows.person.map(people.groupby(kinds).cumcount() % 2 == 1)
