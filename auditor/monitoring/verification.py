"""Whether an audit or a history is as it was written. It needs no model."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from auditor.errors import InputError
from auditor.monitoring import certificates
from auditor.monitoring.ledger import Head, Ledger, number
from auditor.record import RECORD
from auditor.record.trail import PROMOTION, REVIEW, SIGNATURE, Promotion, Signature
from auditor.report.folder import ANNEXES, EXPLAINED, EXPLANATION, EXPLANATION_ANNEXES, OURS
from auditor.store import storage
from auditor.store.storage import ENTRY, HEAD, MANIFEST, Link, Manifest

REQUIRED = {"review": (RECORD, REVIEW), "baseline": (PROMOTION,), "signature": (SIGNATURE,)}
SIGNED_COPIES = ("report.html", "report.pdf")


@dataclass(frozen=True)
class Problem:
    path: Path
    what: str

    def __str__(self) -> str:
        return f"{self.path} {self.what}"


@dataclass(frozen=True)
class Verification:
    problems: list[Problem]
    audits: int
    signatures: list[Signature]
    """Those that hold."""
    sha256: str | None
    """Of the last entry's manifest, or of a lone record. Kept elsewhere, it pins all before it."""
    explanations: int = 0
    uncovered: list[Path] = field(default_factory=list)
    """The files of an explanation that release 0.2.0 wrote, which no manifest lists."""

    @property
    def intact(self) -> bool:
        return not self.problems


@dataclass
class Inspection:
    """A ledger's problems, and what its sound entries say."""

    ledger: Ledger
    entries: list[Path] = field(default_factory=list)
    manifests: dict[str, Manifest] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    signatures: dict[Path, Signature] = field(default_factory=dict)
    promotions: dict[Path, Promotion] = field(default_factory=dict)
    about: dict[Path, str | None] = field(default_factory=dict)
    """The run that each of those names, whether or not it holds."""

    def sound(self, entry: Path, *names: str) -> bool:
        """Whether these files of an entry can be relied on."""
        paths = {entry, entry / MANIFEST, *(entry / name for name in names)}
        return entry.name in self.manifests and not any(p.path in paths for p in self.problems)


def verify(
    folder: str | os.PathLike[str],
    *,
    trust: str | os.PathLike[str] | None = None,
    expect: str | None = None,
) -> Verification:
    """Check an audit's folder, a history, or one run of a history with the chain up to it.

    `trust` is a file of certificates, to one of which every signature must lead. `expect` is the
    `sha256` of an earlier verification, which must still be among the hashes.
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give an audit's folder, or a history.")
    if history := storage.history_of(folder):
        found = _up_to(inspect(Ledger(history)), history / folder.resolve().name)
    elif (folder / HEAD).exists() or Ledger(folder).entries():
        found = inspect(Ledger(folder))
    elif any((folder / name).exists() for name in (*OURS, *EXPLAINED)):
        found = inspect_audit(folder)
    else:
        raise InputError(f"{folder} holds no audit and no history.")
    roots = certificates.load_roots(Path(trust)) if trust else None
    for entry, signature in list(found.signatures.items()):
        if what := _certificate_problem(entry, signature, roots):
            found.problems.append(Problem(entry / "report.pdf", what))
            del found.signatures[entry]
    if roots and not found.signatures:
        found.problems.append(Problem(folder, "has no signature by a trusted certificate"))
    lone = found.ledger == Ledger.of(folder) and not history
    if roots and lone and found.signatures and not _copy_of(folder, [*found.signatures][-1]):
        found.problems.append(Problem(folder / "report.pdf", "is not the report that was signed"))
    explained = [folder / name for name in EXPLAINED if lone and (folder / name).exists()]
    uncovered = (
        [p for p in explained if not storage.matches(folder, p.name)] if not found.problems else []
    )
    audited = lone and not _explanation_only(folder)
    pins = [folder / (RECORD if audited else EXPLANATION)] * lone + [
        entry / MANIFEST for entry in found.entries
    ]
    digests = [storage.file_sha256(path) for path in pins if path.is_file()]
    if expect is not None and expect.strip().lower() not in digests:
        found.problems.append(Problem(folder, f"has nothing with the expected hash {expect}"))
    audits = audited + sum(entry.name.endswith("review") for entry in found.entries)
    signatures = list(found.signatures.values())
    last, explanations = digests[-1] if digests else None, int(bool(explained) and not uncovered)
    return Verification(found.problems, audits, signatures, last, explanations, uncovered)


def _explanation_only(folder: Path) -> bool:
    """A manifest that lists an audit's files still reports them missing."""
    audit_files = (name for name in OURS if name != MANIFEST)
    return (folder / EXPLANATION).exists() and not any((folder / n).exists() for n in audit_files)


def _copy_of(folder: Path, entry: Path) -> bool:
    own, signed = (each / "report.pdf" for each in (folder, entry))
    return own.is_file() and storage.file_sha256(own) == storage.file_sha256(signed)


def inspect(ledger: Ledger) -> Inspection:
    """Every hash, the chain, and that each signature and baseline is for its record."""
    found = _chain(ledger)
    for entry in found.entries:
        if entry.name.endswith("baseline") and found.sound(entry, PROMOTION):
            _bind(found, entry, entry / PROMOTION)
        elif entry.name.endswith("signature") and found.sound(entry, SIGNATURE):
            _bind(found, entry, entry / SIGNATURE)
    return found


def inspect_audit(folder: Path) -> Inspection:
    """An audit that is in no history, with its signatures."""
    found = inspect(Ledger.of(folder))
    # Signing puts its copies in the draft's place, and may be killed before the manifest follows.
    signed = {
        (name, found.manifests[entry.name].sha256.get(name))
        for entry in found.signatures
        for name in SIGNED_COPIES
    }
    manifest, problems = _files(folder, (EXPLANATION if _explanation_only(folder) else RECORD,))
    found.problems[:0] = [
        problem
        for problem in problems
        if not problem.path.is_file()
        or (problem.path.name, storage.file_sha256(problem.path)) not in signed
    ]
    if manifest and manifest.signature:
        lost = _follow(manifest.signature, found)
        found.problems += [problem for problem in lost if problem not in found.problems]
    if manifest and manifest.previous:
        what = f"follows {manifest.previous.name}, and cannot be checked outside its history"
        found.problems.append(Problem(folder / MANIFEST, what))
    return found


def _up_to(found: Inspection, run: Path) -> Inspection:
    """Later entries are no part of a run's proof, but for its own signatures."""

    def counts(path: Path) -> bool:
        entry = path if path.parent == run.parent else path.parent
        if not ENTRY.fullmatch(entry.name) or number(entry.name) <= number(run.name):
            return True
        # A signature too damaged to say whose it is may be this run's.
        return entry.name.endswith("signature") and found.about.get(entry, run.name) == run.name

    found.entries = list(filter(counts, found.entries))
    found.signatures = {e: each for e, each in found.signatures.items() if each.run == run.name}
    found.problems = [problem for problem in found.problems if counts(problem.path)]
    return found


def _files(folder: Path, required: tuple[str, ...]) -> tuple[Manifest | None, list[Problem]]:
    path = folder / MANIFEST
    try:
        manifest = Manifest.read(path)
    except InputError as error:
        return None, [_unreadable(path, error)]
    problems = []
    for name, digest in manifest.sha256.items():
        try:
            if storage.file_sha256(folder / name) != digest:
                problems.append(Problem(folder / name, "has changed"))
        except OSError as error:
            # An annex is meant to be deleted, and only its owner may read it.
            if name not in (*ANNEXES, *EXPLANATION_ANNEXES):
                problems.append(_unreadable(folder / name, error))
    present = {*OURS, *(EXPLAINED if manifest.format > 1 else ())} & {*os.listdir(folder)}  # noqa: PTH208
    unlisted = sorted({*required, *present} - {*manifest.sha256, MANIFEST})
    return manifest, problems + [Problem(folder / n, "is not in the manifest") for n in unlisted]


def _unreadable(path: Path, error: Exception) -> Problem:
    if not path.exists():
        return Problem(path, "is missing")
    if isinstance(error, OSError):
        return Problem(path, f"cannot be read: {error.strerror}")
    return Problem(path, " ".join(str(error).removeprefix(str(path)).split()).removesuffix("."))


def _chain(ledger: Ledger) -> Inspection:
    found, links = Inspection(ledger), []
    try:  # before the listing, since a review may be adding an entry
        links.append(Head.read(ledger.folder / HEAD).last)
    except InputError as error:
        if ledger.entries():
            found.problems.append(_unreadable(ledger.folder / HEAD, error))
    found.entries = ledger.entries()
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:  # hashing frees the GIL
        checked = pool.map(lambda e: _files(e, REQUIRED[e.name.rpartition("-")[2]]), found.entries)
        for entry, (manifest, problems) in zip(found.entries, checked, strict=True):
            found.problems += problems
            if manifest:
                found.manifests[entry.name] = manifest
                links.append(manifest.previous)
    for link in dict.fromkeys(filter(None, links)):
        found.problems += _follow(link, found)
    for entry, following in pairwise(found.entries):
        if manifest := found.manifests.get(following.name):
            named = manifest.previous.name if manifest.previous else "0"
            if named != entry.name and number(named) <= number(entry.name):
                found.problems.append(Problem(entry, "is not part of the chain"))
    return found


def _follow(link: Link, found: Inspection) -> Iterator[Problem]:
    entry = found.ledger.folder / link.name
    if not entry.exists():
        yield Problem(entry, "is missing")
    elif link.name in found.manifests and storage.file_sha256(entry / MANIFEST) != link.sha256:
        yield Problem(entry / MANIFEST, "has changed: the chain holds another hash for it")


def _bind(found: Inspection, entry: Path, path: Path) -> None:
    """Keep a signature or a promotion, if the record that it names is the one that is there."""
    try:
        act = Signature.read(path) if path.name == SIGNATURE else Promotion.read(path)
    except InputError as error:
        found.problems.append(_unreadable(path, error))
        return
    found.about[entry], previous = act.run, found.manifests[entry.name].previous
    audit = found.ledger.folder / act.run if act.run else found.ledger.folder.parent
    bound = {RECORD: act.record_sha256, REVIEW: getattr(act, "review_sha256", None)}
    for name, digest in bound.items():
        if digest and not (
            (audit / name).is_file() and storage.file_sha256(audit / name) == digest
        ):
            found.problems.append(Problem(path, f"does not match {audit / name}"))
            return
    if isinstance(act, Promotion):
        found.promotions[entry] = act
    elif act.chain_sha256 == (previous.sha256 if previous else None):
        found.signatures[entry] = act
    else:
        found.problems.append(Problem(path, "was made after other entries than now come before it"))


def _certificate_problem(entry: Path, signature: Signature, roots: list[Any] | None) -> str | None:
    if not signature.certificate:
        return "is signed without a certificate" if roots else None
    statement = storage.file_sha256(entry / SIGNATURE)
    return certificates.problem(entry / "report.pdf", signature, statement, roots)
