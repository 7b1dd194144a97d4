"""Opens the model that a config names, or that the caller passed."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from auditor.config import ModelConfig
from auditor.errors import InputError, quoted
from auditor.models.base import Model
from auditor.models.devices import choose_device, full_precision
from auditor.models.probing import check_repeatable
from auditor.models.torch_model import open_torch_model

LiveModel = nn.Module | Model
"""A model passed from Python, in place of the config's source."""


@contextmanager
def open_model(
    config: ModelConfig,
    live: LiveModel | None = None,
    device: str = "auto",
    batch_size: int | None = None,
    local_rank: int = 0,
) -> Iterator[Model]:
    """Yield the model, ready to predict. A caller's own model is handed back as it came."""
    if isinstance(live, Model):
        _refuse_unused_settings(config)
        with full_precision(live.device):
            _check_outputs(live)
            yield live
        return
    with open_torch_model(config, live, choose_device(device, local_rank), batch_size) as model:
        yield model


def _refuse_unused_settings(config: ModelConfig) -> None:
    """Raise InputError for a setting that the record would list but a Model would not obey."""
    unused = config.model_dump(exclude_none=True, exclude={"source", "name", "intended_use"})
    if unused:
        raise InputError(
            f"A Model has its own weights, task and preprocessing, so {quoted(unused)} would be "
            "ignored. Remove them from [model]."
        )


def _check_outputs(model: Model) -> None:
    """Raise InputError unless a caller's own Model gives logits, in the shape that its task has."""
    # On inputs this extreme, true logits leave the range of probabilities and percentages.
    x = torch.cat([model.probe, model.probe * 50, model.probe * -50])
    logits, name = model.predict(x), f"{type(model).__name__}.predict"
    is_tensor, shape = isinstance(logits, torch.Tensor), (len(x), model.task.width)
    if not is_tensor or logits.shape != shape or not logits.is_floating_point():
        found = (
            f"{logits.dtype} of shape {tuple(logits.shape)}" if is_tensor else type(logits).__name__
        )
        raise InputError(
            f"For {len(x)} inputs, {name} must return a float tensor of shape {shape}, but gave "
            f"{found}."
        )
    check_repeatable(logits[:2], model.predict(x[:2]))
    if not model.task.continuous and logits.min() >= 0 and logits.max() <= 100:
        raise InputError(
            f"{name} returns only values from 0 to 100, which look like percentages, "
            "probabilities or decisions. Read as logits they would hide a bias, so return the "
            "logits."
        )
