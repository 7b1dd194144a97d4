"""Attribution methods that hide parts of the image and measure the change in score."""

from itertools import product
from math import ceil

import torch
from torch import Tensor
from torch.nn import functional

from auditor.attribution.baselines import inpaint
from auditor.attribution.grids import shrink_size
from auditor.attribution.job import AttributionMap, Job, backpropagate

STRIDES_PER_SIDE = 10  # a window is two strides wide
MASK_CELLS, MASK_STEPS = 14, 40
AREA_COST, EDGE_COST = 1.0, 0.5


def occlusion(job: Job) -> list[AttributionMap]:
    """Map the drop in score when a sliding window is replaced by the baseline."""
    from captum.attr import Occlusion

    channels, strides = job.x.shape[1], [_stride(side) for side in job.size]
    window = [min(2 * stride, side) for stride, side in zip(strides, job.size, strict=True)]
    values = Occlusion(job.score).attribute(
        job.x,
        sliding_window_shapes=(channels, *window),
        strides=(channels, *strides),
        baselines=job.baseline,
        perturbations_per_eval=job.batch_size,
    )
    return [AttributionMap(values[0, 0])]


def prediction_difference(job: Job) -> list[AttributionMap]:
    """Map the drop in score when a sliding window is inpainted from its surroundings."""
    [image] = job.x
    holes = torch.stack([r[:, None] & c for r, c in product(*map(_windows, job.size))])
    drops = job.scores([image]) - job.scores(inpaint(image, holes))
    return [AttributionMap(torch.einsum("k,khw->hw", drops, holes.float()) / holes.sum(0))]


def meaningful_perturbation(job: Job) -> list[AttributionMap]:
    """Map the share of each pixel that a small, smooth mask removes to lower the score most."""
    mask = job.x.new_full((len(job.x), 1, *shrink_size(job.size, MASK_CELLS)), 0.5).requires_grad_()
    optimiser = torch.optim.Adam([mask], lr=0.1)
    rows, columns = (
        matrix.to(mask) for matrix in map(_upsampling_matrix, mask.shape[2:], job.size)
    )
    for step in range(MASK_STEPS):
        with torch.enable_grad():
            scores = job.score(job.x.lerp(job.baseline, rows @ mask @ columns.T))
            slope = backpropagate(scores, mask)
            edges = mask.diff(dim=2).square().sum() + mask.diff(dim=3).square().sum()
            [cost] = torch.autograd.grad(AREA_COST * mask.sum() + EDGE_COST * edges, mask)
        if step == 0:  # costs are in units of an average cell's effect, whatever the score's scale
            unit = slope.abs().mean((1, 2, 3), keepdim=True).clamp(min=1e-30)
        mask.grad = slope / unit + cost
        optimiser.step()
        mask.data.clamp_(0, 1)
    return [AttributionMap(values) for values in (rows @ mask.detach() @ columns.T)[:, 0]]


def _upsampling_matrix(cells: int, pixels: int) -> Tensor:
    """Return linear upsampling as a matrix. On CUDA, interpolate's gradient is not repeatable."""
    return functional.interpolate(torch.eye(cells)[None], pixels, mode="linear")[0].T


def _stride(side: int) -> int:
    return ceil(side / STRIDES_PER_SIDE)


def _windows(side: int) -> list[Tensor]:
    """Return a mask for each position of the window along one side of the image."""
    pixels, stride = torch.arange(side), _stride(side)
    return [
        (pixels >= i) & (pixels < i + 2 * stride) for i in range(0, max(1, side - stride), stride)
    ]
