"""Two audits, finding by finding."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from auditor.errors import InputError
from auditor.monitoring import inputs
from auditor.monitoring.differences import between
from auditor.monitoring.measures import OUTPUT, tracked
from auditor.monitoring.shifts import drift_between
from auditor.monitoring.spelling import respelt
from auditor.monitoring.statuses import INSIDE_LIMIT, TIPPED, Pair, changes
from auditor.record import RECORD
from auditor.record.changes import Change, Comparison, Side, Status
from auditor.report.audit_record import AuditRecord
from auditor.report.formats import listing
from auditor.store import storage
from auditor.tasks import recorded_task

OTHER_RULE = (
    "One audit was judged by the mean log-odds at every layer, as up to release 0.2.0, and the "
    "other by decisions and ranks. A verdict can differ for that reason alone."
)
Audit = AuditRecord | str | os.PathLike[str]


@dataclass(frozen=True)
class Named:
    record: AuditRecord
    name: str
    sha256: str
    """Of the file, whose bytes this release might not reproduce."""

    @classmethod
    def load(cls, path: Path) -> "Named":
        path = path / RECORD if path.is_dir() else path
        name = path.resolve().parent.name if path.name == RECORD else path.name
        return cls(AuditRecord.read(path), name, storage.file_sha256(path))

    @classmethod
    def of(cls, record: AuditRecord, name: str) -> "Named":
        return cls(record, name, storage.sha256(record.dump()))

    @property
    def side(self) -> Side:
        record = self.record
        return Side(
            name=self.name,
            model=record.model.name,
            created=record.created,
            verdict=record.verdict,
            sha256=self.sha256,
        )


def compare(old: Audit, new: Audit) -> Comparison:
    """Compare two audits, given as folders or records. It needs no model."""
    sides, edited = [], []
    for name, audit in (("old", old), ("new", new)):
        if isinstance(audit, AuditRecord):
            sides.append(Named.of(audit, name))
            continue
        sides.append(Named.load(path := Path(audit)))
        folder = path.parent if path.name == RECORD else path
        if (folder / storage.MANIFEST).exists() and not storage.matches(folder, RECORD):
            edited.append(f"The record in {sides[-1].name} does not match its manifest.")
    if why := inputs.unrelated(respelt(sides[0].record, sides[1].record), sides[1].record):
        raise InputError(f"{sides[0].name} and {sides[1].name} cannot be compared. {why}")
    return comparison_of(sides[0], sides[1], edited)


def comparison_of(earlier: Named, later: Named, notices: Sequence[str] = ()) -> Comparison:
    old, new = respelt(earlier.record, later.record), later.record
    changed, same_rule = inputs.changed(old, new), old.rule == new.rule
    output_only = not inputs.same_architecture(old, new) and same_rule
    before, after = tracked(old, output_only), tracked(new, output_only)
    flagged = {row.id for row in new.method.deciding(new.tcav) if row.verdict == "flagged"}
    compared = {OUTPUT} if output_only else {*new.method.layers}
    later_rows = {row.id: row for row in new.method.deciding(new.tcav)}
    unseen = {
        row.id
        for row in old.tcav
        if row.verdict == "flagged" and same_rule
        if row.layer not in compared or inputs.subgroup_unsettled(row, new, later_rows.get(row.id))
    } - flagged
    other_rule = not same_rule and not recorded_task(new.model).continuous
    pairs, waived = [], new.waived
    for key in after | before:
        was, now = before.get(key), after.get(key)
        if (was and was.verdict) or (now and now.verdict):
            images, unlike = "packs" if key.startswith("T") else "data", None
            if was and now:
                if was.verdict == now.verdict == "flagged":  # a new gap can hide under an old flag
                    was, now = was.with_every_subgroup(), now.with_every_subgroup()
                unlike = inputs.unlike(old, new, now.question)
                unlike = (
                    unlike or inputs.lost_yardstick(was, now, after) or inputs.other_side(was, now)
                )
            pairs.append(
                Pair(
                    was,
                    now,
                    unlike=unlike,
                    same_images="model" in changed and images not in changed,
                    flagged_inside=key in flagged and after[key].verdict != "flagged",
                    out_of_sight=key in unseen,
                    waived=key in waived,
                    other_rule=other_rule and images == "packs",
                    below_defaults=bool(inputs.relaxed_defaults(new)),
                    threshold_moved=inputs.threshold_moved(old, new),
                    no_credit=inputs.no_credit(old, new, now.question) if now else None,
                )
            )
    findings = changes(pairs, new.policy.alpha)
    findings.sort(key=_urgency)
    found = [
        *notices,
        *([OTHER_RULE] if not same_rule else []),
        *_new_blockers(old, new),
        *inputs.loosened(old, new, before, after),
        *inputs.vanished(old, new),
        *_notices(findings, pairs),
        *_served_worse(pairs, new.policy.alpha),
    ]
    comparison = Comparison(
        old=earlier.side,
        new=later.side,
        alpha=new.policy.alpha,
        changed=changed,
        output_only=output_only,
        notices=list(dict.fromkeys(found)),
        findings=findings,
        drift=drift_between(old, new, changed),
        waivers=new.waivers,
    )
    comparison._record = new
    return comparison


def _new_blockers(old: AuditRecord, new: AuditRecord) -> Iterator[str]:
    known = {blocker.kind for blocker in old.blockers}
    for blocker in {each.kind: each for each in new.blockers if each.kind not in known}.values():
        yield f"The later audit cannot be cleared. {blocker.reason}"


def _served_worse(pairs: list[Pair], alpha: float) -> Iterator[str]:
    """A gap also closes when the model gets worse for everyone."""
    found = []
    for was, now in ((pair.was, pair.now) for pair in pairs if not pair.unlike):
        sign = {"accuracy": -1, "mae": 1}.get(now.question.metric or "") if now else None
        if sign and was and now and "value" in was.readings.keys() & now.readings:
            (a, a_noise), (b, b_noise) = (
                (t.readings["value"], t.noise["value"]) for t in (was, now)
            )
            change = between(a.value, a_noise, b.value, b_noise, alpha)
            found.append((now.question.group, change.p if sign * change.value > 0 else 1))
    if groups := [f"“{group}”" for group, p in found if p <= alpha / len(found)]:
        yield f"Whatever the gaps, the model errs more than before for {listing(groups, 4)}."


def _urgency(change: Change) -> tuple[int, bool, bool, float]:
    flagged = "flagged" in (change.verdict_before, change.verdict_after)
    strength = (change.p or 0) if change.fails else 0
    return get_args(Status).index(change.status), change.waived, not flagged, strength


def _notices(findings: list[Change], pairs: list[Pair]) -> Iterator[str]:
    if all(change.difference is None for change in findings):
        yield "No finding could be subtracted, so this does not show that nothing changed."
    kinds = {
        "Flagged before, and no longer comparable": [c.question for c in findings if c.lost],
        "Flagged now, though within chance of before": [
            c.question for c in findings if c.reason == TIPPED
        ],
        "Worsening, though still inside the limit": [
            c.question for c in findings if c.reason == INSIDE_LIMIT
        ],
        "Flagged at a hidden layer, which is not compared": [
            pair.now.question for pair in pairs if pair.now and pair.flagged_inside
        ],
    }
    for what, questions in kinds.items():
        if questions:
            yield f"{what}: {listing([question.id for question in questions], 4)}."
