"""Locking and flushing a folder, which POSIX systems and Windows do differently."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

if sys.platform == "win32":

    @contextmanager
    def locked(folder: Path) -> Iterator[None]:
        """Create the folder if it is missing, and keep other writers out of it."""
        from filelock import FileLock

        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            yield

    def sync_folder(folder: Path) -> None:
        """Do nothing, since Windows cannot open a folder to flush it."""

else:
    import fcntl

    @contextmanager
    def locked(folder: Path) -> Iterator[None]:
        """Create the folder if it is missing, and keep other writers out of it.

        The lock is on the folder itself, and is released if the process that holds it dies.
        """
        folder.mkdir(parents=True, exist_ok=True)
        with _open_folder(folder) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield

    def sync_folder(folder: Path) -> None:
        """Flush the folder's list of names to disk, so that it survives a power cut."""
        with _open_folder(folder) as descriptor:
            os.fsync(descriptor)

    @contextmanager
    def _open_folder(folder: Path) -> Iterator[int]:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)
