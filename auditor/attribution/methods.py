"""Every method, behind one call."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from auditor.attribution import activations, gradients, perturbations, superpixels
from auditor.attribution.job import Explanation, Job


@dataclass(frozen=True)
class Method:
    run: Callable[[Job], list[Explanation]]
    together: bool = False
    """Whether it takes a batch of images. The others fill a batch with versions of one."""
    additive: bool = True
    """Whether its values add up over an area."""
    speckled: bool = False
    """Whether it is a gradient at the pixels, which is smoothed for display."""


METHODS = {
    "gradient": Method(gradients.gradient, together=True, speckled=True),
    "smoothgrad": Method(gradients.smoothgrad, speckled=True),
    "integrated_gradients": Method(gradients.integrated_gradients, speckled=True),
    "cam": Method(activations.cam, together=True),
    "grad_cam": Method(activations.grad_cam, together=True),
    "occlusion": Method(perturbations.occlusion, additive=False),
    "prediction_difference": Method(perturbations.prediction_difference, additive=False),
    "lime": Method(superpixels.lime),
    "shapley": Method(superpixels.shapley),
    "meaningful_perturbation": Method(
        perturbations.meaningful_perturbation, together=True, additive=False
    ),
    "concept": Method(activations.concept, together=True),
}


def explain(name: str, job: Job) -> list[Explanation]:
    """One map for each of the job's images, on the CPU."""
    method = METHODS[name]
    if method.speckled:  # going back to the pixels holds every layer in memory at once
        job = replace(job, batch_size=max(1, job.batch_size // 2))

    def work(job: Job) -> list[Explanation]:
        parts = enumerate(job.x.split(job.batch_size if method.together else 1))
        jobs = (replace(job, x=x, seed=(*job.seed, i)) for i, x in parts)
        found = (each for part in jobs for each in method.run(part))
        return [replace(each, values=each.values.detach().float().cpu()) for each in found]

    return job.retry_on_oom(work)
