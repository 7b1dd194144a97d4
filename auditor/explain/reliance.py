"""Tests whether the model relies on each discovered concept, by taking it out of held-out images.

A concept can move with the score merely because both follow the group, so a correlation would not
do. And some models mind any hole, so one of the same shape is cut elsewhere as a control.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor

from auditor.data.examples import Example
from auditor.explain import segments
from auditor.explain.context import ExplainContext
from auditor.explain.decisions import ClassDecision
from auditor.explain.discovery import Discovery
from auditor.explain.record import Reliance
from auditor.record import MIN_TESTED
from auditor.stats.contrasts import Floats
from auditor.stats.corrections import holm
from auditor.surrogates import inference


def measure_reliance(
    context: ExplainContext, decisions: Sequence[ClassDecision], discovery: Discovery
) -> list[list[Reliance]]:
    """Return each concept's result for every class, or none if too few images have it."""
    changes, gradients = _take_out(context, [decision.index for decision in decisions], discovery)
    present = discovery.regions.flatten(2).any(2).numpy()
    tests, p_values = [], []
    for k, t in product(np.flatnonzero(present.sum(0) >= MIN_TESTED), range(len(decisions))):
        of_concept, of_control = changes[present[:, k], k, :, t].T
        effect, p_effect = inference.mean(of_concept)
        excess, p_excess = inference.mean(of_concept - of_control)
        tests.append((k, t, effect, excess))
        p_values.append(max(p_effect, p_excess) if effect.value * excess.value > 0 else 1)
    results: list[list[Reliance]] = [[] for _ in discovery.kept]
    for (k, t, effect, excess), p_adjusted in zip(tests, holm(p_values), strict=True):
        sensitivities = gradients[:, t] @ discovery.cavs[k]
        large = min(abs(effect.value), abs(excess.value)) >= context.tolerance
        results[k].append(
            Reliance(
                target=decisions[t].target,
                people=present[:, k].sum(),
                effect=effect,
                excess=excess,
                p_adjusted=p_adjusted,
                relied_on=p_adjusted <= context.alpha and large,
                tcav_score=(sensitivities > 0).mean() if sensitivities.any() else None,
            )
        )
    return results


def _take_out(
    context: ExplainContext, classes: list[int], discovery: Discovery
) -> tuple[Floats, Floats]:
    """Replace each concept's pixels, and then the control's, with those of the average image.

    Return the drops in score as (images, concepts, 2, classes), with the concept's before the
    control's, and the unchanged images' gradients as (images, classes, channels).
    """
    model, grid, layer = context.model, discovery.grid, discovery.grid.layer
    examples = context.sample.examples_at(discovery.held.indices)
    regions = dict(zip(examples, discovery.regions, strict=True))
    others = context.sample.examples_at(discovery.fit.indices)
    average = sum(context.load([example])[0] for example in others) / len(others)
    assert isinstance(average, Tensor)

    def channel_sums(gradient: Tensor) -> Tensor:
        # Every token counts, since after the last attention only the class token has a gradient.
        has_tokens = len(layer.shape) == 2
        return layer.unflat(gradient).sum(1) if has_tokens else grid(gradient).sum((2, 3))

    def holes(example: Example, x: Tensor) -> Tensor:
        """Return each concept's mask, followed by a copy that is shifted at random."""
        masks = segments.enlarge(regions[example], x)
        shift = (context.rng(example.sha256).uniform(0.25, 0.75, 2) * x.shape[2:]).astype(int)
        return torch.stack([masks, masks.roll(shift.tolist(), (1, 2))], 1).flatten(0, 1)

    def step(batch: Sequence[Example], x: Tensor) -> dict[str, Tensor]:
        result = model.forward(x, [layer], classes)
        scores = model.task.scores(result.logits, classes)
        changes = scores.new_zeros(len(batch), 2 * len(discovery.kept), len(classes))
        for i, example in enumerate(batch):
            masks = holes(example, x)
            for part in masks.flatten(1).any(1).nonzero()[:, 0].split(model.batch_size):
                if len(part):
                    logits = model.predict(torch.where(masks[part, None], average, x[i]))
                    changes[i, part] = scores[i] - model.task.scores(logits, classes)
        return {
            "logits": result.logits,
            "changes": changes.unflatten(1, (-1, 2)),
            "gradients": torch.stack([channel_sums(g) for [g] in result.gradients], 1),
        }

    keys = [example.key for example in examples]
    dependencies = (layer.name, classes, average, discovery.regions, keys)
    arrays = context.map("Taking concepts out", examples, step, *dependencies)
    return arrays["changes"].astype(np.float64), arrays["gradients"].astype(np.float64)
