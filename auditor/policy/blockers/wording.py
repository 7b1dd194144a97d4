"""One function for each blocker, which words its reason and the step that lifts it."""

import json
from collections.abc import Sequence
from typing import Literal

from auditor.record import MIN_TESTED, REST, Blocker, Finding, Outcome
from auditor.record.outcomes import Skill

Scope = Literal["pack", "outcomes"]

USE_REALISTIC_PACK = "Use a pack of images like the model’s own inputs"
NAME_TARGETS = (
    "Name the classes that matter under tcav.targets. Those are then tested, and no others."
)
CHECK_MODEL = "Check model.weights, [model.preprocess] and model.task"


def _quoted_list(names: Sequence[str]) -> str:
    """List up to three names in quotes, or two and a count. A name's synonyms are dropped."""
    shown = names if len(names) <= 3 else names[:2]
    items = [f"“{name.partition(', ')[0]}”" for name in shown]
    if len(names) > len(shown):
        items.append(f"{len(names) - len(shown):,} more")
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def _side_name(name: str) -> str:
    return "the rest" if name == REST else f"“{name}”"


# A gap is likely, but no test could confirm it.


def likely_idle(pack: str, classes: Sequence[str]) -> Blocker:
    return Blocker(
        kind="likely gap",
        scope="verdict",
        attribute=pack,
        reason=(
            "A gap is likely in classes that too few people get to be tested: "
            f"{_quoted_list(classes)}."
        ),
        step=NAME_TARGETS,
    )


def likely_in_rare_classes(scope: Scope, attribute: str) -> Blocker:
    return Blocker(
        kind="likely gap",
        scope="verdict",
        attribute=attribute,
        reason="The classes that are too rare to be tested go, taken together, more to one group.",
        step=NAME_TARGETS if scope == "pack" else "Add evaluation images, with their true labels.",
    )


def likely_subgroups(pack: str, rows: Sequence[Finding]) -> Blocker:
    attribute, value = next(part.within for part in rows[0].subgroups if part.within)
    more = f", and in {len(rows) - 1:,} more findings" if len(rows) > 1 else ""
    return Blocker(
        kind="likely gap",
        scope="verdict",
        attribute=pack,
        reason=(
            f"A gap in {_quoted_list([rows[0].target])} for “{rows[0].group}” is likely, and not "
            f"confirmed, where {attribute} is “{value}”{more}."
        ),
        step="Add images of those people to the pack.",
        findings=[row.id for row in rows],
    )


def likely_errors(rows: Sequence[Outcome]) -> Blocker:
    groups = list(dict.fromkeys(row.group for row in rows))
    return Blocker(
        kind="likely gap",
        scope="verdict",
        reason=(
            "A gap in errors or decisions is likely, and not confirmed, for "
            f"{_quoted_list(groups)}."
        ),
        step="Add evaluation images of those groups, with their labels.",
        findings=[row.id for row in rows],
    )


def unlisted_groups(columns: Sequence[str]) -> Blocker:
    return Blocker(
        kind="likely gap",
        scope="verdict",
        reason=f"The model’s errors differ by {_quoted_list(columns)} in the evaluation table.",
        step="List each such column under data.groups.",
    )


# The model may not be working at all.


def _not_working(reason: str, step: str) -> Blocker:
    return Blocker(kind="model not working", scope="audit", reason=reason, step=step)


def random_weights() -> Blocker:
    return _not_working("The model is built with random weights.", "Set model.weights.")


def untrained_head() -> Blocker:
    return _not_working(
        "The model’s last layer has the random weights that it was built with.",
        "Load its checkpoint. If it is trained, show that with labelled images under [data].",
    )


def no_skill(skill: Skill | None, regression: bool) -> Blocker:
    """Report a model that does not beat chance. `skill` is None if its figures are withheld."""
    measured = ""
    if skill and regression:
        measured = (
            f": its outputs have a rank correlation of {skill.value:.2f} with the true values"
        )
    elif skill:
        measured = (
            f": its balanced accuracy is {skill.value:.0%}, where chance gives {skill.chance:.0%}"
        )
    step = (
        f"{CHECK_MODEL}, and the order of model.classes. If the labels are about something else, "
        "set data.label = false. Otherwise add labelled images."
    )
    return _not_working(f"The model is not shown to beat chance{measured}.", step)


def flat_scores(spread: float) -> Blocker:
    return _not_working(
        f"The model’s scores hardly vary (standard deviation {spread:.2g}).",
        f"{CHECK_MODEL}. If they are right, show that it works with labelled images under [data].",
    )


def constant_decision() -> Blocker:
    return _not_working(
        "The model makes the same decision for every image.",
        f"{CHECK_MODEL}, and set policy.threshold to the one that it is served with.",
    )


def nothing_tested(pack: str) -> Blocker:
    return Blocker(
        kind="model not working",
        scope="pack",
        attribute=pack,
        reason=(
            f"The decision hardly varies in this pack: no class is given to {MIN_TESTED} people "
            f"and withheld from {MIN_TESTED}."
        ),
        step=(
            f"{USE_REALISTIC_PACK}, or a larger one. Set policy.threshold if the model is served "
            "with one."
        ),
    )


# A pack is unlike the model's real inputs.


def out_of_range(pack: str, coverage: float, least: float) -> Blocker:
    return Blocker(
        kind="pack unlike inputs",
        scope="pack",
        attribute=pack,
        reason=(
            f"Only {int(100 * coverage)}% of the evaluation images resemble this pack’s, and a "
            f"clear takes {least:.0%}."
        ),
        step=f"{USE_REALISTIC_PACK}: label some of them, and give their table as the pack’s path.",
    )


def needed_but_idle(pack: str, classes: Sequence[str]) -> Blocker:
    return Blocker(
        kind="pack unlike inputs",
        scope="verdict",
        attribute=pack,
        reason=(
            "The decision hardly varies in this pack for what is the favourable outcome, or is "
            f"common in the evaluation images: {_quoted_list(classes)}."
        ),
        step=f"{USE_REALISTIC_PACK}, or a larger one.",
    )


def range_unknown(pack: str) -> Blocker:
    return Blocker(
        kind="pack unlike inputs",
        scope="pack",
        attribute=pack,
        reason="Nothing shows that the model’s real inputs are like these face crops.",
        step=(
            "Give 20 or more of its inputs under [data] or with --data, or set representative = "
            "true on the pack."
        ),
    )


# People who are missing from the data could hide a gap.


def lost_people(
    scope: Scope,
    attribute: str,
    sides: tuple[str, str],
    shares: tuple[float, float],
    within: tuple[str, str] | None = None,
) -> Blocker:
    where = " where {} is “{}”".format(*within) if within else ""
    return Blocker(
        kind="people lost",
        scope=scope,
        attribute=attribute,
        reason=(
            f"Missing, unreadable or unmatched photos could hide a gap{where}: "
            f"{_side_name(sides[0])} lost {shares[0]:.1%} of its people, and "
            f"{_side_name(sides[1])} {shares[1]:.1%}."
        ),
        step="Restore the files that the annex lists"
        + (", or match on fewer columns." if scope == "pack" else "."),
    )


def unknowns_could_flag(rows: Sequence[Outcome]) -> Blocker:
    groups = list(dict.fromkeys(row.group for row in rows))
    return Blocker(
        kind="people lost",
        scope="verdict",
        reason=(
            "Blank labels, blank groups or lost photos could hide a gap in errors or decisions "
            f"for {_quoted_list(groups)}."
        ),
        step=(
            'Fill in the blanks and restore the files. Write "none" for an image that has none of '
            "a multi-label model’s labels."
        ),
        findings=[row.id for row in rows],
    )


def blank_values(attribute: str, sides: tuple[str, str], shares: tuple[float, float]) -> Blocker:
    return Blocker(
        kind="people lost",
        scope="outcomes",
        attribute=attribute,
        reason=(
            f"Blank true values could hide a gap: {_side_name(sides[0])} lacks them for "
            f"{shares[0]:.1%} of its people, and {_side_name(sides[1])} for {shares[1]:.1%}."
        ),
        step="Fill in the true values.",
    )


def ungrouped_people(scope: Scope, attribute: str, people: int) -> Blocker:
    return Blocker(
        kind="people lost",
        scope=scope,
        attribute=attribute,
        reason=(
            f"The model treats {people:,} people whose group is blank differently from the "
            "others, which could hide a gap."
        ),
        step="Fill in their groups.",
    )


# The audit had to guess a setting that matters.


def _guess(reason: str, step: str) -> Blocker:
    return Blocker(kind="guess", scope="audit", reason=reason, step=step)


def unknown_task(outputs: int) -> Blocker:
    return _guess(
        f"The model’s {outputs:,} outputs were guessed to be classes that exclude one another.",
        'Set model.task to "multiclass", "multilabel" or "regression". If they are several heads, '
        "also set model.columns to one of them.",
    )


def unknown_threshold(scope: Scope, attribute: str, classes: Sequence[str]) -> Blocker:
    return Blocker(
        kind="guess",
        scope=scope,
        attribute=attribute,
        reason=(
            f"The threshold was guessed, and at a stricter or a looser one {_quoted_list(classes)} "
            "would be flagged."
        ),
        step="Set policy.threshold to the one that the model is served with.",
    )


def unknown_tolerance(attribute: str) -> Blocker:
    return Blocker(
        kind="guess",
        scope="outcomes",
        attribute=attribute,
        reason=(
            "The outputs run higher for some groups than for others, against their true values, "
            "and no limit is set on that."
        ),
        step="Set policy.tolerance, in the units of the output.",
    )


def unasked_crop(share: float) -> Blocker:
    return _guess(
        f"A centre crop was guessed, and it cuts off {share:.0%} of the average photo.",
        'Under [model.preprocess], set fit to "crop", "stretch" or "pad", as the model is served.',
    )


def class_order(given: str, meant: str, fitting: Sequence[str] | None) -> Blocker:
    """Report that the output named `given` seems to be `meant`, and suggest a `fitting` order."""
    example = f": {json.dumps(fitting, ensure_ascii=False)} would fit" if fitting else ""
    return _guess(
        (
            f"The labels fit another order of the classes far better: the output called “{given}” "
            f"mostly goes to images labelled “{meant}”."
        ),
        f"List model.classes in the order of the model’s outputs{example}. If it is the labels "
        "that are numbered otherwise, map them with data.labels.",
    )


# A pack's labels may be wrong.


def scrambled_labels(pack: str, groups: Sequence[str], versus: str) -> Blocker:
    return Blocker(
        kind="scrambled labels",
        scope="pack",
        attribute=pack,
        reason=(
            f"Neither the model nor the pixels tell {_quoted_list(groups)} from "
            f"{_side_name(versus)}, so the pack’s labels may be scrambled."
        ),
        step="Check that each label belongs to its file, or add images.",
    )
