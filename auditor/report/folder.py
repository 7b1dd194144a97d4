"""An audit's folder. Files appear only once all are made, and an earlier audit is never lost."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from auditor.errors import InputError
from auditor.record import RECORD, Finding, Outcome, Record
from auditor.record.annex import Annex
from auditor.record.changes import Comparison
from auditor.record.trail import Trail
from auditor.report import exports, junit, pdf
from auditor.report.pages import AuditPages, Pages, environment
from auditor.store import storage
from auditor.store.storage import MANIFEST, Manifest

log = logging.getLogger("auditor")

ANNEXES, SIGNATURES = ("annex.html", "annex.pdf"), "signatures"
FOR_CI = ("junit.xml", "summary.md")
OURS = (
    *(RECORD, MANIFEST, "report.html", "report.pdf", *ANNEXES),
    *("tcav.csv", "outcomes.csv", "model-card.md", "cyclonedx.json", *FOR_CI),
)
COMPARISON, EXPLANATION = "compare.json", "explain.json"
EXPLANATION_ANNEXES = ("explain-annex.html", "explain-annex.pdf")
EXPLAINED = (EXPLANATION, "explain.html", "explain.pdf", *EXPLANATION_ANNEXES)
UNPROVEN = "The record has changed since the audit, or has no manifest to show that it has not."


def check(folder: Path, templates: Path | None) -> None:
    """Find out now, and not after the long pass, what would stop the reports."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(
            f"Cannot write to {folder}: {nearest} is not a folder that is open to you."
        )
    if templates:
        environment(templates)
    pdf.available()


def refuse_history(folder: Path) -> None:
    if storage.history_of(folder) or (folder / storage.HEAD).exists():
        raise InputError(
            f"{folder} belongs to a history, which only grows by `auditor review`. "
            "Choose another folder."
        )


def save(record: Record, folder: Path, annex: Annex | None, templates: Path | None) -> list[Path]:
    refuse_history(folder)
    dump = record.dump()
    if not (sealed := record.is_sealed(dump)):
        log.warning(f"{UNPROVEN} The copy in {folder} will not verify.")
    with kept_until_written(record, folder):
        files = made(record, annex, templates, Trail())
        # The record comes last, since it marks the audit as finished.
        files = ({MANIFEST: Manifest.of(files).dump()} if sealed else {}) | files
        return publish(
            folder, files, (*OURS, SIGNATURES, *EXPLAINED), showing_faces(record, bool(annex))
        )


def save_explanation(folder: Path, files: Mapping[str, bytes]) -> list[Path]:
    """Its files join the folder's manifest. One that is missing beside an audit stays missing."""
    with storage.locked(folder):
        listed = {}
        if (folder / MANIFEST).exists():
            manifest = Manifest.read(folder / MANIFEST)
            kept = {name: v for name, v in manifest.sha256.items() if name not in EXPLAINED}
            manifest = manifest.model_copy(update={"format": 2, "sha256": kept})
            listed = {MANIFEST: manifest.plus(files).dump()}
        elif not (folder / RECORD).exists():
            listed = {MANIFEST: Manifest.of(files).dump()}
        return replace(folder, listed | dict(files), EXPLAINED, ("explain-annex",))


def save_comparison(
    comparison: Comparison,
    later: Record | None,
    folder: Path,
    templates: Path | None,
    with_pdf: bool,
) -> list[Path]:
    refuse_history(folder)
    if (folder / RECORD).exists():
        raise InputError(f"{folder} holds an audit. A comparison needs a folder of its own.")
    if later is None:
        raise InputError("A comparison that was read back cannot be rendered. Compare again.")
    pages, dump = AuditPages(later, templates), comparison.dump()
    files = documents(pages, "compare", dump, {COMPARISON: dump}, with_pdf, comparison=comparison)
    files["junit.xml"] = junit.of_comparison(comparison)
    files["summary.md"] = pages.render("compare.md", comparison=comparison).encode()
    return publish(folder, files | {COMPARISON: dump}, (COMPARISON, "compare.pdf", *files))


@contextmanager
def kept_until_written(record: Record, folder: Path) -> Iterator[None]:
    """Save the record first, so that rendering which fails or is killed does not cost the audit."""
    dump, unrendered = record.dump(), folder / "unrendered"
    with storage.locked(folder):
        unrendered.mkdir(parents=True, exist_ok=True)
        kept = Path(tempfile.mkdtemp(dir=unrendered))
    needed = False
    try:
        if record.is_sealed(dump):
            storage.write(kept / MANIFEST, Manifest.of({RECORD: dump}).dump())
        storage.write(kept / RECORD, dump)
        needed = True
        yield
        needed = False
    finally:
        if needed:
            log.warning(f"The results are kept. To write the reports: auditor render {kept}")
        else:
            shutil.rmtree(kept)
            with storage.locked(folder), suppress(OSError):  # it holds another audit's
                unrendered.rmdir()


def made(
    record: Record, annex: Annex | None, templates: Path | None, trail: Trail
) -> dict[str, bytes]:
    """The reports and exports, and then the record."""
    dump = record.dump()
    return _render(record, dump, annex, templates, trail) | {RECORD: dump}


def showing_faces(record: Record, annexed: bool) -> tuple[str, ...]:
    """How the names of such files start."""
    in_report = annexed and record.attribution and record.attribution.in_report
    return ("annex", "report") if in_report else ("annex",)


def rerender(
    path: Path,
    templates: Path | None = None,
    trail: Trail | None = None,
    elsewhere: Path | None = None,
) -> list[Path]:
    """The reports again, with no model. The record and the annex are not touched."""
    path = path / RECORD if path.is_dir() else path
    record, dump = Record.read(path), path.read_bytes()
    if path.name != RECORD:
        raise InputError(
            f"Reports are written beside their record. Name it {RECORD}, in a folder of its own."
        )
    folder, trail = path.parent, trail or Trail()
    manifest = Manifest(sha256={})
    if (folder / MANIFEST).exists():
        try:
            manifest = Manifest.read(folder / MANIFEST)
        except InputError as error:
            raise InputError(
                f"{error}\nRestore the manifest from a copy, or audit again. Without it the "
                "reports can be rendered, and can never be verified or signed."
            ) from None
    # A manifest is never made here, or deleting it would bless any edit.
    if edited := manifest.sha256.get(RECORD) != storage.sha256(dump):
        log.warning(f"{UNPROVEN} These reports will not verify.")
    files = _render(record, dump, None, templates, trail)
    if elsewhere:
        return publish(elsewhere, files, ())
    if edited:  # in the manifest, they would pass as soon as the record was put back
        return publish(folder, files, [*files])
    if trail.signatures and trail.signatures[-1].certificate and (folder / "report.pdf").exists():
        files.pop("report.pdf", None)  # only the holder of the key could sign a new one
    # A report that someone has since edited is not ours to overwrite.
    changed = [
        name
        for name in files
        if (folder / name).exists()
        and storage.file_sha256(folder / name) != manifest.sha256.get(name)
    ]
    return publish(folder, files | {MANIFEST: manifest.plus(files).dump()}, changed)


def _render(
    record: Record, dump: bytes, annex: Annex | None, templates: Path | None, trail: Trail
) -> dict[str, bytes]:
    pages = AuditPages(record, templates, trail)
    files = documents(pages, "report", dump, {RECORD: dump}, annex=annex)
    if annex:
        files |= documents(pages, "annex", dump, {}, annex=annex)
    return files | {
        "tcav.csv": exports.table(record.tcav, Finding),
        "outcomes.csv": exports.table(record.outcomes, Outcome),
        "model-card.md": pages.render("model-card.md").encode(),
        "cyclonedx.json": exports.cyclonedx(record, pages.summary),
        "junit.xml": junit.of_audit(record, pages.summary, trail.review),
        "summary.md": pages.render("summary.md").encode(),
    }


def documents(
    pages: Pages,
    name: str,
    record: bytes,
    attachments: dict[str, bytes],
    with_pdf: bool = True,
    **context: Any,
) -> dict[str, bytes]:
    """One page as HTML and, where that can be made, as PDF."""
    context["record_sha256"] = storage.sha256(record)
    files = {f"{name}.html": pages.render(f"{name}.html", **context).encode()}
    if with_pdf and pdf.available():
        page = pages.render(f"{name}.html", pdf=True, **context)
        files[f"{name}.pdf"] = pages.printer.print(page, attachments)
    return files


def publish(
    folder: Path, files: Mapping[str, bytes], keep: Sequence[str], private: tuple[str, ...] = ()
) -> list[Path]:
    """`keep` names what is set aside first. Two writers at once take turns."""
    with storage.locked(folder):
        return replace(folder, files, keep, private)


def replace(
    folder: Path, files: Mapping[str, bytes], keep: Sequence[str], private: tuple[str, ...] = ()
) -> list[Path]:
    """`publish`, for a caller that holds the folder's lock."""
    with storage.staging(folder) as staging:
        for name, data in files.items():
            storage.write(staging / f"{name}.part", data, name.startswith(private))
        _set_aside(folder, keep, staging / "earlier")
        for name in files:
            (staging / f"{name}.part").replace(folder / name)
    return [folder / name for name in files]


def _set_aside(folder: Path, names: Sequence[str], staging: Path) -> None:
    """Copied whole before anything is removed, so that a kill at any moment leaves it whole."""
    old = [folder / name for name in dict.fromkeys(names) if (folder / name).exists()]
    old = [path for path in old if path.is_file() or (path / storage.HEAD).exists()]
    if not old:
        return
    staging.mkdir()
    for path in old:
        (shutil.copytree if path.is_dir() else shutil.copy2)(path, staging / path.name)
    (folder / "earlier").mkdir(exist_ok=True)
    written = datetime.fromtimestamp(old[0].stat().st_mtime, UTC).strftime("%Y-%m-%dT%H%M%S")
    taken = len(list((folder / "earlier").glob(f"{written}*")))
    kept = staging.rename(folder / "earlier" / (f"{written}-{taken + 1}" if taken else written))
    for path in old:  # the record goes first
        path.rename(staging.with_name(f"{path.name}.old"))
    log.warning(f"Earlier files in {folder} were moved to {kept}.")
