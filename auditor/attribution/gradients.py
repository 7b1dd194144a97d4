"""Attribution methods that follow the score's gradient to the pixels."""

import numpy as np
import torch
from torch import Tensor

from auditor.attribution.failures import IncompleteMapError
from auditor.attribution.job import AttributionMap, Job, backpropagate

NOISY_COPIES = 32
NOISE = 0.15  # of the image's range; Smilkov et al. advise 10 to 20%
MAX_COMPLETENESS_ERROR = 0.05  # of Integrated Gradients, as a share of the score's change
MAX_STEP_FACTOR = 12  # Integrated Gradients gives up at this many times its first steps


def gradient(job: Job) -> list[AttributionMap]:
    """Map the size of the score's gradient at each pixel."""
    return [_strongest_channel(values) for values in pixel_gradients(job, job.x)]


def smoothgrad(job: Job, noise: float = NOISE) -> list[AttributionMap]:
    """Map the size of the gradient, averaged over noisy copies of the image (SmoothGrad)."""
    # Captum's NoiseTunnel draws from the global generator, whose numbers differ between devices.
    rng, [image] = np.random.default_rng(job.seed), job.x
    sigma = noise * (image.max() - image.min())
    draws = (rng.standard_normal(image.shape, np.float32) for _ in range(NOISY_COPIES))
    copies = (image + sigma * torch.from_numpy(draw).to(image.device) for draw in draws)
    sums = [pixel_gradients(job, batch).sum(0) for batch in job.batches(copies)]
    return [_strongest_channel(torch.stack(sums).sum(0) / NOISY_COPIES)]


def integrated_gradients(job: Job) -> list[AttributionMap]:
    """Integrate the gradient along the straight path from the baseline to the image.

    It starts with Gauss-Legendre quadrature, as Captum does. While the sum misses the score's
    change, it adds points where the gradients predict the score worst, and integrates by
    trapezoids.
    """
    nodes, weights = np.polynomial.legendre.leggauss(job.steps)
    alphas, total = (nodes + 1) / 2, job.score_change()
    scores, terms = _along_path(job, alphas)
    values = torch.tensordot(terms.new_tensor(weights / 2), terms, 1)
    new_alphas = np.array([0.0, 1.0])
    while abs(float(values.sum()) - total) > MAX_COMPLETENESS_ERROR * abs(total) + 1e-6:
        if len(alphas) >= MAX_STEP_FACTOR * job.steps:
            raise IncompleteMapError(
                "The map is left out as unreliable. It should add up to the change in the score, "
                f"and after {MAX_STEP_FACTOR * job.steps} steps it was still more than "
                f"{MAX_COMPLETENESS_ERROR:.0%} off."
            )
        new_scores, new_terms = _along_path(job, new_alphas)
        alphas = np.r_[alphas, new_alphas]
        order = np.argsort(alphas)
        alphas, scores = alphas[order], np.r_[scores, new_scores][order]
        terms = torch.cat([terms, new_terms])[order]
        trapezoids = (terms[1:] + terms[:-1]) / 2 * terms.new_tensor(np.diff(alphas)).view(-1, 1, 1)
        errors = np.abs(trapezoids.sum((1, 2)).numpy() - np.diff(scores))
        worst = np.argsort(-errors)[: max(4, len(alphas) // 8)]
        values, new_alphas = trapezoids.sum(0), (alphas[worst] + alphas[worst + 1]) / 2
    return [AttributionMap(values, total=total)]


def _along_path(job: Job, alphas: np.ndarray) -> tuple[np.ndarray, Tensor]:
    """Return the score at each point of the path, and each pixel's term of its slope there."""
    [baseline], [image] = job.baseline, job.x
    scores, terms = [], []
    with torch.enable_grad():
        for batch in job.batches(torch.lerp(baseline, image, alpha) for alpha in alphas.tolist()):
            score = job.score(batch.requires_grad_())
            gradients = backpropagate(score, batch)
            scores.append(score.detach().cpu())
            terms.append((gradients * (image - baseline)).sum(1).cpu())
    return torch.cat(scores).double().numpy(), torch.cat(terms)


def pixel_gradients(job: Job, x: Tensor) -> Tensor:
    """Return the gradient of each image's score, shaped like `x`."""
    with torch.enable_grad():
        x = x.clone().requires_grad_()
        return backpropagate(job.score(x), x)


def _strongest_channel(gradients: Tensor) -> AttributionMap:
    """Take the largest size among the channels, as Simonyan et al. do. Their sum could cancel."""
    return AttributionMap(gradients.abs().amax(0))
