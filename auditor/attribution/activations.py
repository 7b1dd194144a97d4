"""Attribution methods that read a hidden layer.

Captum's layer methods hook a whole module, so they cannot take tokens or one call among several.
"""

import torch
from torch import Tensor, nn

from auditor.attribution.failures import NotApplicableError
from auditor.attribution.grids import Grid
from auditor.attribution.job import AttributionMap, GridCav, Job
from auditor.models.base import differentiable


def grad_cam(job: Job) -> list[AttributionMap]:
    """Weight each channel of the grid by the score's mean gradient there (Grad-CAM).

    Negative values are kept, because evidence against a class is half of any difference between
    groups.
    """
    grid = _require_grid(job)
    classes = [job.target]
    if job.contrastive and job.instead_of is not None:
        classes.append(job.instead_of)
    result = job.forward([grid], classes)
    gradients = [by_layer[0] for by_layer in result.gradients]
    if job.contrastive and job.model.task.exclusive:
        # Logits differ as log p does, whose gradient is (1 - p) times that of the log-odds.
        one_minus_p = (-job.model.task.scores(result.logits, classes)).sigmoid()
        gradients = [g * one_minus_p[:, [i]] for i, g in enumerate(gradients)]
    gradient = gradients[0] - gradients[1] if job.contrastive else gradients[0]
    return _weighted_channel_sum(grid(result.activations[0]), grid(gradient).mean((2, 3)))


def cam(job: Job) -> list[AttributionMap]:
    """Weight each channel of the grid by the model's final linear layer (CAM)."""
    grid = _require_grid(job)
    result = job.forward([grid])
    features = grid(result.activations[0])
    weight = _head_weights(job, features.mean((2, 3)), result.logits)
    with torch.enable_grad():  # the log-odds depend on every class's row of the head
        logits = result.logits.clone().requires_grad_()
        [logit_weights] = torch.autograd.grad(job.score_of(logits).sum(), logits)
    return _weighted_channel_sum(features, logit_weights @ weight / grid.index[0].numel())


def concept(job: Job) -> list[AttributionMap]:
    """Map where the score's sensitivity to the concept arises.

    The score is the one that the finding tested, even where other maps are contrastive.
    """
    if job.concept is None:
        raise NotApplicableError(
            "no audited layer both keeps positions in the image and affects the score"
        )
    [[gradients]] = job.forward([job.concept.grid], [job.target]).gradients
    return [AttributionMap(cells) for cells in sensitivities(job.concept, gradients)]


def sensitivities(concept: GridCav, gradients: Tensor) -> Tensor:
    """Return the terms of gradient · CAV, summed over the channels: (images, rows, columns)."""
    return concept.grid(gradients * concept.cav.to(gradients.device)).sum(1)


def _require_grid(job: Job) -> Grid:
    if job.grid is None:
        raise NotApplicableError("no layer both keeps positions in the image and affects the score")
    return job.grid


def _weighted_channel_sum(features: Tensor, weights: Tensor) -> list[AttributionMap]:
    return [AttributionMap(cells) for cells in torch.einsum("nchw,nc->nhw", features, weights)]


def _head_weights(job: Job, pooled: Tensor, logits: Tensor) -> Tensor:
    """Return the weights of the module that turns `pooled` into `logits`, by trying each one."""
    for layer in reversed(differentiable(job.model).layers.values()):
        head = layer.module
        if not isinstance(head, nn.Linear | nn.Conv2d):
            continue
        weight = head.weight.detach().flatten(1).to(pooled)
        if weight.shape == (logits.shape[1], pooled.shape[1]):
            head_output = pooled @ weight.T + (
                0 if head.bias is None else head.bias.detach().to(pooled)
            )
            if (head_output - logits).abs().max() <= 1e-3 * logits.abs().max():
                return weight
    raise NotApplicableError("the model does not end in global average pooling and a linear layer")
