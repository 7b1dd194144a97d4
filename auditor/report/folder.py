"""An audit's folder. Files appear only once all are made, and an earlier audit is never lost."""

import hashlib
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from auditor.errors import InputError
from auditor.record import RECORD, AuditRecord, Finding, Outcome
from auditor.record.annex import Annex
from auditor.report import exports, pdf
from auditor.report.pages import Pages, environment

log = logging.getLogger("auditor")

MANIFEST = "manifest.json"
OURS = (
    *(RECORD, MANIFEST, "report.html", "report.pdf", "annex.html", "annex.pdf"),
    *("tcav.csv", "outcomes.csv", "model-card.md", "cyclonedx.json"),
)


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


def save(
    record: AuditRecord, folder: Path, annex: Annex | None, templates: Path | None
) -> list[Path]:
    dump = record.model_dump_json(indent=1).encode()
    try:
        files = _render(record, dump, annex, templates)
    except Exception:  # a report that fails must not cost the long pass
        (folder / "unrendered").mkdir(parents=True, exist_ok=True)
        kept = Path(tempfile.mkdtemp(dir=folder / "unrendered"))
        (kept / RECORD).write_bytes(dump)
        log.warning(f"The results are kept. Once this is mended: auditor render {kept}")
        raise
    in_report = annex and record.attribution and record.attribution.in_report
    private = ("annex", "report") if in_report else ("annex",)  # those that show faces
    files[MANIFEST] = _manifest({}, files | {RECORD: dump})
    files[RECORD] = dump  # last, since it marks the audit as finished
    return publish(folder, files, OURS, private)


def rerender(path: Path, templates: Path | None = None) -> list[Path]:
    """The reports again, from the record alone. The record and the annex are not touched."""
    path = path / RECORD if path.is_dir() else path
    record, dump = AuditRecord.load(path), path.read_bytes()
    if path.name != RECORD:
        raise InputError(
            f"Reports are written beside their record. Name it {RECORD}, in a folder of its own."
        )
    hashes = {RECORD: hashlib.sha256(dump).hexdigest()}
    if (manifest := path.with_name(MANIFEST)).exists():
        try:
            earlier = dict(json.loads(manifest.read_bytes())["sha256"])
        except (ValueError, LookupError, TypeError):
            raise InputError(f"{manifest} is damaged. Restore it, or delete it.") from None
        if earlier.get(RECORD) != hashes[RECORD]:
            log.warning(f"{path} has changed since the audit. The manifest keeps its first hash.")
        hashes = earlier
    files = _render(record, dump, None, templates)
    # A report that someone has since signed or edited is not ours to overwrite.
    existing = (file for file in map(path.with_name, files) if file.exists())
    changed = [
        f.name for f in existing if hashlib.sha256(f.read_bytes()).hexdigest() != hashes.get(f.name)
    ]
    return publish(path.parent, files | {MANIFEST: _manifest(hashes, files)}, changed)


def _render(
    record: AuditRecord, dump: bytes, annex: Annex | None, templates: Path | None
) -> dict[str, bytes]:
    pages = Pages(record, templates)
    printer = pdf.Printer() if pdf.available() else None
    context = {"annex": annex, "record_sha256": hashlib.sha256(dump).hexdigest()}
    files = {}
    for name in ("report", "annex") if annex else ("report",):
        files[f"{name}.html"] = pages.render(f"{name}.html", **context).encode()  # type: ignore[arg-type]
        if printer:
            page = pages.render(f"{name}.html", pdf=True, **context)
            files[f"{name}.pdf"] = printer.print(page, {RECORD: dump} if name == "report" else {})
    return files | {
        "tcav.csv": exports.table(record.tcav, Finding),
        "outcomes.csv": exports.table(record.outcomes, Outcome),
        "model-card.md": pages.render("model-card.md").encode(),
        "cyclonedx.json": exports.cyclonedx(record, pages.summary),
    }


def _manifest(earlier: Mapping[str, str], files: Mapping[str, bytes]) -> bytes:
    hashes = {**earlier, **{name: hashlib.sha256(data).hexdigest() for name, data in files.items()}}
    return json.dumps({"sha256": hashes}, indent=1, sort_keys=True).encode()


def publish(
    folder: Path, files: Mapping[str, bytes], keep: Sequence[str], private: tuple[str, ...] = ()
) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder) as staging:
        for name, data in files.items():
            part = Path(staging, f"{name}.part")
            part.touch(0o600 if name.startswith(private) else 0o666)
            with part.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        _set_aside(folder, keep, Path(staging, "earlier"))
        for name in files:
            Path(staging, f"{name}.part").replace(folder / name)
    return [folder / name for name in files]


def _set_aside(folder: Path, names: Sequence[str], staging: Path) -> None:
    """Copied whole before anything is removed, so that a kill at any moment leaves it whole."""
    old = [folder / name for name in names if (folder / name).exists()]
    if not old:
        return
    staging.mkdir()
    for path in old:
        shutil.copy2(path, staging)
    (folder / "earlier").mkdir(exist_ok=True)
    written = datetime.fromtimestamp(old[0].stat().st_mtime, UTC).strftime("%Y-%m-%dT%H%M%S")
    taken = len(list((folder / "earlier").glob(f"{written}*")))
    kept = staging.rename(folder / "earlier" / (f"{written}-{taken + 1}" if taken else written))
    for path in old:  # the record goes first
        path.unlink()
    log.warning(f"Earlier files in {folder} were moved to {kept}.")
