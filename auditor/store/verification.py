"""Verifying that an audit or a history is as it was written. It needs no model."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from auditor.errors import InputError
from auditor.record import RECORD
from auditor.record.trail import Signature
from auditor.store import certificates
from auditor.store.inspection import (
    Inspection,
    Problem,
    holds_only_explanation,
    inspect_audit,
    inspect_ledger,
    inspect_run,
)
from auditor.store.ledger import Ledger, entry_kind, history_of
from auditor.store.manifest import file_sha256, matches_manifest
from auditor.store.names import (
    AUDIT_FILES,
    EXPLANATION,
    EXPLANATION_FILES,
    HEAD,
    MANIFEST,
    SIGNATURE,
)


@dataclass(frozen=True)
class Verification:
    """The result of verifying a folder."""

    problems: list[Problem]
    audits: int
    """The number of audits that were checked."""
    signatures: list[Signature]
    """The signatures that are valid."""
    sha256: str | None
    """The hash of the last entry's manifest, or of the record if there is no entry.

    If it is kept elsewhere, it later proves that nothing up to that entry has changed.
    """
    explanations: int = 0
    """The number of explanations that were checked."""
    uncovered: list[Path] = field(default_factory=list)
    """The files of an explanation that release 0.2.0 wrote, which no manifest lists."""

    @property
    def intact(self) -> bool:
        return not self.problems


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
    inspection, standalone = _inspect(folder)
    roots = certificates.load_roots(Path(trust)) if trust else None
    _check_certificates(inspection, roots)
    if roots and not inspection.signatures:
        inspection.problems.append(Problem(folder, "has no signature by a trusted certificate"))
    elif roots and standalone and not _has_same_pdf(folder, list(inspection.signatures)[-1]):
        what = "is not the report that was signed"
        inspection.problems.append(Problem(folder / "report.pdf", what))

    audits = sum(entry_kind(entry.name) == "review" for entry in inspection.entries)
    anchors = [entry / MANIFEST for entry in inspection.entries]  # what `expect` may be a hash of
    explanation, uncovered = [], []
    if standalone:
        if holds_only_explanation(folder):
            anchors.insert(0, folder / EXPLANATION)
        else:
            anchors.insert(0, folder / RECORD)
            audits += 1
        explanation = [folder / name for name in EXPLANATION_FILES if (folder / name).exists()]
    if not inspection.problems:
        uncovered = [path for path in explanation if not matches_manifest(folder, path.name)]

    digests = [file_sha256(path) for path in anchors if path.is_file()]
    if expect is not None and expect.strip().lower() not in digests:
        inspection.problems.append(Problem(folder, f"has nothing with the expected hash {expect}"))
    return Verification(
        problems=inspection.problems,
        audits=audits,
        signatures=list(inspection.signatures.values()),
        sha256=digests[-1] if digests else None,
        explanations=1 if explanation and not uncovered else 0,
        uncovered=uncovered,
    )


def _inspect(folder: Path) -> tuple[Inspection, bool]:
    """Inspect whatever the folder holds, and also return whether it is outside any history."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give an audit's folder, or a history.")
    if history_of(folder):
        return inspect_run(folder.resolve()), False
    if (folder / HEAD).exists() or Ledger(folder).entries():
        return inspect_ledger(Ledger(folder)), False
    if any((folder / name).exists() for name in (*AUDIT_FILES, *EXPLANATION_FILES)):
        return inspect_audit(folder), True
    raise InputError(f"{folder} holds no audit and no history.")


def _check_certificates(inspection: Inspection, roots: list[Any] | None) -> None:
    """Turn each signature whose PDF fails its check into a problem."""
    for entry, signature in list(inspection.signatures.items()):
        pdf = entry / "report.pdf"
        if signature.certificate:
            what = certificates.pdf_problem(pdf, signature, file_sha256(entry / SIGNATURE), roots)
        else:
            what = "is signed without a certificate" if roots else None
        if what:
            inspection.problems.append(Problem(pdf, what))
            del inspection.signatures[entry]


def _has_same_pdf(folder: Path, entry: Path) -> bool:
    report, signed = folder / "report.pdf", entry / "report.pdf"
    return report.is_file() and file_sha256(report) == file_sha256(signed)
