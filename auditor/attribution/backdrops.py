"""Averages many people's images into a picture that shows where things lie, and shows nobody."""

from collections.abc import Collection

import torch
from torch import Tensor
from torch.nn import functional

from auditor.attribution.averages import load_inputs
from auditor.attribution.grids import shrink_size
from auditor.attribution.topics import SamplePool
from auditor.models.base import DifferentiableModel
from auditor.record.attribution import MIN_IN_BACKDROP, Backdrop, Topic

PIXELS_PER_SIDE = 28
MAX_CORRELATION = 0.85  # of the average with any one of its images


def backdrops(
    model: DifferentiableModel, pools: list[SamplePool], mapped: Collection[Topic]
) -> list[Backdrop]:
    """Return a backdrop for each pool that has a map, unless it holds face crops or few people."""
    found = []
    for pool in pools:
        topics = [topic for topic in pool.topics if topic in mapped]
        people = pool.rows.drop_duplicates("subject").drop_duplicates("identity")
        if pool.face_crops or not topics or len(people) < MIN_IN_BACKDROP:
            continue
        x = load_inputs(model, people.head(MIN_IN_BACKDROP).assign(variant=""))
        grey = model.modality.preview(x).mean(1).cpu()
        small = functional.adaptive_avg_pool2d(grey, shrink_size(grey.shape[1:], PIXELS_PER_SIDE))
        if _average_resembles_one(small):
            continue
        rows = (small.mean(0) * 255).round().to(torch.uint8).numpy()
        found.append(
            Backdrop(topics=topics, people=len(x), rows=[row.tobytes().hex() for row in rows])
        )
    return found


def _average_resembles_one(images: Tensor) -> bool:
    """Return whether the average would show one of the images, and so could show a face.

    Photos with no named person count as different people, though they may be frames of one video.
    """
    pixels = images.flatten(1)
    centred = pixels - pixels.mean(1, keepdim=True)
    correlations = functional.cosine_similarity(centred, centred.mean(0, keepdim=True))
    return bool(correlations.max() > MAX_CORRELATION)
