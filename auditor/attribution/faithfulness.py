"""Deletion and insertion: does the model depend on the places that a map ranks highest?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor
from torch.nn import functional

from auditor.attribution.grids import resample
from auditor.attribution.job import Concept, Job
from auditor.models.layers import Layer, hooked
from auditor.record.attribution import MIN_SCORED

CELLS = 14  # a side; removing single pixels would measure the model's dislike of noise


@dataclass(frozen=True)
class Curves:
    """Mean changes in one image's score, from that of the whole image."""

    deletion: float
    insertion: float
    random: float


def measure(job: Job, values: Tensor, points: int) -> Curves:
    """For a job of one image. With a concept, a cell's presence is its move along the CAV."""
    rng = np.random.default_rng(job.seed)
    rows, columns = size = job.concept.grid.index.shape[1:] if job.concept else job.size
    side = -(-max(size) // CELLS)
    cells = functional.avg_pool2d(resample(values, size)[None], side, ceil_mode=True)[0].numpy()
    shape = cells.shape
    # The map itself, shifted and of either sign, is a random map with the same grain.
    shuffled = np.roll(cells, rng.integers(shape), (0, 1)) * rng.choice([-1, 1])
    # Reversing the map must swap deletion and insertion exactly, so counts are symmetric.
    half = np.floor(np.arange(1, points // 2 + 1) * cells.size / (points + 1))
    counts = np.r_[half, [cells.size / 2] * (points % 2), cells.size - half[::-1]]
    top, random = ((counts[:, None, None] - _ranks(c, rng)).clip(0, 1) for c in (cells, shuffled))
    masks = torch.from_numpy(np.r_[np.ones((1, *shape)), 1 - top, top, random]).float()
    masks = masks[:, torch.arange(rows)[:, None] // side, torch.arange(columns) // side]
    scores = job.retry_on_oom(lambda job: _scores(job, masks.to(job.x.device)))
    return Curves(*(scores[1:] - scores[0]).view(3, points).mean(1).tolist())


def pooled(curves: Sequence[Curves], people: Sequence[str], seed: int) -> dict[str, float]:
    """The means over people, and the p-value of doing as well with a random map.

    A random map is as likely as its reverse, which swaps deletion and insertion. So each person's
    gap between them is as likely negative as positive, and flipping signs is an exact test.
    """
    if len(set(people)) < MIN_SCORED:
        return {}
    table = pd.DataFrame(list(curves)).groupby(list(people)).mean()
    test = stats.permutation_test(
        [(table.insertion - table.deletion).to_numpy()],
        np.mean,
        permutation_type="samples",
        alternative="greater",
        rng=np.random.default_rng(seed),
    )
    return table.mean().to_dict() | {"p": test.pvalue}


def _ranks(cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """0 for the highest. Ties fall at random."""
    order = np.lexsort((rng.random(cells.size), -cells.ravel()))
    return order.argsort().reshape(cells.shape)


def _scores(job: Job, masks: Tensor) -> Tensor:
    """The score with only each mask's pixels present, or its cells of the concept's layer."""
    if job.concept:
        plain = replace(job, instead_of=None)
        return torch.cat([_moved(plain, job.concept, part) for part in job.batches(masks)]).cpu()
    return job.scores(job.baseline[0].lerp(job.x[0], mask) for mask in masks)


def _moved(job: Job, concept: Concept, masks: Tensor) -> Tensor:
    grid = concept.grid
    moves = grid.layer.unflat(grid.flat(masks[:, None] * grid(concept.cav[None].to(masks))))

    def move(layer: Layer, value: Tensor) -> Tensor:
        return value + moves.movedim(0, layer.batch_axis)

    with hooked([grid.layer], move):
        return job.score(job.x.expand(len(masks), -1, -1, -1))
