"""Load the evaluation set from its config, by steps that packs use too. No photo is read yet."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from auditor.config import DataConfig, ImagesConfig
from auditor.config.base import InMemory
from auditor.data import row_inputs
from auditor.data.columns import (
    apply_bands,
    check_groups,
    cross,
    similar_group_notes,
    true_labels,
)
from auditor.data.image_sets import UNKNOWN, ImageSet
from auditor.data.in_memory import read_rows_in_memory
from auditor.data.layouts import read_listing
from auditor.data.locate import locate_photos
from auditor.data.people import People, identify_people
from auditor.data.row_inputs import IMAGE_FILES, InputForm
from auditor.data.tables import Table, join_tables, read_rows
from auditor.errors import InputError
from auditor.nouns import IMAGE, TEXT, Noun

FILE_KEYS = ("images", "join", "file", "subject_pattern", "allow_missing")


def load_data(config: DataConfig, form: InputForm = IMAGE_FILES) -> ImageSet:
    """Return the evaluation set, with each row's true label, group and person."""
    label_columns = config.label if isinstance(config.label, list) else [config.label or ""]
    folder_column = _folder_column(config, label_columns)
    table = read_joined(config.path, config, folder_column, form.noun, config.groups)
    original = replace(table, cells=table.cells.copy())  # the model reads ages, not their bands
    groups, notes = read_groups(table, config)
    in_use, never_suggest = [*config.groups, *label_columns], ["label", *(form.columns or [])]
    rows, people = build_rows(table, config, in_use, groups, never_suggest)
    if form.noun != IMAGE:
        served = config.score.values() if isinstance(config.score, dict) else [config.score]
        roles = [*label_columns, "label", people.column, config.decision, *served]
        rows["photo"] = row_inputs.read_inputs(
            original, form, config.text or "text", [*filter(None, roles)]
        )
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
        noun=form.noun,
    )


def read_groups(table: Table, config: DataConfig) -> tuple[list[pd.Series], list[str]]:
    """Put the table's values into their bands. Return the columns of groups, and notes on them."""
    apply_bands(table, config.bands)
    groups = [table.labels(name) for name in config.groups]
    notes = []
    for name, values in zip(config.groups, groups, strict=True):
        bands_setting = f'bands = {{ "{name}" = {{'
        check_groups(f'The column "{name}"', {*values.unique()} - {""}, len(values), bands_setting)
        notes += similar_group_notes(values)
    return groups, notes


def _folder_column(config: DataConfig, label_columns: Sequence[str]) -> str:
    """Return the column that a folder's subfolders stand for: the label, or else a group."""
    if label_columns and label_columns[0]:
        return label_columns[0]
    return config.groups[0] if config.label is False and config.groups else "label"


def read_joined(
    path: Path | InMemory,
    config: ImagesConfig,
    folder_column: str,
    noun: Noun = IMAGE,
    columns: Sequence[str] = (),
) -> Table:
    """Return the table at `path`, with the columns of the config's `join` table added.

    `columns` are some that the table must have, which show its header if it names no files.
    """
    if config.text and noun != TEXT:
        raise InputError(
            f"`text` names a column of texts, but the audit is of {noun.plural}. Remove it, or "
            'set model.input = "text".'
        )
    if noun != IMAGE:
        if key := next((key for key in FILE_KEYS if getattr(config, key)), None):
            raise InputError(f"`{key}` is for image files, not for {noun.plural}. Remove it.")
        if isinstance(path, InMemory):
            return read_rows_in_memory(path, noun)
        return read_rows(path, [config.text or "text"] if noun == TEXT else columns, noun)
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

    If the rows are themselves the inputs, the caller fills in `photo`. The last three arguments are
    those of `identify_people`, whose result is returned too.
    """
    photos = locate_photos(table, config.images) if table.noun == IMAGE else None
    rows = pd.DataFrame({"file": table.files, "photo": photos}, dtype=object)
    people = identify_people(table, config, in_use, groups, never_suggest)
    rows["subject"] = people.ids.astype(object)
    blank = dict.fromkeys(("variant", "group", "label", "stratum", "excluded"), "")
    return rows.assign(**blank).astype(object), people
