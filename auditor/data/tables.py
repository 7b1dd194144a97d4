"""Read a list of inputs and labels from a CSV, TSV, spreadsheet, parquet, JSON or XML file."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from auditor.data import exports, spelling
from auditor.data.regular_csv import read_regular
from auditor.errors import InputError, quoted, suggest_names
from auditor.nouns import IMAGE, ROW, Noun
from auditor.text import name_key, read_text, strip_zero_decimals, tidy

MAX_ROWS = 1_000_000
MAX_BYTES = 2_000_000_000
HEADER_SEARCH = 50  # rows of titles and notes allowed above the header
HEADER_CHARACTERS = 1_000_000  # within which those rows are looked for
NO_HEADER = -1  # the index of the header, where file names start in the very first row
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
FILE_COLUMNS = (
    *("file", "filename", "file name", "filepath", "file path", "path", "image path"),
    *("image", "image file", "image name", "image id", "img", "img path", "photo", "md5hash"),
)
IMAGE_NAME = re.compile(
    r"\.(jpe?g|png|webp|tiff?|bmp|gif|avif|p[gpb]m|jp2|hei[cf])$", re.IGNORECASE
)

Refusal = Callable[[Sequence[str]], InputError]
"""Makes the error for a header that lacks a column which the table must have."""


@dataclass
class Table:
    """A table with one row for each input. Every cell is text, and a blank is ""."""

    path: Path
    files: list[str]
    """Each row's file name, or its number, such as "row 7", if the table names no files."""
    cells: pd.DataFrame
    """Every named column other than that of the file names."""
    embedded: list[bytes | None] | None = None
    """The images themselves, if a parquet file or data in memory holds them."""
    decimal_comma: bool = False
    """Whether the file is separated by semicolons, which suggests that its decimals take a
    comma."""
    decoded: bool = False
    """Whether the images were given in memory, so that their original format may be unknown."""
    noun: Noun = IMAGE
    """What the rows stand for. Only images are kept in files of their own."""
    typed: pd.DataFrame | None = None
    """The cells with their own types, where a parquet file or a DataFrame of rows gives them."""

    def find(self, name: str) -> str | None:
        """Return the column with this name in any case or spacing, or None if there is none."""
        matches = [column for column in self.cells if name_key(column) == name_key(name)]
        if len(matches) > 1:
            raise InputError(f'{self.path} has {len(matches)} columns named "{name}". Rename one.')
        return matches[0] if matches else None

    def column(self, name: str) -> str:
        """Return the column with this name, or raise InputError if there is none."""
        if (column := self.find(name)) is None:
            raise _no_column(self.path, name, self.cells.columns)
        return column

    def unambiguous_columns(self) -> list[str]:
        """Return the columns whose names no other column shares, in any spelling."""
        counts = Counter(map(name_key, self.cells))
        return [column for column in self.cells if counts[name_key(column)] == 1]

    def labels(self, name: str) -> pd.Series:
        """Return a column with each value in its commonest spelling, and "" where it is unknown."""
        return pd.Series(self.categories(name), self.cells.index).astype(object)

    def categories(self, name: str) -> pd.Categorical:
        """Return the same as `labels`, with each distinct value stored once."""
        return spelling.unify(self.cells[self.column(name)])


def read_table(path: Path, file_column: str | None = None) -> Table:
    """Return the table of photos in a file of any supported format, which its suffix names."""
    file_headers = _file_headers(file_column)
    table = _read_cells(path, file_headers, lambda header: _no_file_column(path, header), IMAGE)
    return _split_off_files(table, file_headers)


def read_rows(path: Path, columns: Sequence[str], noun: Noun) -> Table:
    """Return a table that names no files. Its header is the row with the most of `columns`."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the table that holds the {noun.plural}.")
    headers = tuple(map(name_key, columns))
    return number_rows(
        _read_cells(path, headers, lambda header: _no_column(path, columns[0], header), noun)
    )


def number_rows(table: Table) -> Table:
    """Return the table with its rows named by their numbers, and without its unnamed columns."""
    check_size(table.path, len(table.cells), table.noun)
    files = [f"row {number}" for number in range(1, len(table.cells) + 1)]
    return replace(table, files=files, cells=table.cells.loc[:, table.cells.columns != ""])


def _read_cells(path: Path, headers: Sequence[str], no_header: Refusal, noun: Noun) -> Table:
    """Return all of a file's columns, under the header that has some of the names `headers`."""
    suffix = path.suffix.lower()
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES / 1e9:.0f} GB for a table.")
    if suffix == ".parquet":
        return _read_parquet(path, noun)
    if suffix in exports.SUFFIXES:
        return Table(path, [], exports.read_export(path), noun=noun)
    if suffix in SPREADSHEETS:
        rows, delimiter = _read_spreadsheet(path, headers, noun), ""
    else:
        text = read_text(path)
        delimiter, top = _find_delimiter(path, text, headers)
        start = _header_row(top, headers)
        if (
            noun == ROW
            and start is not None
            and (quick := read_regular(text, delimiter, top, start)) is not None
        ):
            return Table(path, [], quick, decimal_comma=delimiter == ";", noun=noun)
        # Strict, because an unclosed quote would otherwise swallow the rows below it.
        rows = _parse(path, text, delimiter, MAX_ROWS + HEADER_SEARCH + 1, strict=True)
    cells = _cells_under_header(path, rows, headers, no_header)
    return Table(path, [], cells, decimal_comma=delimiter == ";", noun=noun)


def _cells_under_header(
    path: Path, rows: list[list[str]], headers: Sequence[str], no_header: Refusal
) -> pd.DataFrame:
    """Find the header among raw rows, and return the rows below it that hold data."""
    start = _header_row(rows, headers)
    if start is None:
        raise no_header(next((row for row in rows if _count_filled(row) > 1), []))
    if start == NO_HEADER:
        if _count_filled(rows[0]) > 2:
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
    return pd.DataFrame(body, columns=header, dtype=object)


def join_tables(table: Table, other: Table) -> Table:
    """Return `table` with the columns that only `other` has. File names match without suffixes."""
    stems = [IMAGE_NAME.sub("", file) for file in table.files]
    other_stems = [IMAGE_NAME.sub("", file) for file in other.files]
    columns = other.cells.set_axis(other_stems).loc[:, [not table.find(c) for c in other.cells]]
    if columns.index.has_duplicates:
        repeated = columns.index[columns.index.duplicated()][0]
        raise InputError(
            f'{other.path} lists "{repeated}" twice, so it cannot be joined. Keep one row.'
        )
    if not columns.index.isin(stems).any():
        raise InputError(
            f'{other.path} and {table.path} share no file name, such as "{other.files[0]}" or '
            f'"{table.files[0]}". Write the names alike in both.'
        )
    added = columns.reindex(stems, fill_value="").reset_index(drop=True)
    return replace(table, cells=pd.concat([table.cells, added], axis=1))


def check_size(path: Path, rows: int, noun: Noun = IMAGE) -> None:
    """Raise InputError if a table has no rows, or too many."""
    if rows > MAX_ROWS:
        raise InputError(f"{path} lists more than the limit of {MAX_ROWS:,} {noun.plural}.")
    if not rows:
        raise InputError(f"{path} lists no {noun.plural}.")


def table_of(name: Path, cells: pd.DataFrame, file_column: str | None) -> Table:
    """Return a table from columns of text that are already in memory."""
    return _split_off_files(Table(name, [], cells), _file_headers(file_column))


def _file_headers(file_column: str | None) -> Sequence[str]:
    """Return the names that the column of file names may have."""
    return (name_key(file_column),) if file_column else FILE_COLUMNS


def _split_off_files(table: Table, file_headers: Sequence[str]) -> Table:
    """Find the column of file names, and return it with the other named columns as a table."""
    path, cells = table.path, table.cells
    check_size(path, len(cells))
    header = [*cells.columns]
    if column := next(filter(None, map(table.find, file_headers)), None):
        candidates = [header.index(column)]
    elif file_headers == FILE_COLUMNS:
        # Under any other header, or none, the names themselves show which column it is.
        sample = cells.head(HEADER_SEARCH).T.to_numpy().tolist()
        candidates = [i for i, top in enumerate(sample) if _count_images(top) > len(top) / 2]
    else:
        candidates = []
    if len(candidates) != 1:
        raise _no_file_column(path, header)
    [file_index] = candidates
    files = [name.strip().replace("\\", "/") for name in cells.iloc[:, file_index].tolist()]
    other_columns = [i for i, name in enumerate(header) if name and i != file_index]
    return replace(table, files=files, cells=cells.iloc[:, other_columns])


def _count_filled(cells: Iterable[str]) -> int:
    return sum(map(bool, cells))


def _count_images(cells: Iterable[str]) -> int:
    return sum(bool(IMAGE_NAME.search(cell.strip())) for cell in cells)


def _no_column(path: Path, name: str, header: Iterable[str]) -> InputError:
    return InputError(f'{path} has no column "{name}". {suggest_names(name, header)}')


def _no_file_column(path: Path, header: Iterable[str]) -> InputError:
    return InputError(
        f"{path} has no column of file names in its header ({quoted(header):.300}). "
        'Call that column "file", or name it with the setting `file`.'
    )


def _header_row(rows: Sequence[Sequence[str]], file_headers: Sequence[str]) -> int | None:
    """Return the index of the header, `NO_HEADER`, or None if the rows list no photos."""
    top = rows[:HEADER_SEARCH]
    if not file_headers:  # one cell may be blank, as over the index that pandas writes
        fullest = max(map(_count_filled, top), default=0)
        return next(
            (i for i, row in enumerate(top) if _count_filled(row) >= max(fullest - 1, 1)), None
        )
    found = [len(set(map(name_key, row)) & set(file_headers)) for row in top]
    if any(found) or file_headers != FILE_COLUMNS:
        # A note above the table may say "File" too; the header is the fuller row.
        candidates = [i for i, count in enumerate(found) if count]
        return max(candidates, key=lambda i: (found[i], _count_filled(rows[i])), default=None)
    first_photo = next((i for i, row in enumerate(top) if _count_images(row)), None)
    if first_photo is None:
        return None
    return max((i for i in range(first_photo) if any(top[i])), default=NO_HEADER)


def _parse(
    path: Path, text: str, delimiter: str, limit: int, strict: bool = False
) -> list[list[str]]:
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        return list(islice(reader, limit))
    except csv.Error as error:
        raise InputError(
            f"{path}, line {reader.line_num}: {error}. Look for an unclosed quote."
        ) from None


def _find_delimiter(
    path: Path, text: str, file_headers: Sequence[str]
) -> tuple[str, list[list[str]]]:
    """Return the separator that gives a text file the widest header, and its first rows."""
    head = text[:HEADER_CHARACTERS]

    def header_score(delimiter: str) -> tuple[bool, int]:
        """Return whether this separator reveals a header, and how many cells the header has."""
        rows = _parse(path, head, delimiter, HEADER_SEARCH)
        start = _header_row(rows, file_headers)
        index = 0 if start is None or start == NO_HEADER else start
        width = len(rows[index]) if rows else 0
        return start is not None, width

    delimiter = max(",;\t|", key=header_score)
    if not header_score(delimiter)[0] and header_score(" ")[0]:  # lists of "photo.jpg 3"
        delimiter = " "
    return delimiter, _parse(path, head, delimiter, HEADER_SEARCH)


def _read_spreadsheet(path: Path, file_headers: Sequence[str], noun: Noun) -> list[list[str]]:
    """Return the rows of the one sheet that lists the inputs."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = {
                name: _sheet_rows(
                    book.get_sheet_by_name(name, load_merged_cells=path.suffix != ".ods")
                )
                for name in book.sheet_names
            }
    except CalamineError as error:
        raise InputError(f"{path} is not a spreadsheet that can be read: {error}") from None
    tables = [name for name, rows in sheets.items() if _header_row(rows, file_headers) is not None]
    if len(tables) > 1:
        raise InputError(
            f"{path} lists {noun.plural} on several sheets: {quoted(tables)}. Keep one."
        )
    return sheets[(tables or list(sheets))[0]]


def _sheet_rows(sheet: Any) -> list[list[str]]:
    grid = sheet.to_python(skip_empty_area=False)
    rows = [[c if isinstance(c, str) else strip_zero_decimals(str(c)) for c in row] for row in grid]
    # A label merged down a column is stored in its top cell only, and means all of its rows.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _read_parquet(path: Path, noun: Noun) -> Table:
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
        plain = pa.types.is_primitive(column.type) or column.type in ("string", "large_string")
        if noun == ROW and plain and not features:
            columns[name] = pd.Series(column.cast(pa.string()), dtype=spelling.TEXT).fillna("")
            continue
        values = column.to_pylist()
        if pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0:
            embedded = [(value or {}).get("bytes") for value in values]
            values = [(v or {}).get("path") or f"row {i + 1}" for i, v in enumerate(values)]
        elif "names" in features.get(name, {}):
            classes = dict(enumerate(features[name]["names"]))
            values = [classes.get(value) for value in values]
        columns[name] = pd.Series(map(exports.as_cell, values), dtype=object)
    cells, typed = pd.DataFrame(columns), None if noun == IMAGE else data.to_pandas()
    return Table(path, [], cells, embedded, noun=noun, typed=typed)
