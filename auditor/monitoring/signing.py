"""Signing an audit: a new entry in its ledger, and reports that show the signature."""

import datetime
from pathlib import Path

from auditor.errors import InputError
from auditor.monitoring.rendering import load_trail
from auditor.record import RECORD, Record, clock
from auditor.record.trail import Signature, Trail
from auditor.report import pdf
from auditor.report.folder import render_document
from auditor.report.pages import AuditPages
from auditor.store.atomic import replace_files
from auditor.store.certificates import Signer
from auditor.store.inspection import inspect_for_approval
from auditor.store.ledger import Ledger, find_audit, history_of
from auditor.store.locks import locked
from auditor.store.manifest import Manifest, file_sha256, sha256
from auditor.store.names import MANIFEST, REVIEW, SIGNATURE
from auditor.text import tidy

MAX_CHARACTERS = 2000


def sign(
    folder: Path,
    name: str,
    role: str,
    decision: str,
    date: datetime.date | None,
    certificate: Path | None,
    password: str | None,
    templates: Path | None,
) -> Path:
    """Sign an audit or a history's latest run, and return the folder with the signed reports.

    `auditor.sign` describes the arguments.
    """
    audit, now = find_audit(folder), clock.now()
    name, role = required_text("name", name), required_text("role", role)
    decision, date = required_text("decision", decision), date or now.date()
    signer = Signer(certificate, password) if certificate else None
    if signer and not pdf.available():
        raise InputError(
            "A certificate signs the PDF, and making a PDF needs the Pango library. "
            "Install Pango, or sign without a certificate."
        )

    ledger, history = Ledger.for_audit(audit), history_of(audit)
    with locked(history or audit):
        inspection = inspect_for_approval(audit, "signed")
        record, dump = Record.read(audit / RECORD), (audit / RECORD).read_bytes()
        _check_date(date, record.created.date())
        if record.config.get("report", {}).get("templates") and not templates:
            raise InputError(
                "This report was made with your own templates. Give their folder with --templates."
            )
        trail, previous = load_trail(audit, inspection), ledger.last_link()
        signature = Signature(
            run=audit.name if history else None,
            record_sha256=sha256(dump),
            review_sha256=file_sha256(audit / REVIEW) if trail.review else None,
            chain_sha256=previous.sha256 if previous else None,
            name=name,
            role=role,
            date=date,
            decision=decision,
            created=now,
            certificate=signer.certificate if signer else None,
        )
        pages = AuditPages(record, templates, Trail(trail.review, [*trail.signatures, signature]))
        reports = render_document(pages, "report", dump, {RECORD: dump}, annex=None)
        statement = signature.dump()
        if signer:
            reports["report.pdf"] = signer.sign(reports["report.pdf"], signature, sha256(statement))
        ledger.folder.mkdir(exist_ok=True)
        entry = ledger.append(ledger.next_name("signature"), reports | {SIGNATURE: statement})
        if not history:
            _replace_draft(audit, reports, ledger)
    return entry


def required_text(what: str, text: str) -> str:
    """Return the tidied text, or raise an InputError if it is empty or too long."""
    text = tidy(text)
    if not 0 < len(text) <= MAX_CHARACTERS:
        raise InputError(f"The {what} must have from 1 to {MAX_CHARACTERS:,} characters.")
    return text


def _check_date(date: datetime.date, audited: datetime.date) -> None:
    slack = datetime.timedelta(days=1)  # the signer's date may not be that of UTC
    if not audited - slack <= date <= clock.now().date() + slack:
        raise InputError(f"The date must be between the day of the audit, {audited}, and today.")


def _replace_draft(audit: Path, reports: dict[str, bytes], ledger: Ledger) -> None:
    """Put the signed reports in the audit's own folder, and link its manifest to the signature."""
    manifest = Manifest.read(audit / MANIFEST).with_files(reports)
    manifest = manifest.model_copy(update={"signature": ledger.last_link()})
    replace_files(audit, reports | {MANIFEST: manifest.dump()})
