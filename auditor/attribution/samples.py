"""The annex's samples: each chosen image, with its map from every method."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
from torch import Tensor

from auditor.attribution import pictures, trial
from auditor.attribution.concepts import TopicCavs
from auditor.attribution.job import Job
from auditor.attribution.sampling import Pick
from auditor.data.examples import examples_of
from auditor.progress import Progress
from auditor.record.annex import Map, Sample
from auditor.record.attribution import MethodScore


def draw_maps(
    methods: Sequence[str],
    job: Job,
    picks: list[Pick],
    concepts: TopicCavs,
    curve_points: int,
    progress: Progress,
) -> tuple[list[MethodScore], list[dict[str, Map]]]:
    """Return each method's score, and each pick's maps by method. `job` holds the picks' images."""
    scores: list[MethodScore] = []
    maps: list[dict[str, Map]] = [{} for _ in picks]
    for method in methods:
        by_index = _trials(method, job, picks, concepts)
        trials = list(by_index.values())
        advance = progress.stage(f"Drawing maps: {method}", len(trials))
        trial.run_trials(method, trials, curve_points, advance)
        scores.append(trial.summarise(method, trials, job.seed[0]))
        for i, overlay in zip(by_index, trial.overlays(method, trials), strict=True):
            maps[i][method] = overlay
    return scores, maps


def annex_samples(
    job: Job, picks: list[Pick], logits: Tensor, maps: list[dict[str, Map]]
) -> list[Sample]:
    """Put each pick's picture, prediction and maps together."""
    task = job.model.task
    predictions = task.predictions(logits)
    show_top_class = task.exclusive and len(task.classes) > 2
    return [
        Sample(
            pair=pick.pair,
            topic=pick.topic,
            group=pick.row.group,
            simulated=pick.simulated,
            target=pick.target,
            prediction=float(values[task.classes.index(pick.target)]),
            top=task.classes[int(values.argmax())] if show_top_class else None,
            label=pick.row.label,
            wrong=bool(pick.row.wrong),
            jpeg=pictures.jpeg(job.model.modality.preview(x)),
            maps=by_method,
        )
        for pick, x, values, by_method in zip(picks, job.x.cpu(), predictions, maps, strict=True)
    ]


def _trials(
    method: str, job: Job, picks: list[Pick], concepts: TopicCavs
) -> dict[int, trial.Trial]:
    """Return a trial for each pick that the method applies to, by the pick's index."""
    trials, examples = {}, examples_of(pd.DataFrame([pick.row for pick in picks]))
    for i, pick in enumerate(picks):
        if method == "concept" and pick.topic not in concepts:
            continue
        single = replace(
            job,
            model=(job.model_for or job.model.for_example)(examples[i]),
            x=job.x[i : i + 1],
            target=job.model.task.classes.index(pick.target),
            concept=concepts[pick.topic] if method == "concept" else None,
            seed=(*job.seed, i),
        )
        trials[i] = trial.Trial(single, pick.row.subject)
    return trials
