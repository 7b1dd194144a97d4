"""Whether two audits measure the same thing, as a whole and in each finding.

Each `why_...` function returns the reason as text for the reports, or None if there is none.
"""

from collections.abc import Mapping

from auditor.monitoring import inputs
from auditor.monitoring.measures import OUTPUT, TrackedFinding, severity
from auditor.policy.limits import Limits
from auditor.policy.phrases import named
from auditor.record import MIN_TESTED, REST, Finding, PackSummary, Record, Subgroup
from auditor.record.changes import Question
from auditor.record.replicates import decode, sample_id
from auditor.record.verification import VerificationSummary
from auditor.stats.replicates import samples_overlap
from auditor.tasks import recorded_task
from auditor.text import name_key

# These metrics mean the same whichever class is favourable.
SYMMETRIC_METRICS = ("accuracy", "recall")
# The share of examples that are left out may grow by this much before a smaller gap is distrusted.
MAX_RISE_IN_EXCLUDED = 0.02
DIFFERENT_TASKS = "One model predicts a number, and the other a class."


def why_unrelated(old: Record, new: Record) -> str | None:
    """Return why two audits cannot be compared at all."""
    if bool(old.verification) != bool(new.verification):
        return "Only one of them is of face verification."
    if _is_continuous(old) != _is_continuous(new):
        return DIFFERENT_TASKS
    if not inputs.group_sizes(old).keys() & inputs.group_sizes(new).keys():
        return "They have no pack and no attribute of the evaluation set in common."
    return None


def why_question_differs(old: Record, new: Record, question: Question) -> str | None:
    """Return why a finding that both audits have does not measure the same thing in each."""
    if _is_continuous(old) != _is_continuous(new):
        return DIFFERENT_TASKS
    if old.verification and new.verification:
        return _why_pairs_differ(old.verification, new.verification, question.attribute)
    if question.metric:
        same = _favourable(old) == _favourable(new) or question.metric in SYMMETRIC_METRICS
        return None if same else "The two audits have different favourable outcomes."
    if _score_scale(old) != _score_scale(new):
        return "The two models have different sets of classes."
    a, b = (next(p for p in r.packs if p.name == question.attribute) for r in (old, new))
    if not inputs.same_design(a, b):
        return "The two audits choose differently which people to compare with each other."
    if question.versus == REST and (_loses_a_group(a, b) or _loses_a_group(b, a)):
        return "The groups that it is compared with have changed."
    return None


def _why_pairs_differ(
    old: VerificationSummary, new: VerificationSummary, attribute: str
) -> str | None:
    before, after = (
        (
            each.all_pairs,
            [
                sorted(a.matched_on)
                for a in each.attributes
                if name_key(a.attribute) == name_key(attribute)
            ],
        )
        for each in (old, new)
    )
    return None if before == after else "The two audits choose or match their pairs differently."


def why_reference_lost(
    old: TrackedFinding, new: TrackedFinding, later: Mapping[str, TrackedFinding]
) -> str | None:
    """Return why an outcome seems better only because its reference group has dropped out.

    Without the best-off group, everyone else would seem to have caught up. `later` has all the
    findings of the later audit.
    """
    reference, key = old.reference, old.lead_key
    if not reference or not key or key not in new.readings:
        return None
    if reference.id in later and later[reference.id].readings:
        return None
    before, after = old.readings[key], new.readings[key]
    no_better = severity(after.measure, after.value) >= severity(before.measure, before.value)
    if no_better or (new.is_flagged and not old.is_flagged):
        return None
    return f"It was measured against {named(reference.group)}, which can no longer be tested."


def why_side_differs(old: TrackedFinding, new: TrackedFinding) -> str | None:
    """Return why a side of the decision that was judged no longer is.

    That happens when a favourable class is declared.
    """
    dropped = old.judged and new.judged and new.judged not in (old.judged, "both")
    return "The limits now apply to a different result of the decision." if dropped else None


def why_no_credit(old: Record, new: Record, question: Question) -> str | None:
    """Return why a smaller gap in the later audit would not show a fairer model."""
    scope = "outcomes" if question.metric else "pack"
    for blocker in new.blockers:
        in_scope = blocker.scope == scope and blocker.attribute in (None, question.attribute)
        if blocker.kind == "model not working" and (in_scope or blocker.scope == "audit"):
            return "the later model is not shown to work"
    if _excluded_share(new, question) > _excluded_share(old, question) + MAX_RISE_IN_EXCLUDED:
        return "more of the data was left out than before"
    return None


def share_people(old: Record, new: Record, pack: str | None) -> bool:
    """Return whether two audits tested mostly the same people, in a pack or else in the outcomes.

    This is settled apart from any result, so that choosing the test cannot bias it.
    """
    codes = (r.replicates.get(sample_id(pack), {}).get("value", "") for r in (old, new))
    return samples_overlap(*map(decode, codes))


def flags_out_of_sight(old: Record, new: Record, output_only: bool) -> set[str]:
    """Return the ids of concept flags that went because their layer or subgroup is not compared."""
    if old.rule != new.rule:
        return set()
    compared_layers = {OUTPUT} if output_only else set(new.method.layers)
    later_rows = {row.id: row for row in new.method.deciding(new.tcav)}
    unchecked = {
        row.id
        for row in old.tcav
        if row.verdict == "flagged"
        if row.layer not in compared_layers or _subgroup_unsettled(row, new, later_rows.get(row.id))
    }
    return unchecked - flagged_concepts(new)


def flagged_concepts(record: Record) -> set[str]:
    """Return the ids of the concept findings that are flagged, at any layer that counts."""
    return {row.id for row in record.method.deciding(record.tcav) if row.verdict == "flagged"}


def _subgroup_unsettled(row: Finding, new: Record, later_row: Finding | None) -> bool:
    """Return whether a flag rested on a subgroup in which the later audit cannot show it is gone.

    A finding can be clear without a narrow interval in each subgroup. So without this check,
    testing fewer people in the subgroup would resolve any flag.
    """
    subgroup, pack = row.evidence, next((p for p in new.packs if p.name == row.attribute), None)
    if not (isinstance(subgroup, Subgroup) and subgroup.within and pack):
        return False
    attribute, group = subgroup.within
    if group not in pack.subgroups.get(attribute, []):
        return True
    if not later_row:
        return False
    limits = Limits.of(new.policy, _is_continuous(new), subgroup.paired)
    limit = {"rate_gap": limits.rates.gap, "rank_gap": limits.rank_gap, "effect": limits.tolerance}
    return any(
        max(map(abs, later.gaps[measure]))
        > max(abs(subgroup.nearest_to_zero(measure)), limit[measure])
        for later in later_row.subgroup_gaps
        if later.within == subgroup.within
        for measure in subgroup.flagged_by
    )


def _is_continuous(record: Record) -> bool:
    return recorded_task(record.model).continuous


def _favourable(record: Record) -> str | None:
    return record.outcome_overview.favourable if record.outcome_overview else None


def _score_scale(record: Record) -> tuple[str, int]:
    """Return a value that is equal for two models whose scores can be subtracted.

    One logit and two give the same log-odds, so tasks whose classes are exclusive count as one.
    """
    task = recorded_task(record.model)
    return "exclusive" if task.exclusive else task.name, len(task.classes)


def _loses_a_group(pack: PackSummary, other: PackSummary) -> bool:
    """Return whether a group that `pack` can test has all but gone from `other`.

    A small group that only hovers about the size needed for testing does not count.
    """
    people = {group.group: group.subjects for group in other.groups}
    return any(
        people.get(group.group, 0) < min(MIN_TESTED, group.subjects / 2)
        for group in pack.groups
        if group.subjects >= MIN_TESTED
    )


def _excluded_share(record: Record, question: Question) -> float:
    """Return the share that was left out of the examples listed for a finding."""
    packs = (pack for pack in record.packs if pack.name == question.attribute)
    examples = record.data if question.metric else next(packs, None)
    groups = [group for group in examples.groups if group.listed] if examples else []
    return 1 - sum(g.used for g in groups) / sum(g.listed for g in groups) if groups else 0
