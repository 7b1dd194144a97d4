"""Load the evaluation set from its config, by steps that packs use too. No photo is read yet."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from auditor.config import DataConfig, ImagesConfig
from auditor.config.base import InMemory
from auditor.data.columns import (
    apply_bands,
    check_groups,
    cross,
    similar_group_notes,
    true_labels,
)
from auditor.data.image_sets import UNKNOWN, ImageSet
from auditor.data.layouts import read_listing
from auditor.data.locate import locate_photos
from auditor.data.people import People, identify_people
from auditor.data.tables import Table, join_tables


def load_data(config: DataConfig) -> ImageSet:
    """Return the evaluation set, with each row's true label, group and person."""
    label_columns = config.label if isinstance(config.label, list) else [config.label or ""]
    table = read_joined(config.path, config, _folder_column(config, label_columns))
    apply_bands(table, config.bands)
    groups = [table.labels(name) for name in config.groups]
    notes = []
    for name, values in zip(config.groups, groups, strict=True):
        bands_setting = f'bands = {{ "{name}" = {{'
        check_groups(f'The column "{name}"', {*values} - {""}, len(values), bands_setting)
        notes += similar_group_notes(values)
    rows, people = build_rows(table, config, [*config.groups, *label_columns], groups, ["label"])
    rows["line"] = rows.index
    rows["label"] = true_labels(table, config)
    rows["group"] = cross(groups, unknown=UNKNOWN) if groups else "all"
    return ImageSet(
        name="evaluation",
        rows=rows,
        table=table,
        origin=config.path.name,
        subject=people.column,
        labelled_by=config.labelled_by,
        allow_missing=config.allow_missing,
        notes=notes + people.notes,
    )


def _folder_column(config: DataConfig, label_columns: Sequence[str]) -> str:
    """Return the column that a folder's subfolders stand for: the label, or else a group."""
    if label_columns and label_columns[0]:
        return label_columns[0]
    return config.groups[0] if config.label is False and config.groups else "label"


def read_joined(path: Path | InMemory, config: ImagesConfig, folder_column: str) -> Table:
    """Return the table at `path`, with the columns of the config's `join` table added."""
    table = read_listing(path, config.file, folder_column)
    return join_tables(table, read_listing(config.join, None, "label")) if config.join else table


def build_rows(
    table: Table,
    config: ImagesConfig,
    in_use: Sequence[str] = (),
    groups: Sequence[pd.Series] = (),
    never_suggest: Sequence[str] = (),
) -> tuple[pd.DataFrame, People]:
    """Return the rows of an `ImageSet`, with only the file, photo and person filled in.

    The last three arguments are those of `identify_people`, whose result is returned too.
    """
    photos = locate_photos(table, config.images)
    rows = pd.DataFrame({"file": table.files, "photo": photos}, dtype=object)
    people = identify_people(table, config, in_use, groups, never_suggest)
    rows["subject"] = people.ids
    blank = dict.fromkeys(("variant", "group", "label", "stratum", "excluded"), "")
    return rows.assign(**blank).astype(object), people
