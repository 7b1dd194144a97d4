"""Concept packs and evaluation images: which photos, in which groups, of which people."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from auditor.config import AuditConfig, DataConfig, ImagesConfig, PackConfig
from auditor.data import shipped
from auditor.data.layouts import read_listing
from auditor.data.locate import locate
from auditor.data.tables import Table, label_key
from auditor.errors import InputError, nearest, quoted
from auditor.progress import Progress
from auditor.text import CROSS, fold

MAX_GROUPS = 100
POOL, UNKNOWN = "other images", "unknown"
# Reasons to leave a row out that are no fault of its file.
BY_DESIGN = NOT_ADULT, NOT_CHOSEN, OVER_LIMIT, UNMATCHED = (
    "not labelled adult",
    "in no chosen group",
    "beyond the limit",
    "with no match in another group",
)
NO_GROUP, CONFLICT = "group unknown", "same photo with different labels"
MOST_UNGROUPED = 2000  # photos of a pack that are scored though they have no group
SUBJECT_COLUMN = re.compile(
    r"(subject|person|identity|individual|participant|patient)( ?id)?|(face|case|user) ?id"
)


@dataclass
class ImageSet:
    """Every row that was listed. One that is left out stays, with the reason, so totals add up.

    `rows` has the columns file, photo, tone, group, label, subject, stratum, line (its row of
    `table`) and excluded, which is "" for a row in use. Screening adds those of `images.Scan`.
    """

    name: str
    rows: pd.DataFrame
    table: Table
    origin: str
    subject: str | None
    labelled_by: str | None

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


def load_images(config: AuditConfig, progress: Progress) -> tuple[list[Pack], ImageSet | None]:
    """The labels of the packs and of the evaluation images. No photo is read yet."""
    data = load_data(config.data) if config.data else None
    return [load_pack(pack, config.run.seed, progress) for pack in config.packs], data


def load_data(config: DataConfig) -> ImageSet:
    table = read_listing(config.path, config.file, config.label or "label")
    rows, subject = _rows(table, config, [*config.groups, config.label or ""])
    label, rows["line"] = config.label or table.find("label"), rows.index
    rows["label"] = table.labels(label) if label else ""
    columns = [table.labels(name) for name in config.groups]
    for name, column in zip(config.groups, columns, strict=True):
        _check_groups(f'The column "{name}"', column.nunique(), len(rows))
    rows["group"] = cross(columns, unknown=UNKNOWN) if columns else "all"
    return ImageSet("evaluation", rows, table, config.path.name, subject, config.labelled_by)


def load_pack(config: PackConfig, seed: int, progress: Progress) -> Pack:
    pack = _own(config) if config.path else _shipped(config, progress)
    pack.rows["line"], pack.representative = pack.rows.index, config.representative
    pack.rows["stratum"] = cross([pack.table.labels(c) for c in pack.match], unknown=UNKNOWN)
    if clash := {*map(fold, pack.match)} & {*map(fold, pack.columns)}:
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


def _rows(
    table: Table, config: ImagesConfig, taken: Sequence[str] = ()
) -> tuple[pd.DataFrame, str | None]:
    subject = config.subject
    if subject is None:
        # Counting one person's photos as several people raises false alarms, so look unasked.
        free = (column for column in table.cells if fold(column) not in map(fold, taken))
        subject = next((column for column in free if SUBJECT_COLUMN.fullmatch(fold(column))), None)
    rows = pd.DataFrame({"file": table.files, "photo": locate(table, config.images)}, dtype=object)
    rows["subject"] = table.labels(subject) if subject else ""
    return rows.assign(tone="", group="", label="", stratum="", excluded="").astype(
        object
    ), subject or None


def _own(config: PackConfig) -> Pack:
    assert config.path
    columns = config.column or [config.name]
    table = read_listing(config.path, config.file, columns[0])
    rows, subject = _rows(table, config, columns)
    if config.against:
        pool = read_listing(config.against, config.file, columns[0])
        others, _ = _rows(pool, config.model_copy(update={"images": None}))
        rows = pd.concat(
            [rows.assign(group=config.name), others.assign(group=POOL)], ignore_index=True
        )
        cells = pd.concat([table.cells, pool.cells], ignore_index=True).fillna("")
        table = Table(table.path, rows.file.tolist(), cells)
    else:
        rows["group"] = cross([table.labels(column) for column in columns])
    return Pack(
        *(config.name, rows, table, config.path.name, subject, config.labelled_by),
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
    adult = table.labels("age").map(fold).isin(manifest.dataset.adult_ages)
    pack.exclude(~adult, NOT_ADULT)
    return pack


def _merge(pack: Pack, groups: dict[str, list[str]]) -> None:
    present = sorted(set(pack.used.group))
    merged: dict[str, str] = {}
    for group, wanted in groups.items():
        for value in (found for typed in wanted for found in _values(typed, present, pack.name)):
            if merged.setdefault(value, group) != group:
                raise InputError(f'Pack "{pack.name}" puts "{value}" in two groups.')
        if group not in merged.values():
            raise InputError(f'Pack "{pack.name}" has no photos for its group "{group}".')
    pack.rows["group"] = pack.rows.group.map(lambda value: merged.get(value, ""))
    pack.exclude(pack.rows.group == "", NOT_CHOSEN)


def _values(typed: str, present: list[str], pack: str) -> list[str]:
    """The values that `typed` stands for: itself, or the numbers in a range such as 1-3."""
    bounds = re.fullmatch(r"(\d+)(?: ?[-\u2013] ?(\d+))?", typed)
    numbers = [value for value in present if re.fullmatch(r"\d+(\.\d+)?", value)]
    if bounds and numbers and typed not in present:
        return [n for n in numbers if int(bounds[1]) <= float(n) <= int(bounds[2] or bounds[1])]
    return [_group_named(typed, present, pack)]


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
    _check_groups(f'Pack "{pack.name}"', len(groups), len(pack.used))
    return groups


def _check_groups(what: str, groups: int, photos: int) -> None:
    # Near one group a photo, the column holds names or ids, which must stay out of the report.
    if groups > min(MAX_GROUPS, max(10, photos // 3)):
        raise InputError(
            f"{what} has {groups:,} groups among {photos:,} photos. The limit is {MAX_GROUPS}, "
            "with three photos each on average. Check the column, or merge its values."
        )


def _limit(pack: Pack, limit: int, seed: int) -> None:
    used = pack.used
    order = draw_order(used.subject.where(used.subject != "", used.file), seed, "limit")
    if len(order) > limit:  # whole people are kept, so the count can be a little over
        pack.exclude(order > order.sort_values().iloc[limit - 1], OVER_LIMIT)
