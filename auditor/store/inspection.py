"""Checks of a ledger or an audit's folder: every hash, the chain, and what each signature binds."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from auditor.errors import InputError
from auditor.record import RECORD
from auditor.record.trail import Promotion, Signature
from auditor.store.ledger import Head, Ledger, entry_kind, entry_number, history_of
from auditor.store.manifest import Link, Manifest, file_sha256
from auditor.store.names import (
    ANNEXES,
    AUDIT_FILES,
    ENTRY,
    EXPLANATION,
    EXPLANATION_ANNEXES,
    EXPLANATION_FILES,
    HEAD,
    MANIFEST,
    PROMOTION,
    REVIEW,
    SIGNATURE,
)

REQUIRED_FILES = {"review": (RECORD, REVIEW), "baseline": (PROMOTION,), "signature": (SIGNATURE,)}
SIGNED_REPORTS = ("report.html", "report.pdf")


@dataclass(frozen=True)
class Problem:
    """Something that is wrong with a file or a folder."""

    path: Path
    what: str
    """The rest of a sentence that starts with the path, such as "has changed"."""

    def __str__(self) -> str:
        return f"{self.path} {self.what}"


@dataclass
class Inspection:
    """A ledger's problems, and the contents of those of its entries that are intact."""

    ledger: Ledger
    entries: list[Path] = field(default_factory=list)
    manifests: dict[str, Manifest] = field(default_factory=dict)
    """The manifests that could be read, by the name of their entry."""
    problems: list[Problem] = field(default_factory=list)
    signatures: dict[Path, Signature] = field(default_factory=dict)
    """The valid signatures, by entry."""
    promotions: dict[Path, Promotion] = field(default_factory=dict)
    """The valid promotions, by entry."""
    run_named_by: dict[Path, str | None] = field(default_factory=dict)
    """The run that each signature or promotion names, whether or not it is valid."""

    def is_intact(self, entry: Path, *names: str) -> bool:
        """Return whether an entry's manifest and the named files can be relied on."""
        paths = {entry, entry / MANIFEST, *(entry / name for name in names)}
        damaged = any(problem.path in paths for problem in self.problems)
        return entry.name in self.manifests and not damaged

    def refuse_damaged(self, audit: Path, action: str) -> None:
        """Raise an InputError if the audit or the ledger's head is damaged.

        `action` ends the sentence "it cannot be ...". Damage to another run does not count.
        """
        for problem in self.problems:
            # A new entry would mend the head, and with it hide that the last entries may be lost.
            if audit in (problem.path, *problem.path.parents) or problem.path.name == HEAD:
                raise InputError(
                    f"{problem}, so {audit} cannot be {action}. `auditor verify` lists the damage."
                )


def inspect_ledger(ledger: Ledger) -> Inspection:
    """Check every hash, the chain, and that each signature and promotion matches its record."""
    inspection = _inspect_chain(ledger)
    for entry in inspection.entries:
        kind = entry_kind(entry.name)
        if kind == "baseline" and inspection.is_intact(entry, PROMOTION):
            _inspect_approval(inspection, entry / PROMOTION)
        elif kind == "signature" and inspection.is_intact(entry, SIGNATURE):
            _inspect_approval(inspection, entry / SIGNATURE)
    return inspection


def inspect_audit(folder: Path) -> Inspection:
    """Check the files and the signatures of an audit that is in no history."""
    inspection = inspect_ledger(Ledger.for_audit(folder))
    # Signing puts its reports in the draft's place, and may be killed before the manifest follows.
    signed_reports = {
        (name, inspection.manifests[entry.name].sha256.get(name))
        for entry in inspection.signatures
        for name in SIGNED_REPORTS
    }

    def is_signed_report(path: Path) -> bool:
        return path.is_file() and (path.name, file_sha256(path)) in signed_reports

    required = EXPLANATION if holds_only_explanation(folder) else RECORD
    manifest, problems = _check_files(folder, (required,))
    inspection.problems[:0] = [p for p in problems if not is_signed_report(p.path)]
    if manifest and manifest.signature:
        broken = _check_link(manifest.signature, inspection)
        inspection.problems += [p for p in broken if p not in inspection.problems]
    if manifest and manifest.previous:
        what = f"follows {manifest.previous.name}, and cannot be checked outside its history"
        inspection.problems.append(Problem(folder / MANIFEST, what))
    return inspection


def inspect_for_approval(audit: Path, action: str) -> Inspection:
    """Check an audit, in a history or not, and refuse it if it is damaged.

    `action` ends the sentence "it cannot be ...".
    """
    history = history_of(audit)
    inspection = inspect_ledger(Ledger(history)) if history else inspect_audit(audit)
    inspection.refuse_damaged(audit, action)
    return inspection


def inspect_run(run: Path) -> Inspection:
    """Check one run of a history, the entries before it, and its own later signatures."""
    inspection = inspect_ledger(Ledger(run.parent))

    def concerns_run(path: Path) -> bool:
        entry = path if path.parent == run.parent else path.parent
        if not ENTRY.fullmatch(entry.name) or entry_number(entry.name) <= entry_number(run.name):
            return True
        # A signature too damaged to say whose it is may be this run's.
        named_run = inspection.run_named_by.get(entry, run.name)
        return entry_kind(entry.name) == "signature" and named_run == run.name

    inspection.entries = [entry for entry in inspection.entries if concerns_run(entry)]
    inspection.signatures = {
        entry: signature
        for entry, signature in inspection.signatures.items()
        if signature.run == run.name
    }
    inspection.problems = [p for p in inspection.problems if concerns_run(p.path)]
    return inspection


def holds_only_explanation(folder: Path) -> bool:
    """Return whether the folder has an explanation and none of an audit's files.

    Deleting an audit does not make its folder pass: the manifest still lists the missing files.
    """
    has_audit = any((folder / name).exists() for name in AUDIT_FILES if name != MANIFEST)
    return (folder / EXPLANATION).exists() and not has_audit


def _check_files(folder: Path, required: tuple[str, ...]) -> tuple[Manifest | None, list[Problem]]:
    """Return a folder's manifest, and the ways in which its files do not match it."""
    try:
        manifest = Manifest.read(folder / MANIFEST)
    except InputError as error:
        return None, [_unreadable(folder / MANIFEST, error)]
    problems = []
    for name, digest in manifest.sha256.items():
        try:
            if file_sha256(folder / name) != digest:
                problems.append(Problem(folder / name, "has changed"))
        except OSError as error:
            # An annex is meant to be deleted, and only its owner may read it.
            if name not in (*ANNEXES, *EXPLANATION_ANNEXES):
                problems.append(_unreadable(folder / name, error))
    covered = set(AUDIT_FILES)
    if manifest.covers_explanations:
        covered.update(EXPLANATION_FILES)
    present = covered.intersection(os.listdir(folder))  # noqa: PTH208
    unlisted = sorted({*required, *present} - {*manifest.sha256, MANIFEST})
    problems += [
        Problem(
            folder / name, "is not in the manifest, which lists the files that the auditor wrote"
        )
        for name in unlisted
    ]
    return manifest, problems


def _unreadable(path: Path, error: Exception) -> Problem:
    if not path.exists():
        return Problem(path, "is missing")
    if isinstance(error, OSError):
        return Problem(path, f"cannot be read: {error.strerror}")
    message = str(error).removeprefix(str(path))
    return Problem(path, " ".join(message.split()).removesuffix("."))


def _inspect_chain(ledger: Ledger) -> Inspection:
    """Check each entry's files, and that the head and the manifests link all entries in order."""
    inspection, links = Inspection(ledger), []
    try:  # before the entries are listed, since a review may be adding one
        links.append(Head.read(ledger.folder / HEAD).last)
    except InputError as error:
        if ledger.entries():
            inspection.problems.append(_unreadable(ledger.folder / HEAD, error))
    entries = inspection.entries = ledger.entries()
    required = [REQUIRED_FILES[entry_kind(entry.name)] for entry in entries]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:  # hashing frees the GIL
        checked = pool.map(_check_files, entries, required)
        for entry, (manifest, problems) in zip(entries, checked, strict=True):
            inspection.problems += problems
            if manifest:
                inspection.manifests[entry.name] = manifest
                links.append(manifest.previous)
    for link in dict.fromkeys(filter(None, links)):
        inspection.problems += _check_link(link, inspection)
    for entry, following in pairwise(entries):
        manifest = inspection.manifests.get(following.name)
        if manifest and _skips(manifest.previous, entry):
            inspection.problems.append(
                Problem(entry, "is not part of the chain: the next entry does not refer to it")
            )
    return inspection


def _skips(link: Link | None, entry: Path) -> bool:
    """Return whether the link in the manifest that follows `entry` leads past it."""
    if link is None:
        return True
    return link.name != entry.name and entry_number(link.name) <= entry_number(entry.name)


def _check_link(link: Link, inspection: Inspection) -> Iterator[Problem]:
    entry = inspection.ledger.folder / link.name
    if not entry.exists():
        yield Problem(entry, "is missing")
    elif link.name in inspection.manifests and file_sha256(entry / MANIFEST) != link.sha256:
        yield Problem(entry / MANIFEST, "has changed since it was added to the chain of entries")


def _inspect_approval(inspection: Inspection, path: Path) -> None:
    """Add the signature or promotion at `path` to the inspection if it is valid, else a problem."""
    entry, ledger = path.parent, inspection.ledger
    try:
        approval = Signature.read(path) if path.name == SIGNATURE else Promotion.read(path)
    except InputError as error:
        inspection.problems.append(_unreadable(path, error))
        return
    inspection.run_named_by[entry] = approval.run
    audit = ledger.folder / approval.run if approval.run else ledger.folder.parent
    previous = inspection.manifests[entry.name].previous
    if mismatch := _mismatched_file(approval, audit):
        inspection.problems.append(Problem(path, f"does not match {mismatch}"))
    elif isinstance(approval, Promotion):
        inspection.promotions[entry] = approval
    elif approval.chain_sha256 == (previous.sha256 if previous else None):
        inspection.signatures[entry] = approval
    else:
        what = "no longer follows the entries that it followed when it was signed"
        inspection.problems.append(Problem(path, what))


def _mismatched_file(approval: Signature | Promotion, audit: Path) -> Path | None:
    """Return the first file of the audit that does not have the hash which was approved."""
    digests: dict[Path, str | None] = {audit / RECORD: approval.record_sha256}
    if isinstance(approval, Signature):
        digests[audit / REVIEW] = approval.review_sha256
    for path, digest in digests.items():
        if digest and not (path.is_file() and file_sha256(path) == digest):
            return path
    return None
