"""Runs one method on the samples, and measures how far its maps can be trusted."""

from collections import Counter
from dataclasses import astuple, dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from auditor.attribution import faithfulness, pictures
from auditor.attribution.failures import catch_expected
from auditor.attribution.job import AttributionMap, Job
from auditor.attribution.methods import METHODS, compute_maps
from auditor.progress import Advance
from auditor.record.annex import Map
from auditor.record.attribution import MethodScore


@dataclass
class Trial:
    """One method's attempt on one image. `problem` says why it has no map or no curves."""

    job: Job
    person: str
    attribution: AttributionMap | None = None
    curves: faithfulness.Curves | None = None
    problem: str = ""


def run_trials(method: str, trials: list[Trial], points: int, advance: Advance) -> None:
    """Fill in each trial's map and curves or, after an expected failure, its problem."""
    for batch in _batches(method, trials):
        job = replace(batch[0].job, x=torch.cat([trial.job.x for trial in batch]))
        with catch_expected(partial(_mark_unfinished, batch)):
            for trial, attribution in zip(batch, compute_maps(method, job), strict=True):
                _check_and_score(trial, attribution, points)
        advance(len(batch))


def summarise(method: str, trials: list[Trial], seed: int) -> MethodScore:
    """Return how the method did over all its trials, for the record."""
    curves = [trial.curves for trial in trials if trial.curves]
    people = [trial.person for trial in trials if trial.curves]
    maps = [trial.attribution for trial in trials if trial.attribution]
    fits = [image_map.fit for image_map in maps if image_map.fit is not None]
    return MethodScore(
        method=method,
        images=len(trials),
        people=len(set(people)),
        layers=_layers_read(method, trials),
        completeness_error=_completeness_error(maps),
        fit=sum(fits) / len(fits) if fits else None,
        problems=Counter(trial.problem for trial in trials if trial.problem),
        **faithfulness.summarise_curves(curves, people, seed),
    )


def overlays(method: str, trials: list[Trial]) -> list[Map]:
    """Draw each trial's map over its image, all on one colour scale."""
    values: dict[int, Tensor] = {
        i: pictures.display_values(METHODS[method], trial.attribution.values, trial.job.size)
        for i, trial in enumerate(trials)
        if trial.attribution
    }
    limit = pictures.colour_limit(list(values.values())) if values else 0.0
    drawn = []
    for i, trial in enumerate(trials):
        picture = trial.job.model.modality.preview(trial.job.x[0].cpu())
        jpeg = pictures.overlay(values[i], limit, picture) if i in values else None
        drawn.append(Map(jpeg, trial.problem, limit))
    return drawn


def _batches(method: str, trials: list[Trial]) -> list[list[Trial]]:
    """Group trials of the same class and concept, if the method can take several images."""
    batches: dict[object, list[Trial]] = {}
    for i, trial in enumerate(trials):
        key = (trial.job.target, id(trial.job.concept)) if METHODS[method].batched else i
        batches.setdefault(key, []).append(trial)
    return list(batches.values())


def _check_and_score(trial: Trial, attribution: AttributionMap, points: int) -> None:
    if not attribution.values.isfinite().all():
        trial.problem = "The map has values that are infinite or not numbers."
    elif not attribution.values.any():
        trial.problem = "The map is empty."
    else:
        trial.attribution = attribution
        curves = faithfulness.measure_curves(trial.job, attribution.values, points)
        if np.isfinite(astuple(curves)).all():
            trial.curves = curves
        else:
            trial.problem = (
                "Not scored: the model gave no valid output with parts of the image hidden."
            )


def _mark_unfinished(batch: list[Trial], reason: str) -> None:
    for trial in batch:
        if not trial.curves and not trial.problem:
            trial.problem = reason


def _layers_read(method: str, trials: list[Trial]) -> list[str]:
    if method not in ("cam", "grad_cam", "concept"):
        return []
    jobs = [trial.job for trial in trials if trial.attribution]
    grids = [job.concept.grid if job.concept else job.grid for job in jobs]
    return sorted({grid.layer.name for grid in grids if grid})


def _completeness_error(maps: list[AttributionMap]) -> float | None:
    """Return how far the maps' sums miss their totals, as a share of those totals."""
    pairs = [(float(m.values.sum()), m.total) for m in maps if m.total is not None]
    error = sum(abs(actual - expected) for actual, expected in pairs)
    scale = sum(abs(expected) for _, expected in pairs)
    return error / scale if 0 < scale < np.inf else None
