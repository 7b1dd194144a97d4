"""Signing an audit, and rendering it again with its review and its signatures."""

import datetime
from pathlib import Path

from auditor.config import Location
from auditor.errors import InputError
from auditor.monitoring.certificates import Signer
from auditor.monitoring.ledger import Ledger
from auditor.monitoring.verification import Inspection, inspect, inspect_audit
from auditor.record import RECORD, clock
from auditor.record.trail import REVIEW, SIGNATURE, Review, Signature, Trail
from auditor.report import folder as folders
from auditor.report import pdf
from auditor.report.audit_record import AuditRecord
from auditor.report.pages import AuditPages
from auditor.store import storage
from auditor.store.storage import HEAD, MANIFEST, Manifest
from auditor.text import tidy

RENDERED = "rendered"
LONGEST = 2000  # characters


def sign(
    folder: Location,
    *,
    name: str,
    role: str,
    decision: str,
    date: datetime.date | None = None,
    certificate: Location | None = None,
    password: str | None = None,
    templates: Location | None = None,
) -> Path:
    """Sign an audit or a run of a history. Returns the folder with the signed reports.

    `certificate` is a PKCS #12 file, with which the PDF is signed too.
    """
    audit, overrides = audit_folder(Path(folder)), Path(templates) if templates else None
    now = clock.now()
    name, role = required("name", name), required("role", role)
    decision, date = required("decision", decision), date or now.date()
    signer = Signer(Path(certificate), password) if certificate else None
    if signer and not pdf.available():
        raise InputError("A certificate signs the PDF, which cannot be made without Pango.")

    ledger, history = Ledger.of(audit), storage.history_of(audit)
    with storage.locked(history or audit):
        found = inspect(ledger) if history else inspect_audit(audit)
        refuse_damaged(found, audit, "signed")
        record, dump = AuditRecord.load(audit), (audit / RECORD).read_bytes()
        _check(record, date, overrides)
        trail, last = _trail(audit, found), ledger.last()
        signature = Signature(
            run=audit.name if history else None,
            record_sha256=storage.sha256(dump),
            review_sha256=storage.file_sha256(audit / REVIEW) if trail.review else None,
            chain_sha256=last.sha256 if last else None,
            name=name,
            role=role,
            date=date,
            decision=decision,
            created=now,
            certificate=signer.certificate if signer else None,
        )
        pages = AuditPages(record, overrides, Trail(trail.review, [*trail.signatures, signature]))
        reports = folders.documents(pages, "report", dump, {RECORD: dump}, annex=None)
        if signer:
            statement = storage.sha256(signature.dump())
            reports["report.pdf"] = signer.sign(reports["report.pdf"], signature, statement)
        ledger.folder.mkdir(exist_ok=True)
        entry = ledger.append(
            ledger.next_name("signature"), reports | {SIGNATURE: signature.dump()}
        )
        if not history:
            manifest = Manifest.read(audit / MANIFEST).plus(reports)
            manifest = manifest.model_copy(update={"signature": ledger.last()})
            folders.replace(audit, reports | {MANIFEST: manifest.dump()}, ())
    return entry


def _check(record: AuditRecord, date: datetime.date, overrides: Path | None) -> None:
    day = datetime.timedelta(days=1)  # the signer's date may not be that of UTC
    if not record.created.date() - day <= date <= clock.now().date() + day:
        raise InputError(f"The date must be from the audit's, {record.created.date()}, to today.")
    if record.config.get("report", {}).get("templates") and not overrides:
        raise InputError("This report was made with templates of your own. Give --templates too.")


def render(path: Path, templates: Path | None = None) -> list[Path]:
    """A run of a history is never changed, so its new reports go beside it."""
    audit = path if path.is_dir() else path.parent
    history = storage.history_of(audit)
    audit = audit.resolve() if history else audit
    if (audit / REVIEW).exists() and not history and not (audit / MANIFEST).exists():
        raise InputError(f"{audit} is an export. Render the run in its history instead.")
    trail = _trail(audit, inspect(Ledger.of(audit)))
    return folders.rerender(path, templates, trail, history and history / RENDERED / audit.name)


def audit_folder(folder: Path) -> Path:
    if runs := Ledger(folder).entries("review"):
        raise InputError(f"{folder} is a history. Name one of its runs; the last is {runs[-1]}.")
    if not (folder / RECORD).is_file():
        raise InputError(f"{folder} is not an audit's folder: it has no {RECORD}.")
    return folder.resolve() if storage.history_of(folder) else folder


def required(what: str, text: str) -> str:
    if not 0 < len(tidy(text)) <= LONGEST:
        raise InputError(f"The {what} must have from 1 to {LONGEST:,} characters.")
    return tidy(text)


def refuse_damaged(found: Inspection, audit: Path, done: str) -> None:
    """Damage to another run of the history does not stand in the way."""
    for problem in found.problems:
        # A new entry would mend the head, and with it hide that the last entries may be lost.
        if audit in (problem.path, *problem.path.parents) or problem.path.name == HEAD:
            raise InputError(f"{problem}, so {audit} cannot be {done}. See `auditor verify`.")


def _trail(audit: Path, found: Inspection) -> Trail:
    # One that the manifest does not vouch for may be another audit's.
    review = Review.read(audit / REVIEW) if storage.matches(audit, REVIEW) else None
    own = [each for each in found.signatures.values() if each.run in (None, audit.name)]
    return Trail(review, own)
