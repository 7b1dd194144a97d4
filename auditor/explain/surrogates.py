"""Fits the surrogates of one decision, and tests each on held-out people."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from auditor.explain.record import ConceptShare, Ruleset
from auditor.record.rules import Measure, Surrogate
from auditor.surrogates import inference, learners
from auditor.surrogates.confirming import SurrogateData, SurrogateTester
from auditor.surrogates.learners import FittedSurrogate

DEPTHS = (1, 2, 3, 4, 5, 7, 10, 20)
SHAPLEY_PEOPLE = 300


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
