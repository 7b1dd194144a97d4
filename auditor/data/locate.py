"""Find the files on disk that the names in a table refer to."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from auditor.data.images import Photo
from auditor.data.layouts import is_visible
from auditor.data.tables import Table
from auditor.errors import InputError, quoted

MIN_FOUND_SHARE = 0.9  # with fewer of the files in one folder, the rest may be in its subfolders
ABSOLUTE = re.compile(r"/|\w+:/")  # how an absolute path or a URL starts
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio's


def locate_photos(table: Table, images: Path | None = None) -> list[Photo]:
    """Return a photo for each row. One that is not found is reported as missing by screening."""
    if table.embedded and any(table.embedded):
        rows = zip(table.files, table.embedded, strict=True)
        return [Photo(f"{table.path}/{name}", data or b"") for name, data in rows]
    root = images or (table.path if table.path.is_dir() else table.path.parent)
    names, distinct = table.files, len(set(table.files))
    paths = _find_in(root, _by_folder(names))
    if len(paths) < MIN_FOUND_SHARE * distinct:
        paths |= _find_below(root, names, paths, table.path)
    if not paths and (images is not None or ABSOLUTE.match(names[0])):
        for shorter in _shortened_names(names):
            if len(set(shorter)) == distinct and (paths := _find_in(root, _by_folder(shorter))):
                names = shorter
                break
    if not paths:
        raise InputError(
            f'The photos that {table.path} lists, such as "{names[0]}", are not in {root}. '
            "Set `images` to the folder that holds them. If the files have other names, add a "
            'column "file" with the path of each.'
        )
    return [Photo(paths.get(name) or f"{root}/{name}") for name in names]


def _by_folder(files: Sequence[str]) -> dict[str, dict[str, str]]:
    """Group the table's file names by folder, as {folder: {base name: name in the table}}."""
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    for file in files:
        folder, name = os.path.split(file)
        folders[folder][name] = file
    return folders


def _find_in(root: Path, folders: dict[str, dict[str, str]]) -> dict[str, str]:
    """Return the path of each file that is in its folder under `root`, by its name in the table."""
    paths = {}
    for folder, files in folders.items():
        directory = root / folder
        try:
            present = set(os.listdir(directory))  # noqa: PTH208
        except (OSError, ValueError):
            continue
        by_loose_key = {} if files.keys() <= present else _index_loosely(present)
        for name, file in files.items():
            if match := name if name in present else by_loose_key.get(_loose_key(name)):
                paths[file] = f"{directory}{os.sep}{match}"
    return paths


def _index_loosely(names: Iterable[str]) -> dict[str, str | None]:
    """Index file names by a loose key, which maps to None if two of them share it.

    Windows and macOS ignore case and the form of accents, and some tables leave off the suffix.
    """
    index: dict[str, str | None] = {}
    for name in names:
        for key in {_loose_key(name), _loose_key(name.rpartition(".")[0] or name)}:
            index[key] = None if key in index else name
    return index


def _find_below(
    root: Path, files: Sequence[str], already_found: dict[str, str], table: Path
) -> dict[str, str]:
    """Search the folders up to two levels below `root`, and refuse a name that is in two."""
    folders = _by_folder([file for file in files if not ABSOLUTE.match(file)])
    if not folders:
        return {}
    top_folders = {folder.partition("/")[0] for folder in folders}
    # CelebA keeps its labels in Anno/ and its photos in Img/img_align_celeba/.
    base = root.parent if root.name == "Anno" else root
    paths: dict[str, str] = {}
    for candidate in sorted([*base.glob("*/"), *base.glob("*/*/")]):
        if not all(map(is_visible, candidate.relative_to(base).parts)):
            continue
        if "" not in top_folders and not any(
            entry.name in top_folders for entry in candidate.glob("*/")
        ):
            continue
        here = _find_in(candidate, folders)
        if not already_found.keys().isdisjoint(here):
            continue  # another version of the photos, such as their masks
        if repeated := paths.keys() & here.keys():
            parents = quoted(Path(entry[min(repeated)]).parent for entry in (paths, here))
            raise InputError(
                f'The photos that {table} lists, such as "{min(repeated)}", are in several folders '
                f"({parents}). Set `images` to the folder that their names start from."
            )
        paths |= here
    return paths


def _shortened_names(files: Sequence[str]) -> Iterator[list[str]]:
    """Yield the names with ever fewer leading folders, which may be those of another machine."""
    # Label Studio serves local files as /data/local-files/?d=NAME.
    parts = [unquote(file.rpartition("?d=")[2].partition("?")[0]).split("/") for file in files]
    for start in range(max(map(len, parts))):
        yield ["/".join(path[start:] or path[-1:]) for path in parts]
    yield [UPLOAD_PREFIX.sub("", path[-1]) for path in parts]


def _loose_key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
