"""The surrogates, fitted to the model's decisions. Each is a list of rules and a way to predict."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, lasso_path
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.tree import DecisionTreeClassifier

from auditor.explain import rules
from auditor.explain.inference import Bools
from auditor.explain.rules import Box
from auditor.record import MIN_TESTED
from auditor.stats.contrasts import Floats, Ints

MAX_DEPTH, MAX_RULES, FOLDS = 5, 6, 5
SMALLEST_LEAF = 5  # people
# What a decision set pays, in fidelity: for each condition, and for the share covered twice.
PER_CONDITION, PER_OVERLAP = 0.005, 0.1
ORDERS = 16


@dataclass(frozen=True)
class Learned:
    predict: Callable[[Ints], Bools]
    rules: list[tuple[Box, bool]] = field(default_factory=list)
    """Each rule's conditions, and whether it selects."""
    weights: Sequence[float] | None = None


def grow(x: np.ndarray, y: Bools, depth: int, seed: int) -> DecisionTreeClassifier:
    return _unfitted(depth, seed).fit(x, y)


def _unfitted(depth: int, seed: int) -> DecisionTreeClassifier:
    return DecisionTreeClassifier(
        max_depth=depth, min_samples_leaf=SMALLEST_LEAF, random_state=seed
    )


def tree(levels: Ints, y: Bools, seed: int) -> tuple[Learned, int]:
    """The shallowest tree that cross-validates within a point of the best, and its depth."""
    depth = 1
    if min(y.sum(), (~y).sum()) >= FOLDS:
        folds = StratifiedKFold(FOLDS, shuffle=True, random_state=seed)
        trees = (_unfitted(depth, seed) for depth in range(1, MAX_DEPTH + 1))
        scores = np.array([cross_val_score(each, levels, y, cv=folds).mean() for each in trees])
        depth = int(np.argmax(scores >= scores.max() - 0.01)) + 1
    fitted = grow(levels, y, depth, seed)
    return Learned(fitted.predict, rules.leaves(fitted.tree_)), depth


def mine(levels: Ints, y: Bools, seed: int) -> list[Box]:
    """Rules of up to three conditions, from a boosted ensemble. Of two alike, the shorter."""
    ensemble = GradientBoostingRegressor(
        n_estimators=60,
        max_depth=3,
        min_samples_leaf=SMALLEST_LEAF,
        subsample=0.6,
        max_features=0.7,
        random_state=seed,
    ).fit(levels, y)
    found = {
        tuple(sorted(box)) for [each] in ensemble.estimators_ for box in rules.nodes(each.tree_)
    }
    distinct: dict[bytes, Box] = {}
    for box in sorted(found, key=lambda box: (len(box), box)):
        covered = rules.covers(box, levels)
        if MIN_TESTED <= covered.sum() < len(levels):
            distinct.setdefault(covered.tobytes(), box)
    return list(distinct.values())


def _covered(boxes: Sequence[Box], levels: Ints) -> Bools:
    """(people, rules)."""
    return np.array([rules.covers(box, levels) for box in boxes], bool).reshape(-1, len(levels)).T


def rulefit(candidates: Sequence[Box], levels: Ints, y: Bools) -> Learned:
    """Friedman and Popescu (2008). The lasso is stopped at a few rules, which are then refitted."""
    # A rule and its opposite are one term of a linear model.
    columns = zip(candidates[::-1], _covered(candidates[::-1], levels).T, strict=True)
    candidates = list({(column == column[0]).tobytes(): box for box, column in columns}.values())
    x = _covered(candidates, levels) * 1.0
    # A longer rule pays more for its weight, so that a shorter one wins a near tie.
    scaled = (x - x.mean(0)) / (1 + 0.05 * np.array([len(box) for box in candidates]))
    chosen = _lasso(scaled, y - y.mean()) if candidates else np.arange(0)
    if not len(chosen):
        return Learned(lambda new: np.full(len(new), y.mean() > 0.5))
    boxes, fitted = [candidates[i] for i in chosen], LinearRegression().fit(x[:, chosen], y)
    order = [i for i in np.argsort(-np.abs(fitted.coef_)) if abs(fitted.coef_[i]) >= 0.01]
    return Learned(
        lambda new: fitted.predict(_covered(boxes, new) * 1.0) > 0.5,
        [(boxes[i], fitted.coef_[i] > 0) for i in order],
        fitted.coef_[order],
    )


def _lasso(x: Floats, y: Floats) -> Ints:
    """The columns in use at the weakest penalty that keeps them few."""
    with warnings.catch_warnings(
        action="ignore", category=ConvergenceWarning
    ):  # only the order counts
        path = lasso_path(x, y, eps=0.01)[1]
    few = np.flatnonzero(np.maximum.accumulate((path != 0).sum(0)) <= MAX_RULES)
    return np.flatnonzero(path[:, few[-1]])


def decision_set(candidates: Sequence[Box], levels: Ints, y: Bools) -> Learned:
    """Lakkaraju et al. (2016): a few short rules that barely overlap. They all give one decision,
    and anyone whom none covers gets the other, so no two can conflict."""
    covered = _covered(candidates, levels)
    costs = PER_CONDITION * np.array([len(box) for box in candidates])
    searches = {selects: _search(covered, costs, y == selects) for selects in (True, False)}
    selects = max(searches, key=lambda each: searches[each][0])
    boxes = [candidates[i] for i in searches[selects][1]]
    return Learned(
        lambda new: _covered(boxes, new).any(1) == selects, [(box, selects) for box in boxes]
    )


def _search(covered: Bools, costs: Floats, wanted: Bools) -> tuple[float, list[int]]:
    """Local search: add, drop or swap one rule, for as long as that helps."""

    def worth(counts: np.ndarray, cost: Floats | float) -> np.ndarray:
        agreement = ((counts > 0) == wanted[:, None]).mean(0)
        return agreement - PER_OVERLAP * (counts > 1).mean(0) - cost

    best: tuple[float, list[int]] = (-np.inf, [])
    while True:
        moves, chosen = [], best[1]
        for kept in [chosen, *([i for i in chosen if i != dropped] for dropped in chosen)]:
            counts, cost = covered[:, kept].sum(1, keepdims=True), costs[kept].sum()
            moves.append((float(worth(counts, cost)[0]), kept))
            if len(kept) < MAX_RULES and len(costs):
                added = worth(counts + covered, cost + costs)
                moves.append((float(added.max()), [*kept, int(added.argmax())]))
        move = max(moves, key=lambda each: each[0])
        if move[0] <= best[0] + 1e-12:
            return best
        best = move


def shapley(
    chance: Callable[[Ints], Floats], levels: Ints, y: Bools, rng: np.random.Generator
) -> Floats:
    """(people, features): what each adds to the chance that `chance` gives the model's decision.

    A feature that is left out takes another person's value, so a useless one averages zero.
    """
    people, features = levels.shape
    values = np.zeros((people, features))
    for _ in range(ORDERS // 2):
        turns = rng.permuted(np.tile(np.arange(features), (people, 1)), axis=1)
        others = levels[rng.permutation(people)]
        for order in (turns, features - 1 - turns):  # with its reverse, exact for pairs
            joined = order < np.arange(features + 1)[:, None, None]
            mixed = np.where(joined, levels, others).reshape(-1, features)
            gains = np.diff(chance(mixed).reshape(features + 1, people), axis=0).T
            values += np.take_along_axis(gains, order, 1)
    return values * np.where(y, 1, -1)[:, None] / ORDERS
