"""Deletion and insertion tests of whether the model depends on what a map ranks highest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor
from torch.nn import functional

from auditor.attribution.grids import resample
from auditor.attribution.job import GridCav, Job
from auditor.models.layers import Layer, hooked
from auditor.record.attribution import MIN_SCORED

CELLS_PER_SIDE = 14  # removing single pixels would measure the model's dislike of noise


@dataclass(frozen=True)
class Curves:
    """The mean change in one image's score along each curve, from that of the whole image."""

    deletion: float
    insertion: float
    random: float


def measure_curves(job: Job, values: Tensor, points: int) -> Curves:
    """Score the job's one image with the map's top cells deleted, and with only those inserted.

    For a concept map, a cell counts as present when its activations are moved along the CAV.
    """
    rng = np.random.default_rng(job.seed)
    rows, columns = size = job.concept.grid.index.shape[1:] if job.concept else job.size
    cell_side = ceil(max(size) / CELLS_PER_SIDE)
    pixels = resample(values, size)[None]
    cells = functional.avg_pool2d(pixels, cell_side, ceil_mode=True)[0].numpy()
    # The map itself, shifted and of either sign, is a random map with the same grain.
    random_cells = np.roll(cells, rng.integers(cells.shape), (0, 1)) * rng.choice([-1, 1])
    counts = _cell_counts(cells.size, points)
    top, random = _top_cells(cells, counts, rng), _top_cells(random_cells, counts, rng)
    masks = torch.from_numpy(np.r_[np.ones((1, *cells.shape)), 1 - top, top, random]).float()
    masks = masks[:, torch.arange(rows)[:, None] // cell_side, torch.arange(columns) // cell_side]
    scores = job.retry_on_oom(lambda job: _masked_scores(job, masks.to(job.x.device)))
    return Curves(*(scores[1:] - scores[0]).view(3, points).mean(1).tolist())


def summarise_curves(
    curves: Sequence[Curves], people: Sequence[str], seed: int
) -> dict[str, float]:
    """Return the means over people, and the p-value of doing as well with a random map.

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


def _cell_counts(cells: int, points: int) -> np.ndarray:
    """Return the number of cells at each point of a curve.

    The counts are symmetric, so that reversing the map swaps deletion and insertion exactly.
    """
    lower = np.floor(np.arange(1, points // 2 + 1) * cells / (points + 1))
    middle = [cells / 2] if points % 2 else []
    return np.r_[lower, middle, cells - lower[::-1]]


def _top_cells(cells: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a mask of the highest cells for each count. Ties are broken at random."""
    order = np.lexsort((rng.random(cells.size), -cells.ravel()))
    ranks = order.argsort().reshape(cells.shape)
    return (counts[:, None, None] - ranks).clip(0, 1)


def _masked_scores(job: Job, masks: Tensor) -> Tensor:
    """Return the score with only each mask's pixels, or its cells of the concept, present."""
    if job.concept:
        plain = replace(job, instead_of=None)
        return torch.cat(
            [_scores_along_cav(plain, job.concept, part) for part in job.batches(masks)]
        ).cpu()
    return job.scores(job.baseline[0].lerp(job.x[0], mask) for mask in masks)


def _scores_along_cav(job: Job, concept: GridCav, masks: Tensor) -> Tensor:
    """Return the score with the activations in each mask's cells moved along the CAV."""
    grid = concept.grid
    moves = grid.layer.unflat(grid.flat(masks[:, None] * grid(concept.cav[None].to(masks))))

    def move(layer: Layer, value: Tensor) -> Tensor:
        return value + moves.movedim(0, layer.batch_axis)

    with hooked([grid.layer], move):
        return job.score(job.x.expand(len(masks), -1, -1, -1))
