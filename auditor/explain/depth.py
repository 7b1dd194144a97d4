"""Which layer holds the concept: the CAV's separation by depth, which picks the layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from torch import Tensor

from auditor.concepts.cavs import Cavs
from auditor.concepts.passes import count_sketch
from auditor.data.examples import Example
from auditor.explain.bench import ExplainContext
from auditor.explain.record import Depth
from auditor.explain.sample import Sides
from auditor.models import layers
from auditor.models.layers import Layer
from auditor.models.torch_model import DifferentiableModel, NoGradientError
from auditor.stats.separation import SEPARATION_ALPHA, separation

MOST_LAYERS = 5  # besides the audit's
NEAR_BEST = 0.03  # in AUC


@dataclass(frozen=True)
class Direction:
    """A contrast's CAV at the chosen layer. It stays out of the record: it is a classifier."""

    cav: Tensor
    origin: Tensor
    """The other side's mean activation."""

    def position(self, activations: Tensor) -> Tensor:
        """0 at the other side's mean, and 1 at the group's."""
        return (activations - self.origin) @ self.cav / (self.cav @ self.cav).clamp(min=1e-30)

    def placed(self, activations: Tensor, position: float) -> Tensor:
        """The same activations, but all at one position along the CAV."""
        return activations + (position - self.position(activations))[:, None] * self.cav


@dataclass(frozen=True)
class Survey:
    names: list[str]
    layer: Layer
    """The one chosen."""
    directions: dict[Sides, Direction]
    results: list[Depth]


def candidates(network: DifferentiableModel, also: Sequence[str]) -> list[Layer]:
    """A few stages from the first to the last, and the layers named in `also`."""
    hidden = [v for v in layers.stages(network.layers) if v.end < 1 or len(v.shape) > 1]
    maps = [v for v in hidden if sum(size > 1 for size in v.shape) > 1] or hidden
    # Of the stages at one depth: a block before the norm that follows it, and else the last.
    ranked = sorted(maps, key=lambda v: any(v.module.children()) and v.end > v.start)
    stages = sorted({v.end: v for v in ranked}.items())
    picks = np.linspace(0, len(stages) - 1, min(len(stages), MOST_LAYERS)).round().astype(int)
    names = {stages[i][1].name for i in picks} | {*also}
    try:
        return network.choose_layers(sorted(names))
    except NoGradientError as error:
        return network.choose_layers(sorted(names - {*error.layers}))


def signs(bench: ExplainContext, layer: Layer) -> Tensor:
    """For the layer's sketch."""
    drawn = bench.rng("sketch").integers(2, size=prod(layer.shape)) * 2.0 - 1
    return torch.from_numpy(drawn).float().to(bench.network.device)


def survey(
    bench: ExplainContext, contrasts: Sequence[Sides], at: Sequence[Layer], wanted: str | None
) -> Survey:
    """Only the fitting half takes part, so that the choice of layer cannot flatter a later test."""
    places = np.unique(np.concatenate([sides.fit.places for sides in contrasts]))
    examples, weights = bench.sample.examples_at(places), np.zeros((len(contrasts), 2, len(places)))
    for i, sides in enumerate(contrasts):
        own = sides.fit.contrast.image_weights()
        weights[i][:, np.searchsorted(places, sides.fit.places)] = own, -own.clip(max=0)
    cavs = Cavs(bench.runner, at, examples, weights.reshape(-1, len(places)))
    folds = [signs(bench, layer) for layer in at]

    def step(run: Sequence[Example], x: Tensor) -> dict[str, Tensor]:
        reading = bench.network.forward(x, at)
        result = {str(i): count_sketch(a, folds[i]) for i, a in enumerate(reading.activations)}
        cavs.add(run, reading.activations)  # last, since nothing may fail after it
        return result | {"logits": reading.logits}

    names = [layer.name for layer in at]
    sketches, results = bench.sweep("Comparing layers", examples, step, names), []
    for sides in contrasts:
        contrast, rows = sides.fit.contrast, np.searchsorted(places, sides.fit.places)
        units = (contrast.design.units(sketches[str(i)], rows) for i in range(len(at)))
        found = [separation(contrast, each, bench.rng("depth")) for each in units]
        separable = min(each.p for each in found) <= SEPARATION_ALPHA / len(at)
        results.append(Depth(**sides.names, auc=[each.auc for each in found], separable=separable))
    chosen = names.index(wanted) if wanted else best([result.auc for result in results])
    sums = cavs.finish(bench.progress)[chosen].unflatten(0, (-1, 2))
    directions = {sides: Direction(*pair) for sides, pair in zip(contrasts, sums, strict=True)}
    return Survey(names, at[chosen], directions, results)


def best(aucs: Sequence[Sequence[float]]) -> int:
    """The deepest layer that is about as good as any, since early ones understate an effect."""
    means = np.mean(aucs, 0)
    return int(np.flatnonzero(means >= means.max() - NEAR_BEST)[-1])
