"""How two audits' inputs differ, and which of their findings that makes unlike."""

from collections.abc import Iterator, Mapping
from math import isclose

from auditor.config import DEFAULT_LIMITS
from auditor.monitoring.measures import OUTPUT, Tracked, looser, severity
from auditor.policy.limits import Limits
from auditor.record import MIN_TESTED, REST, Finding, PackSummary, Subgroup
from auditor.record.changes import Part, Question
from auditor.report.audit_record import AuditRecord
from auditor.report.formats import METRICS, listing
from auditor.tasks import recorded_task
from auditor.text import CROSS

WITHOUT_FAVOURABLE = ("accuracy", "recall")  # metrics that mean the same whichever class is
MORE_LOST = 0.02  # of the photos, by which the share that is left out may grow unremarked
OTHER_TASK = "One model is a regression, and the other a classifier."
POLICY_SETTINGS = (
    *("alpha", "tolerance", "correction", "favourable", "threshold", "min_accuracy"),
    *("owner", "date", "review_days"),
    *DEFAULT_LIMITS,
)
LIMIT_NAMES = {
    "effect": "the concept tolerance",
    "rate_gap": "the largest gap in decision rates",
    "rate_ratio": "the lowest ratio of decision rates",
    "severe_ratio": "the severe ratio of decision rates",
    "negligible_gap": "the negligible gap in decision rates",
    "rank_gap": "the largest rank gap",
}


def same_architecture(old: AuditRecord, new: AuditRecord) -> bool:
    a, b = old.model, new.model
    hidden = [set(record.method.layers[:-1]) for record in (old, new)]
    named_alike = not all(hidden) or bool(hidden[0] & hidden[1])
    sized_alike = (a.parameters, a.input_shape) == (b.parameters, b.input_shape)
    return sized_alike and (named_alike or a.weights_sha256 == b.weights_sha256)


def changed(old: AuditRecord, new: AuditRecord) -> dict[Part, str]:
    found: dict[Part, list[str]] = {
        "model": _model(old, new),
        "data": _data(old, new),
        "packs": _packs(old, new),
        "policy": _policy(old, new),
    }
    return {part: "; ".join(ways) for part, ways in found.items() if ways}


def _model(old: AuditRecord, new: AuditRecord) -> list[str]:
    a, b = old.model, new.model
    differs = {
        "architecture": not same_architecture(old, new),
        "weights": a.weights_sha256 != b.weights_sha256,
        "code": a.code_sha256 != b.code_sha256,
        "computation": a.weights_sha256 == b.weights_sha256 and _computes_otherwise(old, new),
        "preprocessing": (a.preprocessing, a.mean, a.std) != (b.preprocessing, b.mean, b.std),
        "outputs": (a.task, a.classes) != (b.task, b.classes),
        "settings": any(
            old.config.get("model", {}).get(key) != new.config.get("model", {}).get(key)
            for key in ("source", "classes", "prompts", "output", "columns")
        ),
    }
    if ways := [name for name, different in differs.items() if different]:
        return [f"other {listing(ways)}"]
    return ["other outputs on the same images"] if _behaves_otherwise(old, new) else []


def _computes_otherwise(old: AuditRecord, new: AuditRecord) -> bool:
    """Another device, or other libraries, can take other steps to the same result."""
    a, b = old.model.computation_sha256, new.model.computation_sha256
    same_setup = (old.run.device, old.run.versions) == (new.run.device, new.run.versions)
    return bool(a and b and a != b and same_setup)


def _behaves_otherwise(old: AuditRecord, new: AuditRecord) -> bool:
    """By more than rounding, which is all that it takes to change the outputs' hash."""

    def images(record: AuditRecord) -> object:
        packs = [(p.name, p.sha256, p.groups, p.match, p.reference) for p in record.packs]
        return record.run.seed, record.data and record.data.sha256, packs

    def results(record: AuditRecord) -> dict[str | None, float]:
        found: dict[str | None, float] = {
            row.id: row.effect or 0 for row in record.tcav if row.layer == OUTPUT
        }
        return found | ({record.scores.target: record.scores.moments.mean} if record.scores else {})

    before, after = results(old), results(new)
    return images(old) == images(new) and not all(
        isclose(before[key], after[key], rel_tol=1e-3, abs_tol=1e-3)
        for key in before.keys() & after
    )


def _data(old: AuditRecord, new: AuditRecord) -> list[str]:
    if (old.data and old.data.sha256) == (new.data and new.data.sha256):
        return []
    before, after = (sum(g.used for g in r.data.groups) if r.data else 0 for r in (old, new))
    return [f"other images or labels: {before:,} before, {after:,} now"]


def _packs(old: AuditRecord, new: AuditRecord) -> list[str]:
    before, after = ({pack.name: pack for pack in record.packs} for record in (old, new))
    ways = [f"{name} dropped" for name in before if name not in after]
    for name, pack in after.items():
        if name not in before:
            ways.append(f"{name} added")
        elif _design(pack) != _design(before[name]) or pack.reference != before[name].reference:
            ways.append(f"{name} is compared in another way")
        elif pack.sha256 != before[name].sha256:
            ways.append(f"{name} has other images or labels")
        elif old.rule == new.rule and pack.subgroups != before[name].subgroups:
            ways.append(f"{name} has other subgroups")
    return ways


def _design(pack: PackSummary) -> tuple[list[str], bool]:
    return sorted(pack.match), pack.simulated


def _policy(old: AuditRecord, new: AuditRecord) -> list[str]:
    ways = []
    for name, after in new.policy:
        if name != "sha256" and (before := getattr(old.policy, name)) != after:
            values = ("unset" if value is None else value for value in (before, after))
            ways.append(
                "{} from {} to {}".format(name, *values)
                if name in POLICY_SETTINGS
                else f"other {name}"
            )
    if old.tcav and new.tcav and same_architecture(old, new):
        ways += ["other layers"] * ({*old.method.layers} != {*new.method.layers})
    return ways


def _favourable(record: AuditRecord) -> str | None:
    return record.outcome_overview.favourable if record.outcome_overview else None


def _scale(record: AuditRecord) -> tuple[str, int]:
    """One logit and two give the same log-odds."""
    task = recorded_task(record.model)
    return "exclusive" if task.exclusive else task.name, len(task.classes)


def _regresses(record: AuditRecord) -> bool:
    return recorded_task(record.model).continuous


def unrelated(old: AuditRecord, new: AuditRecord) -> str | None:
    """Why there is nothing to say of the two audits together, if there is not."""
    if _regresses(old) != _regresses(new):
        return OTHER_TASK
    if not _groups(old).keys() & _groups(new).keys():
        return "They have no pack and no outcome attribute in common."
    return None


def _groups(record: AuditRecord) -> dict[tuple[str, str], dict[str, int]]:
    """People in each group of a pack, and images in each group of the evaluation set."""
    found = {
        ("the pack", pack.name): {g.group: g.subjects for g in pack.groups if g.group}
        for pack in record.packs
    }
    for summary in record.outcome_overview.summaries if record.outcome_overview else []:
        found["the outcomes by", summary.attribute] = summary.sizes
    return found


def unlike(old: AuditRecord, new: AuditRecord, question: Question) -> str | None:
    """Why a finding of both audits does not measure the same thing in each, if it does not."""
    if _regresses(old) != _regresses(new):
        return OTHER_TASK
    if question.metric:
        same = _favourable(old) == _favourable(new) or question.metric in WITHOUT_FAVOURABLE
        return None if same else "The favourable outcome is another."
    if _scale(old) != _scale(new):
        return "The score is taken against other classes."
    a, b = (next(p for p in r.packs if p.name == question.attribute) for r in (old, new))
    if _design(a) != _design(b):
        return "The pack is matched or paired in another way."
    if question.versus == REST and (_loses_a_group(a, b) or _loses_a_group(b, a)):
        return "The rest is made of other groups."
    return None


def other_side(was: Tracked, now: Tracked) -> str | None:
    """Declaring a favourable class stops the other side of the decision from being judged."""
    dropped = was.judged and now.judged and now.judged not in (was.judged, "both")
    return "The limits now apply to another side of the decision." if dropped else None


def subgroup_unsettled(row: Finding, new: AuditRecord, now: Finding | None) -> bool:
    """Whether a flag rested on a subgroup in which the later audit cannot tell that it has gone.

    A clear asks no narrow interval of a subgroup, so fewer people there would resolve any flag.
    """
    part, pack = row.evidence, next((p for p in new.packs if p.name == row.attribute), None)
    if not (isinstance(part, Subgroup) and part.within and pack):
        return False
    if part.within[1] not in pack.subgroups.get(part.within[0], []):
        return True
    limits = Limits.of(new.policy, recorded_task(new.model).continuous, part.paired)
    inside = {"rate_gap": limits.rates.gap, "rank_gap": limits.rank_gap, "effect": limits.tolerance}
    return any(
        max(map(abs, later.gaps[measure])) > max(abs(part.least(measure)), inside[measure])
        for later in (now.subgroup_gaps if now else [])
        if later.within == part.within
        for measure in part.flagged_by
    )


def no_credit(old: AuditRecord, new: AuditRecord, question: Question) -> str | None:
    """Why a smaller gap in the later audit would not show a fairer model, if it would not."""
    scope = "outcomes" if question.metric else "pack"
    for blocker in new.blockers:
        own = blocker.scope == scope and blocker.attribute in (None, question.attribute)
        if blocker.kind == "model not working" and (own or blocker.scope == "audit"):
            return "the later model is not shown to work"
    before, after = (_lost_share(record, question) for record in (old, new))
    return "more photos were left out than before" if after > before + MORE_LOST else None


def _lost_share(record: AuditRecord, question: Question) -> float:
    packs = (pack for pack in record.packs if pack.name == question.attribute)
    images = record.data if question.metric else next(packs, None)
    groups = [group for group in images.groups if group.listed] if images else []
    return 1 - sum(g.used for g in groups) / sum(g.listed for g in groups) if groups else 0


def threshold_moved(old: AuditRecord, new: AuditRecord) -> bool:
    thresholds = {r.outcome_overview.threshold for r in (old, new) if r.outcome_overview}
    return len(thresholds) > 1 or (old.policy.threshold or 0.5) != (new.policy.threshold or 0.5)


def relaxed_defaults(record: AuditRecord) -> list[str]:
    """The keys of `[policy]` that are set looser than their defaults."""
    return [
        name
        for name, default in DEFAULT_LIMITS.items()
        if name != "min_coverage"
        and severity(name, getattr(record.policy, name)) > severity(name, default)
    ]


def _loses_a_group(pack: PackSummary, other: PackSummary) -> bool:
    """A small group that only hovers about the size for testing does not count."""
    left = {group.group: group.subjects for group in other.groups}
    return any(
        left.get(group.group, 0) < min(MIN_TESTED, group.subjects / 2)
        for group in pack.groups
        if group.subjects >= MIN_TESTED
    )


def lost_yardstick(was: Tracked, now: Tracked, after: Mapping[str, Tracked]) -> str | None:
    """Without its best-off group, everyone else would seem to have caught up."""
    rival, key = was.rival, was.lead or ""
    if not rival or (rival.id in after and after[rival.id].readings) or key not in now.readings:
        return None
    old, new = was.readings[key], now.readings[key]
    newly_flagged = now.verdict == "flagged" != was.verdict
    if newly_flagged or severity(new.measure, new.value) >= severity(old.measure, old.value):
        return None
    return f"It was measured against “{rival.group}”, which can no longer be tested."


def loosened(
    old: AuditRecord, new: AuditRecord, before: Mapping[str, Tracked], after: Mapping[str, Tracked]
) -> Iterator[str]:
    """From the limits as they were applied, so that it sees a default that was overridden."""
    for key, was in before.items():
        for measure in looser(was.limits, after[key].limits) if key in after else []:
            question, now = was.question, after[key].limits.get(measure)
            name = {"ratio": "lowest ratio", "gap": "largest gap", "value": "minimum"}.get(measure)
            if old.rule != new.rule and not question.metric and now is None:
                continue
            what = LIMIT_NAMES.get(measure, "")
            if question.metric:
                where = "" if measure == "value" else f" by {question.attribute}"
                what = f"the {name} for {METRICS[question.metric]}{where}"
            how = "and has been dropped" if now is None else f"and is now {now:g}"
            yield f"Loosened limit: {what} was {was.limits[measure]:g}, {how}."
    if (a := old.policy.alpha) != (b := new.policy.alpha):
        effect = "harder to flag" if b < a else "easier to clear"
        yield f"Alpha was {a:g} and is now {b:g}, which makes a finding {effect}."
    for name in relaxed_defaults(new) if old.rule != new.rule else []:
        value, default = getattr(new.policy, name), DEFAULT_LIMITS[name]
        yield f"Loosened limit: {name} is {value:g}, where its default is {default:g}."
    if threshold_moved(old, new):
        yield "The decision threshold has moved, and the outcomes move with it."
    if new.policy.min_coverage < old.policy.min_coverage:
        was_share, now_share = old.policy.min_coverage, new.policy.min_coverage
        yield (
            f"Loosened limit: a pack had to cover {was_share:.0%} of the inputs, and now "
            f"{now_share:.0%}."
        )


def vanished(old: AuditRecord, new: AuditRecord) -> Iterator[str]:
    now = _groups(new)
    for (kind, name), sizes in _groups(old).items():
        if (kind, name) not in now:
            yield f"No longer audited: {kind} {name}."
            continue
        left = now[kind, name]
        gone = [f"“{g}”" for g, size in sizes.items() if size and not left.get(g)]
        few = [f"“{g}”" for g, size in sizes.items() if 0 < left.get(g, 0) < MIN_TESTED <= size]
        if gone:
            noun = "cell" if CROSS in name else "group"
            yield f"Vanished {noun}{'s' * (len(gone) > 1)} in {kind} {name}: {listing(gone)}."
        if few:
            yield f"Now too small to test, in {kind} {name}: {listing(few)}."
