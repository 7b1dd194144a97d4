"""Deleting annexes, which hold personal data. An audit verifies and renders without its annex."""

import datetime
import logging
import os
from contextlib import suppress
from pathlib import Path

from auditor.errors import InputError
from auditor.record import RECORD, AuditRecord
from auditor.report.folder import ANNEXES
from auditor.report.storage import MANIFEST, STAGING

log = logging.getLogger("auditor")

NAMES = {f"{prefix}{name}" for prefix in ("", "explain-") for name in ANNEXES}
# A file of the same name with none of these beside it is someone's own, such as a template.
BESIDE = {RECORD, MANIFEST, "explain.json"}


def purge_annexes(folder: str | os.PathLike[str], before: datetime.date) -> list[Path]:
    """Delete every annex under `folder` whose audit was made before that day, in UTC."""
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder.")
    deleted = []
    for parent, _, names in os.walk(folder, onerror=_refuse):
        here = Path(parent)
        unfinished = any(part.startswith(STAGING) for part in here.parts)
        if not unfinished and not BESIDE & {*names}:
            continue
        annexes = [here / name for name in sorted(names) if _stem(name) in NAMES]
        record = _record(here) if annexes else None
        # Copying a folder renews its files' times, so the record's date comes first.
        old = [p for p in annexes if (record.created if record else _written(p)).date() < before]
        for path in old:
            path.unlink()
        if old and record and record.attribution and record.attribution.in_report:
            log.warning(f"The report in {here} still shows faces: attribution.in_report was set.")
        deleted += old
    return sorted(deleted)


def _stem(name: str) -> str:
    """A killed writer leaves files on their way in, and on their way out."""
    return name.removesuffix(".part").removesuffix(".old")


def _refuse(error: OSError) -> None:
    raise error  # a folder skipped in silence would pass for a purged one


def _record(folder: Path) -> AuditRecord | None:
    with suppress(InputError):
        return AuditRecord.load(folder)
    return None


def _written(path: Path) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(path.lstat().st_mtime, datetime.UTC)
