"""What every method works with: the model, the sample, and cached passes over it."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from auditor.attribution.pictures import jpeg
from auditor.data.examples import Example
from auditor.explain.annex import ExplanationAnnex
from auditor.explain.sample import ExplainSample
from auditor.inference.batches import load
from auditor.inference.results import Arrays
from auditor.inference.runner import InferenceRunner, Step
from auditor.models.base import DifferentiableModel, differentiable
from auditor.progress import Progress
from auditor.stats.contrasts import Ints


@dataclass(frozen=True)
class ExplainContext:
    """The state that the methods of one explanation share."""

    runner: InferenceRunner
    sample: ExplainSample
    progress: Progress
    seed: int
    alpha: float
    tolerance: float
    """The smallest change in a score that counts as reliance on a concept."""
    annex: ExplanationAnnex

    @property
    def model(self) -> DifferentiableModel:
        return differentiable(self.runner.model)

    def rng(self, purpose: str) -> np.random.Generator:
        """Return a stream for one purpose, so that skipping a method changes no other's draws."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode())])

    def sklearn_seed(self, purpose: str) -> int:
        return int(self.rng(purpose).integers(2**31))

    def map(
        self, stage: str, examples: Sequence[Example], step: Step, *dependencies: object
    ) -> Arrays:
        """Run `step` on batches of the examples, or take its results from the cache.

        `dependencies` must hold all that `step` depends on, besides the model and the seed.
        """
        key = self.runner.key("explain", stage, self.seed, *map(_fingerprint, dependencies))
        with torch.no_grad():
            return self.runner.map(examples, step, key, self.progress, stage)

    def logits(self, indices: Ints) -> Tensor:
        return self.runner.logits(self.sample.examples_at(indices), self.progress)

    def load(self, examples: Sequence[Example]) -> Tensor:
        """Return the examples as one batch, on the model's device."""
        return load(self.model.modality, examples).to(self.model.device)

    def picture(self, example: Example) -> Tensor:
        """Return an example as the model sees it, as (channels, height, width) from 0 to 1."""
        return self.model.modality.preview(load(self.model.modality, [example])[0])

    def jpegs(self, examples: Sequence[Example]) -> list[bytes]:
        return [jpeg(self.picture(example)) for example in examples]


def _fingerprint(value: object) -> object:
    """Replace an array by its shape and hash, so that it can be part of a cache key."""
    if isinstance(value, Tensor):
        value = value.cpu().numpy()
    if isinstance(value, np.ndarray):
        return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    return value
