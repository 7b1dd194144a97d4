"""Hashes everything that a model computes, to key the cache.

Python code can depend on anything: a NumPy attribute, a global, a file. But if a forward pass never
takes a number out of a tensor, its steps cannot depend on the input. The list of those steps, with
every constant that goes into them, is then the whole computation.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

PLAIN_TYPES = (bool, int, float, complex, str, type(None), type(...), type)
TORCH_SETTING_TYPES = (torch.dtype, torch.device, torch.layout, torch.memory_format)
# Calls that give Python a fact about a tensor, and none of its values.
METADATA_CALLS = {
    *("shape", "size", "dim", "ndim", "ndimension", "numel", "nelement", "stride", "__len__"),
    *("dtype", "device", "layout", "type", "element_size", "requires_grad", "grad_fn", "__hash__"),
    *("__setitem__", "result_type", "get_device"),
}
# Calls whose result has a shape that depends on the values, which Python can then read.
DYNAMIC_SHAPE_CALLS = {
    "nonzero",
    "argwhere",
    "masked_select",
    "unique",
    "unique_consecutive",
    "bincount",
}


def computation_sha256(
    forward: Callable[[Tensor], object], inputs: Sequence[Tensor], weights: Mapping[str, Tensor]
) -> str | None:
    """Hash the steps of `forward`, or return None if they depend on the input or are hidden.

    `inputs` are different batches of one shape. `weights` enter by name, since they have a hash of
    their own.
    """
    digests = set()
    for x in inputs:
        with _Recorder({"input": x, **weights}) as recorder:
            recorder.output = forward(x)
        digests.add(recorder.sha256())
    # Compiled code runs out of sight, and shows up as a constant that changes with the input.
    return digests.pop() if len(digests) == 1 else None


class _Recorder(TorchFunctionMode):
    """Records every torch call, and notices any that could make the steps depend on the input."""

    def __init__(self, known: Mapping[str, Tensor]) -> None:
        super().__init__()
        # Each tensor is kept, or its id could pass to another.
        self._names = {id(tensor): (name, tensor) for name, tensor in known.items()}
        self._steps: list[object] = []
        self._complete = True
        self.output: object = None

    def sha256(self) -> str | None:
        steps = repr([self._steps, self._describe(self.output)])
        return hashlib.sha256(steps.encode()).hexdigest() if self._complete else None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        name = getattr(func, "__self__").__name__ if name == "__get__" else name  # noqa: B009
        step = getattr(func, "__module__", None), name, self._describe([args, kwargs])
        result = func(*args, **kwargs)
        produced, consumed = _nested_tensors(result), _nested_tensors([args, [*kwargs.values()]])
        if consumed and not produced and name not in METADATA_CALLS and not name.startswith("is_"):
            self._complete = False
        if _has_dynamic_shape(name, args) or _is_custom_operator(func):
            self._complete = False
        if produced or name == "__setitem__":
            self._steps.append(step)
        for i, tensor in enumerate(produced):
            self._names[id(tensor)] = f"{len(self._steps)}.{i}", tensor
        return result

    def _describe(self, value: object) -> object:
        """Return a value whose repr identifies this argument: by name if known, or by content."""
        if isinstance(value, Tensor):
            if id(value) in self._names:
                return self._names[id(value)][0]
            raw = value.detach().to_dense().cpu().contiguous().view(-1).view(torch.uint8)
            return value.dtype, value.shape, hashlib.sha256(raw.numpy().data).hexdigest()
        if isinstance(value, np.ndarray | np.generic):
            return value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, Mapping):
            return self._describe([*value.items()])
        if isinstance(value, slice):
            return "slice", self._describe([value.start, value.stop, value.step])
        if isinstance(value, list | tuple | range):
            return [self._describe(item) for item in value]
        if not isinstance(value, PLAIN_TYPES + TORCH_SETTING_TYPES):
            self._complete = False
        return repr(value)


def _nested_tensors(value: object) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _nested_tensors(item)]
    return [value] if isinstance(value, Tensor) else []


def _has_dynamic_shape(name: str, args: Sequence[object]) -> bool:
    if name == "__getitem__":
        return any(index.dtype == torch.bool for index in _nested_tensors(args[1:]))
    return name in DYNAMIC_SHAPE_CALLS or (name == "where" and len(args) == 1)


def _is_custom_operator(func: object) -> bool:
    """Return whether this is a registered operator that is not torch's own, and may keep state."""
    module = getattr(func, "__module__", None) or ""
    return module.startswith("torch._ops.") and module != "torch._ops.aten"
