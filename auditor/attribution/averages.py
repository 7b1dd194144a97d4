"""The report's maps: each is a coarse grid, averaged over enough people to show none of them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from auditor.attribution.activations import sensitivities
from auditor.attribution.grids import coarse, resample
from auditor.attribution.job import Concept, Job, NotApplicableError
from auditor.attribution.methods import explain
from auditor.attribution.sampling import matched, sides
from auditor.attribution.topics import Source
from auditor.data.examples import examples_of
from auditor.inference.batches import load
from auditor.models.base import DifferentiableModel
from auditor.record.attribution import (
    MIN_AVERAGED,
    SIGNIFICANCE,
    Cells,
    ConceptMap,
    GroupMaps,
    Topic,
)

CELLS = 7  # a side: too coarse for a face
MAX_AVERAGED, IMAGES_PER_PERSON = 100, 200
FLIPS = 1999


def group_maps(job: Job, source: Source, method: str) -> GroupMaps:
    """For the source's first topic that has enough people."""
    for topic in source.topics:
        pairs = [side.head(_people(source)) for side in matched(*sides(source.rows, topic))]
        if len(pairs[0]) >= MIN_AVERAGED:
            break
    else:
        raise NotApplicableError(f"no comparison has {MIN_AVERAGED} matched people on each side")
    job = replace(job, target=job.network.task.classes.index(topic.target))
    first, second = (
        torch.stack([_coarse(e.values) for part in _jobs(job, rows) for e in explain(method, part)])
        for rows in pairs
    )
    _check(torch.cat([first, second]))
    differences = (first - second).flatten(1).numpy()
    signs = np.random.default_rng(job.seed).choice([-1, 1], (FLIPS, len(differences)))
    largest = np.abs(signs @ differences / len(differences)).max(1)
    return GroupMaps(
        topic=topic,
        method=method,
        people=len(first),
        group=_cells(first.mean(0)),
        versus=_cells(second.mean(0)),
        difference=_cells((first - second).mean(0)),
        noise=_rounded(np.quantile(largest, 1 - SIGNIFICANCE, method="higher")),
    )


def concept_maps(
    job: Job, packs: list[Source], concepts: Mapping[Topic, Concept]
) -> list[ConceptMap]:
    """The map is linear in the gradient, so one mean gradient serves all of a class's findings."""
    network, people = job.network, (pack.rows.drop_duplicates("subject") for pack in packs)
    turns = pd.concat([rows.reset_index(drop=True) for rows in people]).sort_index(kind="stable")
    turns = turns.drop_duplicates("subject").drop_duplicates("identity")
    rows = turns.head(max(map(_people, packs))).assign(variant="")  # the photos as they were taken
    if len(rows) < MIN_AVERAGED:
        raise NotApplicableError(f"the packs have fewer than {MIN_AVERAGED} people")
    targets = list(dict.fromkeys(topic.target for topic in concepts))
    layers = {each.grid.layer.name: each.grid.layer for each in concepts.values()}
    classes = [network.task.classes.index(target) for target in targets]
    means: dict[tuple[str, str], Tensor] = {}
    for part in _jobs(job, rows):
        reading = network.forward(part.x, list(layers.values()), classes)
        for target, gradients in zip(targets, reading.gradients, strict=True):
            for name, gradient in zip(layers, gradients, strict=True):
                share = gradient.sum(0, keepdim=True).cpu() / len(rows)
                means[target, name] = means.get((target, name), 0) + share
    maps = []
    for topic, concept in concepts.items():
        mean = means[topic.target, concept.grid.layer.name]
        cells, terms = sensitivities(concept, mean)[0], mean * concept.cav.cpu()
        _check(cells)
        maps.append(
            ConceptMap(
                topic=topic,
                layer=concept.grid.layer.name,
                people=len(rows),
                cells=_cells(_coarse(cells)),
                placed=_rounded(float(cells.sum())),
                unplaced=_rounded(float((terms - concept.grid.flat(concept.grid(terms))).sum())),
            )
        )
    return maps


def inputs(network: DifferentiableModel, rows: pd.DataFrame) -> Tensor:
    return load(network.modality, examples_of(rows)).to(network.device)


def _people(source: Source) -> int:
    """More for a larger audit, which can afford them."""
    return min(max(MIN_AVERAGED, len(source.rows) // IMAGES_PER_PERSON), MAX_AVERAGED)


def _jobs(job: Job, rows: pd.DataFrame) -> Iterator[Job]:
    for start in range(0, len(rows), job.batch_size):
        yield replace(job, x=inputs(job.network, rows.iloc[start : start + job.batch_size]))


def _check(values: Tensor) -> None:
    if not values.isfinite().all():
        raise NotApplicableError("a map has NaN or infinite values")


def _coarse(values: Tensor) -> Tensor:
    return resample(values, coarse(values.shape, CELLS))


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _cells(values: Tensor) -> Cells:
    return [[_rounded(value) for value in row] for row in values.tolist()]
