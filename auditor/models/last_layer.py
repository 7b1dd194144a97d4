"""Finds the linear layer that gives a model's logits, and reads what goes into it."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor, nn

from auditor.models.base import DifferentiableModel
from auditor.models.layers import Layer


def find_last_layer(
    model: DifferentiableModel, x: Tensor, columns: Sequence[int] | None = None
) -> Layer | None:
    """Return the linear layer, or 1 x 1 convolution, whose outputs on `x` are the logits.

    `columns` are the model's audited outputs, if one layer gives those of several heads.
    """
    for layer in reversed(list(model.layers.values())):
        weight = getattr(layer.module, "weight", None)
        if not isinstance(layer.module, nn.Linear | nn.Conv2d) or weight is None:
            continue
        width = prod(layer.shape)
        if width == model.task.width:
            rows = list(range(width))
        elif columns and max(columns) < width == len(weight):
            rows = list(columns)
        else:
            continue
        result = model.forward(x, [layer])
        outputs, logits = result.activations[0][:, rows], result.logits
        if model.task.by_top_class:  # a final log-softmax changes no score
            outputs, logits = outputs.log_softmax(1), logits.log_softmax(1)
        if (
            torch.allclose(outputs, logits, atol=1e-5)
            and capture_inputs(model, layer, x)["features"].shape[1] == weight[0].numel()
        ):
            return layer
    return None


def capture_inputs(model: DifferentiableModel, layer: Layer, x: Tensor) -> dict[str, Tensor]:
    """Run the model, and return its logits and the features that go into `layer`."""
    inputs: list[Tensor] = []
    with layer.module.register_forward_pre_hook(lambda _, args: inputs.append(args[0].clone())):
        logits = model.predict(x)
    return {"logits": logits, "features": inputs[layer.call - 1].flatten(1)[: len(x)].float()}
