"""What rules does the model follow? Surrogates are fitted to everyone, and around one person."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats

from auditor.explain import surrogates
from auditor.explain.annex import LocalRule
from auditor.explain.concepts import MeasuredConcept, concept_name
from auditor.explain.context import ExplainContext
from auditor.explain.decisions import ClassDecision
from auditor.explain.features import LayerFeatures
from auditor.explain.questions import ExplainQuestion
from auditor.explain.record import Ruleset
from auditor.explain.sample import ExplainSample
from auditor.record import MIN_TESTED
from auditor.record.rules import RuleCondition, Surrogate
from auditor.stats.contrasts import Ints
from auditor.surrogates import learners, rules
from auditor.surrogates.confirming import SurrogateData, SurrogateTester
from auditor.surrogates.inference import Bools
from auditor.surrogates.rules import Feature

NEIGHBOUR_SHARE, FEWEST_NEIGHBOURS = 0.4, 50  # of each split, for the local tree


def fit_rulesets(
    context: ExplainContext,
    questions: Sequence[ExplainQuestion],
    concepts: Sequence[MeasuredConcept],
    layer_features: LayerFeatures,
) -> list[Ruleset]:
    """Fit surrogates for each class, on the people labelled with its first finding's attribute.

    A class is left out if its decision barely varies, or if rules would have nothing to use.
    """
    first_of_class: dict[str, ExplainQuestion] = {}
    for question in questions:
        first_of_class.setdefault(question.decision.target, question)
    tester, results = SurrogateTester(context.alpha, len(first_of_class)), []
    advance = context.progress.stage("Fitting surrogates", len(first_of_class))
    for question in first_of_class.values():
        people = _labelled_people(context.sample, question.sides.attribute)
        groups = _group_columns(context.sample, questions, people.example.to_numpy())
        results.append(
            _fit_class(context, question.decision, people, concepts, groups, layer_features, tester)
        )
        advance(1)
    return [result for result in results if result]


def _fit_class(
    context: ExplainContext,
    decision: ClassDecision,
    people: pd.DataFrame,
    concepts: Sequence[MeasuredConcept],
    groups: dict[tuple[str, str], Ints],
    layer_features: LayerFeatures,
    tester: SurrogateTester,
) -> Ruleset | None:
    indices, held = people.example.to_numpy(), people.held.to_numpy()
    selected = decision.selected(context.logits(indices))
    with_rarer_decision = min(selected[~held].sum(), (~selected[~held]).sum())
    if with_rarer_decision < MIN_TESTED or not (concepts or groups):
        return None
    features = [_feature_of(concept, indices[~held]) for concept in concepts]
    columns = [f.levels(concept.values) for f, concept in zip(features, concepts, strict=True)]

    # One person's rule must say nothing of their group, nor of anything that follows it.
    local = None
    if neutral := [i for i, concept in enumerate(concepts) if not concept.follows_group]:
        levels = np.array(columns).T[:, neutral]
        data = SurrogateData([features[i] for i in neutral], levels[indices], selected, held)
        local = _fit_local(context, decision, data, indices, levels, layer_features, tester)

    features += [Feature(concept_name(*group), "group", np.zeros(1), group) for group in groups]
    levels = np.array([*(column[indices] for column in columns), *groups.values()]).T
    data, raw = SurrogateData(features, levels, selected, held), layer_features.raw[indices]
    seed = context.sklearn_seed("surrogates")
    return surrogates.fit_surrogates(decision.target, data, raw, local, tester, seed)


def _feature_of(concept: MeasuredConcept, fitting: Ints) -> Feature:
    """Cut a concept into levels, by its values in the fitting examples."""
    build = Feature.from_areas if concept.is_area else Feature.from_responses
    return build(concept.name, concept.values[fitting])


def _labelled_people(sample: ExplainSample, attribute: str) -> pd.DataFrame:
    """Return one row for each person whose group of this attribute is known."""
    rows = sample.example_rows.loc[sample.groups_of(attribute).index]
    return rows.sort_values(["rank", "turn"]).drop_duplicates("person")


def _group_columns(
    sample: ExplainSample, questions: Sequence[ExplainQuestion], indices: Ints
) -> dict[tuple[str, str], Ints]:
    """Return a column of 0s and 1s for each protected group, if it is known for every example.

    Only the user's labels count. Nobody's group is ever predicted.
    """
    columns = {}
    for sides in (q.sides for q in questions if sample.is_protected(q.sides.attribute)):
        labels = sample.groups_of(sides.attribute).reindex(indices)
        if labels.notna().all():
            columns[sides.attribute, sides.group] = (labels == sides.group).to_numpy(int)
    return columns


def _fit_local(
    context: ExplainContext,
    decision: ClassDecision,
    data: SurrogateData,
    indices: Ints,
    levels: Ints,
    layer_features: LayerFeatures,
    tester: SurrogateTester,
) -> Surrogate:
    """Fit a tree to one example's nearest neighbours (ACDTE), and add its rule to the annex.

    `data` has a row for each of `indices`, and `levels` one for every example in the sample.
    """
    sample, index = context.sample, context.sample.users_example
    if index is None:
        index = _near_miss(context, decision, indices)
    near = _neighbours(sample, layer_features.channels, index, indices, data.held)
    data = replace(
        data, levels=data.levels[near], selected=data.selected[near], held=data.held[near]
    )
    tree, _ = learners.fit_tree(*data.fitting, context.sklearn_seed("local"))
    result = tester.evaluate(tree, data)

    selected = bool(decision.selected(context.logits(np.array([index])))[0])
    rule: list[RuleCondition] | None = None
    counterfactual = []
    if result.beats_baseline and tree.predict(levels[[index]])[0] == selected:
        [leaf] = [box for box, _ in tree.rules if rules.covers(box, levels[[index]])[0]]
        point = tuple((feature, level, level) for feature, level in enumerate(levels[index]))
        opposite = [box for box, selects in tree.rules if selects != selected]
        rule = rules.conditions(leaf, data.features)
        counterfactual = rules.conditions(rules.counterfactual(point, opposite), data.features)
    [jpeg], file = context.jpegs([sample.examples[index]]), sample.example_rows.file[index]
    context.annex.local.append(
        LocalRule(decision.target, file, jpeg, selected, rule, counterfactual)
    )
    return result.model_copy(update={"rules": [], "unconfirmed": 0})


def _near_miss(context: ExplainContext, decision: ClassDecision, indices: Ints) -> int:
    """Pick someone refused fairly narrowly, whose neighbours will include both decisions."""
    margins = decision.margin(context.logits(indices)).numpy()
    return indices[np.abs(margins - np.quantile(margins[margins < 0], 0.75)).argmin()]


def _neighbours(
    sample: ExplainSample, channels: np.ndarray, index: int, indices: Ints, held: Bools
) -> Bools:
    """Mark which of `indices` are the other people nearest to one example, in each split."""
    spread = channels.std(0) + 1e-12
    distances = (((channels[indices] - channels[index]) / spread) ** 2).sum(1)
    person = sample.example_rows.person
    others = (person[indices] != person[index]).to_numpy()
    near = np.zeros(len(indices), bool)
    for split in (held & others, ~held & others):
        count = max(NEIGHBOUR_SHARE * split.sum(), FEWEST_NEIGHBOURS)
        near[split] = stats.rankdata(distances[split], "ordinal") <= count
    return near
