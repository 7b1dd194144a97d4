"""Erases concepts at the last layer, with a step whose size is cross-fitted.

The direction of a concept is its ridge regression on the layer's inputs, as in LEACE (Belrose et
al. 2023). Of all linear edits that close a gap, that one changes the logits least. The plain
projection is the limit of an infinite ridge.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from auditor.mitigation.folds import Edit, Folds
from auditor.mitigation.gaps import Gap, Gaps, LogitValues
from auditor.stats.contrasts import Floats
from auditor.stats.ranks import percentiles

RIDGES = (0.01, 0.1, 1.0, 10.0)  # times the mean variance of an input
READABLE = 4  # standard errors by which a direction must tell its groups apart
POINTS_PER_SD = 50 / np.sqrt(np.pi)  # the rank gap that a small shift of normal values makes
LEAST_ERROR = 0.1  # points of rank
MEAN_STEPS, RANK_STEPS = 4, 4
# Lowering one of several competing classes raises the others, so a full step would overshoot.
COMPETING_STEP = 0.6


class Eraser:
    """Holds the directions of the concepts, and adds a step along them to any edit.

    The step closes the gaps of each flagged attribute, and keeps the other gaps from growing.
    """

    def __init__(self, folds: Folds, gaps: Gaps) -> None:
        self._gaps, self._settings = gaps.all, gaps.settings
        self._classes = sorted({k for gap in gaps.all for k in gap.classes})
        everyone = np.ones(len(folds.inputs), bool)
        self._weights = np.array([gap.weights(everyone) for gap in gaps.all])
        # Each gap counts by its precision, in units of the standard deviation of the values.
        errors = [np.mean(gap.rank.se) for gap in gaps.all]
        self._errors = np.maximum(errors, LEAST_ERROR) / POINTS_PER_SD
        flagged = {gap.attribute.pack.name for gap in gaps.flagged}
        self._allowed = np.full((len(gaps.all), len(self._classes)), np.inf)
        for allowed, gap in zip(self._allowed, gaps.all, strict=True):
            columns = np.searchsorted(self._classes, gap.classes)
            allowed[columns] = _allowed_rank_gap(gap, gap.attribute.pack.name in flagged)
        self._directions = list(self._fit_directions(folds))

    def step_from(self, logits: Floats) -> Edit:
        """Return what to add to an edit with these logits: the smallest of the ridges' steps."""
        steps = [self._step_along(directions, logits) for directions in self._directions]
        return min(steps, key=lambda step: float(np.square(step.logits).sum()))

    def _fit_directions(self, folds: Folds) -> Iterator[Edit]:
        """Yield, for each ridge, the directions and their held-out scores, scaled to an SD of 1."""
        by_fold = []
        for kept, weights in zip(folds.kept, folds.weights(self._gaps), strict=True):
            left_out = folds.inputs[~kept]
            moments = (folds.gram - left_out.T @ left_out) / kept.sum()
            differences, identity = (weights @ folds.inputs).T, np.eye(len(moments))
            factors = (linalg.cho_factor(moments + ridge * identity) for ridge in RIDGES)
            by_fold.append([linalg.cho_solve(factor, differences) for factor in factors])
        flagged = np.array([gap.flagged.any() for gap in self._gaps])
        for changes in zip(*by_fold, strict=True):
            edit = folds.combine(changes)
            spread = edit.logits.std(0).clip(min=1e-12)
            own_gap = (self._weights * edit.logits.T).sum(1) / spread
            # A step along a direction that is mostly noise would only blur the model.
            used = flagged | (own_gap > READABLE * self._errors)
            yield Edit((edit.change / spread)[:, used], (edit.logits / spread)[:, used])

    def _step_along(self, directions: Edit, logits: Floats) -> Edit:
        """Find the step by least squares: first on the gaps in mean margin, then on rank gaps."""
        task, classes = self._settings.task, self._classes
        response = self._weights @ directions.logits / self._errors[:, None]
        normal = response.T @ response + np.eye(response.shape[1])
        rate = COMPETING_STEP if task.exclusive and not task.two_sided else 1.0
        columns, step = task.columns(classes), np.zeros((response.shape[1], task.width))
        for done in range(MEAN_STEPS + RANK_STEPS):
            values = LogitValues(logits + directions.logits @ step, task, self._settings.rule)
            margins = values.margins(classes)
            per_point = margins.std(0).clip(min=1e-12) / POINTS_PER_SD
            if done < MEAN_STEPS:
                gaps = self._weights @ margins / per_point
            else:
                gaps = self._rank_gaps(margins)
            excess = (gaps - gaps.clip(-self._allowed, self._allowed)) * per_point
            pull = response.T @ (excess / self._errors[:, None]) + step[:, columns]
            step[:, columns] -= rate * np.linalg.solve(normal, pull)
        return Edit(directions.change @ step, directions.logits @ step)

    def _rank_gaps(self, margins: Floats) -> Floats:
        ranks, gaps, attribute = np.zeros_like(margins), [], None
        for gap, weights in zip(self._gaps, self._weights, strict=True):
            if gap.attribute is not attribute:
                attribute = gap.attribute
                ranks[attribute.rows] = percentiles(margins[attribute.rows])
            gaps.append(weights @ ranks)
        return np.array(gaps)


def _allowed_rank_gap(gap: Gap, attribute_is_flagged: bool) -> Floats:
    """Return the rank gap that each class may keep."""
    size = np.abs(gap.rank.effect)
    if not attribute_is_flagged:
        return np.maximum(size, gap.check.limits.rank_gap / 2)
    # Removing the part of a gap that is chance would open one among other people. This keeps the
    # part that James and Stein's estimator would put down to chance.
    chance = np.minimum(size, gap.rank.se**2 / size.clip(min=1e-9))
    return np.where(gap.flagged.any(0), 0, chance)
