"""How the inputs of two audits differ: the model, the data, the packs and the policy."""

from math import isclose

from auditor.config import DEFAULT_LIMITS
from auditor.monitoring.measures import OUTPUT, severity
from auditor.monitoring.wording import describe_setting_change
from auditor.record import PackSummary, Record
from auditor.record.changes import Part
from auditor.report.formats import input_noun, listing, plain_name

MODEL_SETTINGS = ("source", "classes", "prompts", "output", "columns", "distance")


def describe_changes(old: Record, new: Record) -> dict[Part, str]:
    """Return, for each input that differs between two audits, a phrase that says how."""
    changes: dict[Part, list[str]] = {
        "model": _model_changes(old, new),
        "data": _data_changes(old, new),
        "packs": _pack_changes(old, new),
        "policy": _policy_changes(old, new),
    }
    return {part: "; ".join(phrases) for part, phrases in changes.items() if phrases}


def same_architecture(old: Record, new: Record) -> bool:
    """Return whether the two models are alike enough for their hidden layers to be compared."""
    a, b = old.model, new.model
    old_hidden, new_hidden = (set(record.method.layers[:-1]) for record in (old, new))
    named_alike = not old_hidden or not new_hidden or bool(old_hidden & new_hidden)
    sized_alike = (a.parameters, a.input_shape) == (b.parameters, b.input_shape)
    return sized_alike and (named_alike or a.weights_sha256 == b.weights_sha256)


def same_design(old: PackSummary, new: PackSummary) -> bool:
    """Return whether two packs are matched and paired in the same way."""
    made_alike = (old.simulated, old.within) == (new.simulated, new.within)
    return made_alike and sorted(old.match) == sorted(new.match)


def threshold_moved(old: Record, new: Record) -> bool:
    if new.verification:  # a fitted threshold moves with the model, and that is no change of policy
        return (old.policy.threshold, old.policy.fmr) != (new.policy.threshold, new.policy.fmr)
    applied = {r.outcome_overview.threshold for r in (old, new) if r.outcome_overview}
    return len(applied) > 1 or (old.policy.threshold or 0.5) != (new.policy.threshold or 0.5)


def looser_than_defaults(record: Record) -> list[str]:
    """Return the keys of `[policy]` that are set looser than their defaults."""
    return [
        name
        for name, default in DEFAULT_LIMITS.items()
        if name != "min_coverage"
        and severity(name, getattr(record.policy, name)) > severity(name, default)
    ]


def group_sizes(record: Record) -> dict[tuple[str, str], dict[str, int]]:
    """Return the people in each group of a pack, and the examples in each outcome group.

    A key is a phrase for the kind of attribute, and the attribute's name.
    """
    sizes = {
        ("the pack", pack.name): {g.group: g.subjects for g in pack.groups if g.group}
        for pack in record.packs
    }
    if record.outcome_overview:
        for summary in record.outcome_overview.summaries:
            sizes["the outcomes by", summary.attribute] = summary.sizes
    return sizes


def _model_changes(old: Record, new: Record) -> list[str]:
    a, b = old.model, new.model
    if a.predictions_only or b.predictions_only:
        return [] if a.outputs_sha256 == b.outputs_sha256 else ["other predictions"]
    old_settings, new_settings = (record.config.get("model", {}) for record in (old, new))
    differs = {
        "architecture": not same_architecture(old, new),
        "learned weights": a.weights_sha256 != b.weights_sha256,
        "code": a.code_sha256 != b.code_sha256,
        "way of computing": a.weights_sha256 == b.weights_sha256 and _computation_differs(old, new),
        "preprocessing": (a.preprocessing, a.mean, a.std) != (b.preprocessing, b.mean, b.std),
        "list of outputs": (a.task, a.classes) != (b.task, b.classes),
        "settings": any(old_settings.get(key) != new_settings.get(key) for key in MODEL_SETTINGS),
    }
    if aspects := [name for name, different in differs.items() if different]:
        return [f"it differs in its {listing(aspects)}"]
    inputs = input_noun(new).plural
    return [f"it gives different results on the same {inputs}"] if _outputs_differ(old, new) else []


def _computation_differs(old: Record, new: Record) -> bool:
    """Return whether the forward pass takes other steps on the same device and libraries.

    Another device, or other libraries, can take other steps to the same result.
    """
    a, b = old.model.computation_sha256, new.model.computation_sha256
    same_setup = (old.run.device, old.run.versions) == (new.run.device, new.run.versions)
    return bool(a and b and a != b and same_setup)


def _outputs_differ(old: Record, new: Record) -> bool:
    """Return whether the results on the same examples differ by more than rounding.

    The hash of the outputs cannot tell, since rounding is enough to change it.
    """

    def examples(record: Record) -> object:
        packs = [(p.name, p.sha256, p.groups, p.match, p.reference) for p in record.packs]
        return record.run.seed, record.data and record.data.sha256, packs

    def results(record: Record) -> dict[str | None, float]:
        values: dict[str | None, float] = {
            row.id: row.effect or 0 for row in record.tcav if row.layer == OUTPUT
        }
        if record.scores:
            values[record.scores.target] = record.scores.moments.mean
        return values

    before, after = results(old), results(new)
    return examples(old) == examples(new) and not all(
        isclose(before[key], after[key], rel_tol=1e-3, abs_tol=1e-3)
        for key in before.keys() & after
    )


def _data_changes(old: Record, new: Record) -> list[str]:
    if (old.data and old.data.sha256) == (new.data and new.data.sha256):
        return []
    before, after = (sum(g.used for g in r.data.groups) if r.data else 0 for r in (old, new))
    inputs = input_noun(new).plural
    return [f"the {inputs} or their labels are different, with {before:,} before and {after:,} now"]


def _pack_changes(old: Record, new: Record) -> list[str]:
    before, after = ({pack.name: pack for pack in record.packs} for record in (old, new))
    changes = {name: "was dropped" for name in before if name not in after}
    for name, pack in after.items():
        if name not in before:
            changes[name] = "was added"
        elif not same_design(before[name], pack) or pack.reference != before[name].reference:
            changes[name] = "compares its groups in another way"
        elif pack.within and _data_changes(old, new):
            continue  # it is made from the evaluation data, whose change is reported
        elif pack.sha256 != before[name].sha256:
            changes[name] = f"has different {input_noun(new).plural} or labels"
        elif old.rule == new.rule and pack.subgroups != before[name].subgroups:
            changes[name] = "has different subgroups"
    return [f"the pack for {plain_name(name)} {how}" for name, how in changes.items()]


def _policy_changes(old: Record, new: Record) -> list[str]:
    changes = [
        describe_setting_change(key, getattr(old.policy, key), after)
        for key, after in new.policy
        if key != "sha256" and getattr(old.policy, key) != after
    ]
    layers_differ = set(old.method.layers) != set(new.method.layers)
    if old.tcav and new.tcav and layers_differ and same_architecture(old, new):
        changes.append("different layers of the model were tested")
    return changes
