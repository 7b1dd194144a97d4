"""The model from one layer on, run on activations that have been changed."""

from math import ceil

import torch
from torch import Tensor

from auditor.errors import InputError
from auditor.models.base import DifferentiableModel
from auditor.models.layers import Layer, hooked

CARRIERS = 2  # images; with one, a model could broadcast it or squeeze its axis away


class Tail:
    """A model cannot be started part way, so a hook swaps the activations in.

    Where everything passes through the layer, two images can carry any number of activations to
    it, which saves running the earlier layers for each. `x` is a few images to find that out on.
    """

    def __init__(self, network: DifferentiableModel, layer: Layer, x: Tensor) -> None:
        self.network, self.layer, self._carriers = network, layer, x[:CARRIERS]
        reading = network.forward(x, [layer])
        try:
            carried = self._carried(reading.activations[0].flip(0)).flip(0)
        except (InputError, RuntimeError):
            carried = None
        scale = 1e-4 * (1 + float(reading.logits.abs().max()))
        self.shortcut = (
            carried is not None
            and carried.shape == reading.logits.shape
            and bool((carried - reading.logits).abs().max() <= scale)
        )

    def __call__(self, x: Tensor, variants: Tensor) -> Tensor:
        """From (variants, images, features) for the images `x`, to (variants, images, outputs)."""
        if not self.shortcut:
            return torch.stack([self._run(_even(x), _even(each))[: len(x)] for each in variants])
        parts = variants.flatten(0, 1).split(CARRIERS * max(self.network.batch_size, 16))
        return torch.cat([self._carried(part) for part in parts]).unflatten(0, variants.shape[:2])

    def pixels(self, variants: int) -> float:
        """About what one image and its variants cost, in pixels sent through the whole model."""
        later = 1 - self.layer.end if self.shortcut else 1
        return self._carriers[0, 0].numel() * (1 + variants * later)

    def _carried(self, activations: Tensor) -> Tensor:
        return self._run(self._carriers, _even(activations))[: len(activations)]

    def _run(self, x: Tensor, activations: Tensor) -> Tensor:
        def swap(layer: Layer, value: Tensor) -> Tensor:
            new = layer.unflat(activations).movedim(0, layer.batch_axis).to(value.dtype)
            return new.contiguous() if value.is_contiguous() else new

        with hooked([self.layer], swap):
            return self.network.predict(x).reshape(-1, self.network.task.width)


def _even(rows: Tensor) -> Tensor:
    """A copy, which the model may alter, filled up to a multiple of the carriers."""
    return rows[torch.arange(ceil(len(rows) / CARRIERS) * CARRIERS) % len(rows)]
