"""Surrogates of one decision, each judged on held-out people. Arrays in, a record out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from auditor.explain import inference, learners, rules
from auditor.explain.inference import Bools
from auditor.explain.learners import Learned
from auditor.explain.record import Measure, Rule, Ruleset, Share, Surrogate
from auditor.explain.rules import Feature
from auditor.record import MIN_TESTED
from auditor.stats.contrasts import Ints

DEPTHS = (1, 2, 3, 4, 5, 7, 10, 20)
SURROGATES = 5  # tested for each class: the tree, RuleFit, the set, the forest and the local tree
SHAPLEY_PEOPLE = 300


@dataclass(frozen=True)
class Cases:
    """One row a person."""

    features: Sequence[Feature]
    levels: Ints
    selected: Bools
    """By the model."""
    held: Bools

    @property
    def fit(self) -> tuple[Ints, Bools]:
        return self.levels[~self.held], self.selected[~self.held]

    @property
    def test(self) -> tuple[Ints, Bools]:
        return self.levels[self.held], self.selected[self.held]


@dataclass(frozen=True)
class Judge:
    alpha: float
    classes: int
    """How many get surrogates. They are one family."""

    def __call__(self, learned: Learned, cases: Cases, is_tree: bool = False) -> Surrogate:
        levels, y = cases.test
        # The held-out people's own majority, which no surrogate can beat by luck of the split.
        agrees, baseline = learned.predict(levels) == y, y == (y.mean() > 0.5)
        p = inference.bonferroni(inference.more_often(agrees, baseline), SURROGATES * self.classes)
        confirmed = self._confirm(learned, cases, is_tree) if p <= self.alpha else []
        return Surrogate(
            people=len(y),
            fidelity=inference.share(agrees),
            baseline=baseline.mean(),
            p_adjusted=p,
            beats_baseline=p <= self.alpha,
            rules=confirmed,
            unconfirmed=len(learned.rules) - len(confirmed),
        )

    def _confirm(self, learned: Learned, cases: Cases, is_tree: bool) -> list[Rule]:
        (levels, y), confirmed = cases.test, {}
        tests = len(learned.rules) * SURROGATES * self.classes
        for i, (box, selects) in enumerate(learned.rules):
            covered = rules.covers(box, levels)
            p = inference.bonferroni(inference.enriched(covered, y == selects), tests)
            if p <= self.alpha and covered.sum() >= MIN_TESTED:
                confirmed[i] = covered, p
        found = []
        for i, (covered, p) in confirmed.items():
            box, selects = learned.rules[i]
            others = [learned.rules[j][0] for j in confirmed if learned.rules[j][1] != selects]
            instead = rules.counterfactual(box, others if is_tree else [])
            found.append(
                Rule(
                    conditions=rules.conditions(box, cases.features),
                    selects=selects,
                    people=covered.sum(),
                    precision=inference.share(y[covered] == selects),
                    p_adjusted=p,
                    weight=None if learned.weights is None else learned.weights[i],
                    counterfactual=rules.conditions(instead, cases.features),
                )
            )
        return found if learned.weights is not None else sorted(found, key=lambda r: -r.people)


def ruleset(
    target: str, cases: Cases, raw: np.ndarray, local: Surrogate | None, judge: Judge, seed: int
) -> Ruleset:
    """`raw` has each person's activations, for the models that use no concepts."""
    (levels, y), (held_levels, held_y) = cases.fit, cases.test
    tree, depth = learners.tree(levels, y, seed)
    candidates, forest = learners.mine(levels, y, seed), _forest(1.0, seed).fit(levels, y)
    judged_forest = judge(Learned(forest.predict), cases)

    def on_raw(model: RandomForestClassifier) -> Measure:
        return inference.share(model.predict(raw[cases.held]) == held_y)

    return Ruleset(
        target=target,
        concepts=[feature.name for feature in cases.features],
        tree=judge(tree, cases, is_tree=True),
        depth=depth,
        by_depth={d: learners.grow(levels, y, d, seed).score(held_levels, held_y) for d in DEPTHS},
        rulefit=judge(learners.rulefit(candidates, levels, y), cases),
        decision_set=judge(learners.decision_set(candidates, levels, y), cases),
        forest=judged_forest,
        raw_tree=on_raw(learners.grow(raw[~cases.held], y, learners.MAX_DEPTH, seed)),
        raw_forest=on_raw(_forest("sqrt", seed).fit(raw[~cases.held], y)),
        local=local,
        shares=_shares(forest, cases, seed) if judged_forest.beats_baseline else [],
    )


def _forest(features: float | str, seed: int) -> RandomForestClassifier:
    # On concepts every split sees them all, or one that only echoes another would earn a share.
    return RandomForestClassifier(
        max_features=features, min_samples_leaf=learners.SMALLEST_LEAF, random_state=seed
    )


def _shares(forest: RandomForestClassifier, cases: Cases, seed: int) -> list[Share]:
    levels, y = cases.test[0][:SHAPLEY_PEOPLE], cases.test[1][:SHAPLEY_PEOPLE]
    rng = np.random.default_rng(seed)
    values = learners.shapley(lambda x: forest.predict_proba(x)[:, 1], levels, y, rng)
    total = max(values.mean(0).clip(min=0).sum(), 1e-12)
    shares = [
        Share(concept=f.name, value=inference.mean(column)[0], share=max(column.mean(), 0) / total)
        for f, column in zip(cases.features, values.T, strict=True)
    ]
    return sorted(shares, key=lambda share: -share.value.value)
