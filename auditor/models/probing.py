"""Runs a torch module on made-up inputs, to learn its layers and where its logits are."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from auditor.config import ModelConfig, TaskName
from auditor.errors import InputError
from auditor.models import outputs
from auditor.models.frozen import FrozenModule
from auditor.models.layers import Layer, hooked, trace
from auditor.models.outputs import LogitCapture, LogitReader
from auditor.models.sources import LoadedModule
from auditor.tasks import TASKS


@dataclass(frozen=True)
class ProbedModule:
    """What running a module on the probe showed."""

    module: FrozenModule
    layers: dict[str, Layer]
    reader: LogitReader
    output: Tensor
    """The chosen output for the probe, with all its columns."""
    needs_pairs: bool
    """Whether the module mishandles a batch of one example, which must then be padded to two."""
    task: TaskName | None
    """The task that was declared or that the outputs show. None if neither says."""


@dataclass(frozen=True)
class _TracedModule:
    """A module's layers, and what it returned while they were traced, by the size of the batch."""

    module: FrozenModule
    layers: dict[str, Layer]
    returned: dict[int, Any]
    captures: dict[int, LogitCapture]


def probe_module(
    source: LoadedModule, config: ModelConfig, probe: Tensor, device: torch.device
) -> ProbedModule:
    """Learn how to run and read a module, or raise InputError if it cannot be audited.

    `probe` holds three different inputs.
    """
    try:
        traced = _trace(FrozenModule(source.module, device, torch.channels_last), probe)
    except InputError:  # channels-last is faster, but a model that calls .view() cannot take it
        traced = _trace(FrozenModule(source.module, device, torch.contiguous_format), probe)
    classes = config.classes or source.classes
    class_count = len(classes) if classes else None
    key = outputs.choose_output(traced.returned[3], 3, config.output, class_count)
    reader = LogitReader(key, config.columns)
    output = reader.output(traced.returned[3])
    check_repeatable(output[:2], reader.output(traced.returned[2]))
    needs_pairs = _drops_batch_axis(traced, reader, probe[:1], output.ndim)
    check_columns(config.columns, output[0].numel())
    reader, task = _find_logits(traced, reader, probe, config.task or source.task)
    return ProbedModule(traced.module, traced.layers, reader, output, needs_pairs, task)


def _trace(frozen: FrozenModule, probe: Tensor) -> _TracedModule:
    returned: dict[int, Any] = {}
    captures: dict[int, LogitCapture] = {}

    def run_on(batch_size: int) -> None:
        with LogitCapture() as capture:
            returned[batch_size] = frozen(probe[:batch_size])
        captures[batch_size] = capture

    return _TracedModule(frozen, trace(frozen.module, run_on), returned, captures)


def check_columns(columns: list[int] | None, width: int) -> None:
    if columns and max(columns) >= width:
        raise InputError(f"model.columns must be from 0 to {width - 1}: the model's outputs.")


def check_repeatable(in_larger_batch: Tensor, alone: Tensor) -> None:
    """Raise InputError unless two examples' outputs are finite, and the same in both batches."""
    if not in_larger_batch.isfinite().all():
        raise InputError("The model's outputs are NaN or infinite. Check its weights.")
    if (in_larger_batch - alone).abs().max() > 1e-3 * (1 + in_larger_batch.abs().max()):
        raise InputError(
            "The model's output for an image is random, or depends on the rest of the batch, "
            "even in eval mode. Look for dropout or batch statistics that are always on."
        )


def _drops_batch_axis(
    traced: _TracedModule, reader: LogitReader, single: Tensor, output_ndim: int
) -> bool:
    """Return whether a batch of one fails or loses its batch axis, as it does in .squeeze()."""
    kept = []

    def tap(layer: Layer, value: Tensor) -> Tensor:
        kept.append(value.ndim == len(layer.shape) + 1)
        return value

    try:
        with hooked(list(traced.layers.values()), tap):
            output = reader.output(traced.module(single))
    except InputError:
        return True
    return not all(kept) or output.ndim != output_ndim


def _find_logits(
    traced: _TracedModule, reader: LogitReader, probe: Tensor, task: TaskName | None
) -> tuple[LogitReader, TaskName | None]:
    """Return a reader that undoes any final softmax or sigmoid, and the task if it is known."""
    if task and TASKS[task].continuous:
        return reader, task
    output = reader.output(traced.returned[3])
    head = reader.head_columns(output, len(probe))
    if captured := reader.captured_logits(traced.captures[3], output, len(probe)):
        activation, _ = captured
        if task is None and head.shape[1] > 1:
            task = "multilabel" if activation == "sigmoid" else "multiclass"
        return replace(reader, final_activation=activation), task
    if task is None and outputs.are_log_probabilities(head):
        return reader, "multiclass"
    if head.min() >= 0 and head.max() <= 100:  # they could be probabilities, or percentages
        extremes = torch.cat([probe, probe[::2] * 50, probe[::2] * -50])
        with LogitCapture() as capture:
            extreme_output = reader.output(traced.module(extremes))
        outputs.refuse_probabilities(reader.head_columns(extreme_output, len(extremes)), capture)
    return reader, task
