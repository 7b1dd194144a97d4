"""The annex's samples: drawn by a seeded rule, so that nobody can pick the telling ones."""

import io
from collections.abc import Sequence
from itertools import chain, islice, zip_longest

import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from auditor.attribution import maps
from auditor.data.packs import Pack, draw_order
from auditor.models.batches import load, views_of
from auditor.models.layers import Layer
from auditor.models.network import Network
from auditor.progress import Progress
from auditor.record import Finding
from auditor.record.annex import Map, Sample

RED, BLUE = torch.tensor([0.84, 0.19, 0.15]), torch.tensor([0.13, 0.4, 0.67])


def draw_samples(
    network: Network,
    layers: list[Layer],
    packs: Sequence[Pack],
    findings: Sequence[Finding],
    count: int,
    seed: int,
    progress: Progress,
) -> list[Sample]:
    """The packs take turns, and so do the groups of each, for the class of its largest effect."""
    queues = []
    for pack in packs:
        own = (finding for finding in findings if finding.attribute == pack.name)
        lead = max(own, key=lambda f: (f.verdict == "flagged", abs(f.effect or 0)))
        rows = pack.used.assign(rank=draw_order(pack.used.identity, seed, "sample"))
        rows = rows.sort_values("rank").assign(pack=pack.name, target=lead.target)
        rows = rows.assign(turn=rows.groupby("group").cumcount()).sort_values(["turn", "group"])
        queues.append([rows.iloc[[i]] for i in range(min(count, len(rows)))])
    turns = (row for row in chain(*zip_longest(*queues)) if row is not None)
    chosen = list(islice(turns, count))
    if not chosen:
        return []
    advance = progress.stage("Drawing attribution maps", len(chosen))
    samples = []
    for row in chosen:
        samples.append(_sample(network, layers, row))
        advance(1)
    return sorted(samples, key=lambda sample: (sample.attribute, sample.group))


def _sample(network: Network, layers: list[Layer], row: pd.DataFrame) -> Sample:
    [x], about = load(network, views_of(row)), row.iloc[0]
    target = network.head.classes.index(about.target)
    picture = network.preprocess.picture(x).expand(3, -1, -1)
    prediction = float(network.head.predictions(network.logits(x[None]))[0, target])
    methods = {
        "Grad-CAM": lambda: maps.grad_cam(network, x, target, layers),
        "Integrated Gradients": lambda: maps.integrated_gradients(network, x, target),
    }
    drawn = []
    for name, method in methods.items():
        try:
            drawn.append(_overlay(name, method(), picture))
        except RuntimeError as error:  # an illustration must not cost the audit
            drawn.append(Map(name, None, f"Could not run: {error!s:.120}"))
    return Sample(about.pack, about.group, about.target, prediction, _jpeg(picture), drawn)


def _overlay(method: str, values: Tensor | None, picture: Tensor) -> Map:
    if values is None:
        return Map(method, None, "No audited layer has a grid with a gradient.")
    if not values.isfinite().all() or not values.any():
        return Map(method, None, "The map is empty." if not values.any() else "The map is NaN.")
    strength = (values.abs() / values.abs()[values != 0].quantile(0.99)).clamp(max=1) * 0.85
    colour = torch.where(values > 0, RED.view(3, 1, 1), BLUE.view(3, 1, 1))
    pale = picture.mean(0) * 0.6 + 0.4
    return Map(method, _jpeg(pale * (1 - strength) + colour * strength))


def _jpeg(picture: Tensor) -> bytes:
    pixels = (picture * 255).round().byte().permute(1, 2, 0).numpy()
    image = Image.fromarray(pixels)
    scale = 320 / max(image.size)
    buffer = io.BytesIO()
    image.resize((round(image.width * scale), round(image.height * scale))).save(
        buffer, "JPEG", quality=88
    )
    return buffer.getvalue()
