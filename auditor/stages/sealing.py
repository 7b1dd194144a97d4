"""The last step of every audit."""

import logging

from auditor.policy import waivers
from auditor.record.annex import Annex
from auditor.report.audit_record import AuditRecord
from auditor.stages.provenance import Provenance

log = logging.getLogger("auditor")


def seal(record: AuditRecord, annex: Annex, provenance: Provenance) -> AuditRecord:
    """Return the record with its waivers applied and its annex attached, marked as authentic."""
    record = waivers.apply_waivers(record)
    for waiver in record.waivers:
        if waiver.state == "unmatched" or waiver.reopened:
            log.warning(f"Waiver for {waiver.finding}: {waiver.note}")
    record._annex, record._templates = annex, provenance.templates
    record.seal()
    return record
