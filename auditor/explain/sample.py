"""The examples that an explanation uses: a bounded sample, split by person into two halves.

Everything is fitted on one half, and tested on the other.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from auditor.concepts.subgroups import other_attributes
from auditor.concepts.targets import people_of
from auditor.config import DataConfig, ExplainConfig, PackConfig
from auditor.data.examples import Example, examples_of, keys_of
from auditor.data.image_sets import ImageSet, Pack
from auditor.data.images import Photo, refuse_truncated, scan
from auditor.data.loading import load_data
from auditor.data.ordering import draw_order
from auditor.data.packs import load_pack, load_packs
from auditor.data.screening import screen
from auditor.errors import InputError
from auditor.explain.record import ExplainedFinding
from auditor.explain.splits import Split, SplitContrast, is_crossed
from auditor.explain.subsampling import among_first, subsample
from auditor.progress import Progress
from auditor.record import REST
from auditor.stats.contrasts import Ints
from auditor.text import name_key

# The sources of rows that come from no pack. No pack can have either name.
EVALUATION, USERS_IMAGE = "", " "


class ExplainSample:
    """The packs, named concepts and evaluation examples, as one table.

    `rows` has a row for each example in each set that lists it. To the sets' own columns it adds:

    - source and row: the set's name, and the row's index in that set;
    - person, and held, which says whether that person is held out;
    - example: the position in `examples`;
    - rank and turn: the seeded orders of people and of examples.
    """

    def __init__(
        self,
        settings: ExplainConfig,
        pack_configs: Sequence[PackConfig],
        data_config: DataConfig | None,
        findings: Sequence[ExplainedFinding],
        seed: int,
        progress: Progress,
        edited: Sequence[Pack] = (),
    ) -> None:
        """`edited` are the packs that the audit made from the evaluation photos."""
        self._people_per_side = settings.people
        self._data = load_data(data_config) if data_config else None
        self._data_attributes = data_config.groups if data_config else []
        made = [replace(pack, rows=pack.rows.copy()) for pack in edited]
        listed = load_packs(pack_configs, seed, progress)
        within = {name_key(pack.name) for pack in made}
        listed = [pack for pack in listed if name_key(pack.name) not in within]
        self._audited = [*made, *listed]
        concepts = [load_pack(concept, seed, progress) for concept in settings.concepts]
        self._packs = {pack.name: pack for pack in [*self._audited, *concepts]}
        sets: dict[str, ImageSet] = dict(self._packs)
        if self._data:
            sets[EVALUATION] = self._data
        for images in sets.values():
            subsample(images, findings, settings.people, seed)
        screen([*listed, *concepts], self._data, progress)

        unprotected = set(map(name_key, settings.unprotected))
        self.protected_packs = [p for p in self._audited if name_key(p.name) not in unprotected]
        self.concept_packs = [p for p in self._audited if name_key(p.name) in unprotected]
        self.concept_packs += concepts
        concept_columns = {name_key(name) for pack in self.concept_packs for name in pack.columns}
        self._unprotected = unprotected | concept_columns

        self.rows = _combine(sets, settings.image, seed)
        self.example_rows = (
            self.rows.drop_duplicates("example").set_index("example", drop=False).sort_index()
        )
        """One row for each of `examples`."""
        self.examples: list[Example] = examples_of(self.example_rows)
        users_image = self.rows.example[self.rows.source == USERS_IMAGE]
        self.users_example: int | None = next(iter(users_image), None)
        """The index of the image that the user named for the local rule."""

    def examples_at(self, indices: Ints | Sequence[int]) -> list[Example]:
        return [self.examples[index] for index in indices]

    @property
    def evaluation_rows(self) -> pd.DataFrame:
        return self._rows_of(EVALUATION)

    @property
    def split_sizes(self) -> tuple[int, int]:
        """The number of people used for fitting, and the number held out."""
        held = self.rows.drop_duplicates("person").held
        return (~held).sum(), held.sum()

    def is_protected(self, pack_name: str) -> bool:
        return any(pack.name == pack_name for pack in self.protected_packs)

    def contrast(
        self, attribute: str, group: str, versus: str, within: tuple[str, str] | None = None
    ) -> SplitContrast:
        """Return one pack's contrast. `within` narrows it to one group of another attribute."""
        rows = self._rows_of(attribute)
        if within:
            others = other_attributes(
                self._packs[attribute], self._audited, self._data, self._data_attributes
            )
            labels = others.get(within[0])
            rows = rows[:0] if labels is None else rows[labels[rows.row].to_numpy() == within[1]]
        return replace(self._split(rows, attribute, group, versus), within=within)

    def contrasts_of(self, pack: Pack) -> list[SplitContrast]:
        """Return all of a pack's contrasts, as the audit forms them."""
        versus = pack.reference or (pack.groups[0] if len(pack.groups) == 2 else REST)
        return [self.contrast(pack.name, group, versus) for group in pack.groups if group != versus]

    def protected_groups(self) -> list[list[Split]]:
        """Return, for each protected attribute, every group against the rest.

        These comparisons ignore strata, and take people from both halves of the sample.
        """
        return [
            [
                self._split(rows.assign(stratum="", held=True), attribute, group, REST).held
                for group in sorted(set(rows.group))
            ]
            for attribute, rows in self._protected_rows
        ]

    def groups_of(self, pack_name: str) -> pd.Series:
        """Return the group of every example that is labelled with a pack's attribute, by index.

        Another set's labels count too, if it has the same attribute and no other groups.
        """
        pack, labelled = self._packs[pack_name], [self._rows_of(pack_name)]
        names = {name_key(name) for name in [pack_name, *pack.columns]}
        for attribute, rows in self._protected_rows:
            if name_key(attribute) in names and set(rows.group) <= set(pack.groups):
                labelled.append(rows)
        return pd.concat(labelled).drop_duplicates("example").set_index("example").group

    @cached_property
    def _protected_rows(self) -> list[tuple[str, pd.DataFrame]]:
        """Each protected attribute with its labelled rows, from a pack or the evaluation set."""
        labelled = [(pack.name, self._rows_of(pack.name)) for pack in self.protected_packs]
        for attribute in self._data_attributes:
            if self._data and name_key(attribute) not in self._unprotected:
                rows = self.evaluation_rows
                rows = rows.assign(group=self._data.table.labels(attribute)[rows.row].to_numpy())
                labelled.append((attribute, rows[rows.group != ""]))
        return labelled

    def _rows_of(self, source: str) -> pd.DataFrame:
        return self.rows[self.rows.source == source]

    def _split(self, rows: pd.DataFrame, attribute: str, group: str, versus: str) -> SplitContrast:
        if versus != REST or REST in set(rows.group):
            rows = rows[rows.group.isin([group, versus])]
        rows = rows.assign(side=rows.group == group)
        rows = rows[among_first(rows, rows.side, self._people_per_side)]
        if is_crossed(rows):  # a face or a name that was fitted on must not be tested on
            rows = rows[(pd.factorize(rows.matched_set, sort=True)[0] % 2 == 1) == rows.held]
        fit, held = Split(rows[~rows.held]), Split(rows[rows.held])
        return SplitContrast(attribute, group, versus, fit, held)


def image_row(path: Path) -> pd.DataFrame:
    """Return a table of one row for the user's own image, or raise InputError if it is unusable."""
    photo = Photo(str(path))
    with refuse_truncated():
        scanned = scan(photo)
    if scanned.problem:
        raise InputError(f"The image {path} cannot be used: {scanned.problem}.")
    row = {
        "file": path.name,
        "photo": photo,
        "source": USERS_IMAGE,
        "subject": scanned.identity,
        "row": 0,
    }
    blank = dict.fromkeys(["variant", "group", "label", "stratum"], "")
    return pd.DataFrame([row | blank | asdict(scanned) | {"rank": scanned.sha256}])


def _combine(sets: dict[str, ImageSet], users_image: Path | None, seed: int) -> pd.DataFrame:
    """Stack the sets into the table that `ExplainSample.rows` describes."""
    parts = [
        images.used.assign(source=source, row=images.used.index) for source, images in sets.items()
    ]
    if users_image:
        parts.append(image_row(users_image))
    rows = pd.concat(parts, ignore_index=True)
    rows["person"] = people_of(rows)
    rows["example"] = pd.factorize(keys_of(rows), sort=True)[0]
    rows["turn"] = draw_order(keys_of(rows), seed, "explain")
    rows["held"] = _held_out(rows)
    return rows.sort_values(["rank", "turn", "source"])


def _held_out(rows: pd.DataFrame) -> pd.Series:
    """Hold out every second person among those with the same groups, to split each one evenly."""
    groups = rows.source + "/" + rows.group
    combination = groups.groupby(rows.person).agg(lambda names: repr(sorted(set(names))))
    people = rows.groupby("person")[["rank", "turn"]].min().sort_values(["rank", "turn"])
    return rows.person.map(people.groupby(combination).cumcount() % 2 == 1)
