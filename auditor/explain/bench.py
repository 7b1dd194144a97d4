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
from auditor.explain.record import Annex
from auditor.explain.sample import Sample
from auditor.inference.batches import load
from auditor.inference.results import Arrays
from auditor.inference.runner import InferenceRunner, Step
from auditor.models.base import DifferentiableModel, differentiable
from auditor.progress import Progress
from auditor.stats.contrasts import Ints


@dataclass(frozen=True)
class ExplainContext:
    runner: InferenceRunner
    sample: Sample
    progress: Progress
    seed: int
    alpha: float
    tolerance: float
    annex: Annex

    @property
    def network(self) -> DifferentiableModel:
        return differentiable(self.runner.model)

    def rng(self, purpose: str) -> np.random.Generator:
        """Keyed by purpose, so that skipping one method leaves the others' draws alone."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode())])

    def state(self, purpose: str) -> int:
        """A seed for scikit-learn."""
        return int(self.rng(purpose).integers(2**31))

    def sweep(self, stage: str, examples: Sequence[Example], step: Step, *inputs: object) -> Arrays:
        """`inputs` are all that `step` depends on, besides the model and the seed."""
        key = self.runner.key("explain", stage, self.seed, *map(_content, inputs))
        with torch.no_grad():
            return self.runner.map(examples, step, key, self.progress, stage)

    def logits(self, places: Ints) -> Tensor:
        return self.runner.logits(self.sample.examples_at(places), self.progress)

    def load(self, examples: Sequence[Example]) -> Tensor:
        return load(self.network.modality, examples).to(self.network.device)

    def picture(self, example: Example) -> Tensor:
        """As the model sees it: (channels, height, width), from 0 to 1."""
        return self.network.modality.preview(load(self.network.modality, [example])[0])

    def jpegs(self, examples: Sequence[Example]) -> list[bytes]:
        return [jpeg(self.picture(example)) for example in examples]


def _content(value: object) -> object:
    if isinstance(value, Tensor):
        value = value.cpu().numpy()
    if isinstance(value, np.ndarray):
        return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    return value
