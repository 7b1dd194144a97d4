"""The concept tests from start to end: targets, the passes, then the statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd
import torch

from auditor.concepts import passes
from auditor.concepts.cavs import Cavs
from auditor.concepts.findings import findings
from auditor.concepts.significance import permutations_needed
from auditor.concepts.targets import DEFAULT_TARGETS, TargetImages, TargetPool
from auditor.concepts.verdicts import Plan, Rules
from auditor.config import AuditConfig
from auditor.data.packs import ImageSet, Pack
from auditor.inference.batches import View, views_of
from auditor.inference.sweeps import Sweeper
from auditor.models.layers import OUTPUT, Layer
from auditor.progress import Progress
from auditor.record import Finding, Method, Overlap, Target
from auditor.stats.contrasts import Comparisons, Floats
from auditor.stats.gaps import Measured

MAX_OVERLAPS = 200
NEGLIGIBLE = 0.01  # a probability

Concept = tuple[str, str]  # a pack and a group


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
    """By pack, group and layer, where concept maps will need them. They stay out of the record:
    a race CAV is a race classifier."""


@dataclass(frozen=True)
class Arrangement:
    """The packs' images, each once, in an order that neither rows nor groups affect."""

    views: list[View]
    places: list[np.ndarray]
    """For each pack, where its images are in `views`."""
    comparisons: list[Comparisons]
    concepts: list[Concept]
    """The contrasts that can be tested."""
    weights: Floats
    """(concepts, views)."""


def run_study(
    question: Question,
    packs: Sequence[Pack],
    data: ImageSet | None,
    sweeper: Sweeper,
    config: AuditConfig,
    progress: Progress,
) -> Study:
    head, layers = sweeper.network.head, question.layers
    classes, drawn = _targets(question, packs, data, sweeper, config, progress)
    images = _arrange(packs)
    plan = _plan(
        question, [head.classes[k] for k in classes], images, config, sweeper.network.device
    )

    gradients = passes.Gradients(layers, {k: each.rows for k, each in drawn.items()})
    for_maps = images.weights[: None if config.attribution.concept_maps else 0]
    cavs = Cavs(sweeper, layers, images.views, for_maps)
    streamed = passes.stream(sweeper, layers, gradients, cavs, plan.seed, progress)
    columns = [np.flatnonzero(np.equal(gradients.classes, k)) for k in drawn]

    logits = sweeper.logits(images.views, progress)
    scores = head.scores(logits, classes)
    predictions = (scores if head.task == "regression" else scores.sigmoid()).numpy()
    measured = [
        Measured(
            pack.name,
            pack.groups,
            comparisons,
            places,
            scores.numpy(),
            predictions,
            streamed.products,
            columns,
            streamed.sketches,
        )
        for pack, comparisons, places in zip(packs, images.comparisons, images.places, strict=True)
    ]
    found, self_check = findings(measured, plan, progress)

    paper = None
    if layers and (runs := config.tcav.paper_runs):
        from auditor.concepts.paper import protocol

        paper = protocol(measured, images.views, layers, sweeper, plan, runs, progress)

    chosen = head.chosen(logits)
    negligible = predictions.max(0, initial=0) < NEGLIGIBLE
    # Something must be left to set the verdict.
    negligible &= config.tcav.screen and head.task != "regression" and not negligible.all()
    targets = [
        Target(
            name=head.classes[k],
            index=k,
            images=len(drawn[k].rows) if drawn else 0,
            origin=drawn[k].origin if drawn else None,
            predicted=int(chosen[k]),
            negligible=negligible[i],
        )
        for i, k in enumerate(classes)
    ]
    method = Method(
        permutations=plan.permutations,
        layers=plan.layers,
        targets=targets,
        screen=config.tcav.screen,
        self_check=self_check,
        paper=paper,
    )
    if not layers or not images.concepts:
        return Study(found, [], method)
    vectors: dict[tuple[str, str, str], torch.Tensor] = {}
    if config.attribution.concept_maps and any(finding.verdict == "flagged" for finding in found):
        for layer, totals in zip(layers, cavs.finish(progress), strict=True):
            vectors |= {(*c, layer.name): v for c, v in zip(images.concepts, totals, strict=True)}
    return Study(found, _overlaps(images, streamed.sketches[-2], layers[-1].name), method, vectors)


def _targets(
    question: Question,
    packs: Sequence[Pack],
    data: ImageSet | None,
    sweeper: Sweeper,
    config: AuditConfig,
    progress: Progress,
) -> tuple[list[int], dict[int, TargetImages]]:
    head, classes = sweeper.network.head, question.classes
    if classes is not None and not question.layers:
        return classes, {}
    pool = TargetPool(packs, data, config.tcav.target_images, config.run.seed)
    if classes is None:
        logits = sweeper.logits(views_of(pool.draw().rows), progress, "Choosing targets")
        ranked = head.predictions(logits).mean(0).argsort(descending=True, stable=True)
        classes = ranked[:DEFAULT_TARGETS].tolist()
    if not question.layers:
        return classes, {}
    labels = {k: [text for text, c in question.labels.items() if c == k] for k in classes}
    drawn = {k: pool.draw(labels[k] if head.exclusive else None) for k in classes}
    pool.hold_out(list(drawn.values()))
    return classes, drawn


def _arrange(packs: Sequence[Pack]) -> Arrangement:
    used = [pack.used.sort_values(["sha256", "tone"]) for pack in packs]
    everything = pd.concat(used).drop_duplicates(["sha256", "tone"]).sort_values(["sha256", "tone"])
    keys = pd.Index(everything.sha256 + everything.tone)
    places = [keys.get_indexer(rows.sha256 + rows.tone) for rows in used]
    comparisons = [
        Comparisons(
            group=pd.Index(pack.groups).get_indexer(rows.group),
            subject=pd.factorize(rows.subject)[0],
            stratum=pd.factorize(rows.stratum)[0],
            groups=len(pack.groups),
            reference=None if pack.reference is None else pack.groups.index(pack.reference),
        )
        for pack, rows in zip(packs, used, strict=True)
    ]
    tested = [(p, c) for p, each in enumerate(comparisons) for c in each.contrasts if c.testable]
    weights = np.zeros((len(tested), len(everything)))
    for i, (p, contrast) in enumerate(tested):
        weights[i, places[p]] = contrast.image_weights()
    concepts = [(packs[p].name, packs[p].groups[contrast.group]) for p, contrast in tested]
    return Arrangement(views_of(everything), places, comparisons, concepts, weights)


def _plan(
    question: Question,
    classes: list[str],
    images: Arrangement,
    config: AuditConfig,
    device: torch.device,
) -> Plan:
    layers = [*(layer.name for layer in question.layers), OUTPUT]
    tests, packs = len(images.concepts) * len(classes) * len(layers), len(dict(images.concepts))
    alpha, correction = config.policy.alpha, config.policy.correction
    return Plan(
        classes=classes,
        layers=layers,
        rules=Rules(alpha, question.tolerance, tests),
        correction=correction,
        permutations=permutations_needed(config.tcav.permutations, correction, alpha, packs, tests),
        seed=config.run.seed,
        device=device,
    )


def _overlaps(images: Arrangement, sketch: np.ndarray, layer: str) -> list[Overlap]:
    """The cosines between different packs' CAVs, strongest first."""
    unit = torch.nn.functional.normalize(
        torch.from_numpy(images.weights).float() @ torch.from_numpy(sketch)
    )
    cosines = (unit @ unit.T).clamp(-1, 1).numpy()
    found = [
        Overlap(first=a, second=b, layer=layer, cosine=cosines[i, j])
        for (i, a), (j, b) in combinations(enumerate(images.concepts), 2)
        if a[0] != b[0]
    ]
    return sorted(found, key=lambda overlap: -abs(overlap.cosine))[:MAX_OVERLAPS]
