"""Deleting annexes, which hold personal data. An audit verifies and renders without its annex."""

import datetime
import json
import logging
import os
from contextlib import suppress
from pathlib import Path

from auditor.errors import InputError
from auditor.record import RECORD
from auditor.report.audit_record import AuditRecord
from auditor.report.folder import ANNEXES, EXPLANATION, EXPLANATION_ANNEXES
from auditor.store.storage import MANIFEST, STAGING

log = logging.getLogger("auditor")

# Each annex, and the record that it belongs to.
NAMES = dict.fromkeys(ANNEXES, RECORD) | dict.fromkeys(EXPLANATION_ANNEXES, EXPLANATION)
# A file of the same name with none of these beside it is someone's own, such as a template.
BESIDE = {RECORD, MANIFEST, EXPLANATION}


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
        old = [path for path in annexes if _made(path) < before]
        record = _record(here) if old else None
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


def _made(annex: Path) -> datetime.date:
    """Copying a folder renews its files' times, so the date in the annex's record comes first."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        created = json.loads(annex.with_name(NAMES[_stem(annex.name)]).read_bytes())["created"]
        return datetime.datetime.fromisoformat(created).date()
    return datetime.datetime.fromtimestamp(annex.lstat().st_mtime, datetime.UTC).date()
