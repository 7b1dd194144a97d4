"""Writes an explanation's files. They can share an audit's folder, and leave its files alone."""

import logging
from pathlib import Path

from auditor.errors import InputError
from auditor.explain.annex import ExplanationAnnex
from auditor.explain.migrations import add_rendering_fields
from auditor.explain.record import ExplanationRecord
from auditor.explain.report import render
from auditor.store.atomic import publish
from auditor.store.manifest import Manifest, sha256
from auditor.store.names import EXPLANATION, EXPLANATION_FILES, MANIFEST
from auditor.store.results import refuse_history, republish, save_explanation

log = logging.getLogger("auditor")

UNPROVEN = "The explanation has changed since it was made, or no manifest shows that it has not."


def save(
    explanation: ExplanationRecord,
    folder: Path,
    annex: ExplanationAnnex | None,
    templates: Path | None,
) -> list[Path]:
    """Write an explanation's files. One that is already there moves to earlier/."""
    refuse_history(folder)
    if annex is None and _holds(folder, explanation):
        return rerender(folder, templates)  # which leaves its annex in place
    dump = explanation.dump()
    files = render(explanation, dump, annex, templates) | {EXPLANATION: dump}
    if explanation.is_sealed(dump):
        return save_explanation(folder, files)
    log.warning(f"{UNPROVEN} The copy in {folder} will not verify.")
    return publish(folder, files, set_aside=EXPLANATION_FILES, private_prefixes=("explain-annex",))


def rerender(folder: Path, templates: Path | None = None) -> list[Path]:
    """Write the report of the explanation in `folder` again, and return the files written.

    It needs neither the model nor the audit, and does not touch explain.json or the annex.
    """
    refuse_history(folder)
    path = folder / EXPLANATION
    explanation, dump = ExplanationRecord.read(path), path.read_bytes()
    manifest = Manifest(sha256={})
    if (folder / MANIFEST).exists():
        manifest = Manifest.read(folder / MANIFEST)
    files = render(explanation, dump, None, templates)
    if not (intact := manifest.sha256.get(EXPLANATION) == sha256(dump)):
        log.warning(f"{UNPROVEN} These reports will not verify.")
    return republish(folder, files, manifest, intact)


def _holds(folder: Path, explanation: ExplanationRecord) -> bool:
    """Return whether this same explanation is already saved in `folder`."""
    try:
        return add_rendering_fields(ExplanationRecord.read(folder / EXPLANATION)) == explanation
    except InputError:
        return False
