"""Inputs that a table holds itself: a text in one of its columns, or a row of features.

Each is kept as bytes, as a photo is, so that examples, hashes and the cache work alike for all.
"""

import hashlib
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from auditor.data.categories import TrainedValues, as_trained, with_missing_numbers
from auditor.data.images import Photo, Scan
from auditor.data.tables import Table
from auditor.nouns import IMAGE, TEXT, Noun
from auditor.text import name_key

_JSON = json.JSONEncoder(default=str)
BLANK = "blank"  # the reason for leaving out a row whose text is blank


class InputForm(NamedTuple):
    """The form in which a model takes its inputs."""

    noun: Noun = IMAGE
    columns: Sequence[str] | None = None
    """The columns of a table that it reads. None stands for all that have no other role."""
    trained: Mapping[str, TrainedValues] | None = None
    """The categories that it was trained on, by column, where those can be found."""


IMAGE_FILES = InputForm()


@dataclass(frozen=True, eq=False)
class Features:
    """The typed columns that a model reads, for all the rows of one table."""

    frame: pd.DataFrame

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        return cast(list[dict[str, Any]], self.frame.to_dict("records"))


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class RowSource(Photo):
    """A row of features. Its bytes identify it, but have lost the types that a model must get."""

    features: Features = field(repr=False)
    position: int


def read_inputs(
    table: Table, form: InputForm, text_column: str, other_roles: Collection[str]
) -> list[Photo]:
    """Return each row's input: its text in UTF-8, or its features as a JSON object."""
    if form.noun == TEXT:
        texts = table.cells[table.column(text_column)]
        return sources(text.encode(errors="replace") for text in texts)
    taken = set(map(name_key, other_roles))
    names = form.columns or [column for column in table.cells if name_key(column) not in taken]
    frame = typed_columns(table, names)
    for name in names:
        if trained := (form.trained or {}).get(name):
            frame[name] = as_trained(frame[name], table.cells[table.column(name)], trained)
        elif table.typed is None:
            frame[name] = with_missing_numbers(frame[name])
    return row_sources(frame, table.files)


def row_sources(frame: pd.DataFrame, names: Iterable[str]) -> list[Photo]:
    """Return a source for each row of a DataFrame, under these names."""
    features, columns = Features(frame), list(frame)
    cells = (frame[name].astype(object).where(frame[name].notna(), None) for name in columns)
    rows = zip(*(column.tolist() for column in cells), strict=True)
    return [
        RowSource(
            name, encode_row(dict(zip(columns, row, strict=True))), features=features, position=i
        )
        for i, (name, row) in enumerate(zip(names, rows, strict=True))
    ]


def frames_of(rows: Sequence[Photo]) -> Iterator[tuple[list[int], pd.DataFrame]]:
    """Yield the typed rows from each table in turn, with their places among `rows`."""
    by_table: dict[Features, tuple[list[int], list[int]]] = {}
    for place, row in enumerate(cast(Sequence[RowSource], rows)):
        places, positions = by_table.setdefault(row.features, ([], []))
        places.append(place)
        positions.append(row.position)
    for features, (places, positions) in by_table.items():
        yield places, features.frame.take(positions).reset_index(drop=True)


def frame_of(rows: Sequence[Photo]) -> pd.DataFrame:
    """Return these rows as one DataFrame, with their columns' own types."""
    parts = [frame.set_axis(places) for places, frame in frames_of(rows)]
    return pd.concat(parts).sort_index().reset_index(drop=True)


def mix(frame: pd.DataFrame, positions: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Return new rows, whose value in each column is taken from the given rows of `frame`."""
    columns = [frame[name].take(positions[name]).reset_index(drop=True) for name in frame]
    return pd.concat(columns, axis=1)


def codes_of(column: pd.Series) -> np.ndarray:
    """Number a column's values as they first appear. Missing is a value too."""
    try:
        return pd.factorize(column, use_na_sentinel=False)[0]
    except TypeError:  # its cells are lists
        return pd.factorize(column.map(str))[0]


def typed_columns(table: Table, names: Sequence[str]) -> pd.DataFrame:
    """Return columns under these names, with their own types or else those that pandas infers."""
    columns = [table.column(name) for name in names]
    if table.typed is not None and set(columns) <= set(table.typed):
        return table.typed[columns].set_axis(names, axis=1).copy()
    # The model was most likely trained on what read_csv made of such a file.
    text = table.cells[columns].to_csv(index=False, sep=";")
    commas = table.decimal_comma and re.search(r"\d,\d", text)
    frame = pd.read_csv(
        io.StringIO(text),
        sep=";",
        decimal="," if commas else ".",
        skip_blank_lines=False,
        low_memory=False,
    )
    return frame.set_axis(names, axis=1)


def encode_row(row: Mapping[str, Any]) -> bytes:
    """Return a row of features as the bytes of an example. A missing value is None."""
    return _JSON.encode(row).encode()


def sources(inputs: Iterable[bytes]) -> list[Photo]:
    """Return the column `photo` of an `ImageSet` whose rows hold these inputs."""
    return [Photo(f"row {number}", data) for number, data in enumerate(inputs, 1)]


def scan_rows(rows: pd.DataFrame) -> list[Scan]:
    """Hash each row's input, and give it an identity of its own.

    Two applicants may well give the same answers, so equal inputs are not duplicates. They are
    numbered in the order of their labels, so that the order of the rows changes nothing.
    """
    scans: dict[int, Scan] = {}
    seen: Counter[str] = Counter()
    ordered = rows.reset_index(drop=True).sort_values(["group", "label", "subject", "stratum"])
    for index, source in ordered.photo.items():
        data = source.read()
        sha256 = hashlib.sha256(data).hexdigest()
        seen[sha256] += 1
        identity = hashlib.sha256(f"{sha256} {seen[sha256]}".encode()).hexdigest()
        scans[index] = Scan("", sha256, identity) if data.strip() else Scan(BLANK)
    return [scans[index] for index in range(len(rows))]
