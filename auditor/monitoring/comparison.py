"""Comparing two audits, finding by finding."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from auditor.config import Location
from auditor.errors import InputError
from auditor.monitoring import comparability, format_1, inputs, notices
from auditor.monitoring.accuracy import accuracy_between
from auditor.monitoring.measures import TrackedFinding
from auditor.monitoring.pairs import FindingPair
from auditor.monitoring.shifts import drift_between
from auditor.monitoring.spelling import respell
from auditor.monitoring.statuses import assess_changes
from auditor.monitoring.tracking import track_findings
from auditor.record import RECORD
from auditor.record.changes import Change, Part, Side, Status
from auditor.report.audit_comparison import AuditComparison
from auditor.report.audit_record import AuditRecord
from auditor.store.manifest import file_sha256, matches_manifest, sha256
from auditor.store.names import MANIFEST
from auditor.tasks import recorded_task


@dataclass(frozen=True)
class NamedAudit:
    """An audit's record, with the name and the hash that a comparison identifies it by."""

    record: AuditRecord
    name: str
    sha256: str
    """The hash of the stored file, whose bytes this release might not reproduce."""

    @classmethod
    def load(cls, path: Path) -> "NamedAudit":
        """Read the record in a folder or a file, and name it after that."""
        path = path / RECORD if path.is_dir() else path
        name = path.resolve().parent.name if path.name == RECORD else path.name
        return cls(AuditRecord.read(path), name, file_sha256(path))

    @classmethod
    def of(cls, record: AuditRecord, name: str) -> "NamedAudit":
        return cls(record, name, sha256(record.dump()))

    @property
    def side(self) -> Side:
        return Side(
            name=self.name,
            model=self.record.model.name,
            created=self.record.created,
            verdict=self.record.verdict,
            sha256=self.sha256,
        )


def compare(old: AuditRecord | Location, new: AuditRecord | Location) -> AuditComparison:
    """Compare two audits, given as folders or records, unless they have nothing in common."""
    audits, edit_notices = [], []
    for name, source in (("old", old), ("new", new)):
        if isinstance(source, AuditRecord):
            audits.append(NamedAudit.of(source, name))
            continue
        audits.append(NamedAudit.load(Path(source)))
        if _contradicts_manifest(Path(source)):
            edit_notices.append(
                f"The record in {audits[-1].name} does not match its manifest, so it may have been "
                "edited since the audit."
            )
    earlier, later = audits
    if why := comparability.why_unrelated(respell(earlier.record, later.record), later.record):
        raise InputError(f"{earlier.name} and {later.name} cannot be compared. {why}")
    return compare_audits(earlier, later, edit_notices)


def compare_audits(
    earlier: NamedAudit, later: NamedAudit, extra_notices: Sequence[str] = ()
) -> AuditComparison:
    """Compare two audits, however little they have in common."""
    old, new = respell(earlier.record, later.record), later.record
    alpha, same_rule = new.policy.alpha, old.rule == new.rule
    changed = inputs.describe_changes(old, new)
    output_only = same_rule and not inputs.same_architecture(old, new)
    before, after = track_findings(old, output_only), track_findings(new, output_only)
    pairs = list(_pair_findings(old, new, before, after, changed, output_only))
    changes = sorted(assess_changes(pairs, alpha), key=_most_pressing_first)
    all_notices = [
        *extra_notices,
        *([] if same_rule else [format_1.DIFFERENT_RULES]),
        *notices.new_blockers(old, new),
        *notices.loosened_limits(before, after, same_rule),
        *notices.changed_policy(old, new),
        *notices.vanished_groups(old, new),
        *notices.doubtful_findings(changes, pairs),
        *notices.more_errors(pairs, alpha),
    ]
    return AuditComparison(
        old=earlier.side,
        new=later.side,
        alpha=alpha,
        changed=changed,
        predictions_only=old.model.predictions_only or new.model.predictions_only,
        output_only=output_only,
        notices=list(dict.fromkeys(all_notices)),
        findings=changes,
        drift=drift_between(old, new, changed),
        accuracy=accuracy_between(old, new),
        waivers=new.waivers,
        header=new.header,
    )


def _contradicts_manifest(path: Path) -> bool:
    """Return whether the audit at `path` has a manifest that its record does not match."""
    folder = path.parent if path.name == RECORD else path
    return (folder / MANIFEST).exists() and not matches_manifest(folder, RECORD)


def _pair_findings(
    old: AuditRecord,
    new: AuditRecord,
    before: Mapping[str, TrackedFinding],
    after: Mapping[str, TrackedFinding],
    changed: Collection[Part],
    output_only: bool,
) -> Iterator[FindingPair]:
    """Yield a pair for each finding that has a verdict in either audit."""
    flagged, waived = comparability.flagged_concepts(new), new.waived
    out_of_sight = comparability.flags_out_of_sight(old, new, output_only)
    different_rules = old.rule != new.rule and not recorded_task(new.model).continuous
    looser_than_defaults = bool(inputs.looser_than_defaults(new))
    threshold_moved = inputs.threshold_moved(old, new)
    same_people = {
        pack: comparability.share_people(old, new, pack)
        for pack in (None, *(pack.name for pack in new.packs))
    }
    for key, finding in {**after, **before}.items():
        was, now = before.get(key), after.get(key)
        if not ((was and was.verdict) or (now and now.verdict)):
            continue
        why_incomparable = None
        if was and now:
            if was.is_flagged and now.is_flagged:  # a new gap can hide under an old flag
                was, now = was.with_every_subgroup(), now.with_every_subgroup()
            why_incomparable = (
                comparability.why_question_differs(old, new, now.question)
                or comparability.why_reference_lost(was, now, after)
                or comparability.why_side_differs(was, now)
            )
            # A lead over one group says nothing of how it stood against another.
            if not why_incomparable and now.readings and not now.leads and was.rival == now.rival:
                was = was.with_leads()
        is_concept = finding.question.metric is None
        yield FindingPair(
            old=was,
            new=now,
            why_incomparable=why_incomparable,
            same_examples="model" in changed and ("packs" if is_concept else "data") not in changed,
            same_people=same_people.get(finding.question.attribute if is_concept else None, False),
            hidden_flag=key in flagged and not after[key].is_flagged,
            out_of_sight=key in out_of_sight,
            waived=key in waived,
            different_rules=different_rules and is_concept,
            looser_than_defaults=looser_than_defaults,
            threshold_moved=threshold_moved,
            why_no_credit=comparability.why_no_credit(old, new, now.question) if now else None,
        )


def _most_pressing_first(change: Change) -> tuple[int, bool, bool, float]:
    """Return a sort key: the status, then unwaived first, then flagged first, then the p-value."""
    flagged = "flagged" in (change.verdict_before, change.verdict_after)
    p = (change.p or 0) if change.fails else 0
    status = "new" if change.newly_flagged else change.status  # as the reports name it
    return get_args(Status).index(status), change.waived, not flagged, p
