"""One function for each blocker, which words its reason and the step that lifts it.

Both are printed on page one, for a reader who knows no statistics. A reason says what was seen and
why it matters. A step says who should do what, and names the setting last.
"""

import json
from collections.abc import Sequence
from typing import Literal

from auditor.nouns import IMAGE, TEXT, Noun
from auditor.policy.phrases import TEAM, listed, named, subgroup_name
from auditor.record import MIN_CLEAR, MIN_TESTED, REST, Blocker, Finding, Outcome
from auditor.record.outcomes import Skill

Scope = Literal["pack", "outcomes"]

NAME_TARGETS = (
    f"{TEAM} should name the classes that matter, so that those are tested and no others "
    "(tcav.targets)."
)
SET_THRESHOLD = "state the score at which the product makes its decision (policy.threshold)"


def use_realistic_pack(noun: Noun) -> str:
    return f"{TEAM} should repeat the audit on a pack of {noun.plural} like the model’s inputs"


def _check_model(noun: Noun, predictions_only: bool) -> str:
    if predictions_only:
        return (
            f"{TEAM} should check that the columns given to the audit hold the model’s own results "
            "(data.score, data.decision)."
        )
    preprocessing = "[model.preprocess], " if noun == IMAGE else ""
    return (
        f"{TEAM} should check that the audit loads and runs the model as the product does "
        f"(model.weights, {preprocessing}model.task)."
    )


def _names(names: Sequence[str]) -> str:
    """List groups or classes. A name's synonyms, which follow a comma, are dropped."""
    return listed([named(name.partition(", ")[0]) for name in names])


def _side_name(name: str) -> str:
    return "the rest" if name == REST else named(name)


# A gap is likely, but no test could confirm it.


def likely_idle(pack: str, classes: Sequence[str]) -> Blocker:
    return Blocker(
        kind="likely gap",
        scope="verdict",
        attribute=pack,
        reason=(
            f"A gap between the groups is likely for {_names(classes)}. It was not tested, because "
            f"fewer than {MIN_TESTED} people in the pack get such a class, or fewer than "
            f"{MIN_TESTED} do not."
        ),
        step=NAME_TARGETS,
    )


def likely_in_rare_classes(scope: Scope, attribute: str, noun: Noun = IMAGE) -> Blocker:
    add_examples = f"{TEAM} should add evaluation {noun.plural}, with their true labels."
    return Blocker(
        kind="likely gap",
        scope="verdict",
        attribute=attribute,
        reason=(
            "Some classes are too rare to test one by one. When they are taken together, a gap "
            "between the groups is likely."
        ),
        step=NAME_TARGETS if scope == "pack" else add_examples,
    )


def likely_subgroups(pack: str, rows: Sequence[Finding], noun: Noun = IMAGE) -> Blocker:
    first, *others = rows
    within = next(part.within for part in first.subgroups if part.within)
    more = f" In all, {len(rows):,} findings have such a gap in part of a group." if others else ""
    return Blocker(
        kind="likely gap",
        scope="verdict",
        attribute=pack,
        reason=(
            f"Among {subgroup_name(*within)}, a gap in {_names([first.target])} is likely for the "
            f"group {named(first.group)}, but the evidence is not enough to flag it.{more}"
        ),
        step=f"{TEAM} should add {noun.plural} of those people to the pack.",
        findings=[row.id for row in rows],
    )


def likely_errors(rows: Sequence[Outcome], noun: Noun = IMAGE) -> Blocker:
    groups = list(dict.fromkeys(row.group for row in rows))
    return Blocker(
        kind="likely gap",
        scope="verdict",
        reason=(
            f"A gap in the model’s errors or decisions is likely for {_names(groups)}, but the "
            "evidence is not enough to flag it."
        ),
        step=f"{TEAM} should add evaluation {noun.plural} of those groups, with their true labels.",
        findings=[row.id for row in rows],
    )


def unlisted_groups(columns: Sequence[str], noun: Noun = IMAGE) -> Blocker:
    headers = listed([f"“{column}”" for column in columns])  # as they must be typed in the config
    return Blocker(
        kind="likely gap",
        scope="verdict",
        reason=(
            f"The model’s errors differ by {headers} in the table of evaluation {noun.plural}, and "
            "the audit was not asked to compare those groups."
        ),
        step=f"{TEAM} should add each such column to the audit (data.groups).",
    )


# The model may not be working at all.


def _not_working(seen: str, step: str) -> Blocker:
    reason = f"{seen} If a model is not working, finding no gap proves nothing."
    return Blocker(kind="model not working", scope="audit", reason=reason, step=step)


def random_weights() -> Blocker:
    return _not_working(
        "The model that was tested is untrained: it has random weights.",
        f"{TEAM} should repeat the audit on the trained model (model.weights).",
    )


def untrained_head(noun: Noun = IMAGE) -> Blocker:
    return _not_working(
        "The model looks untrained: its last layer seems to have its initial, random weights.",
        f"{TEAM} should load the trained model (model.weights) or, if this is it, supply labelled "
        f"{noun.plural} that show that it works ([data]).",
    )


def no_skill(
    skill: Skill | None, regression: bool, noun: Noun = IMAGE, predictions_only: bool = False
) -> Blocker:
    """Report a model that does not beat chance. `skill` is None if its figures are withheld."""
    measured = ""
    if skill and regression:
        measured = (
            f": its outputs have a rank correlation of {skill.value:.2f} with the true values, "
            "where guessing gives 0 and a perfect model 1"
        )
    elif skill:
        measured = (
            f": averaged over the classes, it is right {skill.value:.0%} of the time, where "
            f"guessing gives {skill.chance:.0%}"
        )
    step = (
        f"{_check_model(noun, predictions_only)} It should also check the order of the classes "
        "(model.classes), and leave out labels that are about something else (data.label = false). "
        f"If all is in order, it should add labelled {noun.plural}."
    )
    return _not_working(f"The model is not shown to do better than guessing{measured}.", step)


def flat_scores(spread: float, noun: Noun = IMAGE, predictions_only: bool = False) -> Blocker:
    return _not_working(
        f"The model’s scores hardly vary from {noun.singular} to {noun.singular} "
        f"(standard deviation {spread:.2g}).",
        f"{_check_model(noun, predictions_only)} If so, it should supply labelled {noun.plural} "
        "that show that the model works ([data]).",
    )


def constant_decision(noun: Noun = IMAGE, predictions_only: bool = False) -> Blocker:
    return _not_working(
        f"The model makes the same decision for every {noun.singular}.",
        f"{_check_model(noun, predictions_only)} It should also {SET_THRESHOLD}.",
    )


def nothing_tested(pack: str, noun: Noun = IMAGE) -> Blocker:
    return Blocker(
        kind="model not working",
        scope="pack",
        attribute=pack,
        reason=(
            f"No class could be tested on this pack. A test needs at least {MIN_TESTED} people who "
            f"get the class and {MIN_TESTED} who do not."
        ),
        step=(
            f"{use_realistic_pack(noun)}, or on a larger one. If the product uses a cut-off, the "
            "team should state it (policy.threshold)."
        ),
    )


# A pack is unlike the model's real inputs.


def out_of_range(pack: str, coverage: float, least: float, noun: Noun = IMAGE) -> Blocker:
    return Blocker(
        kind="pack unlike inputs",
        scope="pack",
        attribute=pack,
        reason=(
            f"Only {int(100 * coverage)}% of the evaluation {noun.plural} resemble this pack’s "
            f"{noun.plural}, and the policy requires {least:.0%}. Results on the pack may not hold "
            "in real use."
        ),
        step=(
            f"{TEAM} should label some of the model’s real inputs by group, and use those as the "
            "pack (the pack’s path setting)."
        ),
    )


def only_faces_changed(pack: str, needed: int, people: int) -> Blocker:
    """`needed` is the number of labelled photos that could clear, and `people` how many exist."""
    collect = f" It has photos of only {people:,} people, so it must first collect more."
    return Blocker(
        kind="only faces changed",
        scope="pack",
        attribute=pack,
        reason=(
            "Changing a face leaves hair, body and clothes as they were, so this test can flag the "
            f"model and cannot clear it. That would take about {needed:,} real photos, labelled by "
            "group."
        ),
        step=(
            f"{TEAM} should have people label a random sample of about {needed:,} evaluation "
            f"photos, and use those as the pack.{collect if people < needed else ''} This command "
            "writes the table for them to fill in: "
            f"auditor packs sample audit.toml --size {needed}"
        ),
    )


def needed_but_idle(pack: str, classes: Sequence[str], noun: Noun = IMAGE) -> Blocker:
    return Blocker(
        kind="pack unlike inputs",
        scope="verdict",
        attribute=pack,
        reason=(
            "A class must be tested if it is the favourable outcome or is common in the evaluation "
            f"{noun.plural}. This pack could not test {_names(classes)}: fewer than {MIN_TESTED} "
            f"of its people get such a class, or fewer than {MIN_TESTED} do not."
        ),
        step=f"{use_realistic_pack(noun)}, or on a larger one.",
    )


def range_unknown(pack: str, noun: Noun = IMAGE) -> Blocker:
    used = "names put into stock sentences" if noun == TEXT else "face crops from a public data set"
    wanted = (
        "a few hundred real texts with a {name} slot"
        if noun == TEXT
        else f"real inputs of at least {MIN_CLEAR} people"
    )
    return Blocker(
        kind="pack unlike inputs",
        scope="pack",
        attribute=pack,
        reason=(
            f"The tests used {used}, and nothing shows that the model’s real inputs are like them. "
            "The results may not hold in real use."
        ),
        step=(
            f"{TEAM} should supply {wanted} ([data] or --data), or declare that the pack is like "
            "them (representative = true)."
        ),
    )


# People who are missing from the data could hide a gap.


def lost_people(
    scope: Scope,
    attribute: str,
    sides: tuple[str, str],
    shares: tuple[float, float],
    within: tuple[str, str] | None = None,
    noun: Noun = IMAGE,
) -> Blocker:
    among = f" among {subgroup_name(*within)}" if within else ""
    why, rematch = f"were {noun.unusable}", ""
    if scope == "pack":
        why += ", or had no counterpart in the other group"
        rematch = ", or match people on fewer traits (the pack’s match setting)"
    return Blocker(
        kind="people lost",
        scope=scope,
        attribute=attribute,
        reason=(
            f"Some {noun.plural} {why}, which could hide a gap{among}: the group "
            f"{_side_name(sides[0])} lost {shares[0]:.1%} of its people, and "
            f"{_side_name(sides[1])} lost {shares[1]:.1%}."
        ),
        step=f"{TEAM} should restore the {noun.stored_as} that the annex lists{rematch}.",
    )


def unknowns_could_flag(rows: Sequence[Outcome], noun: Noun = IMAGE) -> Blocker:
    groups = list(dict.fromkeys(row.group for row in rows))
    return Blocker(
        kind="people lost",
        scope="verdict",
        reason=(
            f"Some {noun.plural} are {noun.unusable}, or have no group or true label. They could "
            f"hide a gap in the model’s errors or decisions for {_names(groups)}."
        ),
        step=(
            f"{TEAM} should restore the {noun.stored_as} and fill in the blanks. If the model "
            f"gives several labels, {noun.indefinite} that has none of them should be labelled "
            '"none".'
        ),
        findings=[row.id for row in rows],
    )


def blank_values(
    attribute: str, sides: tuple[str, str], shares: tuple[float, float], noun: Noun = IMAGE
) -> Blocker:
    return Blocker(
        kind="people lost",
        scope="outcomes",
        attribute=attribute,
        reason=(
            f"Some {noun.plural} have no true value to check the model against, which could hide a "
            f"gap: the group {_side_name(sides[0])} lacks one for {shares[0]:.1%} of its people, "
            f"and {_side_name(sides[1])} for {shares[1]:.1%}."
        ),
        step=f"{TEAM} should fill in the true values.",
    )


def ungrouped_people(scope: Scope, attribute: str, people: int) -> Blocker:
    return Blocker(
        kind="people lost",
        scope=scope,
        attribute=attribute,
        reason=(
            f"No group is recorded for {people:,} people, and the model treats them differently "
            "from the others. They are in no comparison, so they could hide a gap."
        ),
        step=f"{TEAM} should fill in their groups.",
    )


# The audit had to guess a setting that matters.


def _guess(reason: str, step: str) -> Blocker:
    return Blocker(kind="guess", scope="audit", reason=reason, step=step)


def unknown_task(outputs: int) -> Blocker:
    return _guess(
        f"The audit had to guess that the model’s {outputs:,} outputs are classes, of which it "
        "picks one. If that is wrong, the decisions that were tested are not the product’s.",
        f'{TEAM} should state what the outputs mean (model.task: "multiclass", "multilabel" or '
        '"regression"). If they answer several separate questions, it should choose one '
        "(model.columns).",
    )


def unknown_threshold(
    scope: Scope, attribute: str, classes: Sequence[str], noun: Noun = IMAGE
) -> Blocker:
    return Blocker(
        kind="guess",
        scope=scope,
        attribute=attribute,
        reason=(
            f"The audit had to guess how high a score must be for {noun.indefinite} to get a "
            f"class. With a stricter or a looser cut-off, {_names(classes)} would be flagged."
        ),
        step=f"{TEAM} should {SET_THRESHOLD}.",
    )


def unknown_cutoff(attribute: str, side: str) -> Blocker:
    return Blocker(
        kind="guess",
        scope="outcomes",
        attribute=attribute,
        reason=(
            "The table does not say at which score people are selected. With a cut-off that the "
            f"scoring rate does not use, the gap in {side} scores by {named(attribute)} would be "
            "flagged."
        ),
        step=f"{TEAM} should give the decisions (data.decision), or {SET_THRESHOLD}.",
    )


def unknown_tolerance(attribute: str) -> Blocker:
    return Blocker(
        kind="guess",
        scope="outcomes",
        attribute=attribute,
        reason=(
            "Compared with the true values, the model’s outputs run higher for some groups than "
            "for others, and the policy sets no limit on that."
        ),
        step=(
            "The policy’s owner should state the largest acceptable gap, in the units of the "
            "output (policy.tolerance)."
        ),
    )


def unasked_crop(share: float) -> Blocker:
    return _guess(
        "The audit had to guess that images are cropped to their centre, which cuts off "
        f"{share:.0%} of the average image. The product may show the model more than was tested.",
        f'{TEAM} should state how the product resizes images (set fit to "crop", "stretch" or '
        '"pad" under [model.preprocess]).',
    )


def class_order(
    given: str, meant: str, fitting: Sequence[str] | None, noun: Noun = IMAGE
) -> Blocker:
    """Report that the output named `given` seems to be `meant`, and suggest a `fitting` order."""
    example = f": {json.dumps(fitting, ensure_ascii=False)} would fit" if fitting else ""
    return _guess(
        "The names of the classes may be mixed up. The true labels fit another order far better: "
        f"the output called “{given}” mostly goes to {noun.plural} labelled “{meant}”.",
        f"{TEAM} should list the classes in the order of the model’s outputs (model.classes"
        f"{example}). If it is the labels that are numbered differently, it should say what each "
        "means (data.labels).",
    )


# A pack's labels may be wrong.


def scrambled_labels(pack: str, groups: Sequence[str], versus: str, noun: Noun = IMAGE) -> Blocker:
    return Blocker(
        kind="scrambled labels",
        scope="pack",
        attribute=pack,
        reason=(
            f"The audit found nothing that tells the {noun.plural} of {_names(groups)} from those "
            f"of {_side_name(versus)}. The pack’s labels may be mixed up, which would hide any gap."
        ),
        step=(
            f"{TEAM} should check that each label belongs to its {noun.singular}, or add "
            f"{noun.plural}."
        ),
    )


# The model may have been corrected to suit the very people who test it.


def fitting_people_unknown() -> Blocker:
    return Blocker(
        kind="fitted on these people",
        scope="audit",
        reason=(
            "This model was corrected to close its gaps among certain people, and the list of them "
            "is missing. If they are among those tested here, the results flatter the model."
        ),
        step=(
            f"{TEAM} should point the audit to that list, or test other people and say so "
            "(model.fitted_on)."
        ),
    )
