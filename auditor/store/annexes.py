"""Deleting annexes, which hold personal data. An audit verifies and renders without its annex."""

import datetime
import json
import logging
import os
from contextlib import suppress
from pathlib import Path

from auditor.errors import InputError
from auditor.record import RECORD, Record
from auditor.store.names import (
    ANNEXES,
    EXPLANATION,
    EXPLANATION_ANNEXES,
    FIX,
    FIX_ANNEX,
    MANIFEST,
    STAGING_PREFIX,
)

log = logging.getLogger("auditor")

RECORD_OF_ANNEX = {
    **dict.fromkeys(ANNEXES, RECORD),
    **dict.fromkeys(EXPLANATION_ANNEXES, EXPLANATION),
    FIX_ANNEX: FIX,
}
# With none of these beside it, a file with an annex's name is the user's own, such as a template.
MARKER_FILES = {RECORD, MANIFEST, EXPLANATION, FIX}


def purge_annexes(folder: str | os.PathLike[str], before: datetime.date) -> list[Path]:
    """Delete every annex under `folder` whose audit was made before that day, in UTC."""
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder.")
    deleted = []
    for parent, _, names in os.walk(folder, onerror=_raise):
        directory = Path(parent)
        unfinished = any(part.startswith(STAGING_PREFIX) for part in directory.parts)
        if not unfinished and MARKER_FILES.isdisjoint(names):
            continue
        annexes = [directory / n for n in sorted(names) if _final_name(n) in RECORD_OF_ANNEX]
        expired = [path for path in annexes if _creation_date(path) < before]
        for path in expired:
            path.unlink()
        if expired and _report_shows_faces(directory):
            log.warning(
                f"The report in {directory} still shows faces: attribution.in_report was set."
            )
        deleted += expired
    return sorted(deleted)


def _final_name(name: str) -> str:
    """Return a name without the suffix that it has in the staging folder of a killed writer."""
    return name.removesuffix(".part").removesuffix(".old")


def _raise(error: OSError) -> None:
    raise error  # a folder skipped in silence would pass for a purged one


def _report_shows_faces(folder: Path) -> bool:
    try:
        attribution = Record.read(folder / RECORD).attribution
    except InputError:
        return False
    return bool(attribution and attribution.in_report)


def _creation_date(annex: Path) -> datetime.date:
    """Return the date in the annex's record, or failing that the date of the file.

    The record is preferred because copying a folder renews the times of its files.
    """
    record = annex.with_name(RECORD_OF_ANNEX[_final_name(annex.name)])
    with suppress(OSError, ValueError, LookupError, TypeError):
        return datetime.datetime.fromisoformat(json.loads(record.read_bytes())["created"]).date()
    return datetime.datetime.fromtimestamp(annex.lstat().st_mtime, datetime.UTC).date()
