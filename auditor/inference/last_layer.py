"""The cached pass that reads the inputs and outputs of a model's last layer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from auditor.data.examples import Example
from auditor.inference.runner import InferenceRunner
from auditor.models.base import differentiable
from auditor.models.last_layer import capture_inputs
from auditor.models.layers import Layer
from auditor.progress import Progress
from auditor.stats.contrasts import Floats, Ints


class LastLayerValues(NamedTuple):
    """The last layer's inputs and outputs, with a row for each example."""

    features: Floats
    logits: Floats

    def take(self, rows: Ints) -> "LastLayerValues":
        return LastLayerValues(self.features[rows], self.logits[rows])


def read_last_layer(
    runner: InferenceRunner, layer: Layer, examples: Sequence[Example], progress: Progress
) -> LastLayerValues:
    model = differentiable(runner.model)

    def step(_: Sequence[Example], x: Tensor) -> dict[str, Tensor]:
        return capture_inputs(model, layer, x)

    key = runner.key("last layer", layer.name)
    features = runner.map(examples, step, key, progress, "Reading the last layer")["features"]
    return LastLayerValues(features.astype(np.float64), runner.logits(examples, progress).numpy())
