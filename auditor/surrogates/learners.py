"""The algorithms that fit surrogates.

`levels` is (people, features), and `y` says whom the audited model selects.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, lasso_path
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.tree import DecisionTreeClassifier

from auditor.record import MIN_TESTED
from auditor.stats.contrasts import Floats, Ints
from auditor.surrogates import rules
from auditor.surrogates.inference import Bools
from auditor.surrogates.rules import Box

MAX_DEPTH, MAX_RULES, FOLDS = 5, 6, 5
SMALLEST_LEAF = 5  # people
# What a decision set pays, in fidelity: for each condition, and for the share covered twice.
CONDITION_COST, OVERLAP_COST = 0.005, 0.1
SHAPLEY_ORDERS = 16  # random orders of the features, for each person


@dataclass(frozen=True)
class FittedSurrogate:
    """A way to predict the model's decisions, with the rules behind it if it has any."""

    predict: Callable[[Ints], Bools]
    rules: list[tuple[Box, bool]] = field(default_factory=list)
    """Each rule's conditions, and whether it selects."""
    weights: Sequence[float] | None = None
    """Each rule's weight, in RuleFit."""


def grow_tree(x: np.ndarray, y: Bools, depth: int, seed: int) -> DecisionTreeClassifier:
    return _unfitted_tree(depth, seed).fit(x, y)


def _unfitted_tree(depth: int, seed: int) -> DecisionTreeClassifier:
    return DecisionTreeClassifier(
        max_depth=depth, min_samples_leaf=SMALLEST_LEAF, random_state=seed
    )


def fit_tree(levels: Ints, y: Bools, seed: int) -> tuple[FittedSurrogate, int]:
    """Return the shallowest tree that cross-validates within 0.01 of the best, and its depth."""
    depth = 1
    if min(y.sum(), (~y).sum()) >= FOLDS:
        folds = StratifiedKFold(FOLDS, shuffle=True, random_state=seed)
        trees = (_unfitted_tree(depth, seed) for depth in range(1, MAX_DEPTH + 1))
        scores = np.array([cross_val_score(tree, levels, y, cv=folds).mean() for tree in trees])
        depth = int(np.argmax(scores >= scores.max() - 0.01)) + 1
    fitted = grow_tree(levels, y, depth, seed)
    return FittedSurrogate(fitted.predict, rules.leaf_rules(fitted.tree_)), depth


def mine_rules(levels: Ints, y: Bools, seed: int) -> list[Box]:
    """Collect candidate rules of up to three conditions from a boosted ensemble.

    Of two rules that cover the same people, the shorter is kept.
    """
    ensemble = GradientBoostingRegressor(
        n_estimators=60,
        max_depth=3,
        min_samples_leaf=SMALLEST_LEAF,
        subsample=0.6,
        max_features=0.7,
        random_state=seed,
    ).fit(levels, y)
    boxes = {
        tuple(sorted(box))
        for [tree] in ensemble.estimators_
        for box in rules.node_rules(tree.tree_)
    }
    distinct: dict[bytes, Box] = {}
    for box in sorted(boxes, key=lambda box: (len(box), box)):
        covered = rules.covers(box, levels)
        if MIN_TESTED <= covered.sum() < len(levels):
            distinct.setdefault(covered.tobytes(), box)
    return list(distinct.values())


def _coverage(boxes: Sequence[Box], levels: Ints) -> Bools:
    """Return whom each rule covers, as (people, rules)."""
    return np.array([rules.covers(box, levels) for box in boxes], bool).reshape(-1, len(levels)).T


def fit_rulefit(candidates: Sequence[Box], levels: Ints, y: Bools) -> FittedSurrogate:
    """Fit RuleFit (Friedman and Popescu 2008): a lasso picks a few rules, which are refitted."""
    # A rule and its opposite are one term of a linear model.
    columns = zip(candidates[::-1], _coverage(candidates[::-1], levels).T, strict=True)
    candidates = list({(column == column[0]).tobytes(): box for box, column in columns}.values())
    x = _coverage(candidates, levels).astype(float)
    # A longer rule pays more for its weight, so that a shorter one wins a near tie.
    scaled = (x - x.mean(0)) / (1 + 0.05 * np.array([len(box) for box in candidates]))
    chosen = _lasso_columns(scaled, y - y.mean()) if candidates else np.arange(0)
    if not len(chosen):
        return FittedSurrogate(lambda new: np.full(len(new), y.mean() > 0.5))
    boxes, fitted = [candidates[i] for i in chosen], LinearRegression().fit(x[:, chosen], y)
    order = [i for i in np.argsort(-np.abs(fitted.coef_)) if abs(fitted.coef_[i]) >= 0.01]
    return FittedSurrogate(
        lambda new: fitted.predict(_coverage(boxes, new).astype(float)) > 0.5,
        [(boxes[i], fitted.coef_[i] > 0) for i in order],
        fitted.coef_[order],
    )


def _lasso_columns(x: Floats, y: Floats) -> Ints:
    """Return the columns in use at the weakest penalty that keeps them within MAX_RULES."""
    # Only the order in which columns enter matters, so the fit need not converge.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        path = lasso_path(x, y, eps=0.01)[1]
    sparse_enough = np.flatnonzero(np.maximum.accumulate((path != 0).sum(0)) <= MAX_RULES)
    return np.flatnonzero(path[:, sparse_enough[-1]])


def fit_decision_set(candidates: Sequence[Box], levels: Ints, y: Bools) -> FittedSurrogate:
    """Fit a decision set (Lakkaraju et al. 2016): a few short rules that barely overlap.

    They all give one decision, and anyone whom none covers gets the other, so no two can conflict.
    """
    covered = _coverage(candidates, levels)
    costs = CONDITION_COST * np.array([len(box) for box in candidates])
    searches = {selects: _local_search(covered, costs, y == selects) for selects in (True, False)}
    selects = max(searches, key=lambda decision: searches[decision][0])
    boxes = [candidates[i] for i in searches[selects][1]]
    return FittedSurrogate(
        lambda new: _coverage(boxes, new).any(1) == selects, [(box, selects) for box in boxes]
    )


def _local_search(covered: Bools, costs: Floats, wanted: Bools) -> tuple[float, list[int]]:
    """Add, drop or swap one rule for as long as that helps. Return the objective and the rules."""

    def objective(counts: np.ndarray, cost: Floats | float) -> np.ndarray:
        agreement = ((counts > 0) == wanted[:, None]).mean(0)
        return agreement - OVERLAP_COST * (counts > 1).mean(0) - cost

    best: tuple[float, list[int]] = (-np.inf, [])
    while True:
        moves, chosen = [], best[1]
        for kept in [chosen, *([i for i in chosen if i != dropped] for dropped in chosen)]:
            counts, cost = covered[:, kept].sum(1, keepdims=True), costs[kept].sum()
            moves.append((float(objective(counts, cost)[0]), kept))
            if len(kept) < MAX_RULES and len(costs):
                added = objective(counts + covered, cost + costs)
                moves.append((float(added.max()), [*kept, int(added.argmax())]))
        move = max(moves, key=lambda candidate: candidate[0])
        if move[0] <= best[0] + 1e-12:
            return best
        best = move


def shapley_values(
    probability: Callable[[Ints], Floats], levels: Ints, y: Bools, rng: np.random.Generator
) -> Floats:
    """Estimate what each feature adds to the probability of the model's decision, for each person.

    `probability` gives a surrogate's chance of selecting. A feature that is left out takes another
    person's value, so a useless one averages zero.
    """
    people, features = levels.shape
    values = np.zeros((people, features))
    for _ in range(SHAPLEY_ORDERS // 2):
        positions = rng.permuted(np.tile(np.arange(features), (people, 1)), axis=1)
        others = levels[rng.permutation(people)]
        for order in (
            positions,
            features - 1 - positions,
        ):  # with its reverse, it is exact for pairs
            included = order < np.arange(features + 1)[:, None, None]
            mixed = np.where(included, levels, others).reshape(-1, features)
            gains = np.diff(probability(mixed).reshape(features + 1, people), axis=0).T
            values += np.take_along_axis(gains, order, 1)
    return values * np.where(y, 1, -1)[:, None] / SHAPLEY_ORDERS
