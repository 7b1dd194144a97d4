"""Run TCAV for a few classes at the hidden layers: the passes, the tests and the CAVs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np
import pandas as pd
import torch

from auditor.concepts import passes
from auditor.concepts.cavs import CavAccumulator
from auditor.concepts.hidden import PackProducts, layer_results
from auditor.concepts.observed import ObservedPack, canonical_order
from auditor.concepts.settings import ConceptSettings
from auditor.concepts.targets import TargetExamples
from auditor.data.examples import examples_of, keys_of
from auditor.data.image_sets import Pack
from auditor.inference.runner import InferenceRunner
from auditor.models.layers import Layer
from auditor.progress import Progress
from auditor.record import Finding, Overlap
from auditor.record.tcav import PaperProtocol
from auditor.stats.contrasts import Floats
from auditor.stats.separation import Separation

MAX_OVERLAPS = 200

ConceptKey = tuple[str, str]  # a pack and a group
CavTable = dict[tuple[str, str, str], torch.Tensor]  # by pack, group and layer


@dataclass(frozen=True)
class TcavResults:
    """Everything that the hidden layers add to a study. It is empty if none was tested."""

    targets: Mapping[int, TargetExamples] = field(default_factory=dict)
    """Each class's target examples."""
    findings: list[Finding] = field(default_factory=list)
    separations: dict[ConceptKey, list[Separation]] = field(default_factory=dict)
    overlaps: list[Overlap] = field(default_factory=list)
    paper: PaperProtocol | None = None
    build_cavs: Callable[[Progress], CavTable] = lambda progress: {}
    """Call it only where concept maps need the CAVs, since it may run cached examples again."""

    def joined(self, other: "TcavResults") -> "TcavResults":
        """Add the results of other packs, which were tested with the same target examples."""
        return replace(
            self,
            findings=[*self.findings, *other.findings],
            separations=self.separations | other.separations,
            overlaps=[*self.overlaps, *other.overlaps],
            build_cavs=lambda progress: self.build_cavs(progress) | other.build_cavs(progress),
        )


def run_tcav(
    packs: Sequence[Pack],
    targets: Mapping[int, TargetExamples],
    held_out: Collection[str],
    layers: Sequence[Layer],
    runner: InferenceRunner,
    settings: ConceptSettings,
    progress: Progress,
    *,
    keep_cavs: bool,
    paper_runs: int | None,
) -> TcavResults:
    """Test each group's CAV against each class's gradients, in one pass over the packs.

    `held_out` has the identities of the target people's examples, which these tests leave out.
    A pack of edited photos or texts keeps them, since each is on both sides of every comparison.
    """
    used = [
        canonical_order(
            pack.used[~pack.used.identity.isin([] if pack.edits or pack.terms else held_out)]
        )
        for pack in packs
    ]
    all_rows = canonical_order(pd.concat(used).drop_duplicates(["sha256", "variant"]))
    examples, keys = examples_of(all_rows), pd.Index(keys_of(all_rows))
    indices = [keys.get_indexer(keys_of(rows)) for rows in used]
    observed = [ObservedPack.from_rows(pack, rows) for pack, rows in zip(packs, used, strict=True)]
    tested = [(i, c) for i, pack in enumerate(observed) for c in pack.testable_contrasts]
    concepts = [(packs[i].name, packs[i].groups[contrast.group]) for i, contrast in tested]
    weights = np.zeros((len(tested), len(examples)))
    for row, (i, contrast) in enumerate(tested):
        weights[row, indices[i]] = contrast.example_weights()

    gradients = passes.TargetGradients(layers, {k: drawn.rows for k, drawn in targets.items()})
    cavs = CavAccumulator(runner, layers, examples, weights if keep_cavs else weights[:0])
    products, sketches = passes.run_pack_pass(
        runner, layers, gradients, cavs, settings.seed, progress
    )
    class_columns = [np.flatnonzero(np.equal(gradients.classes, k)) for k in targets]
    measured = [
        PackProducts(pack, pack_indices, products, class_columns, sketches)
        for pack, pack_indices in zip(observed, indices, strict=True)
    ]
    classes = [settings.task.classes[k] for k in targets]
    layer_names = [layer.name for layer in layers]
    results = layer_results(measured, classes, layer_names, settings, progress)
    if not concepts:
        return TcavResults(targets, results.findings)

    paper = None
    if paper_runs:
        from auditor.concepts.paper import run_paper_protocol

        paper = run_paper_protocol(
            measured, examples, classes, layers, runner, settings, paper_runs, progress
        )

    def build_cavs(progress: Progress) -> CavTable:
        return {
            (*concept, name): vector
            for name, vectors in zip(layer_names, cavs.finish(progress), strict=True)
            for concept, vector in zip(concepts, vectors, strict=True)
        }

    overlaps = _overlaps(concepts, weights, sketches[-1], layer_names[-1])
    return TcavResults(targets, results.findings, results.separations, overlaps, paper, build_cavs)


def _overlaps(
    concepts: list[ConceptKey], weights: Floats, sketch: np.ndarray, layer: str
) -> list[Overlap]:
    """Return the cosines between different packs' CAVs, strongest first."""
    cavs = torch.from_numpy(weights).float() @ torch.from_numpy(sketch)
    directions = torch.nn.functional.normalize(cavs)
    cosines = (directions @ directions.T).clamp(-1, 1).numpy()
    overlaps = [
        Overlap(first=first, second=second, layer=layer, cosine=cosines[i, j])
        for (i, first), (j, second) in combinations(enumerate(concepts), 2)
        if first[0] != second[0]
    ]
    return sorted(overlaps, key=lambda overlap: -abs(overlap.cosine))[:MAX_OVERLAPS]
