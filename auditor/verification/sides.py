"""Finds the columns of a table of pairs, which come in twos such as "id1" and "id2"."""

import re
from collections.abc import Sequence

import pandas as pd

from auditor.data.tables import Table
from auditor.errors import InputError
from auditor.text import label_key, name_key

PEOPLE = ("id", "person", "subject", "identity", "person id", "subject id")
PHOTOS = ("p", "file", "image", "img", "photo", "path")
FIRST_SIDE = re.compile(r"(.*?) ?1|(.*) a")


def shared_columns(table: Table) -> dict[str, tuple[str, str]]:
    """Return each two columns that end in 1 and 2, or in _a and _b, by the name that they share."""
    found = {}
    for column in table.cells:
        if match := FIRST_SIDE.fullmatch(key := name_key(column)):
            other = table.find(key[:-1] + ("2" if key.endswith("1") else "b"))
            if other:
                found[match[1] or match[2]] = column, other
    return found


def find_sides(table: Table, names: Sequence[str]) -> tuple[str, str] | None:
    """Return the two columns of the first of these names that the table has."""
    columns = shared_columns(table)
    return next((columns[name_key(name)] for name in names if name_key(name) in columns), None)


def person_ids(
    table: Table, photos: Sequence[pd.Series] = (), name: str | None = None
) -> list[pd.Series]:
    """Return the person on each side: from two columns, or else from the photos' folders."""
    if columns := find_sides(table, [name] if name else PEOPLE):
        cells = [table.cells[column].astype(object) for column in columns]
        ids = [side.map({cell: label_key(cell) for cell in side.unique()}) for side in cells]
    elif photos and not name:
        ids = [side.str.replace(r"(^|[\\/])[^\\/]*$", "", regex=True) for side in photos]
    else:
        ids = []
    if not ids or any((side == "").any() for side in ids):
        raise InputError(
            f"{table.path} must name both people in every pair, in columns such as "
            f'"{name or "id"}1" and "{name or "id"}2". Pairs that share a person are not '
            "independent, so no interval can be given without them."
        )
    return ids
