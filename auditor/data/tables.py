"""The one table reader: CSV, TSV, spreadsheets and parquet become columns of tidy text."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from auditor.data import exports
from auditor.errors import InputError, nearest, quoted
from auditor.text import label_key, name_key, read_text, tidy, whole_number

MAX_ROWS = 1_000_000
MAX_BYTES = 2_000_000_000
HEADER_SEARCH = 50  # rows of titles and notes allowed above the header
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
FILE_COLUMNS = (
    *("file", "filename", "file name", "filepath", "file path", "path", "image path"),
    *("image", "image file", "image name", "image id", "img", "img path", "photo", "md5hash"),
)
IMAGE_NAME = re.compile(
    r"\.(jpe?g|png|webp|tiff?|bmp|gif|avif|p[gpb]m|jp2|hei[cf])$", re.IGNORECASE
)
# "NA" and "none" are not here: they name real groups, such as North America or no glasses.
UNKNOWN = {"", "unknown", "n/a", "#n/a", "nan", "null", "?", "-"}


@dataclass
class Table:
    """One row a photo. Every cell is text, and a blank is ""."""

    path: Path
    files: list[str]
    cells: pd.DataFrame
    embedded: list[bytes | None] | None = None
    """The images themselves, where a parquet file holds them."""
    decimal_comma: bool = False
    """Whether it is separated by semicolons, as where decimals take a comma."""
    decoded: bool = False
    """Whether its images were handed over in memory, so their files' format may be unknown."""

    def find(self, name: str) -> str | None:
        found = [column for column in self.cells if name_key(column) == name_key(name)]
        if len(found) > 1:
            raise InputError(f'{self.path} has {len(found)} columns named "{name}". Rename one.')
        return found[0] if found else None

    def column(self, name: str) -> str:
        if (column := self.find(name)) is None:
            hint = nearest(name, self.cells.columns)
            raise InputError(f'{self.path} has no column "{name}". {hint}')
        return column

    def labels(self, name: str) -> pd.Series:
        """A column with one spelling for each value, and "" where it is unknown."""
        column = self.column(name)
        counts = Counter(self.cells[column].tolist())
        spelling = dict.fromkeys(UNKNOWN, "")
        keys = {value: label_key(value) for value in counts}
        for value in sorted(counts, key=lambda value: (-counts[value], value)):
            spelling.setdefault(keys[value], whole_number(tidy(value)))
        return self.cells[column].map({v: spelling[key] for v, key in keys.items()}).astype(object)


def read_table(path: Path, file_column: str | None = None) -> Table:
    names, suffix = _file_headers(file_column), path.suffix.lower()
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES / 1e9:.0f} GB for a table.")
    if suffix == ".parquet":
        return _parquet(path, names)
    if suffix in exports.SUFFIXES:
        return _table(path, exports.read(path), names)
    rows, delimiter = (
        (_sheet(path, names), "") if suffix in SPREADSHEETS else _delimited(path, names)
    )
    start = _header_row(rows, names)
    if start is None:
        raise _no_file_column(path, next((row for row in rows if sum(map(bool, row)) > 1), []))
    if start < 0:
        if sum(map(bool, rows[0])) > 2:
            raise InputError(f"{path} has no header. Add a first row that names its columns.")
        rows, start = [["file", "label"][: len(rows[0])], *rows], 0
    header = [tidy(cell) for cell in rows[start]]
    body = []
    for number, row in enumerate(rows[start + 1 :], start + 2):
        if "".join(row[len(header) :]).strip():
            raise InputError(
                f"{path}, row {number}, has more cells than the header. "
                "Put quotes around a value that holds the separator."
            )
        # Joined files repeat their header, and pasted ones keep their Markdown fence.
        if "".join(row).strip().strip("`") and row != rows[start]:
            body.append(row[: len(header)] + [""] * (len(header) - len(row)))
    table = _table(path, pd.DataFrame(body, columns=header, dtype=object), names)
    table.decimal_comma = delimiter == ";"
    return table


def joined(table: Table, other: Table) -> Table:
    """`table`, with the columns that only `other` has. Names match with or without a suffix."""
    own, keys = ([IMAGE_NAME.sub("", file) for file in each.files] for each in (table, other))
    columns = other.cells.set_axis(keys).loc[:, [not table.find(c) for c in other.cells]]
    if columns.index.has_duplicates:
        twice = columns.index[columns.index.duplicated()][0]
        raise InputError(
            f'{other.path} lists "{twice}" twice, so it cannot be joined. Keep one row.'
        )
    if not columns.index.isin(own).any():
        raise InputError(
            f'{other.path} and {table.path} share no file name, such as "{other.files[0]}" or '
            f'"{table.files[0]}". Write the names alike in both.'
        )
    added = columns.reindex(own, fill_value="").reset_index(drop=True)
    return replace(table, cells=pd.concat([table.cells, added], axis=1))


def check_size(path: Path, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{path} lists more than the limit of {MAX_ROWS:,} photos.")
    if not rows:
        raise InputError(f"{path} lists no photos.")


def table_of(name: Path, cells: pd.DataFrame, file_column: str | None) -> Table:
    """From columns of text that are already in memory."""
    return _table(name, cells, _file_headers(file_column))


def _file_headers(file_column: str | None) -> Sequence[str]:
    return (name_key(file_column),) if file_column else FILE_COLUMNS


def _table(path: Path, cells: pd.DataFrame, names: Sequence[str]) -> Table:
    check_size(path, len(cells))
    table, header = Table(path, [], cells), [*cells.columns]
    if column := next(filter(None, map(table.find, names)), None):
        places = [header.index(column)]
    else:  # under any other header, or none, the names themselves show which column it is
        sample = cells.head(HEADER_SEARCH).T.to_numpy().tolist() if names == FILE_COLUMNS else []
        places = [i for i, values in enumerate(sample) if _count_images(values) > len(values) / 2]
    if len(places) != 1:
        raise _no_file_column(path, header)
    files = [name.strip().replace("\\", "/") for name in cells.iloc[:, places[0]].tolist()]
    return Table(
        path, files, cells.iloc[:, [i for i, n in enumerate(header) if n and i != places[0]]]
    )


def _count_images(cells: Iterable[str]) -> int:
    return sum(bool(IMAGE_NAME.search(cell.strip())) for cell in cells)


def _no_file_column(path: Path, header: Iterable[str]) -> InputError:
    return InputError(
        f"{path} has no column of file names in its header ({quoted(header):.300}). "
        'Call that column "file", or name it with the setting `file`.'
    )


def _header_row(rows: Sequence[Sequence[str]], names: Sequence[str]) -> int | None:
    """-1 where the file names start in the very first row."""
    top = rows[:HEADER_SEARCH]
    found = [i for i, row in enumerate(top) if set(map(name_key, row)) & set(names)]
    if found or names != FILE_COLUMNS:
        # A note above the table may say "File" too; the header is the fuller row.
        return max(found, key=lambda i: sum(map(bool, rows[i])), default=None)
    first = next((i for i, row in enumerate(top) if _count_images(row)), None)
    return None if first is None else max((i for i in range(first) if any(top[i])), default=-1)


def _delimited(path: Path, names: Sequence[str]) -> tuple[list[list[str]], str]:
    """The rows, and their separator."""
    text = read_text(path)

    def parse(delimiter: str, limit: int, strict: bool = False) -> list[list[str]]:
        lines = io.StringIO(text, newline=None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        try:
            return list(islice(reader, limit))
        except csv.Error as error:
            raise InputError(
                f"{path}, line {reader.line_num}: {error}. Look for an unclosed quote."
            ) from None

    def header_width(delimiter: str) -> tuple[bool, int]:
        rows = parse(delimiter, HEADER_SEARCH)
        start = _header_row(rows, names)
        return start is not None, len(rows[max(start or 0, 0)]) if rows else 0

    delimiter = max(",;\t|", key=header_width)
    if not header_width(delimiter)[0] and header_width(" ")[0]:  # lists of "photo.jpg 3"
        delimiter = " "
    # Strict, because an unclosed quote would otherwise swallow the rows below it.
    return parse(delimiter, MAX_ROWS + HEADER_SEARCH + 1, strict=True), delimiter


def _sheet(path: Path, names: Sequence[str]) -> list[list[str]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = {
                name: _cells(book.get_sheet_by_name(name, load_merged_cells=path.suffix != ".ods"))
                for name in book.sheet_names
            }
    except CalamineError as error:
        raise InputError(f"{path} is not a spreadsheet that can be read: {error}") from None
    tables = [name for name, rows in sheets.items() if _header_row(rows, names) is not None]
    if len(tables) > 1:
        raise InputError(f"{path} lists photos on several sheets: {quoted(tables)}. Keep one.")
    return sheets[(tables or list(sheets))[0]]


def _cells(sheet: Any) -> list[list[str]]:
    grid = sheet.to_python(skip_empty_area=False)
    rows = [[c if isinstance(c, str) else whole_number(str(c)) for c in row] for row in grid]
    # A label merged down a column is stored in its top cell only, and means all of its rows.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _parquet(path: Path, names: Sequence[str]) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        data = pq.read_table(path)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a parquet file that can be read: {error}") from None
    # Hugging Face stores classes as integers, and their names in the schema.
    metadata = json.loads((data.schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    columns, embedded = {}, None
    for name, column in zip(data.column_names, data.columns, strict=True):
        values = column.to_pylist()
        if pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0:
            embedded = [(value or {}).get("bytes") for value in values]
            values = [(v or {}).get("path") or f"row {i + 1}" for i, v in enumerate(values)]
        elif "names" in features.get(name, {}):
            classes = dict(enumerate(features[name]["names"]))
            values = [classes.get(value) for value in values]
        columns[name] = list(map(exports.as_cell, values))
    table = _table(path, pd.DataFrame(columns, dtype=object), names)
    table.embedded = embedded
    return table
