"""Reviewing one audit against its history: the baseline, the last run, and the trends."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from auditor.errors import InputError
from auditor.monitoring.comparison import NamedAudit, compare_audits
from auditor.monitoring.spelling import respell
from auditor.monitoring.tracking import track_findings
from auditor.monitoring.trends import find_trends
from auditor.record import RECORD, Verdict
from auditor.record.changes import Change, Comparison
from auditor.record.trail import PastRun, Promotion, Review
from auditor.report.audit_record import AuditRecord
from auditor.report.formats import listing
from auditor.store.inspection import Inspection, inspect_ledger
from auditor.store.ledger import Ledger, entry_number
from auditor.store.names import REVIEW

RECENT_RUNS = 24  # shown in a review, counting its own run
OLDER_RUNS = 12  # shown too, spread evenly over those before


def review_audit(record: AuditRecord, name: str, ledger: Ledger) -> Review:
    """Return the review of an audit that is about to join the ledger as the run `name`."""
    ledger = Ledger(ledger.folder.absolute())  # so that its path can be told from other text
    inspection, current = inspect_ledger(ledger), NamedAudit.of(record, name)
    ever_promoted, promotion = _latest_promotion(inspection)
    runs = ledger.entries("review")
    intact = [run for run in runs if inspection.is_intact(run, RECORD, REVIEW)]
    audits, reviews, unreadable = _load_runs(_runs_to_show(intact, promotion))

    baseline, last, lost_since = None, None, []
    if promotion and promotion.run in audits:
        baseline = compare_audits(audits[promotion.run], current)
    if audits:
        previous = list(audits)[-1]
        last = compare_audits(audits[previous], current)
        lost_since = _still_lost(reviews[previous].lost_since, current, promotion, inspection)
        if lost_since:
            last = last.model_copy(update={"notices": [_lost_notice(lost_since), *last.notices]})
        if last.lost:
            lost_since.append(last.old.name)
    baseline_damaged = ever_promoted and not baseline
    changes = [c for comparison in (baseline, last) if comparison for c in comparison.findings]
    status = _status(record.status, changes, unchecked=baseline_damaged or bool(lost_since))

    approvals = _describe_approvals(inspection)
    past_rows = [
        review.runs[-1].model_copy(update={"accepted": approvals[run]})
        for run, review in reviews.items()
    ]
    damage = [*(f"{problem}." for problem in inspection.problems), *unreadable]
    return Review(
        run=name,
        status=status,
        promotion=promotion,
        baseline=baseline,
        baseline_damaged=baseline_damaged,
        last=last,
        # A review is shared with others, so it names no folder above the history.
        damaged=[line.replace(f"{ledger.folder}{os.sep}", "") for line in damage],
        lost_since=lost_since,
        total_runs=len(runs) + 1,
        runs=[*past_rows, _summarise_run(current, status, last)],
        trends=find_trends([*(respell(past.record, record) for past in audits.values()), record]),
    )


def _latest_promotion(inspection: Inspection) -> tuple[bool, Promotion | None]:
    """Return whether a run was ever promoted, and the latest promotion if it is intact.

    An older promotion never stands in for one that is damaged or missing.
    """
    damaged = [p.path for p in inspection.problems if p.path.name.endswith("-baseline")]
    entries = [*inspection.ledger.entries("baseline"), *damaged]
    if not entries:
        return False, None
    return True, inspection.promotions.get(max(entries, key=lambda e: entry_number(e.name)))


def _runs_to_show(runs: Sequence[Path], promotion: Promotion | None) -> list[Path]:
    """Return the recent runs, a spread of the older ones, and the baseline.

    Their number is bounded, or every review would be larger and slower than the one before.
    """
    older, recent = runs[: -(RECENT_RUNS - 1)], runs[-(RECENT_RUNS - 1) :]
    step = max(math.ceil(len(older) / OLDER_RUNS), 1)
    chosen = {*recent, *older[::step]}
    return [run for run in runs if run in chosen or (promotion and run.name == promotion.run)]


def _load_runs(runs: Sequence[Path]) -> tuple[dict[str, NamedAudit], dict[str, Review], list[str]]:
    """Return the runs' audits and reviews by name, and an error for each run that is unreadable."""
    audits, reviews, errors = {}, {}, []
    for run in runs:
        try:
            audit, review = NamedAudit.load(run), Review.read(run / REVIEW)
        except InputError as error:  # a later release wrote it
            errors.append(str(error))
        else:
            audits[run.name], reviews[run.name] = audit, review
    return audits, reviews, errors


def _still_lost(
    names: Sequence[str], current: NamedAudit, promotion: Promotion | None, inspection: Inspection
) -> list[str]:
    """Return those of the named runs that have a flag which the current audit cannot check either.

    Such a flag counts until it is measured or a later run is promoted. Otherwise, dropping a
    flagged group and then running twice would pass.
    """
    lost = []
    for name in names:
        if promotion and entry_number(promotion.run) > entry_number(name):
            continue
        run = inspection.ledger.folder / name
        damaged = not inspection.is_intact(run, RECORD)
        if damaged or compare_audits(NamedAudit.load(run), current).lost:
            lost.append(name)
    return lost


def _lost_notice(names: list[str]) -> str:
    runs = listing(names, 4)
    return (
        f"A finding that was flagged in {runs} still cannot be checked. "
        "Measure it again, or make a later run the baseline."
    )


def _status(audit_status: Verdict, changes: Sequence[Change], unchecked: bool) -> Verdict:
    """Return a review's status. `unchecked` means that a baseline or an old flag went unchecked.

    A flag fails however long it has stood. Only a waiver, which expires, accepts it.
    """
    if audit_status == "flagged" or any(change.fails for change in changes):
        return "flagged"
    if unchecked or any(change.lost for change in changes):
        return "inconclusive"
    return audit_status


def _summarise_run(audit: NamedAudit, status: Verdict, last: Comparison | None) -> PastRun:
    record = audit.record
    flagged = {key for key, finding in track_findings(record).items() if finding.is_flagged}
    return PastRun(
        name=audit.name,
        created=record.created,
        verdict=record.verdict,
        status=status,
        flagged=len(flagged),
        waived=len(flagged & record.waived.keys()),
        changed=list(last.changed) if last else None,
        accepted=[],
    )


def _describe_approvals(inspection: Inspection) -> dict[str, list[str]]:
    """Return a line for each signature and promotion, by the name of its run."""
    lines = defaultdict(list)
    for entry in inspection.entries:
        if signature := inspection.signatures.get(entry):
            who = f"{signature.name}, {signature.role}"
            line = f"Signed by {who}, on {signature.date}: {signature.decision}"
            lines[signature.run or ""].append(line)
        if promotion := inspection.promotions.get(entry):
            line = f"Made the baseline by {promotion.name} on {promotion.created.date()}"
            lines[promotion.run].append(f"{line}: {promotion.reason}" if promotion.reason else line)
    return lines
