"""Shares a gap between two sides out among the columns, by their Shapley values.

A row of the other side is turned into a row of the group one block at a time, in a random order.
Each block's share is the mean step that it causes, and the steps add up to the gap.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from auditor.data.row_inputs import mix
from auditor.inference.rows import chunks
from auditor.record.columns import ColumnShare, Role
from auditor.stats.contrasts import Floats, Ints
from auditor.stats.means import student_test
from auditor.tabular.blocks import Blocks

PROXY_SHARE = 0.1  # of the gap, from which a column is named as a proxy

Score = Callable[[pd.DataFrame], Floats]
"""Gives the model's score for each row."""


@dataclass(frozen=True)
class ComparedRows:
    """A pack's rows in one comparison. Each array has an entry for every row."""

    frame: pd.DataFrame
    scores: Floats
    weights: Floats
    """They sum to 1 on the group's side and to -1 on the other, as in the finding."""
    person: Ints
    stratum: Ints

    @property
    def gap(self) -> float:
        return float(self.weights @ self.scores)


def rows_needed(pairs: int, blocks: int) -> int:
    """Return the number of mixed rows that the model must score."""
    return 2 * pairs * (blocks - 1)


def draw_pairs(rows: ComparedRows, count: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Draw rows of the group and of the other side by their weights, and pair them within strata.

    Each side is drawn at even steps through its scores, so the pairs have nearly the whole gap.
    """
    order, sides = np.lexsort((rows.scores, rows.stratum)), []
    steps = (np.arange(count) + 0.5 + 1e-6) / count
    for sign in (1, -1):
        side = order[sign * rows.weights[order] > 0]
        drawn = side[np.searchsorted(np.cumsum(sign * rows.weights[side]), steps)]
        sides.append(drawn[np.lexsort((rng.random(count), rows.stratum[drawn]))])
    return sides[0], sides[1]


def swap_steps(
    rows: ComparedRows,
    pairs: tuple[Ints, Ints],
    blocks: Blocks,
    score: Score,
    rng: np.random.Generator,
) -> Floats:
    """Return (pairs, blocks): each block's step, averaged over one order and its reverse."""
    count, width = len(pairs[0]), len(blocks)
    turns = rng.permuted(np.tile(np.arange(width), (count, 1)), axis=1)
    turns = np.vstack([turns, width - 1 - turns])
    group, other = np.tile(pairs[0], 2), np.tile(pairs[1], 2)
    block_of = {column: i for i, columns in enumerate(blocks.values()) for column in columns}
    path = [rows.scores[other]]
    for stages in chunks(range(1, width), len(group) * len(block_of)):
        swapped = np.array(stages)[:, None]
        sources = {
            column: np.where(turns[:, block_of[column]] < swapped, group, other).ravel()
            for column in rows.frame
        }
        path += [*score(mix(rows.frame, sources)).reshape(len(stages), -1)]
    steps = np.take_along_axis(np.diff([*path, rows.scores[group]], axis=0).T, turns, 1)
    return steps.reshape(2, count, width).mean(0)


def column_shares(
    rows: ComparedRows,
    blocks: Blocks,
    protected: Collection[str],
    score: Score,
    count: int,
    alpha: float | None,
    rng: np.random.Generator,
) -> list[ColumnShare]:
    """Return each block's share, from `count` pairs. With no `alpha`, none is called a proxy."""
    pairs = draw_pairs(rows, count, rng)
    steps = swap_steps(rows, pairs, blocks, score, rng)
    values, residuals = steps.mean(0), steps - steps.mean(0)
    # What the pairs lack of the whole gap goes to each block as its steps follow the pairs' gaps.
    totals = residuals.sum(1)
    if (spread := totals @ totals) > 1e-12:
        values += totals @ residuals / spread * (rows.gap - values.sum())
    people = [rows.person[side] for side in pairs]
    errors, df = _standard_errors(residuals, people), min(len(set(each)) for each in people) - 1
    shares, direction = [], np.sign(rows.gap)
    for (name, columns), value, se in zip(blocks.items(), values, errors, strict=True):
        ci, p = student_test(value, se, df)
        is_large = value * direction >= PROXY_SHARE * abs(rows.gap)
        is_proxy = alpha is not None and is_large and p * len(blocks) <= alpha
        holds_attribute = any(column in protected for column in columns)
        role: Role = "protected" if holds_attribute else "proxy" if is_proxy else "other"
        shares.append(ColumnShare(name=name, columns=columns, value=value, ci=ci, role=role))
    return sorted(shares, key=lambda share: -share.value * direction)


def _standard_errors(residuals: Floats, people: list[Ints]) -> Floats:
    """Allow for people in many pairs, by clustering on both sides (Cameron et al. 2011)."""

    def variance(clusters: Ints) -> Floats:
        sums = pd.DataFrame(residuals).groupby(clusters).sum().to_numpy()
        return (sums**2).sum(0) * len(sums) / max(len(sums) - 1, 1) / len(residuals) ** 2

    group, other = map(variance, people)
    both = group + other - variance(np.arange(len(residuals)))
    return np.sqrt(np.max([both, group, other], 0))
