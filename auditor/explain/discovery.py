"""ACE (Ghorbani et al. 2019): segments are embedded and clustered, and the clusters are concepts.

Showing the model each segment alone costs some 25 passes an image, so only a few images get that.
A detector finds the concepts in all the others, from one pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import pandas as pd
import torch
from scipy.sparse.csgraph import connected_components
from skimage.color import rgb2lab
from sklearn.cluster import KMeans
from sklearn.metrics import balanced_accuracy_score, pairwise_distances, pairwise_distances_argmin
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from auditor.attribution.grids import Grid
from auditor.attribution.pictures import jpeg
from auditor.data.examples import Example
from auditor.explain import segments
from auditor.explain.bench import ExplainContext
from auditor.explain.inference import Bools
from auditor.explain.sample import Half, Sides
from auditor.record import MIN_TESTED
from auditor.stats.contrasts import Floats, Ints

CLUSTERS = 20
MIN_ACCURACY = 0.75
COLOUR = 0.015  # the weight of one CIELAB unit, beside embeddings of length 1
ALIKE = 0.3  # the distance, out of context, within which two clusters are one concept
# Every segment costs a forward pass, so larger inputs get fewer images.
PIXELS, FEWEST, MOST = 3e6, 60, 160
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
class Detector:
    """Gives a segment to the nearest cluster, by its colour and the activations under it."""

    scaler: StandardScaler
    centres: Floats
    concepts: Ints
    """Of each centre."""

    def __call__(self, in_place: np.ndarray, colours: np.ndarray) -> Ints:
        points = np.hstack([_unit(self.scaler, in_place), COLOUR * rgb2lab(colours)])
        return self.concepts[pairwise_distances_argmin(points, self.centres)]


@dataclass(frozen=True)
class Discovery:
    """The concepts that were kept, along the first axis of each array."""

    grid: Grid
    fit: Segmented
    held: Segmented
    detector: Detector
    kept: Ints
    """The detector's numbers for them."""
    members: Bools
    """(concepts, rows of `fit`)."""
    typical: list[Ints]
    """Rows of `fit`, each of another person."""
    regions: Tensor
    """(held-out images, concepts, height, width)."""
    amounts: Floats
    """(concepts, held-out images): the area of the segments that look like it out of context."""
    accuracy: Floats
    cavs: Floats
    """(concepts, channels): the concept's segments' mean, minus the other segments'."""

    def areas(self, picture: Tensor, maps: Tensor) -> Tensor:
        """The share of an image that each concept covers."""
        masks, colours = segments.segment(picture)
        used = masks.flatten(1).any(1)
        in_place = segments.averaged(maps, masks[used]).cpu().numpy()
        found = self.detector(in_place, colours[used].numpy())
        return segments.regions(masks[used], found, self.kept).float().mean((1, 2))


def discover(
    bench: ExplainContext, contrasts: Sequence[Sides], grid: Grid, size: Sequence[int]
) -> Discovery:
    count = int(np.clip(PIXELS / prod(size), FEWEST, MOST))
    fit = _segment(bench, _draw([sides.fit for sides in contrasts], count * 5 // 6), grid)
    held = _segment(bench, _draw([sides.held for sides in contrasts], count * 7 // 6), grid)

    # Embedded only alone, as ACE has it, segments cluster by their outline, and a deep layer then
    # finds few of those clusters again in a whole image.
    in_place, alone = StandardScaler().fit(fit.in_place), StandardScaler().fit(fit.alone)
    points, held_points = (
        np.c_[_unit(in_place, s.in_place), COLOUR * rgb2lab(s.colours), _unit(alone, s.alone)]
        for s in (fit, held)
    )
    channels, tried = fit.alone.shape[1], min(CLUSTERS, len(np.unique(points.round(3), axis=0)))
    means = KMeans(tried, n_init=4, random_state=bench.state("clusters")).fit(points)
    looks = means.cluster_centers_[:, channels:]
    # Or one thing in several settings would be several concepts, each too rare to test.
    concept = connected_components(pairwise_distances(looks) < ALIKE)[1]
    clusters, held_clusters = concept[means.labels_], concept[means.predict(held_points)]
    detector = Detector(in_place, means.cluster_centers_[:, :-channels], concept)
    detected = detector(held.in_place, held.colours)

    accuracy = {}
    for k in np.unique(concept):
        own = held_clusters == k
        people = min(len({*fit.image[clusters == k]}), len({*held.image[own]}))
        if people >= MIN_TESTED and not own.all():
            accuracy[k] = balanced_accuracy_score(own, detected == k)
    kept = np.array([k for k in accuracy if accuracy[k] >= MIN_ACCURACY], np.intp)

    members, labels = np.equal.outer(kept, clusters), np.full(held.used.shape, -1)
    labels[held.used] = held_clusters
    distance = means.transform(points).min(1)
    out_of_context = concept[pairwise_distances_argmin(held_points[:, channels:], looks)]
    areas = held.shapes.float().mean((1, 2)).numpy()
    amounts = [np.bincount(held.image, areas * (out_of_context == k)) for k in kept]
    cavs = [fit.in_place[own].mean(0) - fit.in_place[~own].mean(0) for own in members]
    return Discovery(
        grid=grid,
        fit=fit,
        held=held,
        detector=detector,
        kept=kept,
        members=members,
        typical=[_typical(np.flatnonzero(own), distance, fit.image) for own in members],
        regions=torch.stack(
            [segments.regions(*pair, kept) for pair in zip(held.masks, labels, strict=True)]
        ),
        amounts=np.reshape(amounts, (-1, len(held.places))),
        accuracy=np.array([accuracy[k] for k in kept]),
        cavs=np.reshape(cavs, (-1, channels)),
    )


def patches(bench: ExplainContext, fit: Segmented, rows: Ints, bare: bool) -> list[bytes]:
    """Each segment where it lies, with the rest of its image paled, or left out if `bare`."""
    pictures = []
    for place, mask in zip(fit.places[fit.image[rows]], fit.shapes[rows], strict=True):
        picture = bench.picture(bench.sample.examples[place])
        shown = segments.enlarged(mask[None], picture)
        rest = 0.85 if bare else 0.8 + 0.2 * picture.mean(0)
        pictures.append(jpeg(torch.where(shown, picture, rest)))
    return pictures


def _unit(scaler: StandardScaler, rows: np.ndarray) -> Floats:
    standard = (rows - scaler.mean_) / scaler.scale_
    return standard / np.linalg.norm(standard, axis=1, keepdims=True).clip(min=1e-12)


def _draw(halves: Sequence[Half], count: int) -> Ints:
    """One image a person, with the contrasts and their sides taking turns."""
    drawn = pd.concat([half.one_each(count).reset_index(drop=True) for half in halves])
    return drawn.sort_index(kind="stable").drop_duplicates("person").place.to_numpy()[:count]


def _typical(rows: Ints, distance: Floats, image: Ints) -> Ints:
    rows = rows[np.argsort(distance[rows], kind="stable")]
    first = np.sort(np.unique(image[rows], return_index=True)[1])
    return np.sort(rows[first[:TYPICAL]])  # in the order of the draw, which ranks nobody


def _segment(bench: ExplainContext, places: Ints, grid: Grid) -> Segmented:
    network, layer = bench.network, grid.layer

    def embed(x: Tensor, maps: Tensor) -> dict[str, Tensor]:
        masks, colours = segments.segment(network.modality.preview(x))
        large = segments.enlarged(masks, x)
        used = masks.flatten(1).any(1).nonzero()[:, 0]
        alone = maps.new_zeros(len(masks), len(maps))
        for part in used.split(network.batch_size):
            shown = torch.stack([segments.patch(x, mask) for mask in large[part]])
            alone[part] = grid(network.forward(shown, [layer]).activations[0]).mean((2, 3))
        return {
            "masks": masks.byte().to(x.device),
            "alone": alone,
            "in_place": segments.averaged(maps, masks),
            "colours": colours.to(x.device),
        }

    def step(_: Sequence[Example], x: Tensor) -> dict[str, Tensor]:
        reading = network.forward(x, [layer])
        each = [embed(*pair) for pair in zip(x, grid(reading.activations[0]), strict=True)]
        return {"logits": reading.logits} | {n: torch.stack([e[n] for e in each]) for n in each[0]}

    found = bench.sweep("Embedding segments", bench.sample.examples_at(places), step, layer.name)
    used = found["masks"].max((2, 3)) > 0
    rows = (found[name][used].astype(np.float64) for name in ("alone", "in_place", "colours"))
    return Segmented(places, torch.from_numpy(found["masks"] > 0), used, *rows)
