"""What every attribution method takes and returns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import TypeVar

import torch
from torch import Tensor

from auditor.attribution import baselines
from auditor.attribution.failures import model_call
from auditor.attribution.grids import Grid, forward_at
from auditor.data.examples import Example
from auditor.models.base import ForwardResult, Model, differentiable
from auditor.models.devices import is_out_of_memory
from auditor.models.errors import external_call

T = TypeVar("T")


@dataclass(frozen=True)
class AttributionMap:
    """How much each part of one image contributes to its score."""

    values: Tensor
    """(rows, columns), over pixels or over a layer's cells."""
    total: float | None = None
    """The change in score that the values should sum to, if the method promises that."""
    fit: float | None = None
    """The R squared of the method's surrogate model, if it has one."""


@dataclass(frozen=True)
class GridCav:
    """A concept activation vector, with the layout of the layer in which it was learned."""

    grid: Grid
    cav: Tensor


@dataclass(frozen=True)
class Job:
    """Some images, the score to explain for them, and the settings that methods need."""

    model: Model
    x: Tensor
    """(images, channels, height, width), on the model's device."""
    target: int
    """The index of the class whose score is explained."""
    batch_size: int
    instead_of: int | None = None
    """The index of a class with which to contrast the target."""
    baseline_kind: str = "blur"
    """What stands in for a missing part of an image. See `baselines.make_baseline`."""
    grid: Grid | None = None
    """The layer from which class activation maps are read."""
    concept: GridCav | None = None
    steps: int = 48
    """The fewest steps along the path of Integrated Gradients."""
    seed: tuple[int, ...] = (0,)
    model_for: Callable[[Example], Model] | None = None
    """Gives each sample's own model, if the score depends on which sample it is."""

    @property
    def size(self) -> tuple[int, int]:
        """The images' height and width."""
        return self.x.shape[2], self.x.shape[3]

    @cached_property
    def baseline(self) -> Tensor:
        return baselines.make_baseline(self.baseline_kind, self.x, self.model.modality)

    @property
    def contrastive(self) -> bool:
        """Whether the score is the target's logit minus that of `instead_of`."""
        # A single logit's score already weighs one class against the other.
        return self.instead_of not in (None, self.target) and self.model.task.width > 1

    def score_of(self, logits: Tensor) -> Tensor:
        """Return the score to explain for each row of logits."""
        if self.contrastive:
            return logits[:, self.target] - logits[:, self.instead_of]
        return self.model.task.scores(logits, [self.target])[:, 0]

    def score(self, x: Tensor) -> Tensor:
        """Run the model on one batch, and return the score to explain for each image."""
        with model_call(self.model):
            logits = self.model.predict(x)
        return self.score_of(logits)

    def forward(self, grids: Sequence[Grid], classes: Sequence[int] = ()) -> ForwardResult:
        """Return the images' activations at the grids' layers, and the classes' gradients there."""
        return forward_at(differentiable(self.model), self.x, grids, classes)

    def scores(self, images: Iterable[Tensor]) -> Tensor:
        """Score any number of images, a batch at a time. The result is on the CPU."""
        return torch.cat([self.score(batch) for batch in self.batches(images)]).cpu()

    def batches(self, items: Iterable[Tensor]) -> Iterator[Tensor]:
        remaining = iter(items)
        while batch := list(islice(remaining, self.batch_size)):
            yield torch.stack(batch)

    def score_change(self) -> float:
        """Return the first image's score minus its baseline's."""
        whole, without = self.scores([self.x[0], self.baseline[0]]).tolist()
        return whole - without

    def retry_on_oom(self, work: Callable[["Job"], T]) -> T:
        """Return `work(self)`, halving the batch size each time that memory runs out."""
        job = self
        while True:
            try:
                return work(job)
            except RuntimeError as error:
                if job.batch_size == 1 or not is_out_of_memory(error):
                    raise
            # The model's own batch size is the audit's, and stays as it is.
            job = replace(job, batch_size=job.batch_size // 2)


def backpropagate(scores: Tensor, inputs: Tensor) -> Tensor:
    """Return the gradient of the scores' sum. The model's backward pass can fail here."""
    total = scores.sum()
    with external_call():
        return torch.autograd.grad(total, inputs)[0]
