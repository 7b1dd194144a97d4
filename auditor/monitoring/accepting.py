"""Accepting findings: writing the waivers that cover them as an audit measured them."""

import datetime
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from auditor.config import AuditConfig, read_toml
from auditor.errors import InputError
from auditor.monitoring.signing import required_text
from auditor.policy.waived_values import is_share
from auditor.policy.waivers import apply_waivers, findings_by_id, measured_values, worst_values
from auditor.record import RECORD, Finding, Outcome, Record, Verdict, clock
from auditor.record.changes import Question
from auditor.record.policy import Waiver
from auditor.report.changes import full_title
from auditor.store.config_file import write_waivers
from auditor.store.inspection import inspect_for_approval
from auditor.store.ledger import find_audit
from auditor.text import tidy


@dataclass(frozen=True)
class Acceptance:
    """What accepting findings did."""

    audit: Path
    """The folder of the audit that measured them."""
    waivers: list[Waiver]
    """The new waivers."""
    titles: dict[str, str]
    """What each accepted finding is about, by id."""
    measured: dict[str, dict[str, float]]
    """By id, the values that the audit measured, with the same keys as a waiver's `worst`."""
    shares: list[str]
    """The ids of the outcomes whose gap and value are shares, such as 0.12 for 12%."""
    replaced: list[str]
    """The ids of the findings whose older waiver was replaced."""
    still_flagged: list[str]
    """The ids of the flagged findings that no waiver covers."""
    still_inconclusive: list[str]
    """The same for inconclusive findings, which also keep an audit from passing."""
    status: Verdict
    """The status that the audit would have today, with the new waivers and the others."""


def accept(
    folder: Path,
    findings: Sequence[str],
    verdicts: Collection[Verdict],
    margin: bool,
    reason: str,
    approver: str,
    expires: datetime.date,
    config: Path | None,
) -> Acceptance:
    """Write a waiver for each of the findings, and for any other with one of the verdicts.

    `auditor.accept` describes the other arguments.
    """
    reason, approver = required_text("reason", reason), required_text("approver", approver)
    if expires < clock.now().date():
        raise InputError(f"The waiver would expire on {expires}, which is past. Give a later date.")
    audit = find_audit(folder)
    record = _read_unedited(audit)
    rows = _chosen_rows(record, findings, verdicts)
    terms = {"reason": reason, "approver": approver, "expires": expires}
    tables = [
        {"finding": row.id, **terms, "worst": worst_values(row, record, margin)} for row in rows
    ]
    new = _parse_waivers({"waivers": tables}, "The waiver")

    older = record.policy.waivers
    if config:
        older = _parse_waivers(read_toml(config).get("policy", {}), str(config))
    current_ids = {key: row.id for key, row in findings_by_id(record).items()}
    titles = {row.id: full_title(Question.of(row)) for row in rows}
    kept = [waiver for waiver in older if current_ids.get(waiver.finding) not in titles]
    today = _with_waivers(record, [*kept, *new])
    if uncovered := ", ".join(key for key in titles if key not in today.waived):
        raise InputError(f"No waiver could be made that covers {uncovered}. Nothing was written.")
    if config:
        write_waivers(config, tables, current_ids)
    had_waivers = {current_ids.get(waiver.finding) for waiver in older}
    open_rows = [row for row in record.deciding if row.id not in today.waived]
    return Acceptance(
        audit=audit,
        waivers=new,
        titles=titles,
        measured={row.id: measured_values(row, record) for row in rows},
        shares=[row.id for row in rows if isinstance(row, Outcome) and is_share(row)],
        replaced=[key for key in titles if key in had_waivers],
        still_flagged=[row.id for row in open_rows if row.verdict == "flagged"],
        still_inconclusive=[row.id for row in open_rows if row.verdict == "inconclusive"],
        status=today.status,
    )


def _read_unedited(audit: Path) -> Record:
    inspect_for_approval(audit, "used to accept findings")
    record = Record.read(audit / RECORD)
    if record.rule != "decisions":
        raise InputError(
            f"An earlier release made {audit}, and measured its findings in another way. "
            "Audit again, and accept the findings of the new audit."
        )
    return record


def _chosen_rows(
    record: Record, ids: Sequence[str], verdicts: Collection[Verdict]
) -> list[Finding | Outcome]:
    """Return each finding that is to be accepted, once."""
    matching = [row for verdict in verdicts for row in record.deciding if row.verdict == verdict]
    rows = [_named_row(record, key) for key in ids]
    rows += [row for row in matching if worst_values(row, record)]
    if rows:
        return list({row.id: row for row in rows}.values())
    if not verdicts:
        raise InputError(
            "Give the ids of the findings to accept, --flagged for every flagged one, or --all "
            "for the inconclusive ones too."
        )
    kind = " or ".join(verdicts)
    if matching:
        raise InputError(
            f"No {kind} finding can be accepted, because their figures are withheld or missing."
        )
    raise InputError(f"This audit has no {kind} finding, so there is nothing to accept.")


def _named_row(record: Record, key: str) -> Finding | Outcome:
    row = findings_by_id(record).get(tidy(key).capitalize())
    if row is None:
        raise InputError(
            f'This audit has no finding with the id "{tidy(key)}". '
            "Copy the id from its report. An id looks like T-765f7219."
        )
    if row.verdict in ("clear", None):
        raise InputError(f"{row.id} does not count against the model, so it needs no waiver.")
    if not worst_values(row, record):
        raise InputError(
            f"{row.id} cannot be accepted. A waiver must say how large a gap it accepts, and this "
            "finding's figures are withheld or were not measured."
        )
    return row


def _parse_waivers(policy: object, origin: str) -> list[Waiver]:
    """Check a [policy] section as an audit would, and return its waivers."""
    # Only [policy] is read, since the person who approves may have no model and no images.
    parsed = AuditConfig.parse({"policy": policy}, origin=origin).policy
    return [Waiver(**dict(waiver)) for waiver in parsed.waivers]


def _with_waivers(record: Record, waivers: list[Waiver]) -> Record:
    """Return the record as it would be if the audit were made today, with these waivers."""
    policy = record.policy.model_copy(update={"waivers": waivers})
    return apply_waivers(record.model_copy(update={"policy": policy, "created": clock.now()}))
