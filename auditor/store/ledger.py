"""A ledger is a folder of numbered entries, each of which holds the hash of the one before.

An entry is written under another name and renamed when whole, so that it counts entirely or not at
all. Nothing is changed afterwards: a baseline or a signature is an entry of its own.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from auditor.errors import InputError
from auditor.record import RECORD, clock
from auditor.record.base import Document
from auditor.store import atomic
from auditor.store.locks import sync_folder
from auditor.store.manifest import Link, Manifest, file_sha256, hashes, sha256
from auditor.store.names import ENTRY, HEAD, MANIFEST, SIGNATURES

EntryKind = Literal["review", "baseline", "signature"]


class Head(Document):
    """The contents of head.json, which names the last entry.

    The chain alone could not show that its last entry was deleted. After a kill, the head can be
    one entry behind.
    """

    last: Link | None


def entry_number(name: str) -> int:
    return int(name.partition("-")[0])


def entry_kind(name: str) -> str:
    return name.rpartition("-")[2]


def history_of(folder: Path) -> Path | None:
    """Return the history that `folder` is an entry of, or None if it is not an entry."""
    folder = folder.resolve()
    return folder.parent if ENTRY.fullmatch(folder.name) else None


def find_audit(folder: Path) -> Path:
    """Return the folder of the audit that a user means: this one, or a history's latest run."""
    ledger = Ledger(folder)
    if runs := ledger.entries("review"):
        # If the latest run was deleted, the one before must not be taken for it.
        last = ledger.last_link()
        if last and not (folder / last.name).exists():
            raise InputError(f"{folder / last.name} is missing. Run `auditor verify {folder}`.")
        folder = runs[-1]
    if not (folder / RECORD).is_file():
        raise InputError(f"{folder} is not an audit's folder or a history: it has no {RECORD}.")
    return folder.resolve() if history_of(folder) else folder


@dataclass(frozen=True)
class Ledger:
    """The entries of a history, or the signatures of an audit that is in no history."""

    folder: Path

    @classmethod
    def for_audit(cls, audit: Path) -> "Ledger":
        """Return the ledger for an audit's signatures: its history, or else a subfolder."""
        return cls(history_of(audit) or audit / SIGNATURES)

    def entries(self, kind: EntryKind | None = None) -> list[Path]:
        """Return the folders of all entries, or of those of one kind, oldest first."""
        paths = self.folder.glob(f"*-{kind or '*'}")
        entries = (path for path in paths if ENTRY.fullmatch(path.name))
        return sorted(entries, key=lambda entry: (entry_number(entry.name), entry.name))

    def last_link(self) -> Link | None:
        """Return the link that the next entry must hold.

        The head is preferred to what is on disk, so that a new entry cannot hide an edit or a
        deletion. It is overruled only by an entry with a higher number.
        """
        link = None
        with suppress(InputError):
            link = Head.read(self.folder / HEAD).last
        entries = self.entries()
        if entries and (link is None or entry_number(entries[-1].name) > entry_number(link.name)):
            manifest = entries[-1] / MANIFEST
            digest = file_sha256(manifest) if manifest.is_file() else ""
            return Link(name=entries[-1].name, sha256=digest)
        return link

    def next_name(self, kind: EntryKind) -> str:
        last = self.last_link()
        number = entry_number(last.name) + 1 if last else 1
        return f"{number:04}-{clock.now().date()}-{kind}"

    def append(
        self, name: str, files: Mapping[str, bytes], private_prefixes: tuple[str, ...] = ()
    ) -> Path:
        """Add an entry with these files and a manifest, and return its folder.

        The caller must hold the ledger's lock from before it calls `next_name`.
        """
        previous = self.last_link()
        manifest = Manifest(sha256=hashes(files), previous=previous).dump()
        with atomic.staging_folder(self.folder) as staging:
            entry = staging / "entry"
            entry.mkdir()
            for file, data in {**files, MANIFEST: manifest}.items():
                atomic.write_file(entry / file, data, file.startswith(private_prefixes))
            sync_folder(entry)
            # Both heads are written first, so that only renames are left once the entry counts.
            link = Link(name=name, sha256=sha256(manifest))
            atomic.write_file(staging / "before", Head(last=previous).dump())
            atomic.write_file(staging / "after", Head(last=link).dump())
            (staging / "before").replace(self.folder / HEAD)
            entry.rename(self.folder / name)
            sync_folder(self.folder)
            (staging / "after").replace(self.folder / HEAD)
        return self.folder / name
