"""From the names in a table to the files on disk."""

import os
import unicodedata
from functools import cache
from pathlib import Path

from auditor.data.images import Photo
from auditor.data.layouts import is_visible
from auditor.data.tables import Table
from auditor.errors import InputError, quoted


def locate(table: Table, images: Path | None = None) -> list[Photo]:
    """One photo a row. A file that is not found keeps its place, and is disclosed later."""
    if table.embedded and any(table.embedded):
        rows = zip(table.files, table.embedded, strict=True)
        return [Photo(f"{table.path}/{name}", data or b"") for name, data in rows]

    @cache
    def listing(folder: str) -> set[str]:
        try:
            return set(os.listdir(folder))  # noqa: PTH208
        except (OSError, ValueError):
            return set()

    @cache
    def loosely(folder: str) -> dict[str, str | None]:
        # Windows and macOS ignore case and accent form, and some tables leave off the suffix.
        loose: dict[str, str | None] = {}
        for name in listing(folder):
            for key in {_key(name), _key(name.rpartition(".")[0] or name)}:
                loose[key] = None if key in loose else name  # ambiguous: match neither
        return loose | {name: name for name in listing(folder)}

    def find(root: Path, file: str) -> str | None:
        folder, _, name = os.path.join(root, file).rpartition("/")  # noqa: PTH118
        found = name if name in listing(folder) else loosely(folder).get(_key(name))
        return found and f"{folder}/{found}"

    sample = table.files[:: max(1, len(table.files) // 200)]

    def holds_photos(root: Path) -> bool:
        return any(find(root, file) for file in sample)

    root = images or (table.path if table.path.is_dir() else table.path.parent)
    if not holds_photos(root):
        roots = [] if images else list(filter(holds_photos, _folders_near(root)))
        if len(roots) != 1:
            found = f"are in several folders ({quoted(roots)})" if roots else f"are not in {root}"
            raise InputError(
                f'The photos that {table.path} lists, such as "{sample[0]}", {found}. '
                "Set `images` to the folder that their names start from."
            )
        root = roots[0]
    return [Photo(find(root, file) or f"{root}/{file}") for file in table.files]


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _folders_near(root: Path) -> list[Path]:
    # CelebA keeps its labels in Anno/ and its photos in Img/img_align_celeba/.
    base = root.parent if root.name == "Anno" else root
    folders = [*base.glob("*/"), *base.glob("*/*/")]
    return sorted(f for f in folders if all(map(is_visible, f.relative_to(base).parts)))
