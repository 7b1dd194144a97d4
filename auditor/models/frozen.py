"""Calls a torch module on any device, without changing the module."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from auditor.config.run import Precision
from auditor.errors import InputError
from auditor.models.devices import computing_in, is_out_of_memory


class FrozenModule:
    """A module that runs on stand-ins for its weights: detached, float32 and on the device."""

    precision: Precision = "float32"

    def __init__(
        self, module: nn.Module, device: torch.device, memory_format: torch.memory_format
    ) -> None:
        self.module, self.device, self._memory_format = module, device, memory_format
        originals = chain(module.named_parameters(), module.named_buffers())
        if device.type != "cpu":
            originals = chain(originals, _plain_tensors(module))
        self.weights = {name: self._stand_in(value) for name, value in originals}

    def __call__(self, x: Tensor) -> Any:
        """Return whatever the module returns. Its failures are raised as InputError."""
        # A copy, because some models normalise their input in place.
        x = x.to(self.device, memory_format=self._memory_format, copy=True)
        advice = "It must take any number of images, of the size that its preprocessing gives."
        return self.call((x,), {}, f"a batch of shape {tuple(x.shape)}", advice)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], what: str, advice: str) -> Any:
        """Call the module with any arguments. `what` and `advice` word the error if it fails."""
        try:
            with computing_in(self.precision, self.device):
                return torch.func.functional_call(self.module, self.weights, args, kwargs)
        except Exception as error:  # the user's code can raise anything
            if isinstance(error, RuntimeError) and is_out_of_memory(error):
                raise
            if "device" in str(error) and self.device.type != "cpu":
                advice = (
                    'Make it create its tensors on its input’s device, or set run.device = "cpu".'
                )
            raise InputError(
                f"The model failed on {what} on {self.device}: {type(error).__name__}: {error}\n"
                f"{advice}"
            ) from error

    def _stand_in(self, value: Tensor) -> Tensor:
        return value.detach().to(
            self.device,
            torch.float32 if value.is_floating_point() else value.dtype,
            memory_format=self._memory_format if value.ndim == 4 else torch.preserve_format,
            copy=value.is_inference() or not isinstance(value, nn.Parameter),
        )


def _plain_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Yield the tensors that are kept as ordinary attributes, which `Module.to` leaves behind."""
    for prefix, part in module.named_modules():
        for name, value in vars(part).items():
            if isinstance(value, Tensor):
                yield f"{prefix}.{name}".lstrip("."), value
