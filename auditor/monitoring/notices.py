"""The notices of a comparison: what a reader must not miss, whatever the findings' statuses."""

from collections.abc import Iterator, Mapping, Sequence

from auditor.config import DEFAULT_LIMITS
from auditor.monitoring import inputs
from auditor.monitoring.differences import compare_estimates
from auditor.monitoring.measures import TrackedFinding, looser_limits
from auditor.monitoring.pairs import FindingPair
from auditor.monitoring.statuses import WORSE_INSIDE_LIMIT
from auditor.monitoring.wording import describe_setting_change, setting_name, setting_value
from auditor.record import MIN_TESTED, Record
from auditor.record.changes import Change, Question
from auditor.report.changes import name_findings
from auditor.report.formats import METRICS, RATES, listing, plain_name

# The key of `[policy]` behind each limit on a concept finding.
CONCEPT_LIMIT_KEYS = {
    "effect": "tolerance",
    "rate_gap": "max_rate_gap",
    "rate_ratio": "min_rate_ratio",
    "severe_ratio": "severe_rate_ratio",
    "negligible_gap": "negligible_rate_gap",
    "rank_gap": "max_rank_gap",
}
OUTCOME_LIMIT_NAMES = {
    "ratio": "lowest ratio",
    "gap": "largest gap",
    "value": "minimum",
    "multiple": "highest multiple of the overall rate",
}
# The sign of a change in each metric that means more errors.
SIGN_OF_MORE_ERRORS = {"accuracy": -1, "mae": 1, "fmr": 1, "fnmr": 1}


def new_blockers(old: Record, new: Record) -> Iterator[str]:
    """Yield a notice for each kind of blocker that only the later audit has."""
    known = {blocker.kind for blocker in old.blockers}
    by_kind = {blocker.kind: blocker for blocker in new.blockers if blocker.kind not in known}
    for blocker in by_kind.values():
        yield f"The later audit has a new problem that keeps it from being clear. {blocker.reason}"


def loosened_limits(
    before: Mapping[str, TrackedFinding], after: Mapping[str, TrackedFinding], same_rule: bool
) -> Iterator[str]:
    """Yield a notice for each limit on a finding that was loosened or dropped.

    The limits are those that were applied, so a default that was overridden is seen too.
    """
    for key, old in before.items():
        if key not in after:
            continue
        for measure in looser_limits(old.limits, after[key].limits):
            limit = after[key].limits.get(measure)
            if limit is None and not same_rule and not old.question.metric:
                continue  # the other rule has no such limit
            name = _limit_name(old.question, measure)
            was = _limit_value(old.question, measure, old.limits[measure])
            if limit is None:
                yield f"Loosened limit: {name} was {was}, and has been dropped."
            else:
                now = _limit_value(old.question, measure, limit)
                yield f"Loosened limit: {name} was {was}, and is now {now}."


def _limit_value(question: Question, measure: str, limit: float) -> str:
    if not question.metric:
        return setting_value(CONCEPT_LIMIT_KEYS[measure], limit)
    if measure == "ratio" or question.metric not in RATES:
        return f"{limit:g}"
    return setting_value("max_rate_gap" if measure == "gap" else "min_accuracy", limit)


def _limit_name(question: Question, measure: str) -> str:
    if not question.metric:
        return setting_name(CONCEPT_LIMIT_KEYS[measure])
    name = f"the {OUTCOME_LIMIT_NAMES[measure]} for {METRICS[question.metric]}"
    return name if measure == "value" else f"{name} by {plain_name(question.attribute)}"


def changed_policy(old: Record, new: Record) -> Iterator[str]:
    """Yield a notice for each other change of policy that could make a model look better."""
    before, after = old.policy, new.policy
    if before.alpha != after.alpha:
        effect = "harder to flag" if after.alpha < before.alpha else "easier to clear"
        change = describe_setting_change("alpha", before.alpha, after.alpha)
        yield f"A finding is now {effect}: {change}."
    if old.rule != new.rule:  # there are no earlier limits to hold these against
        for name in inputs.looser_than_defaults(new):
            value = setting_value(name, getattr(after, name))
            default = setting_value(name, DEFAULT_LIMITS[name])
            yield f"Loosened limit: {setting_name(name)} is {value}, and its default is {default}."
    if inputs.threshold_moved(old, new):
        yield "The decision threshold changed, which alone can change the outcomes."
    if after.min_coverage < before.min_coverage:
        change = describe_setting_change("min_coverage", before.min_coverage, after.min_coverage)
        yield f"Loosened limit: {change}."


def vanished_groups(old: Record, new: Record) -> Iterator[str]:
    """Yield a notice for attributes and groups that are gone, or are now too small to test."""
    later_sizes = inputs.group_sizes(new)
    for (kind, name), before in inputs.group_sizes(old).items():
        if (kind, name) not in later_sizes:
            yield f"No longer audited: {kind} {plain_name(name)}."
            continue
        after = later_sizes[kind, name]
        gone = [f"“{plain_name(g)}”" for g, size in before.items() if size and not after.get(g)]
        small = [
            f"“{plain_name(g)}”"
            for g, size in before.items()
            if 0 < after.get(g, 0) < MIN_TESTED <= size
        ]
        if gone:
            yield f"No longer present in {kind} {plain_name(name)}: {listing(gone)}."
        if small:
            yield f"Now too small to test, in {kind} {plain_name(name)}: {listing(small)}."


def doubtful_findings(changes: Sequence[Change], pairs: Sequence[FindingPair]) -> Iterator[str]:
    """Yield notices that name the findings which do not fail the comparison, but need a look."""
    if all(change.difference is None for change in changes):
        yield "No finding could be compared, so this does not show that nothing changed."
    hidden = {pair.new.question.id for pair in pairs if pair.new and pair.hidden_flag}
    by_doubt = {
        "Flagged before, and can no longer be checked": [c for c in changes if c.lost],
        "Getting worse, though still inside the limit": [
            c for c in changes if c.reason == WORSE_INSIDE_LIMIT
        ],
        "Flagged in an inner layer of the model, which is not compared": [
            c for c in changes if c.question.id in hidden
        ],
    }
    for doubt, found in by_doubt.items():
        if found:
            yield f"{doubt}: {name_findings(found)}."


def more_errors(pairs: Sequence[FindingPair], alpha: float) -> Iterator[str]:
    """Yield a notice that names the groups for which the model errs more than before.

    A gap also closes when the model gets worse for everyone.
    """
    p_values = []
    for pair in pairs:
        old, new = pair.old, pair.new
        if not old or not new or pair.why_incomparable:
            continue
        sign = SIGN_OF_MORE_ERRORS.get(new.question.metric or "")
        if sign and "value" in old.readings and "value" in new.readings:
            before, after = old.readings["value"].value, new.readings["value"].value
            change = compare_estimates(
                before, old.errors["value"], after, new.errors["value"], alpha
            )
            p_values.append((new.question.group, change.p if sign * change.value > 0 else 1))
    if groups := [f"“{plain_name(group)}”" for group, p in p_values if p <= alpha / len(p_values)]:
        yield f"The model makes more errors than before for {listing(groups, 4)}."
