"""Writes that survive a crash: no file is ever half written, and no earlier file is lost."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from auditor.store.locks import locked
from auditor.store.names import EARLIER, HEAD, STAGING_PREFIX

log = logging.getLogger("auditor")


def write_file(path: Path, data: bytes, private: bool = False) -> None:
    """Write a file and flush it to disk. Only its owner can read a private one."""
    path.touch(0o600 if private else 0o666)
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def staging_folder(folder: Path) -> Iterator[Path]:
    """Yield a temporary folder inside `folder`, whose lock the caller must hold."""
    # A writer that was killed leaves its staging folder behind, perhaps with an annex in it.
    for stale in folder.glob(f"{STAGING_PREFIX}*"):
        shutil.rmtree(stale, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=folder) as path:
        yield Path(path)


def publish(
    folder: Path,
    files: Mapping[str, bytes],
    set_aside: Sequence[str] = (),
    private_prefixes: tuple[str, ...] = (),
) -> list[Path]:
    """Write files into a folder, and return their paths. Concurrent writers take turns.

    The files appear in the order given, and only once all of them are written. Before that,
    whatever `set_aside` names is moved to a subfolder of earlier/. A file whose name starts with
    one of `private_prefixes` can be read only by its owner.
    """
    with locked(folder):
        return replace_files(folder, files, set_aside, private_prefixes)


def replace_files(
    folder: Path,
    files: Mapping[str, bytes],
    set_aside: Sequence[str] = (),
    private_prefixes: tuple[str, ...] = (),
) -> list[Path]:
    """Do what `publish` does, for a caller that already holds the folder's lock."""
    with staging_folder(folder) as staging:
        for name, data in files.items():
            write_file(staging / f"{name}.part", data, name.startswith(private_prefixes))
        _move_to_earlier(folder, set_aside, staging)
        for name in files:
            (staging / f"{name}.part").replace(folder / name)
    return [folder / name for name in files]


def _move_to_earlier(folder: Path, names: Sequence[str], staging: Path) -> None:
    """Move the named files and ledgers to a new subfolder of earlier/.

    All are copied before any is removed, so a kill at any moment leaves one complete set.
    """
    paths = [folder / name for name in dict.fromkeys(names) if (folder / name).exists()]
    paths = [path for path in paths if path.is_file() or (path / HEAD).exists()]
    if not paths:
        return
    copies = staging / EARLIER
    copies.mkdir()
    for path in paths:
        copy = shutil.copytree if path.is_dir() else shutil.copy2
        copy(path, copies / path.name)
    (folder / EARLIER).mkdir(exist_ok=True)
    destination = copies.rename(_dated_subfolder(folder / EARLIER, paths[0].stat().st_mtime))
    for path in paths:  # callers name the record first, so that it is the first to go
        path.rename(staging / f"{path.name}.old")
    log.warning(f"Earlier files in {folder} were moved to {destination}.")


def _dated_subfolder(parent: Path, timestamp: float) -> Path:
    """Return an unused path in `parent` that is named for the given time."""
    name = datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%dT%H%M%S")
    taken = len(list(parent.glob(f"{name}*")))
    return parent / (f"{name}-{taken + 1}" if taken else name)
