"""Opens the model that a config names, or that the caller passed."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from auditor.config import ModelConfig
from auditor.models.base import Model
from auditor.models.devices import choose_device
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
        yield live
        return
    with open_torch_model(config, live, choose_device(device, local_rank), batch_size) as model:
        yield model
