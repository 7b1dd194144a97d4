"""The table of attribution methods, and one function that runs any of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from auditor.attribution import activations, gradients, perturbations, superpixels
from auditor.attribution.job import AttributionMap, Job


@dataclass(frozen=True)
class AttributionMethod:
    """A function that computes maps, with what is needed to batch and display them."""

    compute: Callable[[Job], list[AttributionMap]]
    batched: bool = False
    """Whether it takes a batch of images. Other methods fill a batch with versions of one."""
    additive: bool = True
    """Whether its values add up over an area."""
    pixel_gradient: bool = False
    """Whether it is a gradient at the pixels, which is smoothed for display."""
    forward_passes: int | None = None
    """The most versions of one image that it runs, if it needs neither gradients nor layers."""


WINDOWS = (perturbations.STRIDES_PER_SIDE - 1) ** 2

METHODS = {
    "gradient": AttributionMethod(gradients.gradient, batched=True, pixel_gradient=True),
    "smoothgrad": AttributionMethod(gradients.smoothgrad, pixel_gradient=True),
    "integrated_gradients": AttributionMethod(gradients.integrated_gradients, pixel_gradient=True),
    "cam": AttributionMethod(activations.cam, batched=True),
    "grad_cam": AttributionMethod(activations.grad_cam, batched=True),
    "occlusion": AttributionMethod(
        perturbations.occlusion, additive=False, forward_passes=WINDOWS + 1
    ),
    "prediction_difference": AttributionMethod(
        perturbations.prediction_difference, additive=False, forward_passes=WINDOWS + 1
    ),
    "lime": AttributionMethod(superpixels.lime, forward_passes=superpixels.LIME_DRAWS),
    "shapley": AttributionMethod(
        superpixels.shapley, forward_passes=superpixels.ORDERINGS * superpixels.SEGMENTS + 3
    ),
    "meaningful_perturbation": AttributionMethod(
        perturbations.meaningful_perturbation, batched=True, additive=False
    ),
    "concept": AttributionMethod(activations.concept, batched=True),
}


def compute_maps(name: str, job: Job) -> list[AttributionMap]:
    """Return the named method's map for each of the job's images, on the CPU."""
    method = METHODS[name]
    if method.pixel_gradient:  # going back to the pixels holds every layer in memory at once
        job = replace(job, batch_size=max(1, job.batch_size // 2))

    def work(job: Job) -> list[AttributionMap]:
        batches = enumerate(job.x.split(job.batch_size if method.batched else 1))
        jobs = (replace(job, x=x, seed=(*job.seed, i)) for i, x in batches)
        maps = (image_map for batch in jobs for image_map in method.compute(batch))
        return [
            replace(image_map, values=image_map.values.detach().float().cpu()) for image_map in maps
        ]

    return job.retry_on_oom(work)
