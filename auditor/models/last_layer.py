"""Finds the linear layer that gives a model's logits, and reads what goes into it."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor, nn

from auditor.models.base import DifferentiableModel
from auditor.models.layers import Layer
from auditor.models.text_model import TextModel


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
        rows = head_rows(prod(layer.shape), model.task.width, columns)
        if not rows or prod(layer.shape) != len(weight):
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


def head_rows(outputs: int, width: int, columns: Sequence[int] | None) -> list[int]:
    """Return which of a layer's outputs could be the `width` logits, if any."""
    if columns and max(columns) < outputs:
        return list(columns)
    return list(range(width)) if outputs == width else []


def capture_inputs(model: DifferentiableModel, layer: Layer, x: Tensor) -> dict[str, Tensor]:
    """Run the model, and return its logits and the features that go into `layer`."""
    if isinstance(model, TextModel) and len(x) > 1:  # which regroups a batch by the texts' lengths
        each = [capture_inputs(model, layer, text) for text in x.split(1)]
        return {name: torch.cat([part[name] for part in each]) for name in each[0]}
    inputs: list[Tensor] = []
    with layer.module.register_forward_pre_hook(lambda _, args: inputs.append(args[0].clone())):
        logits = model.predict(x)
    return {"logits": logits, "features": inputs[layer.call - 1].flatten(1)[: len(x)].float()}
