"""How well a CAV tells its two sides apart, on subjects that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from scipy import special

from auditor.stats.contrasts import Contrast, Floats, Ints

SEPARATION_ALPHA = 0.01
SPLITS = 5  # one alone can move the AUC by 0.1


@dataclass(frozen=True)
class Separation:
    auc: float
    p: float
    """One-sided, against chance."""


def separations(
    contrasts: Sequence[Contrast],
    features: np.ndarray,
    places: Ints | None,
    rng: np.random.Generator,
) -> list[Separation]:
    """`features` has a row for each image, or for each of `places`."""
    found = []
    for design, same in groupby(contrasts, lambda contrast: contrast.design):
        units = design.units(features, places)
        found += [separation(contrast, units, rng) for contrast in same]
    return found


def separation(contrast: Contrast, units: Floats, rng: np.random.Generator) -> Separation:
    """Fit on each half of the subjects and score the other. `units` is (units, features)."""
    block, side = contrast.design.block, contrast.side
    folds = np.array([_halves(contrast, rng) for _ in range(SPLITS)])
    trains = np.concatenate([folds, ~folds]) & contrast.compared
    shares = [np.bincount(block, side & t) / np.maximum(np.bincount(block, t), 1) for t in trains]
    cavs = ((side - np.array(shares)[:, block]) * trains).astype(units.dtype) @ units
    tests = contrast.compared & ~trains
    held_out = zip(cavs @ units.T, tests, strict=True)
    wins, pairs = np.array(
        [van_elteren(s[test], side[test], block[test]) for s, test in held_out]
    ).T
    # The halves are correlated, so their z-scores are averaged, not added.
    z = np.mean((wins - pairs / 2) / np.sqrt(pairs / 12))
    return Separation(wins.sum() / pairs.sum(), float(special.ndtr(-z)))


def _halves(contrast: Contrast, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Split each side of each block evenly. A block too small for that goes whole to one half."""
    block, side = contrast.design.block, contrast.side
    order = np.lexsort((rng.random(len(block)), side, block))
    split = np.argsort(order) % 2 == 1
    smaller_side = np.minimum(np.bincount(block, side), np.bincount(block, ~side))
    small = rng.permutation(np.flatnonzero(smaller_side == 1))
    return np.where(smaller_side[block] > 1, split, np.isin(block, small[::2]))


def van_elteren(scores: Floats, side: NDArray[np.bool_], block: Ints) -> tuple[float, float]:
    """Mann-Whitney wins and pairs within blocks, each block weighted by 1 / (size + 1)."""
    _, level = np.unique(scores, return_inverse=True)
    _, tie, counts = np.unique(block * len(scores) + level, return_inverse=True, return_counts=True)
    n, n1 = np.bincount(block), np.bincount(block, side)
    ranks = (np.cumsum(counts) - (counts - 1) / 2)[tie] - (np.cumsum(n) - n)[block]
    wins = np.bincount(block, ranks * side) - n1 * (n1 + 1) / 2
    return (wins / (n + 1)).sum(), (n1 * (n - n1) / (n + 1)).sum()
