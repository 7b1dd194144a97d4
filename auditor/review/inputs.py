"""How two audits' inputs differ, and which of their findings that makes unlike."""

from collections.abc import Iterator, Mapping

from auditor.record import MIN_TESTED, REST, AuditRecord, PackSummary
from auditor.record.changes import Part
from auditor.report.formats import METRICS, listing
from auditor.review.measures import Tracked, looser
from auditor.text import CROSS

WITHOUT_FAVOURABLE = ("accuracy", "recall")  # metrics that mean the same whichever class is
OTHER_TASK = "One model is a regression, and the other a classifier."
POLICY_SETTINGS = (
    *("alpha", "tolerance", "correction", "favourable", "threshold", "min_accuracy"),
    *("owner", "date", "review_days"),
)


def same_architecture(old: AuditRecord, new: AuditRecord) -> bool:
    a, b = old.model, new.model
    hidden = [set(record.method.layers[:-1]) for record in (old, new)]
    named_alike = not all(hidden) or bool(hidden[0] & hidden[1])
    return (a.parameters, a.input_shape) == (b.parameters, b.input_shape) and named_alike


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
        "preprocessing": (a.preprocessing, a.mean, a.std) != (b.preprocessing, b.mean, b.std),
        "outputs": (a.task, a.classes) != (b.task, b.classes),
        "settings": any(
            old.config.get("model", {}).get(key) != new.config.get("model", {}).get(key)
            for key in ("source", "classes", "prompts", "output")
        ),
    }
    ways = [name for name, different in differs.items() if different]
    return [f"other {listing(ways)}"] if ways else []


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
    return ways


def _favourable(record: AuditRecord) -> str | None:
    return record.outcome_overview.favourable if record.outcome_overview else None


def _scale(record: AuditRecord) -> tuple[str, int]:
    """One logit and two give the same log-odds."""
    return record.model.task.replace("binary", "multiclass"), record.model.classes


def _regresses(record: AuditRecord) -> bool:
    return record.model.task == "regression"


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


class Likeness:
    """Whether a finding answers the same question in two audits."""

    def __init__(self, old: AuditRecord, new: AuditRecord) -> None:
        self._records = old, new
        self._packs = [{pack.name: pack for pack in record.packs} for record in (old, new)]
        self._tested = [
            {
                (row.attribute, row.metric, row.target, row.group)
                for row in record.outcomes
                if row.subjects >= MIN_TESTED
            }
            for record in (old, new)
        ]

    def unlike(self, before: Tracked, after: Tracked) -> str | None:
        """Why the two cannot be subtracted, if they cannot."""
        (old, new), question = self._records, after.question
        if _regresses(old) != _regresses(new):
            return OTHER_TASK
        if question.metric is None:
            if _scale(old) != _scale(new):
                return "The score is taken against other classes."
            a, b = (packs[question.attribute] for packs in self._packs)
            if _design(a) != _design(b):
                return "The pack is matched or paired in another way."
            rests = [{g.group for g in pack.groups if g.subjects >= MIN_TESTED} for pack in (a, b)]
            if question.versus == REST and rests[0] != rests[1]:
                return "The rest is made of other groups."
            return None
        if _favourable(old) != _favourable(new) and question.metric not in WITHOUT_FAVOURABLE:
            return "The favourable outcome is another."
        # Without its best-off group, everyone else would seem to have caught up.
        for finding, other in zip((before, after), self._tested[::-1], strict=True):
            best = question.attribute, question.metric, question.target, finding.best_group
            if finding.best_group and best not in other:
                return f"The best-off group, “{finding.best_group}”, is tested in only one of them."
        return None


def loosened(
    old: AuditRecord, new: AuditRecord, before: Mapping[str, Tracked], after: Mapping[str, Tracked]
) -> Iterator[str]:
    """From the limits as they were applied, so that it sees a default that was overridden."""
    for key, was in before.items():
        for measure in looser(was.limits, after[key].limits) if key in after else []:
            question, now = was.question, after[key].limits.get(measure)
            name = {"ratio": "lowest ratio", "gap": "largest gap", "value": "minimum"}.get(measure)
            what = "the concept tolerance"
            if question.metric:
                where = "" if measure == "value" else f" by {question.attribute}"
                what = f"the {name} for {METRICS[question.metric]}{where}"
            how = "and has been dropped" if now is None else f"and is now {now:g}"
            yield f"Loosened limit: {what} was {was.limits[measure]:g}, {how}."
    if (a := old.policy.alpha) != (b := new.policy.alpha):
        effect = "harder to flag" if b < a else "easier to clear"
        yield f"Alpha was {a:g} and is now {b:g}, which makes a finding {effect}."
    thresholds = [r.outcome_overview.threshold for r in (old, new) if r.outcome_overview]
    if len(set(thresholds)) > 1:
        yield "The decision threshold has moved, and the outcomes move with it."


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
