"""Attribution maps for one input: where in the image a class's score comes from."""

from math import isqrt

import torch
from torch import Tensor
from torchvision.transforms.functional import gaussian_blur

from auditor.models.layers import Layer
from auditor.models.network import Network

STEPS = 16


def integrated_gradients(network: Network, x: Tensor, target: int) -> Tensor:
    """(height, width). From a blurred baseline, since a black one would understate dark skin."""
    from captum.attr import IntegratedGradients

    def score(inputs: Tensor) -> Tensor:
        return network.head.scores(network.logits(inputs), [target])[:, 0]

    radius = max(1, min(x.shape[-2:]) // 8)
    baseline = gaussian_blur(x, [2 * radius + 1] * 2, [radius / 2] * 2)
    values = IntegratedGradients(score).attribute(
        x[None], baseline[None], n_steps=STEPS, internal_batch_size=network.batch_size
    )
    return values[0].sum(0).detach().float()


def grad_cam(network: Network, x: Tensor, target: int, layers: list[Layer]) -> Tensor | None:
    """At the deepest of `layers` that has a grid with some gradient, or None if none has."""
    if not layers:
        return None
    reading = network.read(x[None], layers, [target])
    for layer, *flat in zip(
        layers[::-1], reading.activations[::-1], reading.gradients[0][::-1], strict=True
    ):
        activation, gradient = (_grid(layer.unflat(values)[0]) for values in flat)
        if activation is not None and gradient is not None and gradient.any():
            cam = (gradient.mean((1, 2), keepdim=True) * activation).sum(0).relu()
            size = x.shape[-2:]
            return torch.nn.functional.interpolate(cam[None, None], size, mode="bilinear")[
                0, 0
            ].cpu()
    return None


def _grid(values: Tensor) -> Tensor | None:
    """(channels, rows, columns), from a feature map or from tokens."""
    if values.ndim == 2:  # class and register tokens come first
        side = isqrt(len(values))
        values = values[-side * side :].unflatten(0, (side, side)).permute(2, 0, 1)
    elif values.ndim == 3 and values.shape[0] == values.shape[1] != values.shape[2]:
        values = values.permute(2, 0, 1)  # Swin keeps its channels last
    return values if values.ndim == 3 and values[0].numel() > 1 else None
