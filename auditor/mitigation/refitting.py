"""Refits the last layer: under a penalty on the gaps, or without the most influential examples.

Both start from the model's own weights, and a ridge holds them near those.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy import linalg

from auditor.attribution.influence import MOST_TRAINABLE_CLASSES, LastLayer, most_influential
from auditor.mitigation.folds import Edit, Folds
from auditor.mitigation.gaps import Gaps
from auditor.policy.limits import Bools
from auditor.stats.contrasts import Floats, Ints
from auditor.tasks.base import Task

# The variance of the change in a logit that the ridge expects. One refit is tried with each.
FREEDOMS = (0.5, 8.0)
PENALTY = 1.0  # on each squared gap in mean logit, beside the mean loss
CURVATURE = 0.5  # which no cross-entropy exceeds (Böhning 1992)
ITERATIONS = 40
MOST_REFITTED, MOST_TRACED = 100, 3  # classes


@dataclass(frozen=True)
class Labels:
    """The true labels of some of the rows."""

    rows: Bools
    classes: list[int]
    """The classes that the labels speak of."""
    truth: Bools
    """(rows, classes): whether each row is of each class. False for a row with no label."""

    def values(self, task: Task, k: int) -> Floats:
        """Return each row's label as the task's loss for class `k` takes it."""
        if task.exclusive:
            return np.array(self.classes, float)[self.truth.argmax(1)]
        return self.truth[:, self.classes.index(k)].astype(float)


def refit_with_penalty(folds: Folds, logits: Floats, labels: Labels, gaps: Gaps) -> Iterator[Edit]:
    """Yield refits, one for each ridge, whose loss also counts the flagged gaps."""
    if not (classes := _refitted_classes(labels, gaps)):
        return
    weights = folds.weights(gaps.flagged)
    for freedom in FREEDOMS:
        changes = [
            _refit(folds, logits, labels, classes, gaps.settings.task, kept, freedom, penalised)
            for kept, penalised in zip(folds.kept, weights, strict=True)
        ]
        yield folds.combine(changes)


def refit_without_influential(
    folds: Folds, logits: Floats, training: Labels, gaps: Gaps
) -> Iterator[Edit]:
    """Yield a refit on the training examples, less those that widen the flagged gaps most."""
    task, classes = gaps.settings.task, _refitted_classes(training, gaps)
    traced = [k for k in gaps.flagged_classes if k in classes][:MOST_TRACED]
    if not traced:
        return
    rows, weights = np.flatnonzero(training.rows), folds.weights(gaps.flagged)
    narrowing = np.zeros((len(folds.kept), len(rows)))
    for k in traced:
        columns = task.trainable_columns(torch.from_numpy(logits), k, MOST_TRAINABLE_CLASSES)
        truth = training.values(task, k)[rows]
        layer = LastLayer(task, columns, folds.inputs[rows], logits[rows], truth)
        scores = task.scores(torch.from_numpy(logits), [k]).numpy()[:, 0]
        has_gap = [
            k in gap.classes and gap.flagged[:, gap.classes.index(k)].any() for gap in gaps.flagged
        ]
        for of_fold, by_gap in zip(narrowing, weights[:, np.array(has_gap)], strict=True):
            widening = np.sign(by_gap @ scores) @ by_gap
            of_fold -= layer.influence_on_gap(folds.inputs, logits, widening, k)
    changes, no_penalty = [], np.zeros((0, len(logits)))
    for kept, of_fold in zip(folds.kept, narrowing, strict=True):
        kept = kept.copy()
        kept[rows[most_influential(of_fold)]] = False
        changes.append(
            _refit(folds, logits, training, classes, task, kept, FREEDOMS[0], no_penalty)
        )
    yield folds.combine(changes)


def _refitted_classes(labels: Labels, gaps: Gaps) -> list[int]:
    """Return all the classes if they compete and are few, or else those that have a gap."""
    task = gaps.settings.task
    if task.exclusive and len(task.classes) <= MOST_REFITTED:
        return list(range(len(task.classes)))
    return [k for k in gaps.flagged_classes if k in labels.classes][:MOST_REFITTED]


def _refit(
    folds: Folds,
    logits: Floats,
    labels: Labels,
    classes: list[int],
    task: Task,
    kept: Bools,
    freedom: float,
    gap_weights: Floats,
) -> Floats:
    """Return the change of weights that minimises the loss, the ridge and the penalty.

    Nesterov's method is preconditioned by a bound on the Hessian, so it needs no line search.
    """
    rows = np.flatnonzero(kept & labels.rows)
    inputs, start = folds.inputs[rows], logits[rows]
    columns: Ints = np.array(list(dict.fromkeys(task.columns(classes))))
    # Competing classes share one loss, and independent ones have a loss each.
    losses = [(labels.values(task, k)[rows], columns[i : i + 1]) for i, k in enumerate(classes)]
    if task.exclusive:
        losses = [(losses[0][0], columns)]
    start_gaps = gap_weights @ logits[:, columns]
    if task.by_top_class:  # a gap that all the logits share changes no decision
        start_gaps -= (gap_weights @ logits).mean(1, keepdims=True)
    differences, ridge = gap_weights @ folds.inputs, inputs.shape[1] / (len(rows) * freedom)
    bound = CURVATURE * inputs.T @ inputs / len(rows) + PENALTY * differences.T @ differences
    factor = linalg.cho_factor(bound + ridge * np.eye(len(bound)))

    change = ahead = np.zeros((inputs.shape[1], len(columns)))
    for done in range(ITERATIONS):
        current = start.copy()
        current[:, columns] += inputs @ ahead
        errors = np.hstack([task.loss_derivatives(current, *loss).gradient for loss in losses])
        gradient = inputs.T @ errors / len(rows) + ridge * ahead
        gradient += PENALTY * differences.T @ (start_gaps + differences @ ahead)
        previous, change = change, ahead - linalg.cho_solve(factor, gradient, check_finite=False)
        ahead = change + done / (done + 3) * (change - previous)
    full = np.zeros((inputs.shape[1], task.width))
    full[:, columns] = change
    return full
