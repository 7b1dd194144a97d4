"""One method on the samples: its maps, and how far to trust them."""

from collections import Counter
from dataclasses import astuple, dataclass, replace

import numpy as np
import torch
from torch import Tensor

from auditor.attribution import faithfulness, pictures
from auditor.attribution.job import Explanation, Job, reason
from auditor.attribution.methods import METHODS, explain
from auditor.progress import Advance
from auditor.record.annex import Map
from auditor.record.attribution import MethodScore


@dataclass
class Trial:
    """One image. Whatever fails is noted, and the rest goes on."""

    job: Job
    person: str
    explanation: Explanation | None = None
    curves: faithfulness.Curves | None = None
    problem: str = ""


def run(name: str, trials: list[Trial], points: int, advance: Advance) -> None:
    for batch in _batches(name, trials):
        job = replace(batch[0].job, x=torch.cat([trial.job.x for trial in batch]))
        try:
            for trial, found in zip(batch, explain(name, job), strict=True):
                _score(trial, found, points)
        except Exception as error:  # the user's model can raise anything
            for trial in batch:
                trial.problem = "" if trial.curves else trial.problem or reason(error)
        advance(len(batch))


def summary(name: str, trials: list[Trial], seed: int) -> MethodScore:
    scored = [(trial.curves, trial.person) for trial in trials if trial.curves]
    curves, people = [c for c, _ in scored], [person for _, person in scored]
    found = [trial.explanation for trial in trials if trial.explanation]
    sums = [(float(each.values.sum()), each.total) for each in found if each.total is not None]
    missed, due = sum(abs(a - b) for a, b in sums), sum(abs(b) for _, b in sums)
    fits = [each.fit for each in found if each.fit is not None]
    jobs = [trial.job for trial in trials if trial.explanation]
    grids = [job.concept.grid if job.concept else job.grid for job in jobs]
    reads_layer = name in ("cam", "grad_cam", "concept")
    return MethodScore(
        method=name,
        images=len(trials),
        people=len(set(people)),
        layers=sorted({grid.layer.name for grid in grids if grid and reads_layer}),
        completeness_error=missed / due if 0 < due < np.inf else None,
        fit=sum(fits) / len(fits) if fits else None,
        problems=Counter(trial.problem for trial in trials if trial.problem),
        **faithfulness.pooled(curves, people, seed),
    )


def maps(name: str, trials: list[Trial]) -> list[Map]:
    """All on one colour scale."""
    values: dict[int, Tensor] = {
        i: pictures.shown(METHODS[name], trial.explanation.values, trial.job.size)
        for i, trial in enumerate(trials)
        if trial.explanation
    }
    limit = pictures.colour_limit(list(values.values())) if values else 0.0
    drawn = []
    for i, trial in enumerate(trials):
        picture = trial.job.network.modality.preview(trial.job.x[0].cpu())
        jpeg = pictures.overlay(values[i], limit, picture) if i in values else None
        drawn.append(Map(jpeg, trial.problem, limit))
    return drawn


def _batches(name: str, trials: list[Trial]) -> list[list[Trial]]:
    """Images with the same question go together, if the method can take several."""
    batches: dict[object, list[Trial]] = {}
    for i, trial in enumerate(trials):
        key = (trial.job.target, id(trial.job.concept)) if METHODS[name].together else i
        batches.setdefault(key, []).append(trial)
    return list(batches.values())


def _score(trial: Trial, found: Explanation, points: int) -> None:
    if not found.values.isfinite().all():
        trial.problem = "The map has NaN or infinite values."
    elif not found.values.any():
        trial.problem = "The map is empty."
    else:
        trial.explanation = found
        curves = faithfulness.measure(trial.job, found.values, points)
        if np.isfinite(astuple(curves)).all():
            trial.curves = curves
        else:
            trial.problem = "Not scored: the model gave NaN with parts of the image missing."
