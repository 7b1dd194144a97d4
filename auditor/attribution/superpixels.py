"""Methods that share the score among superpixels."""

from collections.abc import Iterator
from math import comb
from typing import Any

import numpy as np
import torch
from torch import Tensor

from auditor.attribution.job import Explanation, Job

SEGMENTS = 36
ORDERS = 12
DRAWS, HELD_OUT, KEPT = 320, 64, 12
KERNEL_WIDTH = 0.25  # on the cosine distance, as in Ribeiro et al.'s own code


def superpixels(job: Job) -> Tensor:
    """(height, width): labels from 0."""
    from skimage.segmentation import slic

    picture = job.network.modality.preview(job.x[0].cpu()).expand(3, -1, -1)
    # Any less compact, and the pieces of a noisy image merge into a few large ones.
    labels = slic(picture.numpy(), SEGMENTS, compactness=30, sigma=1, start_label=0, channel_axis=0)
    return torch.from_numpy(labels).long().to(job.x.device)


def shapley(job: Job, segments: Tensor | None = None) -> list[Explanation]:
    from captum.attr import ShapleyValueSampling

    segments = superpixels(job) if segments is None else segments
    count, rng = int(segments.max()) + 1, np.random.default_rng(job.seed)
    if 2**count <= ORDERS * SEGMENTS:
        return [Explanation(_spread(_exact(job, segments), segments), total=job.change())]

    def orders(count: int, wanted: int) -> Iterator[list[int]]:
        for _ in range(wanted // 2):  # an order and its reverse are exact for pairwise effects
            order = rng.permutation(count).tolist()
            yield from (order, order[::-1])

    sampler = ShapleyValueSampling(job.score)
    sampler.permutation_generator = orders
    values = sampler.attribute(
        job.x,
        job.baseline,
        feature_mask=segments[None, None],
        n_samples=ORDERS,
        perturbations_per_eval=job.batch_size,
    )
    return [Explanation(values[0, 0] / _areas(segments), total=job.change())]


def lime(job: Job) -> list[Explanation]:
    from captum.attr import Lime

    segments, rng, surrogate = superpixels(job), np.random.default_rng(job.seed), _Surrogate()
    count = int(segments.max()) + 1

    def draw(x: Tensor, **_: Any) -> Tensor:
        return torch.from_numpy(rng.integers(2, size=(1, count))).to(x.device)

    def closeness(x: Tensor, perturbed: Tensor, kept: Tensor, **_: Any) -> Tensor:
        return (-((1 - kept.float().mean().sqrt()) ** 2) / (2 * KERNEL_WIDTH**2)).exp()

    weights = Lime(job.score, surrogate, closeness, draw).attribute(
        job.x,
        job.baseline,
        feature_mask=segments[None, None],
        n_samples=DRAWS,
        perturbations_per_eval=job.batch_size,
        return_input_shape=False,
    )
    return [Explanation(_spread(weights, segments), fit=surrogate.r_squared)]


class _Surrogate:
    """Weighted least squares on the strongest superpixels. Captum's lasso would depend on the
    score's scale, and would not say how well it fits."""

    def fit(self, loader: torch.utils.data.DataLoader) -> None:
        # Iterating over the loader would draw from the global generator.
        kept, scores, closeness = (each.cpu().double().numpy() for each in loader.dataset[:])
        x, y, w = np.c_[np.ones(len(kept)), kept], scores - scores[0], np.sqrt(closeness)
        self._weights, self.r_squared = np.full(x.shape[1], np.nan), None
        if not np.isfinite(y).all():
            return

        def solve(columns: np.ndarray) -> np.ndarray:
            weights, train = np.zeros(x.shape[1]), slice(HELD_OUT, None)
            design = (x * w[:, None])[train, columns]
            weights[columns] = np.linalg.lstsq(design, (y * w)[train])[0]
            return weights

        strongest = np.argsort(-np.abs(solve(np.arange(x.shape[1]))[1:]))[:KEPT]
        self._weights = solve(np.r_[0, strongest + 1])
        errors, spread = (y - x @ self._weights)[:HELD_OUT], y[:HELD_OUT].var()
        self.r_squared = float(1 - np.mean(errors**2) / spread) if spread else None

    def representation(self) -> Tensor:
        return torch.from_numpy(self._weights[1:]).float()


def _exact(job: Job, segments: Tensor) -> Tensor:
    """From every coalition, where that is no more work than sampling."""
    count = int(segments.max()) + 1
    members = (torch.arange(2**count)[:, None] >> torch.arange(count) & 1).bool()
    shown = members.to(segments.device)
    worth = job.scores(torch.where(m[segments], job.x[0], job.baseline[0]) for m in shown)
    shares = torch.tensor([1 / (count * comb(count - 1, size)) for size in range(count)])
    values = []
    for i in range(count):
        without = (~members[:, i]).nonzero()[:, 0]
        values.append(shares[members[without].sum(1)] @ (worth[without + 2**i] - worth[without]))
    return torch.stack(values)


def _areas(segments: Tensor) -> Tensor:
    return segments.flatten().bincount()[segments]


def _spread(values: Tensor, segments: Tensor) -> Tensor:
    """Each superpixel's value, shared among its pixels."""
    return values.to(segments.device)[segments] / _areas(segments)
