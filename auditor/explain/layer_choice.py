"""Which layer tells the groups apart? The layer is chosen by how well its CAVs separate them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from torch import Tensor

from auditor.concepts.cavs import CavAccumulator
from auditor.concepts.passes import count_sketch
from auditor.data.examples import Example
from auditor.explain.context import ExplainContext
from auditor.explain.record import LayerSeparation
from auditor.explain.splits import SplitContrast, all_indices
from auditor.models.layers import Layer, feature_maps, stages
from auditor.models.torch_model import DifferentiableModel, NoGradientError
from auditor.stats.contrasts import Floats, Ints
from auditor.stats.separation import SEPARATION_ALPHA, separation

MOST_LAYERS = 5  # besides the audit's
NEAR_BEST = 0.03  # in AUC


@dataclass(frozen=True)
class Direction:
    """A contrast's CAV at the chosen layer. It could classify people, so it is never recorded."""

    cav: Tensor
    origin: Tensor
    """The other side's mean activation."""

    def position(self, activations: Tensor) -> Tensor:
        """Return positions along the CAV, from 0 at the other side's mean to 1 at the group's."""
        return (activations - self.origin) @ self.cav / (self.cav @ self.cav).clamp(min=1e-30)

    def move_to(self, activations: Tensor, position: float) -> Tensor:
        """Move each row of activations along the CAV, to the same position."""
        return activations + (position - self.position(activations))[:, None] * self.cav


@dataclass(frozen=True)
class LayerChoice:
    """The layer that the other methods work at, and each contrast's direction there."""

    candidates: list[str]
    layer: Layer
    directions: dict[SplitContrast, Direction]
    separations: list[LayerSeparation]


def candidate_layers(model: DifferentiableModel, required: Sequence[str]) -> list[Layer]:
    """Return a few stages of the model, and the layers named in `required`.

    An audit's default layers cover only the later half of the model. These run from the first
    stage to the last, to show where the concept appears.
    """
    spatial = feature_maps(stages(model.layers))
    # Of the stages that end at one depth, a block wins over the norm after it, or else the last.
    at_depth = {layer.end: layer for layer in sorted(spatial, key=_is_block)}
    depths = sorted(at_depth)
    picks = np.linspace(0, len(depths) - 1, min(len(depths), MOST_LAYERS)).round().astype(int)
    names = {at_depth[depths[i]].name for i in picks} | set(required)
    try:
        return model.choose_layers(sorted(names))
    except NoGradientError as error:
        return model.choose_layers(sorted(names - set(error.layers)))


def _is_block(layer: Layer) -> bool:
    return any(layer.module.children()) and layer.end > layer.start


def sketch_signs(context: ExplainContext, layer: Layer) -> Tensor:
    """Draw the random signs for a count sketch of the layer's activations."""
    signs = context.rng("sketch").integers(2, size=prod(layer.shape)) * 2.0 - 1
    return torch.from_numpy(signs).float().to(context.model.device)


def choose_layer(
    context: ExplainContext,
    contrasts: Sequence[SplitContrast],
    layers: Sequence[Layer],
    requested: str | None,
) -> LayerChoice:
    """Compare the layers, and choose the one that the user requested, or else the best.

    Only the fitting split takes part, so that the choice cannot flatter a later test.
    """
    indices = all_indices(sides.fit for sides in contrasts)
    examples, names = context.sample.examples_at(indices), [layer.name for layer in layers]
    cavs = CavAccumulator(context.runner, layers, examples, _direction_weights(contrasts, indices))
    signs = [sketch_signs(context, layer) for layer in layers]

    def step(batch: Sequence[Example], x: Tensor) -> dict[str, Tensor]:
        result = context.model.forward(x, layers)
        sketches = {str(i): count_sketch(a, signs[i]) for i, a in enumerate(result.activations)}
        cavs.add(batch, result.activations)  # last, since nothing may fail after it
        return sketches | {"logits": result.logits}

    arrays = context.map("Comparing layers", examples, step, names)
    sketches = [arrays[str(i)] for i in range(len(layers))]
    separations = [_separation(context, sides, sketches, indices) for sides in contrasts]
    chosen = names.index(requested) if requested else best_layer([s.auc for s in separations])
    vectors = cavs.finish(context.progress)[chosen].unflatten(0, (-1, 2))
    directions = {sides: Direction(*pair) for sides, pair in zip(contrasts, vectors, strict=True)}
    return LayerChoice(names, layers[chosen], directions, separations)


def best_layer(aucs: Sequence[Sequence[float]]) -> int:
    """Return the deepest layer that is about as good as any, since early ones understate effects.

    `aucs` is (contrasts, layers).
    """
    means = np.mean(aucs, 0)
    return int(np.flatnonzero(means >= means.max() - NEAR_BEST)[-1])


def _direction_weights(contrasts: Sequence[SplitContrast], indices: Ints) -> Floats:
    """Return two rows of weights on the examples for each contrast: its CAV's and its origin's."""
    weights = np.zeros((len(contrasts), 2, len(indices)))
    for i, sides in enumerate(contrasts):
        signed = sides.fit.contrast.example_weights()
        weights[i][:, np.searchsorted(indices, sides.fit.indices)] = signed, -signed.clip(max=0)
    return weights.reshape(-1, len(indices))


def _separation(
    context: ExplainContext, sides: SplitContrast, sketches: Sequence[np.ndarray], indices: Ints
) -> LayerSeparation:
    """Measure one contrast at every layer. Each sketch has a row for each of `indices`."""
    contrast, rows = sides.fit.contrast, np.searchsorted(indices, sides.fit.indices)
    by_layer = [
        separation(contrast, contrast.design.unit_means(sketch, rows), context.rng("depth"))
        for sketch in sketches
    ]
    return LayerSeparation(
        **sides.names,
        auc=[result.auc for result in by_layer],
        separable=min(result.p for result in by_layer) <= SEPARATION_ALPHA / len(sketches),
    )
