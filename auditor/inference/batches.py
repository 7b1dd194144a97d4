"""Feeds examples to a model: loaded ahead of it, in batches that shrink to fit its memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from auditor.data.examples import Example
from auditor.modalities.base import Modality
from auditor.models.base import Model
from auditor.models.devices import is_out_of_memory, too_little_memory
from auditor.workers import FORK_FROM, map_chunks

R = TypeVar("R")


def load(modality: Modality, examples: Sequence[Example]) -> Tensor:
    """Load a few examples as the model's input, on the CPU."""
    return modality.to_input(_batch(modality, examples))


def feed(
    model: Model,
    examples: Sequence[Example],
    step: Callable[[Sequence[Example], Tensor], R],
    batches: int = 1,
) -> Iterator[tuple[Sequence[Example], R]]:
    """Call `step` on `batches` batches at a time, and yield those examples with its result.

    If memory runs out, the model's batch size is halved and the step is tried again.
    """
    done, pin = 0, model.device.type == "cuda"
    work = partial(_batch, model.modality)
    size = batches * model.batch_size
    item_bytes = work(examples[:1]).nbytes if len(examples) >= FORK_FROM else 0
    with closing(map_chunks(work, examples, size, pin=pin, item_bytes=item_bytes)) as chunks:
        for waiting in chunks:
            while len(waiting):
                part = waiting[: batches * model.batch_size]
                run = examples[done : done + len(part)]
                try:
                    x = model.modality.to_input(part.to(model.device, non_blocking=pin))
                    result = step(run, x)
                except RuntimeError as error:
                    if not is_out_of_memory(error):
                        raise
                    _halve_batch_size(model, len(part))
                else:
                    done, waiting = done + len(part), waiting[len(part) :]
                    yield run, result


def _batch(modality: Modality, examples: Sequence[Example]) -> Tensor:
    return torch.from_numpy(modality.batch(examples))


def _halve_batch_size(model: Model, failed_on: int) -> None:
    if model.batch_size == 1:
        raise too_little_memory(model.device)
    model.batch_size = max(min(model.batch_size, failed_on) // 2, 1)
