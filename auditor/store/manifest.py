"""The manifest, which lists the SHA-256 of each file in a folder."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from auditor.errors import InputError
from auditor.record.base import Document, Entry
from auditor.store.names import ENTRY, MANIFEST


class Link(Entry):
    """A reference to an entry of a ledger, which stops matching if the entry changes."""

    name: str = Field(pattern=f"^{ENTRY.pattern}$")
    sha256: str
    """The hash of that entry's manifest."""


class Manifest(Document):
    """The contents of manifest.json."""

    what: ClassVar[str] = "a manifest"
    format: Literal[1, 2] = 1
    """From format 2 on, a manifest lists an explanation's files too."""
    sha256: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], str]
    """The hash of each file, by its name."""
    previous: Link | None = None
    """In a ledger, the entry before this one."""
    signature: Link | None = None
    """For an audit that is in no history, its last signature."""

    @classmethod
    def of(cls, files: Mapping[str, bytes]) -> Self:
        return cls(format=2, sha256=hashes(files))

    @property
    def covers_explanations(self) -> bool:
        return self.format >= 2

    def with_files(self, files: Mapping[str, bytes]) -> Self:
        """Return a copy in which the hashes of `files` are added or replaced."""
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


def matches_manifest(folder: Path, name: str) -> bool:
    """Return whether a file has the hash that its folder's manifest lists for it."""
    try:
        return Manifest.read(folder / MANIFEST).sha256.get(name) == file_sha256(folder / name)
    except (InputError, OSError):
        return False
