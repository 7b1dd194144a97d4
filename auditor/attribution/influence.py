"""Influence functions (Koh and Liang 2017) on the last layer, computed from arrays."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, cg

from auditor.record import MIN_TESTED
from auditor.stats.contrasts import Floats, Ints
from auditor.tasks.base import Task

DAMPING = 0.01  # of the Hessian's mean eigenvalue
TOP_SHARE = 0.05  # the share of the training examples that count as the most influential
MOST_TRAINABLE_CLASSES = 32


class LastLayer:
    """The mean training loss, as a function of the weights of the logits in `columns`.

    The loss is cross-entropy, or for a regression half the squared error.
    """

    def __init__(
        self, task: Task, columns: Ints, features: Floats, logits: Floats, truth: Floats
    ) -> None:
        self.task, self.columns, self._centre = task, columns, features.mean(0)
        self._scale = np.sqrt(features.var(0).mean()) or 1.0
        self.inputs = self._design_matrix(features)
        self._loss = task.loss_derivatives(logits, truth, columns)
        self.loss_gradients = self._loss.gradient
        trace = np.mean(self._loss.hessian_diagonal.sum(1) * (self.inputs**2).sum(1))
        self.damping = DAMPING * trace / (self.inputs.shape[1] * len(columns)) + 1e-12

    def _design_matrix(self, features: Floats) -> Floats:
        """Centre and scale the features, so that the damping is unit-free, and add a 1 for bias."""
        return np.c_[(features - self._centre) / self._scale, np.ones(len(features))]

    def solve(self, gradient: Floats) -> Floats:
        """Return the inverse Hessian times `gradient`, which is (inputs, columns)."""

        def hessian_times_vector(flat: Floats) -> Floats:
            curved = self._loss.hessian_times(self.inputs @ flat.reshape(gradient.shape))
            return (self.inputs.T @ curved).ravel() / len(curved) + self.damping * flat

        hessian = LinearOperator(
            (gradient.size, gradient.size), hessian_times_vector, dtype=np.float64
        )
        return cg(hessian, gradient.ravel(), rtol=1e-6, maxiter=1000)[0].reshape(gradient.shape)

    def _score_gradients(self, logits: Floats, target: int) -> Floats:
        """Return the gradient of each example's score with respect to the trainable logits."""
        with torch.inference_mode(False), torch.enable_grad():
            leaf = torch.tensor(logits, requires_grad=True)
            [gradients] = torch.autograd.grad(self.task.scores(leaf, [target]).sum(), leaf)
        return gradients.numpy()[:, self.columns]

    def influence_on_gap(
        self, features: Floats, logits: Floats, weights: Floats, target: int
    ) -> Floats:
        """Estimate the change in `weights` @ scores from leaving out each training example."""
        gradient = self._design_matrix(features).T @ (
            self._score_gradients(logits, target) * weights[:, None]
        )
        return ((self.inputs @ self.solve(gradient)) * self.loss_gradients).sum(1) / len(
            self.inputs
        )

    def influence_on_scores(
        self, features: Floats, logits: Floats, dropped: Floats, target: int
    ) -> Floats:
        """Estimate each score's change if each training example lost `dropped` of its weight."""
        step = self.solve(
            self.inputs.T @ (self.loss_gradients * dropped[:, None]) / len(self.inputs)
        )
        return ((self._design_matrix(features) @ step) * self._score_gradients(logits, target)).sum(
            1
        )


def most_influential(narrowing: Floats) -> NDArray[np.bool_]:
    """Mark the training examples whose removal would narrow the gap most."""
    count = max(round(TOP_SHARE * len(narrowing)), MIN_TESTED)
    return np.isin(np.arange(len(narrowing)), np.argsort(-narrowing, kind="stable")[:count])
