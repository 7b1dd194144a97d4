"""The rules for a folder of results: where one may be written, and what must not be lost."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from auditor.errors import InputError
from auditor.record import RECORD, Record
from auditor.store import atomic
from auditor.store.atomic import publish
from auditor.store.ledger import history_of
from auditor.store.locks import locked
from auditor.store.manifest import Manifest, file_sha256
from auditor.store.names import EXPLANATION_FILES, HEAD, MANIFEST, UNRENDERED

log = logging.getLogger("auditor")

UNPROVEN = "The record has changed since the audit, or has no manifest to show that it has not."


def check_writable(folder: Path) -> None:
    """Raise an InputError unless the folder can be written to, or created."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(
            f"Cannot write to {folder}: {nearest} is not a folder that is open to you."
        )


def refuse_history(folder: Path) -> None:
    """Raise an InputError if the folder is a history, or an entry of one."""
    if history_of(folder) or (folder / HEAD).exists():
        raise InputError(
            f"{folder} belongs to a history, which only grows by `auditor review`. "
            "Choose another folder."
        )


def personal_prefixes(record: Record, has_annex: bool) -> tuple[str, ...]:
    """Return how the names start of those files of an audit that show individuals."""
    in_report = has_annex and record.attribution and record.attribution.in_report
    return ("annex", "report") if in_report else ("annex",)


@contextmanager
def record_backup(record: Record, folder: Path) -> Iterator[None]:
    """Keep a copy of the record under unrendered/ until the block succeeds.

    Rendering that fails or is killed then does not cost the audit.
    """
    dump, unrendered = record.dump(), folder / UNRENDERED
    with locked(folder):
        unrendered.mkdir(parents=True, exist_ok=True)
        backup = Path(tempfile.mkdtemp(dir=unrendered))
    keep_backup = False
    try:
        if record.is_sealed(dump):
            atomic.write_file(backup / MANIFEST, Manifest.of({RECORD: dump}).dump())
        atomic.write_file(backup / RECORD, dump)
        keep_backup = True
        yield
        keep_backup = False
    finally:
        if keep_backup:
            log.warning(f"The results are kept. To write the reports: auditor render {backup}")
        else:
            shutil.rmtree(backup)
            with locked(folder), suppress(OSError):  # it may hold another audit's backup
                unrendered.rmdir()


def save_explanation(folder: Path, files: Mapping[str, bytes]) -> list[Path]:
    """Write an explanation's files, and list them in the folder's manifest.

    If an audit in the folder has lost its manifest, no new one is made.
    """
    with locked(folder):
        manifest = None
        if (folder / MANIFEST).exists():
            manifest = _without_explanation(Manifest.read(folder / MANIFEST)).with_files(files)
        elif not (folder / RECORD).exists():
            manifest = Manifest.of(files)
        if manifest:
            files = {MANIFEST: manifest.dump(), **files}
        return atomic.replace_files(folder, files, EXPLANATION_FILES, ("explain-annex",))


def _without_explanation(manifest: Manifest) -> Manifest:
    """Return the manifest without any explanation's files, in the format that can list them."""
    others = {
        name: digest for name, digest in manifest.sha256.items() if name not in EXPLANATION_FILES
    }
    return manifest.model_copy(update={"format": 2, "sha256": others})


def republish(
    folder: Path, reports: Mapping[str, bytes], manifest: Manifest, source_intact: bool
) -> list[Path]:
    """Replace a folder's reports with ones rendered again from its JSON.

    `source_intact` says whether that JSON still matches `manifest`.
    """
    if not source_intact:
        # The manifest is left alone. A new one would vouch for any edit, and reports that were
        # added to the old one would verify as soon as the true JSON was put back.
        return publish(folder, reports, set_aside=list(reports))
    # A report that someone has since edited is kept, and not overwritten.
    edited = [
        name
        for name in reports
        if (folder / name).exists() and file_sha256(folder / name) != manifest.sha256.get(name)
    ]
    files = {**reports, MANIFEST: manifest.with_files(reports).dump()}
    return publish(folder, files, set_aside=edited)
