"""The passes over the images. Each leaves a few numbers an image, and no activation is stored.

A sensitivity is g_i . v, and the CAV v is a weighted sum of activations a_j. So the products
g_i . a_j give every sensitivity under any labels, and they can be cached without the labels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from auditor.concepts.cavs import Cavs
from auditor.concepts.products import row_products
from auditor.data.examples import Example, examples_of
from auditor.errors import InputError
from auditor.inference.outputs import Outputs
from auditor.inference.rows import by_chunk
from auditor.inference.runner import InferenceRunner
from auditor.models.base import differentiable
from auditor.models.layers import Layer
from auditor.progress import Progress

# Features kept for each image and layer. A prime that is far from any simple ratio to the usual
# numbers of channels, or a strong channel would keep folding on to the same few features.
SKETCH = 1213
MAX_GRADIENT_BYTES = 8e9
# The products are bound by memory traffic, unless this many images share a read of the gradients.
MULTIPLIED_TOGETHER = 32

Singles = NDArray[np.float32]


@dataclass(frozen=True)
class Streamed:
    products: Singles
    """(images, hidden layers, gradients)."""
    sketches: list[Singles]
    """For each hidden layer, (images, features)."""


class Gradients:
    """Each target image's gradient, for each class that it serves, at each layer."""

    def __init__(self, layers: Sequence[Layer], targets: Mapping[int, pd.DataFrame]) -> None:
        size = 4 * sum(map(len, targets.values())) * sum(prod(layer.shape) for layer in layers)
        if size > MAX_GRADIENT_BYTES:
            raise InputError(
                f"The target images' gradients would take {size / 1e9:.1f} GB, over the limit of "
                f"{MAX_GRADIENT_BYTES / 1e9:.0f} GB. Use later layers or fewer target_images."
            )
        serves: dict[Example, tuple[int, ...]] = {}
        for k, rows in targets.items():
            for example in examples_of(rows):
                serves[example] = (*serves.get(example, ()), k)
        self.layers = layers
        # An image that serves several classes runs forward once.
        self.runs = {
            ks: sorted(v for v in serves if serves[v] == ks) for ks in sorted({*serves.values()})
        }
        self.classes = [k for ks, examples in self.runs.items() for _ in examples for k in ks]
        """The class of each gradient, along the runs."""

    def take(self, runner: InferenceRunner, progress: Progress) -> list[list[Tensor]]:
        """For each layer and run, (gradients, features), on the network's device."""
        network, names = differentiable(runner.model), [layer.name for layer in self.layers]
        blocks: list[list[Tensor]] = [[] for _ in self.layers]
        for classes, examples in self.runs.items():

            def step(_: object, x: Tensor, classes: Sequence[int] = classes) -> dict[str, Tensor]:
                reading = network.forward_with_features(x, self.layers, classes)
                by_layer = enumerate(zip(*reading.gradients, strict=True))
                gradients = {str(i): torch.stack(g, 1) for i, g in by_layer}
                return {"logits": reading.logits, **reading.features, **gradients}

            key = runner.key("gradients", names, classes)
            arrays = runner.map(examples, step, key, progress, "Taking gradients")
            runner.save_outputs(examples)
            try:
                for i, run in enumerate(blocks):
                    run.append(torch.from_numpy(arrays[str(i)]).flatten(0, 1).to(network.device))
            except torch.OutOfMemoryError:
                raise InputError(
                    f"The target images' gradients do not fit on {network.device}. "
                    "Use later layers or fewer target_images."
                ) from None
        return blocks


def stream(
    runner: InferenceRunner,
    layers: Sequence[Layer],
    gradients: Gradients,
    cavs: Cavs,
    seed: int,
    progress: Progress,
) -> Streamed:
    """The one pass over the packs, whose views `cavs` lists."""
    network = differentiable(runner.model)
    sizes = [network.task.width, *(prod(layer.shape) for layer in layers)]
    signs = [each.to(network.device) for each in _signs(sizes, seed)[1:]]
    blocks: list[list[Tensor]] = []

    def prepare() -> None:
        blocks.extend(gradients.take(runner, progress))

    def step(examples: Sequence[Example], x: Tensor) -> dict[str, Tensor]:
        readings = [
            network.forward_with_features(part, layers) for part in x.split(network.batch_size)
        ]
        activations = [
            torch.cat(parts) for parts in zip(*(r.activations for r in readings), strict=True)
        ]
        result = {"logits": torch.cat([reading.logits for reading in readings])}
        result |= {n: torch.cat([r.features[n] for r in readings]) for n in readings[0].features}
        pairs = zip(activations, blocks, strict=True)
        result["products"] = torch.stack(
            [torch.cat([row_products(g, a) for g in run]).T for a, run in pairs], 1
        )
        result |= {str(i): count_sketch(a, signs[i]) for i, a in enumerate(activations)}
        cavs.add(examples, activations)  # last, since nothing may fail after it
        return result

    products, sketches = np.empty((len(cavs.examples), 0, 0), np.float32), []
    if layers and cavs.examples:
        targets = [[example.sha256 for example in examples] for examples in gradients.runs.values()]
        key = runner.key("products", [v.name for v in layers], targets, gradients.classes, seed)
        batches = -(-MULTIPLIED_TOGETHER // network.batch_size)
        arrays = runner.map(
            cavs.examples, step, key, progress, "Running the model", batches, prepare
        )
        products, sketches = arrays["products"], [arrays[str(i)] for i in range(len(layers))]
    return Streamed(products, sketches)


def output_sketch(outputs: Outputs, seed: int) -> Singles:
    """(images, features), from the logits."""
    [signs] = _signs([outputs.task.width], seed)

    def sketch(examples: Sequence[Example]) -> Singles:
        return count_sketch(torch.from_numpy(outputs.store.get(examples)), signs).numpy()

    return by_chunk(sketch, outputs.examples, outputs.task.width)


def _signs(sizes: Sequence[int], seed: int) -> list[Tensor]:
    generator = torch.Generator().manual_seed(seed)
    return [torch.randint(2, (n,), generator=generator) * 2.0 - 1 for n in sizes]


def count_sketch(values: Tensor, signs: Tensor) -> Tensor:
    """A count sketch: random signs, then folded to SKETCH features. It preserves dot products."""
    signed = values * signs
    whole = len(signs) - len(signs) % SKETCH
    if not whole:
        return signed
    folded = signed[:, :whole].unflatten(1, (-1, SKETCH)).sum(1)
    folded[:, : len(signs) - whole] += signed[:, whole:]
    return folded
