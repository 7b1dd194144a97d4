"""What every method takes and gives."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import TypeVar

import torch
from torch import Tensor

from auditor.attribution import baselines
from auditor.attribution.grids import Grid
from auditor.models.base import DifferentiableModel
from auditor.models.devices import out_of_memory

log = logging.getLogger("auditor")

T = TypeVar("T")


class NotApplicableError(Exception):
    """The method does not suit this model. The message says why, for the report."""


class IncompleteError(Exception):
    """The map would be wrong. The message says why, for the report."""


@dataclass(frozen=True)
class Explanation:
    values: Tensor
    """(rows, columns), over pixels or over a layer's cells."""
    total: float | None = None
    """What a complete method's values should sum to."""
    fit: float | None = None


@dataclass(frozen=True)
class Concept:
    grid: Grid
    cav: Tensor


@dataclass(frozen=True)
class Job:
    """Some images, and the question to ask of them."""

    network: DifferentiableModel
    x: Tensor
    """(images, channels, height, width), on the network's device."""
    target: int
    batch_size: int
    instead_of: int | None = None
    missing: str = "blur"
    grid: Grid | None = None
    """Where class activation maps are read."""
    concept: Concept | None = None
    steps: int = 48
    """The fewest along the path of Integrated Gradients."""
    seed: tuple[int, ...] = (0,)

    @property
    def size(self) -> tuple[int, int]:
        return self.x.shape[2], self.x.shape[3]

    @cached_property
    def baseline(self) -> Tensor:
        return baselines.baseline(self.missing, self.x, self.network.modality)

    @property
    def contrastive(self) -> bool:
        # A single logit's score already weighs one class against the other.
        return self.instead_of not in (None, self.target) and self.network.task.width > 1

    def score_of(self, logits: Tensor) -> Tensor:
        if self.contrastive:
            return logits[:, self.target] - logits[:, self.instead_of]
        return self.network.task.scores(logits, [self.target])[:, 0]

    def score(self, x: Tensor) -> Tensor:
        return self.score_of(self.network.predict(x))

    def scores(self, images: Iterable[Tensor]) -> Tensor:
        """For any number of images, a batch at a time. The result is on the CPU."""
        return torch.cat([self.score(batch) for batch in self.batches(images)]).cpu()

    def batches(self, items: Iterable[Tensor]) -> Iterator[Tensor]:
        queue = iter(items)
        while batch := list(islice(queue, self.batch_size)):
            yield torch.stack(batch)

    def change(self) -> float:
        """The first image's score, less its baseline's."""
        whole, without = self.scores([self.x[0], self.baseline[0]]).tolist()
        return whole - without

    def retry_on_oom(self, work: Callable[["Job"], T]) -> T:
        """`work(self)`, in smaller batches if memory runs short."""
        job = self
        while True:
            try:
                return work(job)
            except RuntimeError as error:
                if job.batch_size == 1 or not out_of_memory(error):
                    raise
            # The network's own batch size is the audit's, and stays as it is.
            job = replace(job, batch_size=job.batch_size // 2)


def reason(error: Exception) -> str:
    """Why there is no map, in a sentence for the report."""
    if isinstance(error, NotApplicableError):
        return f"Does not apply: {error}."
    if isinstance(error, IncompleteError):
        return str(error)
    if isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and out_of_memory(error)):
        return "Could not run: out of memory."
    # The message can hold a path, so it goes to the log and never to the record.
    log.warning(f"A map could not be drawn. {type(error).__name__}: {error}")
    return f"Could not run: {type(error).__name__}."
