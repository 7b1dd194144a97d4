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
from auditor.explain.context import ExplainContext
from auditor.explain.splits import Split, SplitContrast
from auditor.record import MIN_TESTED
from auditor.stats.contrasts import Floats, Ints
from auditor.surrogates.inference import Bools

MOST_CLUSTERS = 20
MIN_ACCURACY = 0.75  # the balanced accuracy that a concept's detector needs
COLOUR_WEIGHT = 0.015  # the weight of one CIELAB unit, beside embeddings of length 1
MERGE_DISTANCE = 0.3  # clusters that are nearer than this out of context are one concept
# Every segment costs a forward pass, so larger inputs get fewer images.
PIXEL_BUDGET, FEWEST_IMAGES, MOST_IMAGES = 3e6, 60, 160
PATCHES_SHOWN = 8


@dataclass(frozen=True)
class SegmentedImages:
    """Some images, one a person. `alone`, `in_context` and `colours` have a row per segment."""

    indices: Ints
    """Each image's position in the sample's examples."""
    masks: Tensor
    """Shaped (images, slots, height, width). An image's unused slots are empty."""
    used: Bools
    """Which slots hold a segment, as (images, slots)."""
    alone: Floats
    """The layer's channel means when the segment fills the input."""
    in_context: Floats
    """The whole image's activations, averaged over the segment."""
    colours: Floats

    @property
    def segment_images(self) -> Ints:
        """The image that each segment belongs to."""
        return np.nonzero(self.used)[0]

    @property
    def segment_masks(self) -> Tensor:
        return self.masks[torch.from_numpy(self.used)]


@dataclass(frozen=True)
class Detector:
    """Gives a segment the nearest cluster's concept, by its colour and the activations under it."""

    scaler: StandardScaler
    centres: Floats
    concepts: Ints
    """The concept of each centre."""

    def __call__(self, in_context: np.ndarray, colours: np.ndarray) -> Ints:
        points = np.hstack([_normalise(self.scaler, in_context), COLOUR_WEIGHT * rgb2lab(colours)])
        return self.concepts[pairwise_distances_argmin(points, self.centres)]


@dataclass(frozen=True)
class Discovery:
    """The discovered concepts that were kept, and the images that they were found in."""

    grid: Grid
    fit: SegmentedImages
    held: SegmentedImages
    detector: Detector
    kept: Ints
    """The detector's numbers for the concepts."""
    membership: Bools
    """Which segments of `fit` belong to each concept, as (concepts, segments)."""
    typical: list[Ints]
    """For each concept, its most typical segments of `fit`, each of a different person."""
    regions: Tensor
    """The concepts' pixels, as (held-out images, concepts, height, width)."""
    areas_out_of_context: Floats
    """The area of the segments that look like each concept alone, as (concepts, held images)."""
    accuracy: Floats
    cavs: Floats
    """The mean of each concept's segments minus that of the others, as (concepts, channels)."""

    def areas(self, picture: Tensor, maps: Tensor) -> Tensor:
        """Return the share of an image that each concept covers. `maps` are its activations."""
        masks, colours = segments.segment(picture)
        used = masks.flatten(1).any(1)
        in_context = segments.masked_means(maps, masks[used]).cpu().numpy()
        concepts = self.detector(in_context, colours[used].numpy())
        return segments.concept_regions(masks[used], concepts, self.kept).float().mean((1, 2))


@dataclass(frozen=True)
class Clustering:
    """The result of clustering the segments. Each array has an element for each segment."""

    detector: Detector
    fit_concepts: Ints
    fit_distances: Floats
    """The distance to the nearest cluster's centre."""
    held_concepts: Ints
    held_concepts_out_of_context: Ints
    """The concept that a held-out segment looks like by its colour and its embedding alone."""


def discover(
    context: ExplainContext, contrasts: Sequence[SplitContrast], grid: Grid, size: Sequence[int]
) -> Discovery:
    """Find concepts in the fitting split, and keep those that are detected in the held-out one."""
    count = int(np.clip(PIXEL_BUDGET / prod(size), FEWEST_IMAGES, MOST_IMAGES))
    fit = _segment(context, _draw([sides.fit for sides in contrasts], count * 5 // 6), grid)
    held = _segment(context, _draw([sides.held for sides in contrasts], count * 7 // 6), grid)
    clustering = _cluster(fit, held, context.sklearn_seed("clusters"))
    accuracy = _detector_accuracy(clustering, fit, held)
    kept = np.array([k for k in accuracy if accuracy[k] >= MIN_ACCURACY], np.intp)

    membership = np.equal.outer(kept, clustering.fit_concepts)
    cavs = [fit.in_context[rows].mean(0) - fit.in_context[~rows].mean(0) for rows in membership]
    slot_concepts = np.full(held.used.shape, -1)
    slot_concepts[held.used] = clustering.held_concepts
    regions = [
        segments.concept_regions(masks, concepts, kept)
        for masks, concepts in zip(held.masks, slot_concepts, strict=True)
    ]
    segment_areas = held.segment_masks.float().mean((1, 2)).numpy()
    areas = [
        np.bincount(held.segment_images, np.where(rows, segment_areas, 0))
        for rows in np.equal.outer(kept, clustering.held_concepts_out_of_context)
    ]
    return Discovery(
        grid=grid,
        fit=fit,
        held=held,
        detector=clustering.detector,
        kept=kept,
        membership=membership,
        typical=[
            _most_typical(np.flatnonzero(rows), clustering.fit_distances, fit.segment_images)
            for rows in membership
        ],
        regions=torch.stack(regions),
        areas_out_of_context=np.reshape(areas, (-1, len(held.indices))),
        accuracy=np.array([accuracy[k] for k in kept]),
        cavs=np.reshape(cavs, (-1, fit.alone.shape[1])),
    )


def patch_jpegs(
    context: ExplainContext, images: SegmentedImages, rows: Ints, hide_rest: bool
) -> list[bytes]:
    """Picture each of these segments where it lies, with the rest of its image paled or hidden."""
    jpegs, indices = [], images.indices[images.segment_images[rows]]
    for index, mask in zip(indices, images.segment_masks[rows], strict=True):
        picture = context.picture(context.sample.examples[index])
        shown = segments.enlarge(mask[None], picture)
        rest = 0.85 if hide_rest else 0.8 + 0.2 * picture.mean(0)
        jpegs.append(jpeg(torch.where(shown, picture, rest)))
    return jpegs


def _cluster(fit: SegmentedImages, held: SegmentedImages, seed: int) -> Clustering:
    """Cluster the fitting segments by their embedding in context, their colour, and alone.

    Embedded only alone, as ACE has it, segments cluster by their outline, and a deep layer then
    finds few of those clusters again in a whole image.
    """
    context_scaler = StandardScaler().fit(fit.in_context)
    alone_scaler = StandardScaler().fit(fit.alone)

    def embed(images: SegmentedImages) -> Floats:
        return np.c_[
            _normalise(context_scaler, images.in_context),
            COLOUR_WEIGHT * rgb2lab(images.colours),
            _normalise(alone_scaler, images.alone),
        ]

    fit_points, held_points, channels = embed(fit), embed(held), fit.alone.shape[1]
    clusters = min(MOST_CLUSTERS, len(np.unique(fit_points.round(3), axis=0)))
    k_means = KMeans(clusters, n_init=4, random_state=seed).fit(fit_points)
    out_of_context = k_means.cluster_centers_[:, channels:]
    # Unless clusters that look alike were merged, one thing in several settings would be several
    # concepts, each too rare to test.
    concept_of = connected_components(pairwise_distances(out_of_context) < MERGE_DISTANCE)[1]
    nearest_out_of_context = pairwise_distances_argmin(held_points[:, channels:], out_of_context)
    return Clustering(
        detector=Detector(context_scaler, k_means.cluster_centers_[:, :-channels], concept_of),
        fit_concepts=concept_of[k_means.labels_],
        fit_distances=k_means.transform(fit_points).min(1),
        held_concepts=concept_of[k_means.predict(held_points)],
        held_concepts_out_of_context=concept_of[nearest_out_of_context],
    )


def _detector_accuracy(
    clustering: Clustering, fit: SegmentedImages, held: SegmentedImages
) -> dict[int, float]:
    """Return the held-out accuracy for each concept that enough people in both splits have."""
    detected, accuracy = clustering.detector(held.in_context, held.colours), {}
    for k in np.unique(clustering.detector.concepts):
        in_fit, in_held = clustering.fit_concepts == k, clustering.held_concepts == k
        people = min(len(set(fit.segment_images[in_fit])), len(set(held.segment_images[in_held])))
        if people >= MIN_TESTED and not in_held.all():
            accuracy[k] = balanced_accuracy_score(in_held, detected == k)
    return accuracy


def _normalise(scaler: StandardScaler, rows: np.ndarray) -> Floats:
    """Standardise each column, and then scale each row to length 1."""
    standard = (rows - scaler.mean_) / scaler.scale_
    return standard / np.linalg.norm(standard, axis=1, keepdims=True).clip(min=1e-12)


def _draw(splits: Sequence[Split], count: int) -> Ints:
    """Draw one example for each of `count` people. The contrasts and their sides take turns."""
    drawn = pd.concat([split.one_per_person(count).reset_index(drop=True) for split in splits])
    return drawn.sort_index(kind="stable").drop_duplicates("person").example.to_numpy()[:count]


def _most_typical(rows: Ints, distances: Floats, segment_images: Ints) -> Ints:
    """Return those of these segments that are nearest to their centres, at most one an image."""
    rows = rows[np.argsort(distances[rows], kind="stable")]
    first_of_image = np.sort(np.unique(segment_images[rows], return_index=True)[1])
    # They go back into the order of the draw, which ranks nobody.
    return np.sort(rows[first_of_image[:PATCHES_SHOWN]])


def _segment(context: ExplainContext, indices: Ints, grid: Grid) -> SegmentedImages:
    """Segment these examples, and embed each segment both alone and in context."""
    model, layer = context.model, grid.layer

    def embed(x: Tensor, maps: Tensor) -> dict[str, Tensor]:
        masks, colours = segments.segment(model.modality.preview(x))
        full_size = segments.enlarge(masks, x)
        slots = masks.flatten(1).any(1).nonzero()[:, 0]
        alone = maps.new_zeros(len(masks), len(maps))
        for batch in slots.split(model.batch_size):
            patches = torch.stack([segments.isolate(x, mask) for mask in full_size[batch]])
            alone[batch] = grid(model.forward(patches, [layer]).activations[0]).mean((2, 3))
        return {
            "masks": masks.byte().to(x.device),
            "alone": alone,
            "in_place": segments.masked_means(maps, masks),
            "colours": colours.to(x.device),
        }

    def step(_: Sequence[Example], x: Tensor) -> dict[str, Tensor]:
        result = model.forward(x, [layer])
        images = [embed(*pair) for pair in zip(x, grid(result.activations[0]), strict=True)]
        stacked = {name: torch.stack([image[name] for image in images]) for name in images[0]}
        return {"logits": result.logits} | stacked

    examples = context.sample.examples_at(indices)
    arrays = context.map("Embedding segments", examples, step, layer.name)
    used = arrays["masks"].max((2, 3)) > 0
    rows = (arrays[name][used].astype(np.float64) for name in ("alone", "in_place", "colours"))
    return SegmentedImages(indices, torch.from_numpy(arrays["masks"] > 0), used, *rows)
