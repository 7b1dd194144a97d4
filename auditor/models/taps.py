"""Takes activations from a forward pass, and then the gradients at the same layers."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from auditor.models.errors import NoGradientError, external_call
from auditor.models.layers import Layer

Reduction = Callable[[Layer, Tensor], Tensor]
"""Turns a tensor in the shape of a layer's output into (examples, features)."""


class GradientTap:
    """A `Tap` for one pass, which keeps each layer's activations and can give its gradients."""

    def __init__(self, reduce: Reduction, with_gradients: bool) -> None:
        self._reduce, self._with_gradients = reduce, with_gradients
        self._activations: dict[str, Tensor] = {}
        self._offsets: dict[str, Tensor] = {}

    def __call__(self, layer: Layer, value: Tensor) -> Tensor:
        # The activation is copied, and the gradient is taken at an added zero, so that an
        # in-place operation further on can alter neither.
        self._activations[layer.name] = self._reduce(layer, value.detach().clone()).float()
        if not self._with_gradients:
            return value
        self._offsets[layer.name] = torch.zeros_like(value, requires_grad=True)
        return value + self._offsets[layer.name]

    def activations(self, at: Sequence[Layer]) -> list[Tensor]:
        return [self._activations[layer.name] for layer in at]

    def gradients(self, score: Tensor, at: Sequence[Layer], reduce: Reduction) -> list[Tensor]:
        """Return the score's gradient at each layer, or raise NoGradientError."""
        if not at:
            return []
        inputs = [self._offsets[layer.name] for layer in at]
        if not score.requires_grad:
            raise NoGradientError([layer.name for layer in at])
        with external_call():  # the model's backward pass
            gradients = torch.autograd.grad(score, inputs, retain_graph=True, allow_unused=True)
        pairs = list(zip(at, gradients, strict=True))
        if unreached := [layer.name for layer, gradient in pairs if gradient is None]:
            raise NoGradientError(unreached)
        return [reduce(layer, gradient).float() for layer, gradient in pairs]
