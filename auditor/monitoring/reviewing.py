"""One audit against its history: the baseline, the last run, and each finding over time."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from auditor.errors import InputError
from auditor.monitoring import inputs
from auditor.monitoring.comparison import Named, comparison_of
from auditor.monitoring.ledger import Ledger, number
from auditor.monitoring.measures import OUTPUT, tracked
from auditor.monitoring.spelling import respelt
from auditor.monitoring.verification import Inspection, inspect
from auditor.record import RECORD, Verdict
from auditor.record.changes import Change, Comparison
from auditor.record.trail import REVIEW, PastRun, Point, Promotion, Review, Trend
from auditor.report.audit_record import AuditRecord
from auditor.report.formats import listing

RECENT, OLDER = 24, 12  # runs shown: the latest, and a spread of those before
MOST_TRENDS = 200


def review_of(record: AuditRecord, name: str, ledger: Ledger) -> Review:
    ledger = Ledger(ledger.folder.absolute())  # so that its path can be told from other text
    found, this = inspect(ledger), Named.of(record, name)
    damaged = [f"{problem}." for problem in found.problems]
    approved, promotion = _approved(found)
    runs = ledger.entries("review")
    sound = [run for run in runs if found.sound(run, RECORD, REVIEW)]
    past: dict[str, tuple[Named, Review]] = {}
    for run in _shown(sound, promotion):
        try:
            past[run.name] = Named.load(run), Review.read(run / REVIEW)
        except InputError as error:  # written by a later release
            damaged.append(str(error))

    earlier = [named for named, _ in past.values()]
    last = comparison_of(earlier[-1], this) if earlier else None
    baseline = None
    if promotion and promotion.run in past:
        baseline = comparison_of(past[promotion.run][0], this)
    lost_since: list[str] = []
    if last:
        last, lost_since = _with_earlier_losses(
            last, this, past[last.old.name][1], promotion, found
        )
    baseline_damaged = approved and not baseline
    changes = [change for each in (baseline, last) if each for change in each.findings]
    status = _status(record, changes, baseline_damaged or bool(lost_since))
    accepted = _accepted(found)
    rows = [
        review.runs[-1].model_copy(update={"accepted": accepted[run]})
        for run, (_, review) in past.items()
    ]
    flagged = {key for key, each in tracked(record).items() if each.verdict == "flagged"}
    own = PastRun(
        name=name,
        created=record.created,
        verdict=record.verdict,
        status=status,
        flagged=len(flagged),
        waived=len(flagged & record.waived.keys()),
        changed=list(last.changed) if last else None,
        accepted=[],
    )
    return Review(
        run=name,
        status=status,
        promotion=promotion,
        baseline=baseline,
        baseline_damaged=baseline_damaged,
        last=last,
        # The review travels, so it names no folder above the history.
        damaged=[line.replace(f"{ledger.folder}{os.sep}", "") for line in damaged],
        lost_since=lost_since,
        total_runs=len(runs) + 1,
        runs=[*rows, own],
        trends=_trends([*(respelt(named.record, record) for named in earlier), record]),
    )


def _with_earlier_losses(
    last: Comparison, this: Named, before: Review, promotion: Promotion | None, found: Inspection
) -> tuple[Comparison, list[str]]:
    """A flag that dropped out of sight counts until it is measured, or running again would pass."""
    names = []
    for name in before.lost_since:
        if promotion and number(promotion.run) > number(name):
            continue
        run = found.ledger.folder / name
        if not found.sound(run, RECORD) or comparison_of(Named.load(run), this).lost:
            names.append(name)
    if names:
        runs = listing(names, 4)
        notice = f"A flag of {runs} still cannot be checked. Audit it, or promote a later run."
        last = last.model_copy(update={"notices": [notice, *last.notices]})
    return last, names + [last.old.name] * last.lost


def _approved(found: Inspection) -> tuple[bool, Promotion | None]:
    """Whether a baseline was ever approved, and the latest approval unless it is damaged or lost.

    An older approval never stands in for it.
    """
    lost = [p.path for p in found.problems if p.path.name.endswith("-baseline")]
    entries = [*found.ledger.entries("baseline"), *lost]
    latest = max(entries, key=lambda entry: number(entry.name), default=None)
    return bool(latest), found.promotions.get(latest) if latest else None


def _shown(runs: Sequence[Path], promotion: Promotion | None) -> list[Path]:
    """A fixed number, or every review would be larger and slower than the one before."""
    older = runs[: -RECENT + 1]
    chosen = {*runs[-RECENT + 1 :], *older[:: -(-len(older) // OLDER) or 1]}
    return [run for run in runs if run in chosen or (promotion and run.name == promotion.run)]


def _status(record: AuditRecord, changes: Sequence[Change], blind: bool) -> Verdict:
    """A standing flag fails however long it has stood: only a waiver, which expires, accepts it."""
    if record.status == "flagged" or any(change.fails for change in changes):
        return "flagged"
    if blind or any(change.lost for change in changes):
        return "inconclusive"
    return record.status


def _accepted(found: Inspection) -> dict[str, list[str]]:
    acts = defaultdict(list)
    for entry in found.entries:
        if signed := found.signatures.get(entry):
            who = f"{signed.name}, {signed.role}"
            acts[signed.run or ""].append(f"Signed by {who}, on {signed.date}: {signed.decision}")
        if made := found.promotions.get(entry):
            why = f": {made.reason}" if made.reason else ""
            acts[made.run].append(f"Made the baseline by {made.name} on {made.created.date()}{why}")
    return acts


def _trends(records: Sequence[AuditRecord]) -> list[Trend]:
    """Each finding as it was last measured, with every earlier reading that is like it."""
    series = [tracked(record) for record in records]
    waived = [record.waived for record in records]
    latest = {
        key: i
        for i, findings in enumerate(series)
        for key, finding in findings.items()
        if finding.verdict and finding.lead
    }

    def rank(key: str) -> tuple[bool, bool, bool]:
        verdicts = [findings[key].verdict for findings in series if key in findings]
        return verdicts[-1] != "flagged", "flagged" not in verdicts, verdicts[-1] == "clear"

    trends = []
    for key in sorted(latest, key=rank)[:MOST_TRENDS]:
        end = latest[key]
        now, points = series[end][key], []
        lead = now.readings[now.lead or ""]
        for i, findings in enumerate(series[: end + 1]):
            was = findings.get(key)
            if not was or not (reading := was.readings.get(now.lead or "")):
                continue
            both = records[i], records[end]
            hidden = lead.layer not in (None, OUTPUT)
            if inputs.unlike(*both, now.question) or (
                hidden and not inputs.same_architecture(*both)
            ):
                continue
            points.append(
                Point(
                    run=i,
                    value=reading.value,
                    ci=reading.ci,
                    verdict=was.verdict,
                    waived=key in waived[i],
                )
            )
        trends.append(Trend(question=now.question, latest=lead, points=points))
    return trends
