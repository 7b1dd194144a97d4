"""Methods that follow the score's gradient to the pixels."""

import numpy as np
import torch
from torch import Tensor

from auditor.attribution.job import Explanation, Job

COPIES = 32
NOISE = 0.15  # of the image's range; Smilkov et al. advise 10 to 20%


def gradient(job: Job) -> list[Explanation]:
    return [_strongest(values) for values in pixel_gradients(job, job.x)]


def smoothgrad(job: Job, noise: float = NOISE) -> list[Explanation]:
    # Captum's NoiseTunnel draws from the global generator, whose numbers differ between devices.
    rng, [image] = np.random.default_rng(job.seed), job.x
    sigma = noise * (image.max() - image.min())
    draws = (rng.standard_normal(image.shape, np.float32) for _ in range(COPIES))
    copies = (image + sigma * torch.from_numpy(draw).to(image.device) for draw in draws)
    sums = [pixel_gradients(job, batch).sum(0) for batch in job.batches(copies)]
    return [_strongest(torch.stack(sums).sum(0) / COPIES)]


def integrated_gradients(job: Job) -> list[Explanation]:
    from captum.attr import IntegratedGradients

    values = IntegratedGradients(job.score).attribute(
        job.x, job.baseline, n_steps=job.steps, internal_batch_size=job.batch_size
    )
    return [Explanation(values[0].sum(0), total=job.change())]


def pixel_gradients(job: Job, x: Tensor) -> Tensor:
    from captum.attr import Saliency

    return Saliency(job.score).attribute(x.clone().requires_grad_(), abs=False)


def _strongest(gradients: Tensor) -> Explanation:
    """The largest size among the channels, as in Simonyan et al. Their sum could cancel."""
    return Explanation(gradients.abs().amax(0))
