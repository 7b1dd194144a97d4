"""Finds a model's layers, chooses among them, and hooks into them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch import Tensor, nn

from auditor.errors import InputError, quoted, suggest_names
from auditor.models.outputs import float_tensors

OUTPUT = "output"  # the name by which the model's scores are audited as a layer
DEPTHS = (0.5, 0.75, 1.0)  # of the default layers, as shares of the deepest candidate's depth


@dataclass(frozen=True)
class Layer:
    """One call of one module."""

    name: str
    """The module's name, with #1, #2, ... where it is called more than once."""
    module: nn.Module
    call: int
    """Which of the module's calls in a forward pass this is, from 1."""
    shape: tuple[int, ...]
    """The shape of its output for one example."""
    batch_axis: int
    start: float
    end: float
    """The shares of the model's weighted modules that ran before it began, and by its end."""

    def flat(self, value: Tensor) -> Tensor:
        """Return (examples, features). Channels go last, which is free in the faster layout."""
        value = value.movedim(self.batch_axis, 0)
        return (value.movedim(1, -1) if value.ndim == 4 else value).reshape(len(value), -1)

    def unflat(self, flat: Tensor) -> Tensor:
        """Undo `flat`, giving (examples, *shape)."""
        if len(self.shape) != 3:
            return flat.view(-1, *self.shape)
        return flat.view(-1, *self.shape[1:], self.shape[0]).movedim(-1, 1)


Tap = Callable[[Layer, Tensor], Tensor]
"""Takes a layer and its output, and returns the output that the model goes on with."""


def first_tensor(output: object) -> Tensor | None:
    return next(iter(float_tensors(output).values()), None)


@contextmanager
def hooked(layers: Sequence[Layer], tap: Tap) -> Iterator[None]:
    """Send each layer's output through `tap`, for one forward pass within the block."""
    calls: Counter[str] = Counter()

    def hook(layer: Layer, module: nn.Module, args: Any, output: Any) -> Any:
        calls[layer.name] += 1
        original = first_tensor(output)
        if calls[layer.name] != layer.call or original is None:
            return None
        replacement = tap(layer, original)
        if isinstance(output, Tensor):
            return replacement
        if isinstance(output, tuple | list):
            items = [replacement if item is original else item for item in output]
            return getattr(output, "_make", type(output))(items)
        fields = output if isinstance(output, Mapping) else vars(output)
        fields[next(iter(float_tensors(output)))] = replacement  # type: ignore[index]
        return output

    with ExitStack() as stack:
        for layer in layers:
            stack.enter_context(layer.module.register_forward_hook(partial(hook, layer)))
        yield
    if missed := [layer.name for layer in layers if calls[layer.name] < layer.call]:
        raise InputError(f"The model does not run {quoted(missed)} on every input.")


def trace(model: nn.Module, run_model: Callable[[int], object]) -> dict[str, Layer]:
    """Return every module call that gives a tensor with a batch axis, in running order.

    `run_model(n)` runs the model on n examples. The batch axis is the one that grows with n.
    """
    with_three, with_two = (
        _record_calls(model, partial(run_model, 3)),
        _record_calls(model, partial(run_model, 2)),
    )
    totals = Counter(layer.name for layer in with_three.values())
    layers = {}
    for key, layer in with_three.items():
        other = with_two[key].shape if key in with_two else ()
        batch_axes = [
            i for i, sizes in enumerate(zip(other, layer.shape, strict=False)) if sizes == (2, 3)
        ]
        if len(batch_axes) == 1:
            # A module that is itself called "output" must not hide the model's scores.
            needs_number = totals[layer.name] > 1 or layer.name == OUTPUT
            name = f"{layer.name}#{layer.call}" if needs_number else layer.name
            shape = layer.shape[: batch_axes[0]] + layer.shape[batch_axes[0] + 1 :]
            layers[name] = replace(layer, name=name, shape=shape, batch_axis=batch_axes[0])
    return layers


def _record_calls(
    model: nn.Module, run_model: Callable[[], object]
) -> dict[tuple[str, int], Layer]:
    """Run the model once, and return each call by module name and number, with its whole shape."""
    layers: list[Layer] = []
    calls: Counter[str] = Counter()
    starts: list[int] = []
    depth = 0

    def leave(name: str, module: nn.Module, args: Any, output: Any) -> None:
        nonlocal depth
        if any(p.ndim > 1 for p in module.parameters(recurse=False)):
            depth += 1
        calls[name] += 1
        value, start = first_tensor(output), starts.pop()
        if value is not None and not value.is_nested:
            layers.append(Layer(name, module, calls[name], tuple(value.shape), 0, start, depth))

    with ExitStack() as stack:
        for name, module in list(model.named_modules())[1:]:
            stack.enter_context(module.register_forward_pre_hook(lambda *_: starts.append(depth)))
            stack.enter_context(module.register_forward_hook(partial(leave, name)))
        run_model()
    total = max(depth, 1)
    return {(c.name, c.call): replace(c, start=c.start / total, end=c.end / total) for c in layers}


def find_layers(layers: Mapping[str, Layer], names: Sequence[str]) -> list[Layer]:
    """Return the named layers, in the order in which the model runs them."""
    for name in names:
        if name in layers or name == OUTPUT:
            continue
        if calls := [other for other in layers if other.rpartition("#")[0] == name]:
            raise InputError(
                f'"{name}" is called more than once in a forward pass. Name one call: '
                f"{quoted(calls[:8])}."
            )
        raise InputError(
            f'The model has no layer "{name}" that gives one tensor for each image. '
            f"{suggest_names(name, [*layers, OUTPUT])} `auditor layers` lists them all."
        )
    return [layer for layer in layers.values() if layer.name in names]


def stages(layers: Mapping[str, Layer]) -> list[Layer]:
    """Return the outermost layers that each hold no more than half of the model."""
    small = {
        layer.name.partition("#")[0]
        for layer in layers.values()
        if layer.end - layer.start <= 0.5 or not any(layer.module.children())
    }

    def outermost(name: str) -> bool:
        parts = name.partition("#")[0].split(".")
        return not any(".".join(parts[:i]) in small for i in range(1, len(parts)))

    return [
        layer
        for layer in layers.values()
        if layer.name.partition("#")[0] in small and outermost(layer.name)
    ]


def feature_maps(candidates: Sequence[Layer]) -> list[Layer]:
    """Return the hidden layers that have a spatial or token axis, or all of them if none has."""
    hidden = [layer for layer in candidates if layer.end < 1 or len(layer.shape) > 1]
    return [layer for layer in hidden if sum(size > 1 for size in layer.shape) > 1] or hidden


def spread_over_depth(candidates: Sequence[Layer]) -> list[Layer]:
    """Choose a few layers from the later half of the model. Earlier ones understate effects."""
    spatial = feature_maps(candidates)
    blocks = [
        layer for layer in spatial if layer.end > layer.start and any(layer.module.children())
    ]
    pool = blocks if len(blocks) >= len(DEPTHS) else spatial
    if not pool:
        return []
    # Among equals the later wins, so that a convolution gives way to its ReLU.
    deepest = max(layer.end for layer in pool)
    chosen = {min(pool[::-1], key=lambda layer: abs(layer.end - d * deepest)).name for d in DEPTHS}
    return [layer for layer in pool if layer.name in chosen]
