"""What rules does it follow? The sample's people as cases for the surrogates, global and local."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from auditor.explain import learners, rules, surrogates
from auditor.explain.bench import ExplainContext
from auditor.explain.concepts import Concept, concept_name
from auditor.explain.questions import Question
from auditor.explain.readings import Readings
from auditor.explain.record import LocalRule, Ruleset, Surrogate
from auditor.explain.rules import Feature
from auditor.explain.surrogates import Cases, Judge
from auditor.record import MIN_TESTED
from auditor.stats.contrasts import Ints

NEIGHBOURS, FEWEST_NEIGHBOURS = 0.4, 50  # of each half


def rulesets(
    bench: ExplainContext,
    questions: Sequence[Question],
    concepts: Sequence[Concept],
    readings: Readings,
) -> list[Ruleset]:
    """One for each class, on the people whose group its first finding is about."""
    leads = {question.decision.target: question for question in questions[::-1]}
    judge, results = Judge(bench.alpha, len(leads)), []
    advance = bench.progress.stage("Fitting surrogates", len(leads))
    for question in (each for each in questions if each in leads.values()):
        people = people_of(bench, question)
        groups = _groups(bench, questions, people.place.to_numpy())
        results.append(_ruleset(bench, question, people, concepts, groups, readings, judge))
        advance(1)
    return [result for result in results if result]


def _ruleset(
    bench: ExplainContext,
    question: Question,
    people: pd.DataFrame,
    concepts: Sequence[Concept],
    groups: dict[tuple[str, str], Ints],
    readings: Readings,
    judge: Judge,
) -> Ruleset | None:
    places, held = people.place.to_numpy(), people.held.to_numpy()
    selected = question.decision.selected(bench.logits(places))
    rarer = min(selected[~held].sum(), (~selected[~held]).sum())
    if rarer < MIN_TESTED or not (concepts or groups):
        return None
    features = [
        (Feature.area if each.is_area else Feature.of)(each.name, each.values[places[~held]])
        for each in concepts
    ]
    columns = [f.levels(each.values) for f, each in zip(features, concepts, strict=True)]

    # One person's rule must say nothing of their group, nor of anything that follows it.
    local = None
    if free := [i for i, concept in enumerate(concepts) if not concept.follows_group]:
        levels = np.array(columns).T[:, free]
        cases = Cases([features[i] for i in free], levels[places], selected, held)
        local = _local(bench, question, cases, places, levels, readings, judge)

    features += [Feature(concept_name(*group), "group", np.zeros(1), group) for group in groups]
    levels = np.array([*(column[places] for column in columns), *groups.values()]).T
    cases, target = Cases(features, levels, selected, held), question.decision.target
    seed = bench.state("surrogates")
    return surrogates.ruleset(target, cases, readings.raw[places], local, judge, seed)


def people_of(bench: ExplainContext, question: Question) -> pd.DataFrame:
    known = bench.sample.groups_of(question.sides.attribute).index
    return bench.sample.images.loc[known].sort_values(["rank", "turn"]).drop_duplicates("person")


def _groups(
    bench: ExplainContext, questions: Sequence[Question], places: Ints
) -> dict[tuple[str, str], Ints]:
    """The protected groups, from the labels that users gave. Nobody's is ever predicted."""
    protected, found = {pack.name for pack in bench.sample.protected}, {}
    for sides in (q.sides for q in questions if q.sides.attribute in protected):
        labels = bench.sample.groups_of(sides.attribute).reindex(places)
        if labels.notna().all():
            found[sides.attribute, sides.group] = (labels == sides.group).to_numpy(int)
    return found


def _near_miss(bench: ExplainContext, question: Question, places: Ints) -> int:
    """Someone refused fairly narrowly, whose neighbours will have both decisions among them."""
    margins = question.decision.margin(bench.logits(places)).numpy()
    return places[np.abs(margins - np.quantile(margins[margins < 0], 0.75)).argmin()]


def _local(
    bench: ExplainContext,
    question: Question,
    cases: Cases,
    places: Ints,
    levels: Ints,
    readings: Readings,
    judge: Judge,
) -> Surrogate:
    """ACDTE: a tree on one image's nearest neighbours. `levels` has a row for every view."""
    sample = bench.sample
    place = _near_miss(bench, question, places) if sample.chosen is None else sample.chosen
    spread = readings.channels.std(0) + 1e-12
    distance = (((readings.channels[places] - readings.channels[place]) / spread) ** 2).sum(1)
    others = (sample.images.person[places] != sample.images.person[place]).to_numpy()
    near = np.zeros(len(places), bool)
    for half in (cases.held & others, ~cases.held & others):
        count = max(NEIGHBOURS * half.sum(), FEWEST_NEIGHBOURS)
        near[half] = stats.rankdata(distance[half], "ordinal") <= count
    cases = Cases(cases.features, cases.levels[near], cases.selected[near], cases.held[near])
    tree, _ = learners.tree(*cases.fit, bench.state("local"))
    judged = judge(tree, cases)

    selected = bool(question.decision.selected(bench.logits(np.array([place])))[0])
    rule, instead = None, []
    if judged.beats_baseline and tree.predict(levels[[place]])[0] == selected:
        [box] = [box for box, _ in tree.rules if rules.covers(box, levels[[place]])[0]]
        point = tuple((feature, level, level) for feature, level in enumerate(levels[place]))
        change = rules.counterfactual(point, [b for b, says in tree.rules if says != selected])
        rule, instead = (rules.conditions(each, cases.features) for each in (box, change))
    [jpeg], file = bench.jpegs([sample.examples[place]]), sample.images.file[place]
    bench.annex.local.append(
        LocalRule(question.decision.target, file, jpeg, selected, rule, instead)
    )
    return judged.model_copy(update={"rules": [], "unconfirmed": 0})
