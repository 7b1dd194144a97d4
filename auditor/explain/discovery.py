"""ACE (Ghorbani et al. 2019): segments are embedded and clustered, and the clusters are concepts.

As in ACDTE, each gets a linear detector, which reads the concept off any image in one pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import pandas as pd
import torch
from sklearn.cluster import KMeans
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import StandardScaler, normalize
from torch import Tensor
from torch.nn import functional

from auditor.attribution.grids import Grid
from auditor.attribution.pictures import jpeg
from auditor.explain import segments
from auditor.explain.bench import Bench
from auditor.explain.inference import Bools
from auditor.explain.sample import Half, Sides
from auditor.models.batches import View
from auditor.record import MIN_TESTED
from auditor.tcav.contrasts import Floats, Ints

CLUSTERS = 20
MIN_ACCURACY = 0.75
# Every segment costs a forward pass, so larger inputs get fewer images.
PIXELS, FEWEST, MOST = 3e6, 60, 160
FINEST = 14  # cells a side, at which a detector looks
TYPICAL = 8  # patches shown


@dataclass(frozen=True)
class Segmented:
    """Some images, one a person, with a row for each of their segments."""

    places: Ints
    masks: Tensor
    """(images, segments, height, width), with the unused ones empty."""
    used: Bools
    """(images, segments)."""
    alone: Floats
    """(rows, channels): the segment's embedding when it fills the input."""
    in_place: Floats
    """(rows, channels): the whole image's activations, averaged over the segment."""
    colours: Floats

    @property
    def image(self) -> Ints:
        return np.nonzero(self.used)[0]

    @property
    def shapes(self) -> Tensor:
        return self.masks[torch.from_numpy(self.used)]


@dataclass(frozen=True)
class Discovery:
    """The concepts that were kept, along the first axis of each array."""

    grid: Grid
    fit: Segmented
    held: Segmented
    members: Bools
    """(concepts, rows of `fit`)."""
    typical: list[Ints]
    """Rows of `fit`, each of another person."""
    regions: Tensor
    """(held-out images, concepts, height, width)."""
    accuracy: Floats
    detectors: Tensor
    """(concepts, channels)."""
    cavs: Floats
    """(concepts, channels): the concept's segments' mean, minus the other segments'."""
    tried: int

    def detect(self, activations: Tensor) -> Tensor:
        """(images, concepts): each detector's strongest response anywhere in the image."""
        maps = self.grid(activations)
        maps = functional.adaptive_avg_pool2d(maps, [min(n, FINEST) for n in maps.shape[2:]])  # type: ignore[arg-type]
        return (self.detectors.to(maps.device) @ maps.flatten(2)).amax(2)


def discover(
    bench: Bench, contrasts: Sequence[Sides], grid: Grid, size: Sequence[int]
) -> Discovery:
    count = int(np.clip(PIXELS / prod(size), FEWEST, MOST))
    fit = _segment(bench, _draw([sides.fit for sides in contrasts], count * 5 // 6), grid)
    held = _segment(bench, _draw([sides.held for sides in contrasts], count * 7 // 6), grid)

    scaler = StandardScaler().fit(fit.alone)
    points, held_points = (normalize(scaler.transform(each.alone)) for each in (fit, held))
    tried = min(CLUSTERS, len(np.unique(points.round(4), axis=0)))
    means = KMeans(tried, n_init=4, random_state=bench.state("clusters")).fit(points)
    clusters, held_clusters = means.labels_, means.predict(held_points)

    scaler = StandardScaler().fit(fit.in_place)
    inputs, held_inputs = scaler.transform(fit.in_place), scaler.transform(held.in_place)
    kept, accuracy, detectors = [], [], []
    for k in range(tried if tried > 1 else 0):
        own, held_own = clusters == k, held_clusters == k
        if min(len({*fit.image[own]}), len({*held.image[held_own]})) < MIN_TESTED or held_own.all():
            continue
        detector = RidgeClassifier(alpha=0.1 * len(inputs), class_weight="balanced")
        predicted = detector.fit(inputs, own).predict(held_inputs)
        if (score := balanced_accuracy_score(held_own, predicted)) >= MIN_ACCURACY:
            kept.append(k)
            accuracy.append(score)
            detectors.append(detector.coef_.ravel() / scaler.scale_)

    members, channels = np.equal.outer(kept, clusters), inputs.shape[1]
    distance = means.transform(points)[np.arange(len(points)), clusters]
    labels = np.full(held.used.shape, -1)
    labels[held.used] = held_clusters
    regions = [
        segments.regions(*pair, np.array(kept)) for pair in zip(held.masks, labels, strict=True)
    ]
    cavs = [fit.in_place[own].mean(0) - fit.in_place[~own].mean(0) for own in members]
    return Discovery(
        grid=grid,
        fit=fit,
        held=held,
        members=members,
        typical=[_typical(np.flatnonzero(own), distance, fit.image) for own in members],
        regions=torch.stack(regions),
        accuracy=np.array(accuracy),
        detectors=torch.from_numpy(np.reshape(detectors, (-1, channels))).float(),
        cavs=np.reshape(cavs, (-1, channels)),
        tried=tried,
    )


def patches(bench: Bench, fit: Segmented, rows: Ints) -> list[bytes]:
    """Each segment where it lies, with the rest of its image paled."""
    pictures = []
    for place, mask in zip(fit.places[fit.image[rows]], fit.shapes[rows], strict=True):
        picture = bench.picture(bench.sample.views[place])
        shown = segments.enlarged(mask[None], picture)
        pictures.append(jpeg(torch.where(shown, picture, 0.8 + 0.2 * picture.mean(0))))
    return pictures


def _draw(halves: Sequence[Half], count: int) -> Ints:
    """One image a person, with the contrasts and their sides taking turns."""
    drawn = pd.concat([half.one_each(count).reset_index(drop=True) for half in halves])
    return drawn.sort_index(kind="stable").drop_duplicates("person").place.to_numpy()[:count]


def _typical(rows: Ints, distance: Floats, image: Ints) -> Ints:
    rows = rows[np.argsort(distance[rows], kind="stable")]
    first = np.sort(np.unique(image[rows], return_index=True)[1])
    return np.sort(rows[first[:TYPICAL]])  # in the order of the draw, which ranks nobody


def _segment(bench: Bench, places: Ints, grid: Grid) -> Segmented:
    network, layer = bench.network, grid.layer

    def embed(x: Tensor, maps: Tensor) -> dict[str, Tensor]:
        picture = network.preprocess.picture(x)
        masks = segments.segment(picture)
        large = segments.enlarged(masks, x)
        used = masks.flatten(1).any(1).nonzero()[:, 0]
        alone = maps.new_zeros(len(masks), len(maps))
        for part in used.split(network.batch_size):
            shown = torch.stack([segments.patch(x, mask) for mask in large[part]])
            alone[part] = grid(network.read(shown, [layer]).activations[0]).mean((2, 3))
        return {
            "masks": masks.byte().to(x.device),
            "alone": alone,
            "in_place": _averaged(maps, large),
            "colours": _averaged(picture.expand(3, -1, -1), large),
        }

    def step(_: Sequence[View], x: Tensor) -> dict[str, Tensor]:
        reading = network.read(x, [layer])
        each = [embed(*pair) for pair in zip(x, grid(reading.activations[0]), strict=True)]
        return {"logits": reading.logits} | {n: torch.stack([e[n] for e in each]) for n in each[0]}

    found = bench.sweep("Embedding segments", bench.sample.views_at(places), step, layer.name)
    used = found["masks"].any((2, 3))
    rows = (found[name][used].astype(np.float64) for name in ("alone", "in_place", "colours"))
    return Segmented(places, torch.from_numpy(found["masks"] > 0), used, *rows)


def _averaged(maps: Tensor, masks: Tensor) -> Tensor:
    """(masks, channels), from (channels, rows, columns) at any resolution."""
    weights = functional.adaptive_avg_pool2d(masks.float(), (maps.shape[1], maps.shape[2]))
    return functional.normalize(weights.flatten(1), p=1) @ maps.flatten(1).T
