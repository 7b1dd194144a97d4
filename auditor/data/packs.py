"""Concept packs and evaluation images: which photos, in which groups, of which people."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from auditor.config import DataConfig, ImagesConfig, PackConfig
from auditor.config.base import InMemory
from auditor.data import numbers, people, shipped
from auditor.data.columns import apply_bands, check_groups, lookalikes, true_labels
from auditor.data.layouts import read_listing
from auditor.data.locate import locate
from auditor.data.tables import Table, joined
from auditor.errors import InputError, nearest, quoted
from auditor.progress import Progress
from auditor.text import CROSS, label_key, name_key

POOL, UNKNOWN = "other images", "unknown"
# Reasons to leave a row out that are no fault of its file.
BY_DESIGN = NOT_ADULT, NOT_CHOSEN, OVER_LIMIT, UNMATCHED, SINGLED_OUT = (
    "not labelled adult",
    "in no chosen group",
    "beyond the limit",
    "with no match in another group",
    "left out, or subtraction would show their result",
)
NO_GROUP, CONFLICT = "group unknown", "same photo with different labels"
MOST_UNGROUPED = 2000  # photos of a pack that are scored though they have no group


@dataclass
class ImageSet:
    """Every row that was listed. One that is left out stays, with the reason, so totals add up.

    `rows` has the columns file, photo, variant, group, label, subject, stratum, line (its row of
    `table`) and excluded, which is "" for a row in use. Screening adds those of `images.Scan`.
    """

    name: str
    rows: pd.DataFrame
    table: Table
    origin: str
    subject: str | None
    labelled_by: str | None
    allow_missing: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def used(self) -> pd.DataFrame:
        return self.rows[self.rows.excluded == ""]

    @property
    def lost(self) -> pd.DataFrame:
        """The rows that should have been compared and could not be. It needs screening."""
        rows = self.rows
        unreadable = (rows.problem != "") & (rows.excluded == rows.problem)
        return rows[unreadable | rows.excluded.isin([UNMATCHED, CONFLICT])]

    def lost_people(self) -> pd.Series:
        """For each lost row, the share of a person that it stands for within its group."""
        rows = pd.concat([self.used, lost := self.lost])
        people = rows.subject.where(rows.subject != "", rows.file)
        return (1 / rows.groupby([rows.group, people]).file.transform("size"))[lost.index]

    def exclude(self, where: pd.Series, reason: str | pd.Series) -> None:
        """Leave rows out. A row keeps the first reason that it was given."""
        where = where.reindex(self.rows.index, fill_value=False) & (self.rows.excluded == "")
        self.rows["excluded"] = self.rows.excluded.mask(where, reason)


@dataclass
class Pack(ImageSet):
    groups: list[str] = field(default_factory=list)
    """Fixed before any photo is read, so that a group whose files are lost does not vanish."""
    columns: list[str] = field(default_factory=list)
    match: list[str] = field(default_factory=list)
    reference: str | None = None
    manifest: shipped.Manifest | None = None
    representative: bool = False

    @property
    def ungrouped(self) -> pd.DataFrame:
        """Some of the rows with no group. They are scored, to see whether the blanks hide a gap."""
        rows = self.rows[self.rows.excluded == NO_GROUP]
        return rows.loc[draw_order(rows.file, 0, "ungrouped").sort_values().index[:MOST_UNGROUPED]]

    @property
    def simulated(self) -> bool:
        return self.manifest is not None and self.manifest.column is None


def draw_order(keys: pd.Series, seed: int, purpose: str) -> pd.Series:
    """A seeded random rank for each key, whatever the order of the rows."""
    salt = f"{seed}/{purpose}/"
    ranks = [hashlib.sha256(f"{salt}{key!a}".encode()).hexdigest() for key in keys.tolist()]
    return pd.Series(ranks, index=keys.index, dtype=object)


def load_packs(configs: Sequence[PackConfig], seed: int, progress: Progress) -> list[Pack]:
    """Read the packs' labels. No photo is read yet."""
    # The shipped packs share a data set, so one's local copy serves the others.
    source = next((pack.source for pack in configs if pack.source), None)
    packs = [p if p.path or p.source else p.model_copy(update={"source": source}) for p in configs]
    return [load_pack(pack, seed, progress) for pack in packs]


def load_data(config: DataConfig) -> ImageSet:
    named = config.label if isinstance(config.label, list) else [config.label or ""]
    unlabelled = config.groups[0] if config.label is False and config.groups else "label"
    table = _listing(config.path, config, next(iter(named), "") or unlabelled)
    apply_bands(table, config.bands)
    columns, notes = [table.labels(name) for name in config.groups], []
    for name, column in zip(config.groups, columns, strict=True):
        setting = f'bands = {{ "{name}" = {{'
        check_groups(f'The column "{name}"', {*column} - {""}, len(column), setting)
        notes += lookalikes(column)
    rows, subject = _rows(table, config, [*config.groups, *named], columns)
    notes += people.doubts(
        table,
        rows.subject,
        subject,
        columns,
        [*config.groups, *named, "label"],
        bool(config.subject_pattern),
    )
    rows["line"], rows["label"] = rows.index, true_labels(table, config)
    rows["group"] = cross(columns, unknown=UNKNOWN) if columns else "all"
    about = config.path.name, subject, config.labelled_by, config.allow_missing, notes
    return ImageSet("evaluation", rows, table, *about)


def load_pack(config: PackConfig, seed: int, progress: Progress) -> Pack:
    pack = _own(config) if config.path else _shipped(config, progress)
    pack.rows["line"], pack.representative = pack.rows.index, config.representative
    pack.allow_missing, strata = config.allow_missing, [pack.table.labels(c) for c in pack.match]
    for name, values in zip(pack.match, strata, strict=True):
        if not values.any():
            raise InputError(
                f'Pack "{pack.name}" is matched on "{name}", which is blank in every row. Fill it '
                "in, or remove it from `match`."
            )
    pack.rows["stratum"] = cross(strata, unknown=UNKNOWN)
    if clash := {*map(name_key, pack.match)} & {*map(name_key, pack.columns)}:
        raise InputError(f'Pack "{pack.name}" cannot be matched on its own column {quoted(clash)}.')
    if not pack.simulated:
        pack.exclude(pack.rows.group == "", NO_GROUP)
        if config.groups:
            _merge(pack, config.groups)
    pack.groups = ["darker", "lighter"] if pack.simulated else _groups(pack)
    if config.reference:
        pack.reference = _group_named(config.reference, pack.groups, pack.name)
    if limit := config.limit or (pack.manifest and pack.manifest.limit):
        _limit(pack, limit, seed)
    return pack


def cross(columns: Sequence[pd.Series], unknown: str = "") -> pd.Series | str:
    """Intersections of columns. With a blank in any, the whole is blank unless `unknown` is set."""
    if not columns:
        return ""
    filled = [column.replace("", unknown) for column in columns]
    names = [CROSS.join(values) if all(values) else "" for values in zip(*filled, strict=True)]
    return pd.Series(names, index=columns[0].index, dtype=object)


def _listing(path: Path | InMemory, config: ImagesConfig, folder_column: str) -> Table:
    table = read_listing(path, config.file, folder_column)
    return joined(table, read_listing(config.join, None, "label")) if config.join else table


def _rows(
    table: Table, config: ImagesConfig, taken: Sequence[str] = (), groups: Sequence[pd.Series] = ()
) -> tuple[pd.DataFrame, str | None]:
    rows = pd.DataFrame({"file": table.files, "photo": locate(table, config.images)}, dtype=object)
    rows["subject"], subject = people.find(table, config, taken, groups)
    blank = dict.fromkeys(("variant", "group", "label", "stratum", "excluded"), "")
    return rows.assign(**blank).astype(object), subject


def _own(config: PackConfig) -> Pack:
    assert config.path
    columns = config.column or [config.name]
    table = _listing(config.path, config, columns[0])
    groups = [] if config.against else [table.labels(column) for column in columns]
    rows, subject = _rows(table, config, columns, groups)
    notes = people.doubts(
        table,
        rows.subject,
        subject,
        groups,
        [*columns, *(config.match or [])],
        bool(config.subject_pattern),
    )
    if config.against:
        pool = read_listing(config.against, config.file, columns[0])
        others, _ = _rows(pool, config.model_copy(update={"images": None}))
        rows = pd.concat(
            [rows.assign(group=config.name), others.assign(group=POOL)], ignore_index=True
        )
        cells = pd.concat([table.cells, pool.cells], ignore_index=True).fillna("")
        table = Table(table.path, rows.file.tolist(), cells, decoded=table.decoded or pool.decoded)
    else:
        rows["group"] = cross(groups)
    return Pack(
        *(config.name, rows, table, config.path.name, subject, config.labelled_by),
        notes=notes,
        columns=columns,
        match=config.match or [],
        reference=POOL if config.against else None,
    )


def _shipped(config: PackConfig, progress: Progress) -> Pack:
    manifest = shipped.manifest(config.name)
    path, origin = shipped.fetch(manifest.dataset, config.source, progress)
    # The hub's cache links to a file without a suffix, so the path must stay unresolved.
    table = read_listing(path, config.file, "")
    rows, subject = _rows(table, config)
    if manifest.column:
        rows["group"] = table.labels(manifest.column)
    pack = Pack(
        *(manifest.name, rows, table, origin, subject, config.labelled_by),
        columns=[manifest.column] if manifest.column else [],
        match=manifest.match if config.match is None else config.match,
        manifest=manifest,
    )
    adult = table.labels("age").map(name_key).isin(manifest.dataset.adult_ages)
    pack.exclude(~adult, NOT_ADULT)
    return pack


def _merge(pack: Pack, groups: dict[str, list[str]]) -> None:
    present = sorted(set(pack.used.group))
    merged = numbers.merged(present, groups, f'Pack "{pack.name}"')
    for group, wanted in groups.items():
        for typed in (typed for typed in wanted if not numbers.as_range(typed)):
            _group_named(typed, present, pack.name)
        if group not in merged.values():
            raise InputError(f'Pack "{pack.name}" has no photos for its group "{group}".')
    pack.rows["group"] = pack.rows.group.map(lambda value: merged.get(value, ""))
    pack.exclude(pack.rows.group == "", NOT_CHOSEN)


def _group_named(typed: str, groups: list[str], pack: str) -> str:
    for group in groups:
        if label_key(group) == label_key(typed):
            return group
    raise InputError(f'Pack "{pack}" has no group "{typed}". {nearest(typed, groups)}')


def natural(name: str) -> list[str | int]:
    """A sort key that puts "2" before "10"."""
    parts = re.split(r"([0-9]{1,18})", name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)]


def _groups(pack: Pack) -> list[str]:
    groups = sorted(sorted(set(pack.used.group)), key=natural)
    if len(groups) < 2:
        raise InputError(
            f'Pack "{pack.name}" needs two groups or more, and has {quoted(groups) or "none"}. '
            "Use a subfolder or a label for each group, or set `against` to a pool of other images."
        )
    check_groups(f'Pack "{pack.name}"', groups, len(pack.used), "groups = {")
    pack.notes += lookalikes(pack.used.group)
    return groups


def _limit(pack: Pack, limit: int, seed: int) -> None:
    used = pack.used
    order = draw_order(used.subject.where(used.subject != "", used.file), seed, "limit")
    if len(order) > limit:  # whole people are kept, so the count can be a little over
        pack.exclude(order > order.sort_values().iloc[limit - 1], OVER_LIMIT)
