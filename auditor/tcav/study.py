"""The concept tests from start to end: targets, the passes, then the statistics."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product

import numpy as np
import pandas as pd
import torch

from auditor.config import AuditConfig
from auditor.data.packs import ImageSet, Pack
from auditor.errors import InputError
from auditor.models.batches import Logits
from auditor.models.head import Head
from auditor.models.layers import OUTPUT, Layer
from auditor.progress import Progress
from auditor.record import Finding, Method, Overlap, Target
from auditor.tcav import passes
from auditor.tcav.contrasts import Comparisons
from auditor.tcav.findings import Measured, Plan, findings
from auditor.tcav.significance import permutations_needed
from auditor.tcav.targets import TargetPool
from auditor.tcav.verdicts import Rules

DEFAULT_TARGETS = 3
MAX_TARGETS = 100
MAX_OVERLAPS = 200


@dataclass(frozen=True)
class Question:
    """What to test, checked against the model before any photo is read."""

    layers: list[Layer]
    classes: list[int] | None
    """None where the model's predictions must choose them."""
    labels: Mapping[str, float]
    """The class that each label of the evaluation images names."""
    tolerance: float


@dataclass(frozen=True)
class Study:
    findings: list[Finding] = field(default_factory=list)
    overlaps: list[Overlap] = field(default_factory=list)
    method: Method = field(default_factory=lambda: Method(permutations=0, layers=[], targets=[]))
    cavs: dict[tuple[str, str, str], torch.Tensor] = field(default_factory=dict)
    """By pack, group and layer. They stay out of the record: a race CAV is a race classifier."""


def named_classes(config: AuditConfig, head: Head) -> list[int] | None:
    typed = config.tcav.targets
    if typed is None and config.policy.favourable is not None:
        typed = [config.policy.favourable]
    if typed is not None:
        classes = list(dict.fromkeys(map(head.index, typed)))
        if len(classes) > MAX_TARGETS:
            raise InputError(f"{len(classes)} targets are over the limit of {MAX_TARGETS}.")
        return classes
    if len(head.classes) == 2 and head.exclusive:
        return [1]  # the other class mirrors it
    return list(range(len(head.classes))) if len(head.classes) <= DEFAULT_TARGETS else None


def run_study(
    question: Question,
    packs: Sequence[Pack],
    data: ImageSet | None,
    logits: Logits,
    config: AuditConfig,
    progress: Progress,
) -> Study:
    network, head, layers = logits.network, logits.network.head, question.layers
    pool = TargetPool(packs, data, config.tcav.target_images, config.run.seed)
    classes = question.classes
    if classes is None:
        means = head.predictions(logits.of(pool.draw().rows, progress, "Choosing targets")).mean(0)
        classes = means.argsort(descending=True, stable=True)[:DEFAULT_TARGETS].tolist()
    drawn = {
        k: pool.draw(
            [text for text, c in question.labels.items() if c == k] if head.exclusive else None
        )
        for k in (classes if layers else [])
    }
    if drawn:
        pool.hold_out(list(drawn.values()))

    # In the order of their content, so that neither row order nor group reaches the batches.
    used = [pack.used.sort_values(["identity", "tone"]) for pack in packs]
    comparisons = [_comparisons(pack, rows) for pack, rows in zip(packs, used, strict=True)]
    everything = (
        pd.concat(used).drop_duplicates(["identity", "tone"]).sort_values(["identity", "tone"])
    )
    keys = pd.Index(everything.identity + everything.tone)
    places = [keys.get_indexer(rows.identity + rows.tone) for rows in used]
    contrasts = [(p, c) for p, each in enumerate(comparisons) for c in each.contrasts]
    weights = np.zeros((len(contrasts), len(everything)))
    for i, (p, contrast) in enumerate(contrasts):
        weights[i, places[p]] = contrast.image_weights()

    names = [*(layer.name for layer in layers), OUTPUT]
    tests = sum(c.testable for _, c in contrasts) * len(classes) * len(names)
    policy, tested_packs = config.policy, len({p for p, c in contrasts if c.testable})
    plan = Plan(
        classes=[head.classes[k] for k in classes],
        layers=names,
        rules=Rules(policy.alpha, question.tolerance, tests),
        correction=policy.correction,
        permutations=permutations_needed(
            config.tcav.permutations, policy.correction, policy.alpha, tested_packs, tests
        ),
        seed=config.run.seed,
    )
    passes.check_size(
        layers, len(contrasts) + len(classes), sum(len(d.rows) for d in drawn.values())
    )

    with tempfile.TemporaryFile() as spill:
        gradients = passes.Gradients(network, layers, len(classes), spill)
        if drawn:
            gradients.collect({k: each.rows for k, each in drawn.items()}, logits, progress)
        streamed = passes.stream(gradients, everything, weights, logits, plan.seed, progress)
        sensitivities = gradients.sensitivities(streamed.cavs)

    outputs = logits.of(everything, progress)
    scores = head.scores(outputs, classes)
    predictions = (scores if head.task == "regression" else scores.sigmoid()).numpy()
    projections = np.dstack([streamed.projections, scores.numpy()])
    cells = list(product(range(len(classes)), range(len(names))))
    owner = np.array([p for p, _ in contrasts])
    measured = [
        Measured(
            name=pack.name,
            groups=pack.groups,
            comparisons=comparisons[p],
            projections=projections[places[p]].reshape(-1, len(cells)),
            predictions=predictions[places[p]],
            sketches=[sketch[places[p]] for sketch in streamed.sketches],
            sensitivities=[
                sensitivities[c][owner == p] if c in sensitivities else None for c in cells
            ],
            has_gradient=[c not in sensitivities or gradients.nonzero[c] for c in cells],
        )
        for p, pack in enumerate(packs)
    ]
    targets = [
        Target(
            name=head.classes[k],
            index=k,
            images=len(drawn[k].rows) if drawn else 0,
            origin=drawn[k].origin if drawn else None,
        )
        for k in classes
    ]
    concepts = [
        (packs[p].name, packs[p].groups[c.group]) if c.testable else None for p, c in contrasts
    ]
    overlaps = _overlaps(concepts, streamed.cavs[-1], names[-2]) if layers else []
    method = Method(permutations=plan.permutations, layers=names, targets=targets)
    cavs = {
        (*concept, layer.name): vectors[i]
        for layer, vectors in zip(layers, streamed.cavs, strict=True)
        for i, concept in enumerate(concepts)
        if concept
    }
    return Study(findings(measured, plan, progress), overlaps, method, cavs)


def _comparisons(pack: Pack, rows: pd.DataFrame) -> Comparisons:
    return Comparisons(
        group=pd.Index(pack.groups).get_indexer(rows.group),
        subject=pd.factorize(rows.subject)[0],
        stratum=pd.factorize(rows.stratum)[0],
        groups=len(pack.groups),
        reference=None if pack.reference is None else pack.groups.index(pack.reference),
    )


def _overlaps(
    concepts: Sequence[tuple[str, str] | None], cavs: torch.Tensor, layer: str
) -> list[Overlap]:
    """The cosines between different packs' CAVs, strongest first."""
    unit = torch.nn.functional.normalize(cavs)
    cosines = (unit @ unit.T).clamp(-1, 1).cpu().numpy()
    found = [
        Overlap(first=a, second=b, layer=layer, cosine=cosines[i, j])
        for (i, a), (j, b) in combinations(enumerate(concepts), 2)
        if a and b and a[0] != b[0]
    ]
    return sorted(found, key=lambda overlap: -abs(overlap.cosine))[:MAX_OVERLAPS]
