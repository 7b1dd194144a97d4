"""Run the passes that TCAV needs. Each keeps a few numbers per example, and no activations.

A sensitivity is g_i . v, and the CAV v is a weighted sum of activations a_j. So the products
g_i . a_j give every sensitivity under any labels, and they can be cached without the labels.
"""

from collections.abc import Mapping, Sequence
from math import ceil, prod

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from auditor.concepts.cavs import CavAccumulator
from auditor.concepts.products import row_products
from auditor.data.examples import Example, examples_of
from auditor.errors import InputError
from auditor.inference.outputs import Outputs
from auditor.inference.rows import by_chunk
from auditor.inference.runner import InferenceRunner
from auditor.models.base import differentiable
from auditor.models.layers import Layer
from auditor.progress import Progress

# Features kept for each example and layer. A prime that is far from any simple ratio to the usual
# numbers of channels, or a strong channel would keep folding on to the same few features.
SKETCH_SIZE = 1213
MAX_GRADIENT_BYTES = 8e9
# The products are bound by memory traffic, unless this many examples share a read of the gradients.
EXAMPLES_PER_PRODUCT = 32

Floats32 = NDArray[np.float32]


class TargetGradients:
    """The gradients of the target examples, for each class that they were drawn for."""

    def __init__(self, layers: Sequence[Layer], targets: Mapping[int, pd.DataFrame]) -> None:
        size = 4 * sum(map(len, targets.values())) * sum(prod(layer.shape) for layer in layers)
        if size > MAX_GRADIENT_BYTES:
            raise InputError(
                f"The target images' gradients would take {size / 1e9:.1f} GB, over the limit of "
                f"{MAX_GRADIENT_BYTES / 1e9:.0f} GB. Use later layers or fewer target_images."
            )
        classes_of: dict[Example, tuple[int, ...]] = {}
        for k, rows in targets.items():
            for example in examples_of(rows):
                classes_of[example] = (*classes_of.get(example, ()), k)
        self.layers = layers
        # Examples are grouped by their classes, so that each runs forward only once.
        self.by_classes = {
            served: sorted(example for example in classes_of if classes_of[example] == served)
            for served in sorted({*classes_of.values()})
        }
        self.classes = [
            k for served, examples in self.by_classes.items() for _ in examples for k in served
        ]
        """The class of each gradient, in the order in which they are computed."""

    def compute(self, runner: InferenceRunner, progress: Progress) -> list[list[Tensor]]:
        """Return a block of (gradients, features) for each layer and each group of examples."""
        model, names = differentiable(runner.model), [layer.name for layer in self.layers]
        blocks: list[list[Tensor]] = [[] for _ in self.layers]
        for classes, examples in self.by_classes.items():

            def step(_: object, x: Tensor, classes: Sequence[int] = classes) -> dict[str, Tensor]:
                result = model.forward_with_features(x, self.layers, classes)
                by_layer = enumerate(zip(*result.gradients, strict=True))
                gradients = {str(i): torch.stack(g, 1) for i, g in by_layer}
                return {"logits": result.logits, **result.features, **gradients}

            key = runner.key("gradients", names, classes)
            arrays = runner.map(examples, step, key, progress, "Taking gradients")
            runner.save_outputs(examples)
            try:
                for i, layer_blocks in enumerate(blocks):
                    layer_blocks.append(
                        torch.from_numpy(arrays[str(i)]).flatten(0, 1).to(model.device)
                    )
            except torch.OutOfMemoryError:
                raise InputError(
                    f"The target images' gradients do not fit on {model.device}. "
                    "Use later layers or fewer target_images."
                ) from None
        return blocks


def run_pack_pass(
    runner: InferenceRunner,
    layers: Sequence[Layer],
    gradients: TargetGradients,
    cavs: CavAccumulator,
    seed: int,
    progress: Progress,
) -> tuple[Floats32, list[Floats32]]:
    """Run the one pass over the packs' examples, which `cavs` lists and is given activations for.

    Return the products of activations and gradients, as (examples, layers, gradients), and each
    layer's sketch of the activations, as (examples, features).
    """
    model = differentiable(runner.model)
    sizes = [model.task.width, *(prod(layer.shape) for layer in layers)]
    signs = [each.to(model.device) for each in _random_signs(sizes, seed)[1:]]
    blocks: list[list[Tensor]] = []

    def prepare() -> None:
        blocks.extend(gradients.compute(runner, progress))

    def step(examples: Sequence[Example], x: Tensor) -> dict[str, Tensor]:
        results = [model.forward_with_features(part, layers) for part in x.split(model.batch_size)]
        activations = [
            torch.cat(parts) for parts in zip(*(r.activations for r in results), strict=True)
        ]
        arrays = {"logits": torch.cat([result.logits for result in results])}
        arrays |= {n: torch.cat([r.features[n] for r in results]) for n in results[0].features}
        pairs = zip(activations, blocks, strict=True)
        arrays["products"] = torch.stack(
            [torch.cat([row_products(g, a) for g in of_layer]).T for a, of_layer in pairs], 1
        )
        arrays |= {str(i): count_sketch(a, signs[i]) for i, a in enumerate(activations)}
        cavs.add(examples, activations)  # last, since nothing may fail after it
        return arrays

    products, sketches = np.empty((len(cavs.examples), 0, 0), np.float32), []
    if layers and cavs.examples:
        targets = [
            [example.sha256 for example in examples] for examples in gradients.by_classes.values()
        ]
        names = [layer.name for layer in layers]
        key = runner.key("products", names, targets, gradients.classes, seed)
        batches = ceil(EXAMPLES_PER_PRODUCT / model.batch_size)
        arrays = runner.map(
            cavs.examples, step, key, progress, "Running the model", batches, prepare
        )
        products, sketches = arrays["products"], [arrays[str(i)] for i in range(len(layers))]
    return products, sketches


def output_sketch(outputs: Outputs, seed: int) -> Floats32:
    """Return a count sketch of the logits, as (examples, features)."""
    [signs] = _random_signs([outputs.task.width], seed)

    def sketch(examples: Sequence[Example]) -> Floats32:
        return count_sketch(torch.from_numpy(outputs.store.get(examples)), signs).numpy()

    return by_chunk(sketch, outputs.examples, outputs.task.width)


def _random_signs(sizes: Sequence[int], seed: int) -> list[Tensor]:
    generator = torch.Generator().manual_seed(seed)
    return [torch.randint(2, (n,), generator=generator) * 2.0 - 1 for n in sizes]


def count_sketch(values: Tensor, signs: Tensor) -> Tensor:
    """Apply random signs to the features, and fold them into at most `SKETCH_SIZE`.

    The result preserves dot products in expectation.
    """
    signed = values * signs
    foldable = len(signs) - len(signs) % SKETCH_SIZE
    if not foldable:
        return signed
    folded = signed[:, :foldable].unflatten(1, (-1, SKETCH_SIZE)).sum(1)
    folded[:, : len(signs) - foldable] += signed[:, foldable:]
    return folded
