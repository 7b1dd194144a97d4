"""Influence functions (Koh and Liang 2017) on the last layer. Arrays in, arrays out."""

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, cg

from auditor.stats.contrasts import Floats, Ints
from auditor.tasks.base import Task

DAMPING = 0.01  # of the Hessian's mean eigenvalue


class LastLayer:
    """The mean training loss, as a function of the weights of the outputs in `free`.

    The loss is cross-entropy, or for a regression half the squared error.
    """

    def __init__(
        self, task: Task, free: Ints, features: Floats, logits: Floats, truth: Floats
    ) -> None:
        self.task, self.free, self._centre = task, free, features.mean(0)
        self._scale = np.sqrt(features.var(0).mean()) or 1.0
        self.inputs = self._inputs(features)
        self._loss = task.loss_derivatives(logits, truth, free)
        self.errors = self._loss.gradient
        trace = np.mean(self._loss.hessian_diagonal.sum(1) * (self.inputs**2).sum(1))
        self.damping = DAMPING * trace / (self.inputs.shape[1] * len(free)) + 1e-12

    def _inputs(self, features: Floats) -> Floats:
        """Centred and scaled, so that the damping depends on neither. The last is the bias's."""
        return np.c_[(features - self._centre) / self._scale, np.ones(len(features))]

    def solve(self, gradient: Floats) -> Floats:
        """The inverse Hessian times `gradient`, which is (inputs, free outputs)."""

        def times(flat: Floats) -> Floats:
            bent = self._loss.hessian_times(self.inputs @ flat.reshape(gradient.shape))
            return (self.inputs.T @ bent).ravel() / len(bent) + self.damping * flat

        hessian = LinearOperator((gradient.size, gradient.size), times, dtype=np.float64)
        return cg(hessian, gradient.ravel(), rtol=1e-6, maxiter=1000)[0].reshape(gradient.shape)

    def _slopes(self, logits: Floats, target: int) -> Floats:
        """Of each image's score, in its free logits."""
        with torch.inference_mode(False), torch.enable_grad():
            leaf = torch.tensor(logits, requires_grad=True)
            [slopes] = torch.autograd.grad(self.task.scores(leaf, [target]).sum(), leaf)
        return slopes.numpy()[:, self.free]

    def on_gap(self, features: Floats, logits: Floats, weights: Floats, target: int) -> Floats:
        """For each training image, the change in `weights` @ scores, were it left out."""
        gradient = self._inputs(features).T @ (self._slopes(logits, target) * weights[:, None])
        return ((self.inputs @ self.solve(gradient)) * self.errors).sum(1) / len(self.inputs)

    def on_scores(self, features: Floats, logits: Floats, dropped: Floats, target: int) -> Floats:
        """Each image's change in score, were `dropped` of each training image's weight gone."""
        step = self.solve(self.inputs.T @ (self.errors * dropped[:, None]) / len(self.inputs))
        return ((self._inputs(features) @ step) * self._slopes(logits, target)).sum(1)
