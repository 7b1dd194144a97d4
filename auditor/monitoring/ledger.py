"""A folder of numbered entries, each of which holds the hash of the one before.

An entry is written under another name and renamed when whole, so that it counts entirely or not at
all. Nothing is changed afterwards: a baseline or a signature is an entry of its own.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from auditor.errors import InputError
from auditor.record import clock
from auditor.record.base import Document
from auditor.report.folder import SIGNATURES
from auditor.store import storage
from auditor.store.storage import ENTRY, HEAD, MANIFEST, Link, Manifest

Kind = Literal["review", "baseline", "signature"]


class Head(Document):
    """Names the last entry, whose loss the chain could not show. A kill can leave it one behind."""

    last: Link | None


def number(name: str) -> int:
    return int(name.partition("-")[0])


@dataclass(frozen=True)
class Ledger:
    folder: Path

    @classmethod
    def of(cls, audit: Path) -> "Ledger":
        """Where an audit's signatures go: its history, or a subfolder if it is in none."""
        return cls(storage.history_of(audit) or audit / SIGNATURES)

    def entries(self, kind: Kind | None = None) -> list[Path]:
        """Oldest first."""
        found = (p for p in self.folder.glob(f"*-{kind or '*'}") if ENTRY.fullmatch(p.name))
        return sorted(found, key=lambda path: (number(path.name), path.name))

    def last(self) -> Link | None:
        """The head's word comes first, so that a new entry cannot hide an edit or a loss."""
        link = None
        with suppress(InputError):
            link = Head.read(self.folder / HEAD).last
        for entry in self.entries()[-1:]:
            if link is None or number(entry.name) > number(link.name):
                manifest = entry / MANIFEST
                digest = storage.file_sha256(manifest) if manifest.is_file() else ""
                link = Link(name=entry.name, sha256=digest)
        return link

    def next_name(self, kind: Kind) -> str:
        last = self.last()
        return f"{number(last.name) + 1 if last else 1:04}-{clock.now().date()}-{kind}"

    def append(self, name: str, files: Mapping[str, bytes], private: tuple[str, ...] = ()) -> Path:
        """The caller holds the folder's lock, from before it asked for the name."""
        previous = self.last()
        manifest = Manifest(sha256=storage.hashes(files), previous=previous).dump()
        with storage.staging(self.folder) as staging:
            (entry := staging / "entry").mkdir()
            for file, data in {**files, MANIFEST: manifest}.items():
                storage.write(entry / file, data, file.startswith(private))
            storage.sync(entry)
            # Both heads are written first, so that only renames are left once the entry counts.
            link = Link(name=name, sha256=storage.sha256(manifest))
            storage.write(staging / "before", Head(last=previous).dump())
            storage.write(staging / "after", Head(last=link).dump())
            (staging / "before").replace(self.folder / HEAD)
            entry.rename(self.folder / name)
            storage.sync(self.folder)
            (staging / "after").replace(self.folder / HEAD)
        return self.folder / name
