"""Fits the surrogates of one decision, and tests each on held-out people."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from auditor.explain import inference, learners, rules
from auditor.explain.inference import Bools
from auditor.explain.learners import FittedSurrogate
from auditor.explain.record import ConceptShare, Measure, Rule, Ruleset, Surrogate
from auditor.explain.rules import Feature
from auditor.record import MIN_TESTED
from auditor.stats.contrasts import Ints
from auditor.stats.corrections import bonferroni
from auditor.stats.counts import fisher_exact_p, mcnemar_p

DEPTHS = (1, 2, 3, 4, 5, 7, 10, 20)
SURROGATES = 5  # tested for each class: the tree, RuleFit, the set, the forest and the local tree
SHAPLEY_PEOPLE = 300


@dataclass(frozen=True)
class SurrogateData:
    """What surrogates are fitted to and tested on. Each array has a row for each person."""

    features: Sequence[Feature]
    levels: Ints
    selected: Bools
    """Whether the audited model selects the person."""
    held: Bools

    @property
    def fitting(self) -> tuple[Ints, Bools]:
        return self.levels[~self.held], self.selected[~self.held]

    @property
    def held_out(self) -> tuple[Ints, Bools]:
        return self.levels[self.held], self.selected[self.held]


@dataclass(frozen=True)
class SurrogateTester:
    """Tests a surrogate against the baseline, and then each of its rules."""

    alpha: float
    classes: int
    """The number of classes that get surrogates. All their tests are corrected together."""

    def evaluate(
        self, surrogate: FittedSurrogate, data: SurrogateData, is_tree: bool = False
    ) -> Surrogate:
        levels, y = data.held_out
        # The baseline is the held-out people's majority, so a lucky split cannot beat it.
        agrees, baseline = surrogate.predict(levels) == y, y == (y.mean() > 0.5)
        p = bonferroni(mcnemar_p(agrees, baseline), SURROGATES * self.classes)
        confirmed = self._confirmed_rules(surrogate, data, is_tree) if p <= self.alpha else []
        return Surrogate(
            people=len(y),
            fidelity=inference.share(agrees),
            baseline=baseline.mean(),
            p_adjusted=p,
            beats_baseline=p <= self.alpha,
            rules=confirmed,
            unconfirmed=len(surrogate.rules) - len(confirmed),
        )

    def _confirmed_rules(
        self, surrogate: FittedSurrogate, data: SurrogateData, is_tree: bool
    ) -> list[Rule]:
        """Return the rules that hold on held-out people."""
        (levels, y), confirmed = data.held_out, {}
        tests = len(surrogate.rules) * SURROGATES * self.classes
        for i, (box, selects) in enumerate(surrogate.rules):
            covered = rules.covers(box, levels)
            p = bonferroni(fisher_exact_p(covered, y == selects), tests)
            if p <= self.alpha and covered.sum() >= MIN_TESTED:
                confirmed[i] = covered, p
        results = []
        for i, (covered, p) in confirmed.items():
            box, selects = surrogate.rules[i]
            opposite = [
                surrogate.rules[j][0] for j in confirmed if surrogate.rules[j][1] != selects
            ]
            counterfactual = rules.counterfactual(box, opposite if is_tree else [])
            results.append(
                Rule(
                    conditions=rules.conditions(box, data.features),
                    selects=selects,
                    people=covered.sum(),
                    precision=inference.share(y[covered] == selects),
                    p_adjusted=p,
                    weight=None if surrogate.weights is None else surrogate.weights[i],
                    counterfactual=rules.conditions(counterfactual, data.features),
                )
            )
        if surrogate.weights is None:  # weighted rules are already in the order of their weights
            results.sort(key=lambda rule: -rule.people)
        return results


def fit_surrogates(
    target: str,
    data: SurrogateData,
    raw: np.ndarray,
    local: Surrogate | None,
    tester: SurrogateTester,
    seed: int,
) -> Ruleset:
    """Fit and test every surrogate. `raw` has each person's activations, for comparison."""
    (levels, y), (held_levels, held_y) = data.fitting, data.held_out
    tree, depth = learners.fit_tree(levels, y, seed)
    candidates, forest = learners.mine_rules(levels, y, seed), _forest(1.0, seed).fit(levels, y)
    forest_result = tester.evaluate(FittedSurrogate(forest.predict), data)

    def raw_fidelity(model: RandomForestClassifier) -> Measure:
        return inference.share(model.predict(raw[data.held]) == held_y)

    return Ruleset(
        target=target,
        concepts=[feature.name for feature in data.features],
        tree=tester.evaluate(tree, data, is_tree=True),
        depth=depth,
        by_depth={
            d: learners.grow_tree(levels, y, d, seed).score(held_levels, held_y) for d in DEPTHS
        },
        rulefit=tester.evaluate(learners.fit_rulefit(candidates, levels, y), data),
        decision_set=tester.evaluate(learners.fit_decision_set(candidates, levels, y), data),
        forest=forest_result,
        raw_tree=raw_fidelity(learners.grow_tree(raw[~data.held], y, learners.MAX_DEPTH, seed)),
        raw_forest=raw_fidelity(_forest("sqrt", seed).fit(raw[~data.held], y)),
        local=local,
        shares=_concept_shares(forest, data, seed) if forest_result.beats_baseline else [],
    )


def _forest(max_features: float | str, seed: int) -> RandomForestClassifier:
    # On concepts every split sees them all, or one that only echoes another would earn a share.
    return RandomForestClassifier(
        max_features=max_features, min_samples_leaf=learners.SMALLEST_LEAF, random_state=seed
    )


def _concept_shares(
    forest: RandomForestClassifier, data: SurrogateData, seed: int
) -> list[ConceptShare]:
    """Return each concept's Shapley value in the forest, with the largest first."""
    levels, y = data.held_out
    levels, y = levels[:SHAPLEY_PEOPLE], y[:SHAPLEY_PEOPLE]
    rng = np.random.default_rng(seed)
    values = learners.shapley_values(lambda x: forest.predict_proba(x)[:, 1], levels, y, rng)
    total = max(values.mean(0).clip(min=0).sum(), 1e-12)
    shares = [
        ConceptShare(
            concept=f.name, value=inference.mean(column)[0], share=max(column.mean(), 0) / total
        )
        for f, column in zip(data.features, values.T, strict=True)
    ]
    return sorted(shares, key=lambda share: -share.value.value)
