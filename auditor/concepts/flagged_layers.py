"""Estimate by layer the flagged gaps of classes that were not traced.

Which classes are flagged is known only after the pass over the packs, and a test at a hidden layer
would need a second pass. The estimate needs only the CAVs and a few gradients.
"""

import hashlib
from collections.abc import Callable, Collection, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from auditor.concepts.targets import MIN_TARGET_EXAMPLES
from auditor.concepts.tracing import CavTable
from auditor.data.examples import Example, examples_of
from auditor.inference.runner import InferenceRunner
from auditor.models.base import differentiable
from auditor.models.layers import OUTPUT, Layer
from auditor.progress import Progress
from auditor.record import Finding

MAX_CLASSES = 20  # each costs a backward pass over its target examples


def untraced_classes(findings: Sequence[Finding]) -> list[str]:
    """Return the flagged classes that have no row at a hidden layer, largest gap first."""
    traced = {finding.target for finding in findings if finding.layer != OUTPUT}
    flagged = [f for f in findings if f.verdict == "flagged" and f.target not in traced]
    flagged.sort(key=lambda f: (-abs(f.evidence.rate_gap or 0), -abs(f.effect or 0)))
    return list(dict.fromkeys(finding.target for finding in flagged))[:MAX_CLASSES]


def with_layer_effects(
    findings: Sequence[Finding],
    classes: Collection[str],
    draw_targets: Callable[[int], pd.DataFrame],
    cavs: CavTable,
    layers: Sequence[Layer],
    runner: InferenceRunner,
    progress: Progress,
) -> list[Finding]:
    """Return the findings, with `layer_effects` filled in for the flagged ones of `classes`."""
    names = runner.model.task.classes
    concepts = list(dict.fromkeys(key[:2] for key in cavs))
    stacked = [torch.stack([cavs[*each, layer.name] for each in concepts]) for layer in layers]
    # Classes with the same target examples share their forward pass.
    by_examples: dict[tuple[Example, ...], list[int]] = {}
    for k in map(names.index, classes):
        examples = sorted(examples_of(draw_targets(k).head(MIN_TARGET_EXAMPLES)))
        by_examples.setdefault(tuple(examples), []).append(k)
    effects = {}
    for drawn, indices in by_examples.items():
        means = _sensitivities(drawn, indices, stacked, layers, runner, progress).mean(0)
        for k, by_concept in zip(indices, means.tolist(), strict=True):
            for concept, by_layer in zip(concepts, by_concept, strict=True):
                pairs = zip(layers, by_layer, strict=True)
                effects[*concept, names[k]] = {layer.name: value for layer, value in pairs}
    return [
        f.model_copy(update={"layer_effects": effects.get((f.attribute, f.group, f.target), {})})
        if f.verdict == "flagged"
        else f
        for f in findings
    ]


def _sensitivities(
    examples: Sequence[Example],
    classes: Sequence[int],
    cavs: Sequence[Tensor],
    layers: Sequence[Layer],
    runner: InferenceRunner,
    progress: Progress,
) -> np.ndarray:
    """Return each gradient times each layer's CAVs, as (examples, classes, concepts, layers)."""
    model = differentiable(runner.model)

    def step(_: object, x: Tensor) -> dict[str, Tensor]:
        result = model.forward_with_features(x, layers, classes)
        by_class = [
            torch.stack([g @ v.T for g, v in zip(gradients, cavs, strict=True)], -1)
            for gradients in result.gradients
        ]
        products = torch.stack(by_class, 1)
        return {"logits": result.logits, **result.features, "products": products}

    digests = [hashlib.sha256(each.cpu().numpy().data).digest() for each in cavs]
    key = runner.key("sensitivities", [layer.name for layer in layers], classes, digests)
    return runner.map(examples, step, key, progress, "Measuring flagged gaps by layer")["products"]
