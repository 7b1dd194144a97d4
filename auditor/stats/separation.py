"""Cross-validate a CAV: how well it separates its two sides, on people it was not fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from scipy import special

from auditor.stats.contrasts import Contrast, Floats, Ints

SEPARATION_ALPHA = 0.01
SPLITS = 5  # the choice of a single split can move the AUC by 0.1


@dataclass(frozen=True)
class Separation:
    """The held-out area under the ROC curve, within blocks."""

    auc: float
    p: float
    """The one-sided p-value against an AUC of one half."""


def separations(
    contrasts: Sequence[Contrast],
    features: np.ndarray,
    indices: Ints | None,
    rng: np.random.Generator,
) -> list[Separation]:
    """Cross-validate each contrast's CAV.

    `features` has a row for each example, unless `indices` says which row each example has.
    """
    results = []
    for design, on_design in groupby(contrasts, lambda contrast: contrast.design):
        units = design.unit_means(features, indices)
        results += [separation(contrast, units, rng) for contrast in on_design]
    return results


def separation(contrast: Contrast, units: Floats, rng: np.random.Generator) -> Separation:
    """Fit a CAV on each half of the people and score the other. `units` is (units, features)."""
    block, side = contrast.design.block, contrast.side
    halves = np.array([_random_half(contrast, rng) for _ in range(SPLITS)])
    training = np.concatenate([halves, ~halves]) & contrast.compared  # (folds, units)
    held_out = contrast.compared & ~training
    group_shares = np.array(
        [np.bincount(block, side & t) / np.maximum(np.bincount(block, t), 1) for t in training]
    )
    weights = np.where(training, side - group_shares[:, block], 0)
    cavs = weights.astype(units.dtype) @ units
    folds = zip(cavs @ units.T, held_out, strict=True)
    counts = [van_elteren(scores[test], side[test], block[test]) for scores, test in folds]
    wins, pairs = np.array(counts).T
    # The folds are correlated, so their z-scores are averaged, not added.
    z = np.mean((wins - pairs / 2) / np.sqrt(pairs / 12))
    return Separation(wins.sum() / pairs.sum(), float(special.ndtr(-z)))


def _random_half(contrast: Contrast, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Split each side of each block evenly. A block too small for that goes whole to one half."""
    block, side = contrast.design.block, contrast.side
    order = np.lexsort((rng.random(len(block)), side, block))
    alternate = np.argsort(order) % 2 == 1
    smaller_side = np.minimum(np.bincount(block, side), np.bincount(block, ~side))
    cluster = contrast.design.cluster
    whole = rng.permutation(np.unique(cluster[smaller_side[block] == 1]))
    return np.where(smaller_side[block] > 1, alternate, np.isin(cluster, whole[::2]))


def van_elteren(scores: Floats, side: NDArray[np.bool_], block: Ints) -> tuple[float, float]:
    """Return Mann and Whitney's U and the number of pairs, summed over blocks.

    Each block has van Elteren's weight, 1 / (size + 1). The ratio of the two sums is an AUC.
    """
    _, level = np.unique(scores, return_inverse=True)
    _, tie, counts = np.unique(block * len(scores) + level, return_inverse=True, return_counts=True)
    n, n1 = np.bincount(block), np.bincount(block, side)
    ranks = (np.cumsum(counts) - (counts - 1) / 2)[tie] - (np.cumsum(n) - n)[block]
    wins = np.bincount(block, np.where(side, ranks, 0)) - n1 * (n1 + 1) / 2
    return (wins / (n + 1)).sum(), (n1 * (n - n1) / (n + 1)).sum()
