"""Rendering an audit's reports and exports, and writing them to its folder."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from auditor.errors import InputError
from auditor.record import RECORD, Finding, Outcome, Record
from auditor.record.annex import Annex, Sample
from auditor.record.trail import Trail
from auditor.report import exports, junit, pdf
from auditor.report.pages import AuditPages, Pages, environment
from auditor.store.atomic import publish
from auditor.store.manifest import Manifest, sha256
from auditor.store.names import AUDIT_FILES, EXPLANATION_FILES, MANIFEST, SIGNATURES
from auditor.store.results import (
    UNPROVEN,
    check_writable,
    personal_prefixes,
    record_backup,
    refuse_history,
    republish,
)

log = logging.getLogger("auditor")


def check_output(folder: Path, templates: Path | None) -> None:
    """Check before a long audit that its reports could be rendered and written."""
    check_writable(folder)
    if templates:
        environment(templates)
    pdf.available()  # it warns if no PDF can be made


def save(record: Record, folder: Path, annex: Annex | None, templates: Path | None) -> list[Path]:
    """Write an audit's folder. An audit or an explanation that is there moves to earlier/."""
    refuse_history(folder)
    dump = record.dump()
    sealed = record.is_sealed(dump)
    if not sealed:
        log.warning(f"{UNPROVEN} The copy in {folder} will not verify.")
    with record_backup(record, folder):
        files = audit_files(record, annex, templates, Trail())
        if sealed:
            files = {MANIFEST: Manifest.of(files).dump()} | files
        return publish(
            folder,
            files,
            set_aside=(*AUDIT_FILES, SIGNATURES, *EXPLANATION_FILES),
            private_prefixes=personal_prefixes(record, bool(annex)),
        )


def audit_files(
    record: Record, annex: Annex | None, templates: Path | None, trail: Trail
) -> dict[str, bytes]:
    """Return the reports, the exports and the record, by file name.

    The record comes last, since its presence in a folder marks the audit as finished.
    """
    dump = record.dump()
    return _render_reports(record, dump, annex, templates, trail) | {RECORD: dump}


def rerender(
    path: Path, templates: Path | None, trail: Trail, destination: Path | None = None
) -> list[Path]:
    """Write a saved audit's reports again, in its own folder or in `destination`.

    It needs no model, and does not touch the record or the annex.
    """
    path = path / RECORD if path.is_dir() else path
    record, dump = Record.read(path), path.read_bytes()
    if path.name != RECORD:
        raise InputError(
            f"Reports are written beside their record. Name it {RECORD}, in a folder of its own."
        )
    folder = path.parent
    manifest = _read_manifest(folder)
    record_edited = manifest.sha256.get(RECORD) != sha256(dump)
    if record_edited:
        log.warning(f"{UNPROVEN} These reports will not verify.")
    files = _render_reports(record, dump, None, templates, trail)
    if destination:
        return publish(destination, files)
    signed_pdf = trail.signatures and trail.signatures[-1].certificate
    if signed_pdf and not record_edited and (folder / "report.pdf").exists():
        files.pop("report.pdf", None)  # only the holder of the key could sign a new one
    return republish(folder, files, manifest, source_intact=not record_edited)


def render_document(
    pages: Pages,
    name: str,
    record: bytes,
    attachments: dict[str, bytes],
    with_pdf: bool = True,
    **context: Any,
) -> dict[str, bytes]:
    """Render the template `name` as HTML and, if possible, as PDF. Return them by file name.

    `record` is the JSON whose hash the pages show. `attachments` are embedded in the PDF.
    """
    context["record_sha256"] = sha256(record)
    files = {f"{name}.html": pages.render(f"{name}.html", **context).encode()}
    if with_pdf and pdf.available():
        page = pages.render(f"{name}.html", pdf=True, **context)
        files[f"{name}.pdf"] = pages.printer.print(page, attachments)
    return files


def _read_manifest(folder: Path) -> Manifest:
    """Return the folder's manifest, or one that lists nothing if it has none."""
    if not (folder / MANIFEST).exists():
        return Manifest(sha256={})
    try:
        return Manifest.read(folder / MANIFEST)
    except InputError as error:
        raise InputError(
            f"{error}\nRestore the manifest from a copy, or audit again. Without it the "
            "reports can be rendered, and can never be verified or signed."
        ) from None


def _without_edits(annex: Annex | None, record: Record) -> Annex | None:
    """Leave out edited photos of real people, which no setting lets into a report."""
    edited = {pack.name for pack in record.packs if pack.edits}
    if not annex or not edited:
        return annex
    pictures = (sample for sample in annex.samples if isinstance(sample, Sample))
    kept = [each for each in pictures if not (each.simulated and each.topic.attribute in edited)]
    return replace(annex, samples=kept)


def _render_reports(
    record: Record, dump: bytes, annex: Annex | None, templates: Path | None, trail: Trail
) -> dict[str, bytes]:
    pages = AuditPages(record, templates, trail)
    files = render_document(
        pages, "report", dump, {RECORD: dump}, annex=_without_edits(annex, record)
    )
    if annex:
        files |= render_document(pages, "annex", dump, {}, annex=annex)
    return files | {
        "tcav.csv": exports.table(record.tcav, Finding),
        "outcomes.csv": exports.table(record.outcomes, Outcome),
        "model-card.md": pages.render("model-card.md").encode(),
        "cyclonedx.json": exports.cyclonedx(record, pages.summary),
        "junit.xml": junit.of_audit(record, pages.summary, trail.review),
        "summary.md": pages.render("summary.md").encode(),
    }
