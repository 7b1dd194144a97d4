"""Inputs that a table holds itself: a text in one of its columns, or a row of features.

Each is kept as bytes, as a photo is, so that examples, hashes and the cache work alike for all.
"""

import hashlib
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from auditor.data.images import Photo, Scan
from auditor.data.tables import Table
from auditor.nouns import IMAGE, TEXT, Noun
from auditor.text import name_key

BLANK = "blank"  # the reason for leaving out a row whose text is blank


class InputForm(NamedTuple):
    """The form in which a model takes its inputs."""

    noun: Noun = IMAGE
    columns: Sequence[str] | None = None
    """The columns of a table that it reads. None stands for all that have no other role."""


IMAGE_FILES = InputForm()


def read_inputs(
    table: Table, form: InputForm, text_column: str, other_roles: Collection[str]
) -> list[Photo]:
    """Return each row's input: its text in UTF-8, or its features as a JSON object."""
    if form.noun == TEXT:
        texts = table.cells[table.column(text_column)]
        return sources(text.encode(errors="replace") for text in texts)
    taken = set(map(name_key, other_roles))
    names = form.columns or [column for column in table.cells if name_key(column) not in taken]
    features = typed_columns(table, names).astype(object)
    return sources(map(encode_row, features.where(features.notna(), None).to_dict("records")))


def typed_columns(table: Table, names: Sequence[str]) -> pd.DataFrame:
    """Return columns under these names, with their own types or else those that pandas infers."""
    columns = [table.column(name) for name in names]
    if table.typed is not None and set(columns) <= set(table.typed):
        return table.typed[columns].set_axis(names, axis=1)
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
    return json.dumps(row, default=str).encode()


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
