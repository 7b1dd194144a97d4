"""Attribution methods that share the score among superpixels."""

from collections.abc import Iterator
from functools import partial
from math import comb
from typing import Any

import numpy as np
import torch
from torch import Tensor

from auditor.attribution.job import AttributionMap, Job
from auditor.models.errors import external_call

SEGMENTS = 36
ORDERINGS = 12
LIME_DRAWS, LIME_HELD_OUT, LIME_FEATURES = 320, 64, 12
KERNEL_WIDTH = 0.25  # on the cosine distance, as in Ribeiro et al.'s own code


def segment(job: Job) -> Tensor:
    """Split the job's image into superpixels, and return (height, width) labels from 0."""
    from skimage.segmentation import slic

    picture = job.model.modality.preview(job.x[0].cpu()).expand(3, -1, -1)
    # Any less compact, and the pieces of a noisy image merge into a few large ones.
    with external_call():
        labels = slic(
            picture.numpy(), SEGMENTS, compactness=30, sigma=1, start_label=0, channel_axis=0
        )
    return torch.from_numpy(labels).long().to(job.x.device)


def shapley(job: Job, segments: Tensor | None = None) -> list[AttributionMap]:
    """Map the superpixels' Shapley values: exact if they are few, and otherwise sampled."""
    from captum.attr import ShapleyValueSampling

    segments = segment(job) if segments is None else segments
    count, rng = int(segments.max()) + 1, np.random.default_rng(job.seed)
    if 2**count <= ORDERINGS * SEGMENTS:
        exact = _exact_shapley(job, segments)
        return [AttributionMap(_spread_over_pixels(exact, segments), total=job.score_change())]

    def orders(count: int, total: int) -> Iterator[list[int]]:
        for _ in range(total // 2):  # an order and its reverse are exact for pairwise effects
            order = rng.permutation(count).tolist()
            yield from (order, order[::-1])

    sampler = ShapleyValueSampling(partial(_score_keeping, job, segments))
    sampler.permutation_generator = orders
    values = sampler.attribute(
        torch.ones(1, count), n_samples=ORDERINGS, perturbations_per_eval=job.batch_size
    )
    return [AttributionMap(_spread_over_pixels(values[0], segments), total=job.score_change())]


def lime(job: Job) -> list[AttributionMap]:
    """Map the weights of a linear model of the score from which superpixels are kept (LIME)."""
    from captum.attr import Lime

    segments, rng, surrogate = segment(job), np.random.default_rng(job.seed), _Surrogate()
    count = int(segments.max()) + 1

    def draw(x: Tensor, **_: Any) -> Tensor:
        return torch.from_numpy(rng.integers(2, size=(1, count)))

    def closeness(x: Tensor, perturbed: Tensor, kept: Tensor, **_: Any) -> Tensor:
        return (-((1 - kept.float().mean().sqrt()) ** 2) / (2 * KERNEL_WIDTH**2)).exp()

    weights = Lime(partial(_score_keeping, job, segments), surrogate, closeness, draw).attribute(
        torch.ones(1, count),
        n_samples=LIME_DRAWS,
        perturbations_per_eval=job.batch_size,
        return_input_shape=False,
    )
    return [AttributionMap(_spread_over_pixels(weights, segments), fit=surrogate.r_squared)]


def _score_keeping(job: Job, segments: Tensor, kept: Tensor) -> Tensor:
    """Score the image with only some superpixels, for each row of zeros and ones in `kept`.

    Captum gets these rows in place of a mask of pixels, which it would read one pixel at a time.
    """
    masks = kept.to(segments.device, torch.bool)[:, None, segments]
    return job.score(torch.where(masks, job.x, job.baseline)).cpu()


class _Surrogate:
    """LIME's linear model: weighted least squares on the strongest superpixels.

    Captum's lasso would depend on the score's scale, and would not say how well it fits.
    """

    def fit(self, loader: torch.utils.data.DataLoader) -> None:
        # Iterating over the loader would draw from the global generator.
        kept, scores, closeness = (column.cpu().double().numpy() for column in loader.dataset[:])
        x, y, w = np.c_[np.ones(len(kept)), kept], scores - scores[0], np.sqrt(closeness)
        self._weights, self.r_squared = np.full(x.shape[1], np.nan), None
        if not np.isfinite(y).all():
            return

        def solve(columns: np.ndarray) -> np.ndarray:
            weights, train = np.zeros(x.shape[1]), slice(LIME_HELD_OUT, None)
            design = (x * w[:, None])[train, columns]
            weights[columns] = np.linalg.lstsq(design, (y * w)[train])[0]
            return weights

        strongest = np.argsort(-np.abs(solve(np.arange(x.shape[1]))[1:]))[:LIME_FEATURES]
        self._weights = solve(np.r_[0, strongest + 1])
        errors, variance = (y - x @ self._weights)[:LIME_HELD_OUT], y[:LIME_HELD_OUT].var()
        self.r_squared = float(1 - np.mean(errors**2) / variance) if variance else None

    def representation(self) -> Tensor:
        return torch.from_numpy(self._weights[1:]).float()


def _exact_shapley(job: Job, segments: Tensor) -> Tensor:
    """Compute Shapley values from every coalition, for when that is no more work than sampling."""
    count = int(segments.max()) + 1
    coalitions = (torch.arange(2**count)[:, None] >> torch.arange(count) & 1).bool()
    scores = torch.cat([_score_keeping(job, segments, c) for c in coalitions.split(job.batch_size)])
    weights = torch.tensor([1 / (count * comb(count - 1, size)) for size in range(count)])
    values = []
    for i in range(count):
        without = (~coalitions[:, i]).nonzero()[:, 0]
        values.append(
            weights[coalitions[without].sum(1)] @ (scores[without + 2**i] - scores[without])
        )
    return torch.stack(values)


def _areas(segments: Tensor) -> Tensor:
    """Return the area of the superpixel that each pixel is in."""
    return segments.flatten().bincount()[segments]


def _spread_over_pixels(values: Tensor, segments: Tensor) -> Tensor:
    """Share each superpixel's value equally among its pixels."""
    return values.to(segments.device)[segments] / _areas(segments)
