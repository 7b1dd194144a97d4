"""Files that must survive a crash, and the manifest of their hashes."""

import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from auditor.errors import InputError
from auditor.record.base import Document, Entry

MANIFEST, HEAD, STAGING = "manifest.json", "head.json", ".writing-"
# A folder in a history: its number, date and kind.
ENTRY = re.compile(r"([0-9]{4,9})-[0-9]{4}-[0-9]{2}-[0-9]{2}-(review|baseline|signature)")


class Link(Entry):
    name: str = Field(pattern=f"^{ENTRY.pattern}$")
    sha256: str
    """Of that entry's manifest."""


class Manifest(Document):
    what: ClassVar[str] = "a manifest"
    format: Literal[1, 2] = 1
    """From format 2 on, it lists an explanation's files too."""
    sha256: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], str]
    previous: Link | None = None
    """In a history, the entry before."""
    signature: Link | None = None
    """Outside one, the audit's last signature."""

    @classmethod
    def of(cls, files: Mapping[str, bytes]) -> Self:
        return cls(format=2, sha256=hashes(files))

    def plus(self, files: Mapping[str, bytes]) -> Self:
        return self.model_copy(update={"sha256": self.sha256 | hashes(files)})

    def dump(self) -> bytes:
        fields = self.model_dump(exclude_defaults=True)
        return json.dumps(fields, indent=1, sort_keys=True).encode()


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def file_sha256(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hashes(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: sha256(data) for name, data in files.items()}


def matches(folder: Path, name: str) -> bool:
    """Whether a file is as its folder's manifest says."""
    try:
        return Manifest.read(folder / MANIFEST).sha256.get(name) == file_sha256(folder / name)
    except (InputError, OSError):
        return False


def history_of(folder: Path) -> Path | None:
    """The history that this folder is an entry of, if it is one."""
    folder = folder.resolve()
    return folder.parent if ENTRY.fullmatch(folder.name) else None


def write(path: Path, data: bytes, private: bool = False) -> None:
    path.touch(0o600 if private else 0o666)
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A place to write in, for the holder of the folder's lock."""
    for stale in folder.glob(f"{STAGING}*"):  # a killed writer's, which may hold an annex
        shutil.rmtree(stale, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=STAGING, dir=folder) as path:
        yield Path(path)


if sys.platform == "win32":

    @contextmanager
    def locked(folder: Path) -> Iterator[None]:
        from filelock import FileLock

        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            yield

    def sync(folder: Path) -> None:
        """Windows cannot open a folder."""

else:
    import fcntl

    @contextmanager
    def locked(folder: Path) -> Iterator[None]:
        """One writer at a time. The lock is on the folder itself, and dies with its holder."""
        folder.mkdir(parents=True, exist_ok=True)
        with _opened(folder) as handle:
            fcntl.flock(handle, fcntl.LOCK_EX)
            yield

    def sync(folder: Path) -> None:
        """Make the names in a folder outlast a power cut."""
        with _opened(folder) as handle:
            os.fsync(handle)

    @contextmanager
    def _opened(folder: Path) -> Iterator[int]:
        handle = os.open(folder, os.O_RDONLY)
        try:
            yield handle
        finally:
            os.close(handle)
