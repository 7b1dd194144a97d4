"""Reads the lists of pairs that come with LFW, RFW and BFW, and finds their photos."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import pandas as pd

from auditor.data.image_sets import ImageSet
from auditor.data.people import PATH
from auditor.data.tables import MAX_BYTES, Table, read_rows
from auditor.errors import InputError
from auditor.nouns import ROW
from auditor.text import name_key, read_text
from auditor.verification.sides import PEOPLE, PHOTOS, find_sides, person_ids, shared_columns

COLUMNS = ["photo_1", "person_1", "photo_2", "person_2"]
LFW_LINE = re.compile(r"(\S+)\s+(\d+)\s+(?:(\S+)\s+)?(\d+)")
LFW_HEADER = re.compile(r"\d+(\s+\d+)?")


def apply_pair_lists(data: ImageSet, paths: Sequence[Path]) -> pd.DataFrame:
    """Keep the listed photos, with the lists' people. Return each pair as two labels of rows."""
    pairs = pd.concat([_read_list(path) for path in paths], ignore_index=True)
    photos = pd.concat([pairs.photo_1, pairs.photo_2], ignore_index=True)
    rows = photos.map(_find_rows(photos.unique(), data))
    people = pd.concat([pairs.person_1, pairs.person_2], ignore_index=True).groupby(rows)
    if (people.nunique() > 1).any():
        file = data.rows.file[people.nunique().idxmax()]
        raise InputError(f'The list of pairs gives "{file}" to two different people.')
    data.rows = data.rows.loc[people.first().index].assign(subject=people.first().astype(object))
    data.subject = PATH
    ends = pd.DataFrame(rows.to_numpy().reshape(2, -1).T, columns=["first", "second"])
    return ends[ends["first"] != ends["second"]]


def photos_in_pairs(path: Path) -> pd.DataFrame:
    """Return a table of photos from a table of pairs that also describes them, as BFW's does."""
    table = read_rows(path, [f"{PHOTOS[0]}1"], ROW)
    files = _photo_columns(table)
    sides = [
        pd.DataFrame(
            {name: table.cells[pair[side]] for name, pair in shared_columns(table).items()}
        )
        .drop(columns=[*PHOTOS, *PEOPLE], errors="ignore")
        .assign(file=table.cells[files[side]])
        for side in (0, 1)
    ]
    return pd.concat(sides).astype(object).drop_duplicates("file", ignore_index=True)


def _read_list(path: Path) -> pd.DataFrame:
    if path.suffix.lower() == ".txt" and path.stat().st_size <= MAX_BYTES:
        return _read_lfw(path)
    table = read_rows(path, [f"{PHOTOS[0]}1"], ROW)
    photos = [table.cells[column].astype(object) for column in _photo_columns(table)]
    people = person_ids(table, photos)
    return pd.DataFrame(
        dict(zip(COLUMNS, (photos[0], people[0], photos[1], people[1]), strict=True))
    )


def _photo_columns(table: Table) -> tuple[str, str]:
    if columns := find_sides(table, PHOTOS):
        return columns
    raise InputError(f'{table.path} needs the two photos of each pair, in columns "p1" and "p2".')


def _read_lfw(path: Path) -> pd.DataFrame:
    pairs = []
    for number, line in enumerate(map(str.strip, read_text(path).splitlines()), 1):
        if match := LFW_LINE.fullmatch(line):
            a, i, b, j = match[1], int(match[2]), match[3] or match[1], int(match[4])
            pairs.append((f"{a}_{i:04d}", a, f"{b}_{j:04d}", b))
        elif line and (pairs or not LFW_HEADER.fullmatch(line)):
            raise InputError(
                f"Line {number} of {path} is no pair. Give a name and two numbers for one person, "
                "or a name, a number, a name and a number for two."
            )
    if not pairs:
        raise InputError(f"{path} lists no pairs.")
    return pd.DataFrame(pairs, columns=COLUMNS, dtype=object)


def _find_rows(photos: Sequence[str], data: ImageSet) -> dict[str, int]:
    """Find each photo's row by the end of its path, with or without the file's suffix."""
    rows: dict[str, set[int]] = {}
    for row, file in data.rows.file.items():
        path = PurePosixPath(_key(file))
        for name in (path.stem, *("/".join(path.parts[i:]) for i in range(len(path.parts)))):
            rows.setdefault(name, set()).add(row)
    found = {}
    for photo in photos:
        if len(candidates := rows.get(_key(photo), set())) != 1:
            problem = "more than one photo fits" if candidates else "no photo fits"
            raise InputError(
                f'The list of pairs names "{photo}", which {problem} in {data.origin}.'
            )
        [found[photo]] = candidates
    return found


def _key(path: str) -> str:
    return name_key(path.replace("\\", "/")).removeprefix("./")
