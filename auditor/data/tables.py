"""The one table reader: CSV, TSV, spreadsheets and parquet become columns of tidy text."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from auditor.errors import InputError, nearest, quoted
from auditor.text import fold, read_text, tidy

MAX_ROWS = 1_000_000
MAX_BYTES = 2_000_000_000
HEADER_SEARCH = 50  # rows of titles and notes allowed above the header
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
FILE_COLUMNS = (
    *("file", "filename", "file name", "filepath", "file path", "path", "image path"),
    *("image", "image file", "image name", "image id", "img", "img path", "photo", "md5hash"),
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

    def find(self, name: str) -> str | None:
        found = [column for column in self.cells if fold(column) == fold(name)]
        if len(found) > 1:
            raise InputError(f'{self.path} has {len(found)} columns named "{name}". Rename one.')
        return found[0] if found else None

    def labels(self, name: str) -> pd.Series:
        """A column with one spelling for each value, and "" where it is unknown."""
        column = self.find(name)
        if column is None:
            hint = nearest(name, self.cells.columns)
            raise InputError(f'{self.path} has no column "{name}". {hint}')
        counts = Counter(self.cells[column].tolist())
        spelling = dict.fromkeys(UNKNOWN, "")
        keys = {value: label_key(value) for value in counts}
        for value in sorted(counts, key=lambda value: (-counts[value], value)):
            spelling.setdefault(keys[value], _whole(tidy(value)))
        return self.cells[column].map({v: spelling[key] for v, key in keys.items()}).astype(object)


def label_key(value: str) -> str:
    return _whole(fold(value))


def _whole(value: str) -> str:
    # A column of integers with a blank in it comes out of pandas as 1.0, 2.0, ...
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", value)


def read_table(path: Path, file_column: str | None = None) -> Table:
    names = (fold(file_column),) if file_column else FILE_COLUMNS
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES / 1e9:.0f} GB for a table.")
    if path.suffix.lower() == ".parquet":
        return _parquet(path, names)
    rows = _sheet(path, names) if path.suffix.lower() in SPREADSHEETS else _delimited(path, names)
    start = _header_row(rows, names)
    if start is None:
        raise _no_file_column(path, next((row for row in rows if sum(map(bool, row)) > 1), []))
    header = [tidy(cell) for cell in rows[start]]
    width = max(i for i, cell in enumerate(header) if cell) + 1
    body = []
    for number, row in enumerate(rows[start + 1 :], start + 2):
        if "".join(row[len(header) :]).strip():
            raise InputError(
                f"{path}, row {number}, has more cells than the header. "
                "Put quotes around a value that holds the separator."
            )
        if "".join(row).strip() and row != rows[start]:  # joined files repeat their header
            body.append(row[:width] + [""] * (width - len(row)))
    cells = pd.DataFrame(body, columns=header[:width], dtype=object)
    return _table(path, cells.loc[:, [bool(name) for name in header[:width]]], names)


def check_size(path: Path, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{path} lists more than the limit of {MAX_ROWS:,} photos.")
    if not rows:
        raise InputError(f"{path} lists no photos.")


def _table(path: Path, cells: pd.DataFrame, names: Sequence[str]) -> Table:
    check_size(path, len(cells))
    table = Table(path, [], cells)
    column = next(filter(None, map(table.find, names)), None)
    if column is None:
        raise _no_file_column(path, cells.columns)
    files = [name.strip().replace("\\", "/") for name in cells[column].tolist()]
    return Table(path, files, cells.drop(columns=column))


def _no_file_column(path: Path, header: Iterable[str]) -> InputError:
    return InputError(
        f"{path} has no column of file names in its header ({quoted(header):.300}). "
        'Call that column "file", or name it with the setting `file`.'
    )


def _header_row(rows: Sequence[Sequence[str]], names: Sequence[str]) -> int | None:
    found = [i for i, row in enumerate(rows[:HEADER_SEARCH]) if set(map(fold, row)) & set(names)]
    # A note above the table may say "File" too; the header is the fuller row.
    return max(found, key=lambda i: sum(map(bool, rows[i])), default=None)


def _delimited(path: Path, names: Sequence[str]) -> list[list[str]]:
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
        return start is not None, len(rows[start or 0]) if rows else 0

    # Strict, because an unclosed quote would otherwise swallow the rows below it.
    return parse(max(",;\t|", key=header_width), MAX_ROWS + HEADER_SEARCH + 1, strict=True)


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
    rows = [[c if isinstance(c, str) else _whole(str(c)) for c in row] for row in grid]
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
        if pa.types.is_struct(column.type) and "bytes" in column.type.names:
            embedded = [(value or {}).get("bytes") for value in values]
            values = [(v or {}).get("path") or f"row {i + 1}" for i, v in enumerate(values)]
        elif "names" in features.get(name, {}):
            classes = dict(enumerate(features[name]["names"]))
            values = [classes.get(value) for value in values]
        columns[name] = ["" if value is None else str(value) for value in values]
    table = _table(path, pd.DataFrame(columns, dtype=object), names)
    table.embedded = embedded
    return table
