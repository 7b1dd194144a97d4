"""The one pass over the whole sample at the chosen layer. It keeps a few numbers an example."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import torch
from torch import Tensor

from auditor.attribution.grids import Grid
from auditor.concepts.passes import Floats32, count_sketch
from auditor.data.examples import Example
from auditor.explain.context import ExplainContext
from auditor.explain.discovery import Discovery
from auditor.explain.intervention import MIDWAY
from auditor.explain.layer_choice import LayerChoice, sketch_signs
from auditor.explain.partial_forward import PartialForward
from auditor.explain.splits import SplitContrast

MOST_RAW = 1024  # from a larger layer, this many activations are drawn at random


@dataclass(frozen=True)
class LayerFeatures:
    """What the pass keeps. Each array has a row for each of the sample's examples."""

    sketch: Floats32
    """A count sketch of the whole layer."""
    channels: Floats32
    """Each channel's mean over the image. For a layer with no layout, the sketch again."""
    raw: Floats32
    """Some of the activations themselves."""
    areas: Floats32
    """The share of the image that each discovered concept covers."""
    projected_logits: dict[SplitContrast, Tensor]
    """The logits with each contrast's direction projected out."""


def extract_features(
    context: ExplainContext,
    choice: LayerChoice,
    forward: PartialForward,
    grid: Grid | None,
    discovery: Discovery | None,
) -> LayerFeatures:
    """Run the pass. `grid` and `discovery` are None for a layer that has no layout."""
    layer, directions = choice.layer, list(choice.directions.values())
    signs = sketch_signs(context, layer)
    raw_columns = torch.from_numpy(context.rng("raw").permutation(prod(layer.shape))[:MOST_RAW])

    def step(_: Sequence[Example], x: Tensor) -> dict[str, Tensor]:
        result = context.model.forward(x, [layer])
        [activations] = result.activations
        sketch = count_sketch(activations, signs)
        projected = forward(x, torch.stack([d.move_to(activations, MIDWAY) for d in directions]))
        areas = x.new_zeros(len(x), 0)
        if discovery and len(discovery.kept):
            pairs = zip(context.model.modality.preview(x), discovery.grid(activations), strict=True)
            areas = torch.stack([discovery.areas(*pair) for pair in pairs]).to(x.device)
        return {
            "logits": result.logits,
            "sketch": sketch,
            "channels": grid(activations).mean((2, 3)) if grid else sketch,
            "raw": activations[:, raw_columns.to(activations.device)],
            "areas": areas,
            "projected": projected.transpose(0, 1).contiguous(),
        }

    dependencies: list[object] = [layer.name]
    if discovery:
        detector = discovery.detector
        dependencies += [detector.centres, detector.scaler.mean_, discovery.kept]
    dependencies += [vector for d in directions for vector in (d.cav, d.origin)]
    arrays = context.map("Reading concepts", context.sample.examples, step, *dependencies)
    projected_logits = torch.from_numpy(arrays["projected"]).unbind(1)
    return LayerFeatures(
        sketch=arrays["sketch"],
        channels=arrays["channels"],
        raw=arrays["raw"],
        areas=arrays["areas"],
        projected_logits=dict(zip(choice.directions, projected_logits, strict=True)),
    )
