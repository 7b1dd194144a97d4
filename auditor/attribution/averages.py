"""The report's maps. Each is a coarse grid, averaged over enough people to show none of them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from auditor.attribution.activations import sensitivities
from auditor.attribution.failures import NotApplicableError
from auditor.attribution.grids import resample, shrink_size
from auditor.attribution.job import GridCav, Job
from auditor.attribution.methods import compute_maps
from auditor.attribution.sampling import match_pairs, split_sides
from auditor.attribution.topics import SamplePool
from auditor.data.examples import examples_of
from auditor.inference.batches import load
from auditor.models.base import Model
from auditor.models.errors import external_call
from auditor.record.attribution import (
    MIN_AVERAGED,
    SIGNIFICANCE,
    Cells,
    ConceptMap,
    GroupMaps,
    Topic,
)

CELLS_PER_SIDE = 7  # too coarse to show a face
MAX_AVERAGED = 100  # people
IMAGES_PER_PERSON = 200  # one person is averaged for this many images in the pool
SIGN_FLIPS = 1999


def group_maps(job: Job, pool: SamplePool, method: str) -> GroupMaps:
    """Average a method's maps over each side of the pool's first topic that has enough people."""
    for topic in pool.topics:
        matched = match_pairs(*split_sides(pool.rows, topic))
        sides = [rows.head(_people_to_average(pool)) for rows in matched]
        if len(sides[0]) >= MIN_AVERAGED:
            break
    else:
        raise NotApplicableError(f"no comparison has {MIN_AVERAGED} matched people on each side")
    job = replace(job, target=job.model.task.classes.index(topic.target))
    group, versus = (_coarse_maps(job, rows, method) for rows in sides)
    _require_finite(torch.cat([group, versus]))
    return GroupMaps(
        topic=topic,
        method=method,
        people=len(group),
        group=_cells(group.mean(0)),
        versus=_cells(versus.mean(0)),
        difference=_cells((group - versus).mean(0)),
        noise=_rounded(_noise_level((group - versus).flatten(1).numpy(), job.seed)),
    )


def concept_maps(
    job: Job, packs: list[SamplePool], concepts: Mapping[Topic, GridCav]
) -> list[ConceptMap]:
    """Average each concept's map over people from the packs.

    The map is linear in the gradient, so one mean gradient serves all of a class's findings.
    """
    rows = _people_from(packs)
    if len(rows) < MIN_AVERAGED:
        raise NotApplicableError(f"the packs have fewer than {MIN_AVERAGED} people")
    mean_gradients = _mean_gradients(job, rows, concepts)
    maps = []
    for topic, concept in concepts.items():
        grid = concept.grid
        gradient = mean_gradients[topic.target, grid.layer.name]
        cells, terms = sensitivities(concept, gradient)[0], gradient * concept.cav.cpu()
        _require_finite(cells)
        _require_finite(terms)
        maps.append(
            ConceptMap(
                topic=topic,
                layer=grid.layer.name,
                people=len(rows),
                cells=_cells(_coarsen(cells)),
                placed=_rounded(float(cells.sum())),
                unplaced=_rounded(float((terms - grid.flat(grid(terms))).sum())),
            )
        )
    return maps


def load_inputs(model: Model, rows: pd.DataFrame) -> Tensor:
    """Load the rows' examples as the model's input, on its device."""
    examples = examples_of(rows)
    with external_call(OSError):
        x = load(model.modality, examples)
    return x.to(model.device)


def _coarse_maps(job: Job, rows: pd.DataFrame, method: str) -> Tensor:
    maps = (
        image_map for batch in _batch_jobs(job, rows) for image_map in compute_maps(method, batch)
    )
    return torch.stack([_coarsen(image_map.values) for image_map in maps])


def _noise_level(differences: np.ndarray, seed: tuple[int, ...]) -> float:
    """Return the mean difference that some cell exceeds by chance, at the significance level.

    `differences` is (pairs, cells). Flipping a pair's sign swaps its two sides.
    """
    signs = np.random.default_rng(seed).choice([-1, 1], (SIGN_FLIPS, len(differences)))
    largest = np.abs(signs @ differences / len(differences)).max(1)
    return np.quantile(largest, 1 - SIGNIFICANCE, method="higher")


def _people_from(packs: list[SamplePool]) -> pd.DataFrame:
    """Take people from the packs in turn, and return one unedited example of each."""
    people = [pack.rows.drop_duplicates("subject").reset_index(drop=True) for pack in packs]
    interleaved = pd.concat(people).sort_index(kind="stable")
    distinct = interleaved.drop_duplicates("subject").drop_duplicates("identity")
    return distinct.head(max(map(_people_to_average, packs))).assign(variant="")


def _mean_gradients(
    job: Job, rows: pd.DataFrame, concepts: Mapping[Topic, GridCav]
) -> dict[tuple[str, str], Tensor]:
    """Return the mean gradient, (1, features), by the name of each class and layer in use."""
    targets = list(dict.fromkeys(topic.target for topic in concepts))
    classes = [job.model.task.classes.index(target) for target in targets]
    grids = {concept.grid.layer.name: concept.grid for concept in concepts.values()}
    means: dict[tuple[str, str], Tensor] = {}
    for batch in _batch_jobs(job, rows):
        result = batch.forward(list(grids.values()), classes)
        for target, gradients in zip(targets, result.gradients, strict=True):
            for name, gradient in zip(grids, gradients, strict=True):
                share = gradient.sum(0, keepdim=True).cpu() / len(rows)
                means[target, name] = means.get((target, name), 0) + share
    return means


def _people_to_average(pool: SamplePool) -> int:
    """Return how many people to average: more for a larger audit, which can afford them."""
    return min(max(MIN_AVERAGED, len(pool.rows) // IMAGES_PER_PERSON), MAX_AVERAGED)


def _batch_jobs(job: Job, rows: pd.DataFrame) -> Iterator[Job]:
    for start in range(0, len(rows), job.batch_size):
        yield replace(job, x=load_inputs(job.model, rows.iloc[start : start + job.batch_size]))


def _require_finite(values: Tensor) -> None:
    if not values.isfinite().all():
        raise NotApplicableError("a map has values that are infinite or not numbers")


def _coarsen(values: Tensor) -> Tensor:
    return resample(values, shrink_size(values.shape, CELLS_PER_SIDE))


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _cells(values: Tensor) -> Cells:
    return [[_rounded(value) for value in row] for row in values.tolist()]
