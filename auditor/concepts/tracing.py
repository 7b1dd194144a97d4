"""Following a few classes through the hidden layers: the passes, the tests and the CAVs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd
import torch

from auditor.concepts import passes
from auditor.concepts.cavs import Cavs
from auditor.concepts.hidden import Measured, layer_results
from auditor.concepts.plan import Labelled, Plan, in_order
from auditor.concepts.targets import TargetImages
from auditor.data.examples import examples_of, keys_of
from auditor.data.packs import Pack
from auditor.inference.runner import InferenceRunner
from auditor.models.layers import Layer
from auditor.progress import Progress
from auditor.record import Finding, Overlap
from auditor.record.tcav import PaperProtocol
from auditor.stats.contrasts import Floats
from auditor.stats.separation import Separation

MAX_OVERLAPS = 200

Concept = tuple[str, str]  # a pack and a group
Vectors = dict[tuple[str, str, str], torch.Tensor]  # by pack, group and layer


@dataclass(frozen=True)
class Traced:
    drawn: Mapping[int, TargetImages] = field(default_factory=dict)
    rows: list[Finding] = field(default_factory=list)
    separations: dict[Concept, list[Separation]] = field(default_factory=dict)
    overlaps: list[Overlap] = field(default_factory=list)
    paper: PaperProtocol | None = None
    cavs: Callable[[Progress], Vectors] = lambda progress: {}
    """Called only where concept maps need them, since it may run cached images again."""


def trace(
    packs: Sequence[Pack],
    drawn: Mapping[int, TargetImages],
    held_out: Collection[str],
    layers: Sequence[Layer],
    runner: InferenceRunner,
    plan: Plan,
    progress: Progress,
    *,
    keep_cavs: bool,
    paper_runs: int | None,
) -> Traced:
    """`held_out` has the identities of the target people's photos, which these tests leave out."""
    used = [in_order(pack.used[~pack.used.identity.isin(held_out)]) for pack in packs]
    everything = in_order(pd.concat(used).drop_duplicates(["sha256", "variant"]))
    examples, keys = examples_of(everything), pd.Index(keys_of(everything))
    places = [keys.get_indexer(keys_of(rows)) for rows in used]
    labelled = [Labelled.of(pack, rows) for pack, rows in zip(packs, used, strict=True)]
    tested = [(p, contrast) for p, pack in enumerate(labelled) for contrast in pack.testable]
    concepts = [(packs[p].name, packs[p].groups[contrast.group]) for p, contrast in tested]
    weights = np.zeros((len(tested), len(examples)))
    for i, (p, contrast) in enumerate(tested):
        weights[i, places[p]] = contrast.image_weights()

    gradients = passes.Gradients(layers, {k: each.rows for k, each in drawn.items()})
    sums = Cavs(runner, layers, examples, weights if keep_cavs else weights[:0])
    streamed = passes.stream(runner, layers, gradients, sums, plan.seed, progress)
    columns = [np.flatnonzero(np.equal(gradients.classes, k)) for k in drawn]
    measured = [
        Measured(pack, own, streamed.products, columns, streamed.sketches)
        for pack, own in zip(labelled, places, strict=True)
    ]
    classes, names = [plan.task.classes[k] for k in drawn], [layer.name for layer in layers]
    results = layer_results(measured, classes, names, plan, progress)
    if not concepts:
        return Traced(drawn, results.rows)

    paper = None
    if paper_runs:
        from auditor.concepts.paper import protocol

        paper = protocol(measured, examples, classes, layers, runner, plan, paper_runs, progress)

    def cavs(progress: Progress) -> Vectors:
        return {
            (*concept, name): vector
            for name, totals in zip(names, sums.finish(progress), strict=True)
            for concept, vector in zip(concepts, totals, strict=True)
        }

    overlaps = _overlaps(concepts, weights, streamed.sketches[-1], names[-1])
    return Traced(drawn, results.rows, results.separations, overlaps, paper, cavs)


def _overlaps(
    concepts: list[Concept], weights: Floats, sketch: np.ndarray, layer: str
) -> list[Overlap]:
    """The cosines between different packs' CAVs, strongest first."""
    unit = torch.nn.functional.normalize(
        torch.from_numpy(weights).float() @ torch.from_numpy(sketch)
    )
    cosines = (unit @ unit.T).clamp(-1, 1).numpy()
    found = [
        Overlap(first=a, second=b, layer=layer, cosine=cosines[i, j])
        for (i, a), (j, b) in combinations(enumerate(concepts), 2)
        if a[0] != b[0]
    ]
    return sorted(found, key=lambda overlap: -abs(overlap.cosine))[:MAX_OVERLAPS]
