"""Runs the model from one layer on, with activations that have been changed."""

from math import ceil

import torch
from torch import Tensor

from auditor.errors import InputError
from auditor.models.base import DifferentiableModel
from auditor.models.layers import Layer, hooked

CARRIERS = 2  # with only one example, a model could broadcast it or squeeze its axis away


class PartialForward:
    """Computes logits from a layer's activations.

    A model cannot be started part way, so a hook swaps the activations in. If everything passes
    through the layer, two "carrier" examples can bring any number of activations to it, which
    saves running the earlier layers for each. `x` is a small batch on which that is tried.
    """

    def __init__(self, model: DifferentiableModel, layer: Layer, x: Tensor) -> None:
        self.model, self.layer, self._carriers = model, layer, x[:CARRIERS]
        self.uses_carriers = self._carriers_work(x)

    def __call__(self, x: Tensor, variants: Tensor) -> Tensor:
        """Map activations of the batch `x`, as (variants, examples, features), to their logits."""
        if not self.uses_carriers:
            return torch.stack(
                [self._swap_in(_padded(x), _padded(variant))[: len(x)] for variant in variants]
            )
        batches = variants.flatten(0, 1).split(CARRIERS * max(self.model.batch_size, 16))
        logits = torch.cat([self._on_carriers(batch) for batch in batches])
        return logits.unflatten(0, variants.shape[:2])

    def cost(self, variants: int) -> float:
        """Estimate the cost of one example and its variants, in pixels run through the model."""
        share_rerun = 1 - self.layer.end if self.uses_carriers else 1
        return self._carriers[0, 0].numel() * (1 + variants * share_rerun)

    def _carriers_work(self, x: Tensor) -> bool:
        """Return whether the carriers give the true logits for other examples' activations."""
        expected = self.model.forward(x, [self.layer])
        try:
            logits = self._on_carriers(expected.activations[0].flip(0)).flip(0)
        except (InputError, RuntimeError):
            return False
        if logits.shape != expected.logits.shape:
            return False
        tolerance = 1e-4 * (1 + float(expected.logits.abs().max()))
        return bool((logits - expected.logits).abs().max() <= tolerance)

    def _on_carriers(self, activations: Tensor) -> Tensor:
        return self._swap_in(self._carriers, _padded(activations))[: len(activations)]

    def _swap_in(self, x: Tensor, activations: Tensor) -> Tensor:
        def swap(layer: Layer, value: Tensor) -> Tensor:
            new = layer.unflat(activations).movedim(0, layer.batch_axis).to(value.dtype)
            return new.contiguous() if value.is_contiguous() else new

        with hooked([self.layer], swap):
            return self.model.predict(x).reshape(-1, self.model.task.width)


def _padded(rows: Tensor) -> Tensor:
    """Return a copy that the model may alter, with rows repeated up to a multiple of CARRIERS."""
    return rows[torch.arange(ceil(len(rows) / CARRIERS) * CARRIERS) % len(rows)]
