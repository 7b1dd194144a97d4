"""Averages many people's images into a picture that shows where things lie, and shows nobody."""

from collections.abc import Collection

import torch
from torch.nn import functional

from auditor.attribution.averages import load_inputs
from auditor.attribution.grids import shrink_size
from auditor.attribution.topics import SamplePool
from auditor.models.base import DifferentiableModel
from auditor.record.attribution import MIN_IN_BACKDROP, Backdrop, Topic

PIXELS_PER_SIDE = 28


def backdrops(
    model: DifferentiableModel, pools: list[SamplePool], mapped: Collection[Topic]
) -> list[Backdrop]:
    """Return a backdrop for each pool that has a map and enough people, and needs one."""
    found = []
    for pool in pools:
        topics = [topic for topic in pool.topics if topic in mapped]
        people = pool.rows.drop_duplicates("subject").drop_duplicates("identity")
        if pool.face_crops or not topics or len(people) < MIN_IN_BACKDROP:
            continue
        x = load_inputs(model, people.head(MIN_IN_BACKDROP).assign(variant=""))
        mean = model.modality.preview(x).mean((0, 1)).cpu()
        size = shrink_size(mean.shape, PIXELS_PER_SIDE)
        pixels = functional.adaptive_avg_pool2d(mean[None], size)[0]
        rows = (pixels * 255).round().to(torch.uint8).numpy()
        found.append(
            Backdrop(topics=topics, people=len(x), rows=[row.tobytes().hex() for row in rows])
        )
    return found
