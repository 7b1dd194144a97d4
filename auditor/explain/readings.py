"""The one pass over the whole sample at the chosen layer. It keeps a few numbers an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import torch
from torch import Tensor

from auditor.attribution.grids import Grid
from auditor.concepts.passes import Singles, count_sketch
from auditor.data.examples import Example
from auditor.explain import depth
from auditor.explain.bench import ExplainContext
from auditor.explain.discovery import Discovery
from auditor.explain.intervention import MIDWAY
from auditor.explain.sample import Sides
from auditor.explain.tail import Tail

RAW = 1024  # activations, drawn at random from a larger layer


@dataclass(frozen=True)
class Readings:
    """Each array has a row for each of the sample's views."""

    sketch: Singles
    channels: Singles
    """Each channel's mean over the image. For a layer with no layout, the sketch again."""
    raw: Singles
    areas: Singles
    """The share of the image that each discovered concept covers."""
    projected: dict[Sides, Tensor]
    """The logits with that contrast's direction projected out."""


def read(
    bench: ExplainContext,
    survey: depth.Survey,
    tail: Tail,
    grid: Grid | None,
    found: Discovery | None,
) -> Readings:
    layer, directions = survey.layer, list(survey.directions.values())
    signs = depth.signs(bench, layer)
    raw = torch.from_numpy(bench.rng("raw").permutation(prod(layer.shape))[:RAW])

    def step(_: Sequence[Example], x: Tensor) -> dict[str, Tensor]:
        reading = bench.network.forward(x, [layer])
        [activations] = reading.activations
        sketch = count_sketch(activations, signs)
        projected = tail(x, torch.stack([d.placed(activations, MIDWAY) for d in directions]))
        areas = x.new_zeros(len(x), 0)
        if found and len(found.kept):
            pairs = zip(bench.network.modality.preview(x), found.grid(activations), strict=True)
            areas = torch.stack([found.areas(*pair) for pair in pairs]).to(x.device)
        return {
            "logits": reading.logits,
            "sketch": sketch,
            "channels": grid(activations).mean((2, 3)) if grid else sketch,
            "raw": activations[:, raw.to(activations.device)],
            "areas": areas,
            "projected": projected.transpose(0, 1).contiguous(),
        }

    vectors = (vector for d in directions for vector in (d.cav, d.origin))
    detector = (found.detector.centres, found.detector.scaler.mean_, found.kept) if found else ()
    inputs = (layer.name, *detector, *vectors)
    arrays = bench.sweep("Reading concepts", bench.sample.examples, step, *inputs)
    logits = torch.from_numpy(arrays["projected"]).unbind(1)
    return Readings(
        sketch=arrays["sketch"],
        channels=arrays["channels"],
        raw=arrays["raw"],
        areas=arrays["areas"],
        projected=dict(zip(survey.directions, logits, strict=True)),
    )
