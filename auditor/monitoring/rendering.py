"""Rendering a saved audit again, with the review and the signatures that belong to it."""

from pathlib import Path

from auditor.errors import InputError
from auditor.record.trail import Review, Trail
from auditor.report.folder import rerender
from auditor.store.inspection import Inspection, inspect_ledger
from auditor.store.ledger import Ledger, history_of
from auditor.store.manifest import matches_manifest
from auditor.store.names import MANIFEST, RENDERED, REVIEW


def render(path: Path, templates: Path | None = None) -> list[Path]:
    """Write the reports of the audit at `path` again, and return their paths.

    A run of a history is never changed, so its new reports go under the history's rendered/.
    """
    audit, destination = path if path.is_dir() else path.parent, None
    if history := history_of(audit):
        audit = audit.resolve()
        destination = history / RENDERED / audit.name
    elif (audit / REVIEW).exists() and not (audit / MANIFEST).exists():
        raise InputError(f"{audit} is an export. Render the run in its history instead.")
    trail = load_trail(audit, inspect_ledger(Ledger.for_audit(audit)))
    return rerender(path, templates, trail, destination)


def load_trail(audit: Path, inspection: Inspection) -> Trail:
    """Return an audit's review, if it has one, and its valid signatures."""
    # A review that the manifest does not vouch for may be another audit's.
    review = Review.read(audit / REVIEW) if matches_manifest(audit, REVIEW) else None
    signatures = [s for s in inspection.signatures.values() if s.run in (None, audit.name)]
    return Trail(review, signatures)
