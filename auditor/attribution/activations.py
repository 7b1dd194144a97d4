"""Methods that read a hidden layer.

Captum's layer methods hook a whole module, so they cannot take tokens or one call among several.
"""

import torch
from torch import Tensor, nn

from auditor.attribution.grids import Grid
from auditor.attribution.job import Concept, Explanation, Job, NotApplicableError


def grad_cam(job: Job) -> list[Explanation]:
    """Not rectified: evidence against a class is half of any difference between groups."""
    grid = _grid(job)
    classes = [job.target]
    if job.contrastive and job.instead_of is not None:
        classes.append(job.instead_of)
    reading = job.network.forward(job.x, [grid.layer], classes)
    gradients = [each[0] for each in reading.gradients]
    if job.contrastive and job.network.task.exclusive:
        # Logits differ as log p does, whose gradient is (1 - p) times that of the log-odds.
        rest = (-job.network.task.scores(reading.logits, classes)).sigmoid()
        gradients = [g * rest[:, [i]] for i, g in enumerate(gradients)]
    gradient = gradients[0] - gradients[1] if job.contrastive else gradients[0]
    return _weighted(grid(reading.activations[0]), grid(gradient).mean((2, 3)))


def cam(job: Job) -> list[Explanation]:
    grid = _grid(job)
    reading = job.network.forward(job.x, [grid.layer])
    features = grid(reading.activations[0])
    weight = _linear_head(job, features.mean((2, 3)), reading.logits)
    with torch.enable_grad():  # log-odds weigh every class's row of the head
        logits = reading.logits.clone().requires_grad_()
        [mix] = torch.autograd.grad(job.score_of(logits).sum(), logits)
    return _weighted(features, mix @ weight / grid.index[0].numel())


def concept(job: Job) -> list[Explanation]:
    """Of the score that the finding tested, even where other maps are contrastive."""
    if job.concept is None:
        raise NotApplicableError("no audited layer has a layout in the image and a gradient there")
    [[gradients]] = job.network.forward(job.x, [job.concept.grid.layer], [job.target]).gradients
    return [Explanation(cells) for cells in sensitivities(job.concept, gradients)]


def sensitivities(concept: Concept, gradients: Tensor) -> Tensor:
    """(images, rows, columns): the terms of gradient · CAV, summed over the channels."""
    return concept.grid(gradients * concept.cav.to(gradients.device)).sum(1)


def _grid(job: Job) -> Grid:
    if job.grid is None:
        raise NotApplicableError("no layer has a layout in the image and a gradient there")
    return job.grid


def _weighted(features: Tensor, weights: Tensor) -> list[Explanation]:
    return [Explanation(cells) for cells in torch.einsum("nchw,nc->nhw", features, weights)]


def _linear_head(job: Job, pooled: Tensor, logits: Tensor) -> Tensor:
    """The weights of the module that turns `pooled` into `logits`, found by trying it."""
    for layer in reversed(job.network.layers.values()):
        head = layer.module
        if not isinstance(head, nn.Linear | nn.Conv2d):
            continue
        weight = head.weight.detach().flatten(1).to(pooled)
        if weight.shape == (logits.shape[1], pooled.shape[1]):
            made = pooled @ weight.T + (0 if head.bias is None else head.bias.detach().to(pooled))
            if (made - logits).abs().max() <= 1e-3 * logits.abs().max():
                return weight
    raise NotApplicableError("the model does not end in global average pooling and a linear layer")
