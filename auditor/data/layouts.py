"""Read a folder of photos, or the layout of a well-known data set, as a table."""

import os
import re
from pathlib import Path

import pandas as pd

from auditor.config.base import InMemory
from auditor.data import in_memory
from auditor.data.tables import Table, check_size, read_table
from auditor.errors import InputError
from auditor.text import read_text

SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"}
DOCUMENT_SUFFIXES = (
    ".txt",
    ".md",
    ".csv",
    ".tsv",
    ".json",
    ".xml",
    ".xmp",
    ".xlsx",
    ".toml",
    ".yaml",
    ".jsonl",
    ".parquet",
)
# The table that Hugging Face and Roboflow put beside the photos.
METADATA_FILES = ("metadata.jsonl", "metadata.csv", "metadata.parquet", "_classes.csv")

UTKFACE_NAME = re.compile(r"(\d{1,3})_([01]?)_(?:([0-4]?)_)?\d{15,}")
UTKFACE_GENDERS = {"0": "Male", "1": "Female"}
UTKFACE_RACES = {"0": "White", "1": "Black", "2": "Asian", "3": "Indian", "4": "Others"}


def read_listing(path: Path | InMemory, file_column: str | None, folder_column: str) -> Table:
    """Return the table of the photos at `path`, whatever its layout.

    The names of a folder's subfolders become the column `folder_column`.
    """
    if isinstance(path, InMemory):
        return in_memory.read_in_memory(path, file_column, folder_column)
    if path.is_dir():
        if table := _read_metadata(path, file_column, folder_column):
            return table
        files = list_files(path)
        matches = [UTKFACE_NAME.match(file.rpartition("/")[2]) for file in files]
        if sum(map(bool, matches)) > 0.9 * len(files) and not _sorted_by_hand(files):
            return _read_utkface(path, files, matches)
        return _read_subfolders(path, files, folder_column)
    if path.suffix.lower() == ".txt" and (celeba := _read_celeba(path)):
        return celeba
    table = read_table(path, file_column)
    for column in table.cells:
        if column.lower().startswith("fitzpatrick"):  # -1 is Fitzpatrick17k's "unknown"
            table.cells[column] = table.cells[column].replace(["-1", "-1.0"], "")
    return table


def _read_metadata(folder: Path, file_column: str | None, folder_column: str) -> Table | None:
    """Return the folder's own table, or those of its splits combined. None if it has neither."""
    at_top = [folder / name for name in METADATA_FILES if (folder / name).is_file()]
    paths = at_top[:1] or sorted(p for name in METADATA_FILES for p in folder.glob(f"*/{name}"))
    if not paths:
        return None
    tables = [read_table(path, file_column) for path in paths]
    files = [
        (path.parent.relative_to(folder) / file).as_posix()
        for path, table in zip(paths, tables, strict=True)
        for file in table.files
    ]
    cells = pd.concat([table.cells for table in tables], ignore_index=True).fillna("")
    combined = Table(folder, files, cells, decimal_comma=tables[0].decimal_comma)
    if folder_column and not combined.find(folder_column) and at_top:
        if all("/" in file for file in files):
            cells[folder_column] = [file.partition("/")[0] for file in files]
        elif any(is_visible(subfolder.name) for subfolder in folder.glob("*/")):
            return None  # the subfolders are the groups, and the table is about something else
    return combined


def is_visible(name: str) -> bool:
    """Return whether a file or folder is neither hidden nor made by the operating system."""
    return not name.startswith((".", "~$")) and name.lower() not in SYSTEM_FILES


def list_files(folder: Path) -> list[str]:
    """Return the sorted relative paths of the files under `folder` that could be photos."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.")

    files: list[str] = []
    seen = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        real = os.path.realpath(parent)
        folders[:] = [] if real in seen else sorted(filter(is_visible, folders))  # links may loop
        seen.add(real)
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        files += [
            prefix + n for n in names if is_visible(n) and not n.lower().endswith(DOCUMENT_SUFFIXES)
        ]
    check_size(folder, len(files))
    return sorted(files)


def _sorted_by_hand(files: list[str]) -> bool:
    """Return whether the files are in folders other than those that UTKFace comes in."""
    folders = {file.partition("/")[0].lower() for file in files if "/" in file}
    return any(not re.fullmatch(r"utkface.*|part\d|crop_part\d", name) for name in folders)


def _read_subfolders(path: Path, files: list[str], column: str) -> Table:
    """Return a table in which the first level of folders is `column`, and the second is people."""
    parts = [[*file.split("/")[:-1], "", ""] for file in files]
    cells = pd.DataFrame({column: [part[0] for part in parts]}, dtype=object)
    if any(part[1] for part in parts) and column != "subject":  # group/person/photo
        cells["subject"] = [part[1] for part in parts]
    # An empty subfolder is still a group, and an audit without it must not pass.
    empty = {p.name for p in path.iterdir() if p.is_dir() and is_visible(p.name)} - {*cells[column]}
    if empty:
        raise InputError(f"{path / min(empty)} holds no photos. Fill it or remove it.")
    return Table(path, files, cells)


def _read_utkface(path: Path, files: list[str], matches: list[re.Match[str] | None]) -> Table:
    """Return a table of the age, gender and race that UTKFace's file names encode."""
    fields = [match.groups("") if match else ("", "", "") for match in matches]
    rows = [(age, UTKFACE_GENDERS.get(g, ""), UTKFACE_RACES.get(r, "")) for age, g, r in fields]
    return Table(path, files, pd.DataFrame(rows, columns=["age", "gender", "race"], dtype=object))


def _read_celeba(path: Path) -> Table | None:
    """Return CelebA's list of attributes as a table, or None if the file is something else."""
    lines = [line.split() for line in read_text(path).splitlines() if line.strip()]
    if len(lines) < 3 or len(lines[0]) != 1 or not lines[0][0].isdigit():
        return None
    header, rows = lines[1], lines[2:]
    check_size(path, len(rows))
    for number, row in enumerate(rows, 3):
        if len(row) != len(header) + 1:
            raise InputError(f"{path}, row {number}, does not have {len(header)} attributes.")
    files = [row[0] for row in rows]
    cells = pd.DataFrame([row[1:] for row in rows], columns=header, dtype=object)
    cells = cells.replace({"1": "yes", "-1": "no"})
    identities = path.with_name("identity_CelebA.txt")
    if identities.exists():
        words = read_text(identities).split()
        people = dict(zip(words[::2], words[1::2], strict=False))
        cells["identity"] = [people.get(file, "") for file in files]
    return Table(path, files, cells)
