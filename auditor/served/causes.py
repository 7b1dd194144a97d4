"""Why the served results differ, and which settings would reproduce them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from math import log10

import numpy as np
import pandas as pd
import tomli_w
import torch
from scipy import stats

from auditor.data.examples import examples_of
from auditor.errors import InputError, quoted
from auditor.inference.batches import load
from auditor.modalities.base import Keys, Modality
from auditor.models.base import Model
from auditor.served.columns import HOW_TO_STATE, MOST_OF_ALL, Served
from auditor.served.results import TOP, Results, ScoreColumn
from auditor.tasks import TASKS
from auditor.tasks.base import Task

TRIED_ON = 16  # images
MOST_CHANGES = 4


def explain_by_outputs(
    served: Served, results: Results, logits: torch.Tensor, rows: pd.Index
) -> Iterator[str]:
    """Causes in how the outputs are read, such as the threshold, the class or the task."""
    if (served.score_errors(results, rows) > 1).mean() <= 0.02:
        yield from _explain_decisions(served, results, rows)
        return
    for column in served.scores:
        yield from _explain_scores(served, column, logits, rows)


def _explain_decisions(served: Served, results: Results, rows: pd.Index) -> Iterator[str]:
    logged, k = served.decisions[rows].to_numpy(float), served.yes_class
    if served.task.by_top_class and served.rule.threshold is not None:
        top = results.top if served.by_class else results.top == k
        if ((top != logged) & ~np.isnan(logged)).mean() <= 0.01:
            yield "The decisions are the most probable class. Remove policy.threshold."
    if served.tags and (
        k is None or not served.crosses_threshold(results, k, logged)[~np.isnan(logged)].any()
    ):
        yield (
            "The labels may be served at another threshold: set policy.threshold. It holds for "
            "them all, so if each has its own, audit one at a time with model.columns."
        )
    if k is None or np.isnan(logged).all():
        return
    scores, yes = results.scores[k], logged == (k if served.by_class else 1)
    above, below = scores[yes], scores[~yes & ~np.isnan(logged)]
    lowest, highest = above.min(initial=np.inf), below.max(initial=-np.inf)
    if len(above) and len(below) and highest <= lowest + served.tolerance(results, k):
        ends = served.task.prediction_of(torch.tensor([highest, lowest])).tolist()
        yield (
            "The decisions were made at another threshold. Set policy.threshold = "
            f"{_simplest_between(*ends):g}, or to the exact one if you know it."
        )
    elif len(above) and len(below) and above.max() < below.min():
        yield (
            f'The decisions are the other way round, so "{served.decision}" probably means '
            f"the opposite of what it was read as. {HOW_TO_STATE} Change the order of "
            "model.classes only if the training code says so."
        )
    elif served.scores:
        yield (
            "The scores match, so something beside the model makes the decisions, such as a "
            "person or a threshold for each group. An audit of the model says nothing of those "
            "decisions, which may be unfair. To audit the model alone, remove data.decision."
        )


def _explain_scores(
    served: Served, column: ScoreColumn, logits: torch.Tensor, rows: pd.Index
) -> Iterator[str]:
    task = served.task

    def fits(other: Task, k: int) -> bool:
        results = Results.of(other, logits, [k])
        distances = column.distances(results, k, rows, other.continuous)
        return bool((distances <= served.tolerance(results, k)).mean() >= 0.98)

    logged = column.values[rows].to_numpy()
    known = ~np.isnan(logged)
    every = task.scores(logits, range(len(task.classes))).numpy()
    ranks = stats.rankdata(np.c_[logged, every][known], axis=0)
    ranks = (ranks - ranks.mean(0)) / ranks.std(0).clip(min=1e-9)
    agreement = ranks[:, 0] @ ranks[:, 1:] / max(known.sum(), 1)  # Spearman's, with each class
    closest = int(agreement.argmax())
    if closest not in column.targets and fits(task, closest):
        name = task.classes[closest]
        yield (
            f'"{column.name}" holds the scores of the output called "{name}". If that is its '
            f'class, set score = {{ "{name}" = "{column.name}" }}. If not, model.classes is in '
            "the wrong order."
        )
    elif task.width > 1 and (
        tasks := [
            name
            for name, other in _other_classifiers(task).items()
            if fits(other, column.targets[0])
        ]
    ):
        yield f"The outputs are served in another way. Set model.task = {quoted(tasks)}."
    elif column.targets[0] != TOP and agreement[column.targets[0]] > 0.9999:
        yield (
            "They rank the images alike, so the served scores are calibrated or rescaled. Make "
            "that step a part of the model, in a python: source."
        )


def _other_classifiers(task: Task) -> dict[str, Task]:
    """The other tasks that would turn the same logits into probabilities."""
    others = {name: kind(task.classes) for name, kind in TASKS.items() if name != task.name}
    return {n: t for n, t in others.items() if t.width == task.width and not t.continuous}


def _simplest_between(low: float, high: float) -> float:
    middle, first = (low + high) / 2, -int(log10(max(abs(low), abs(high), 1)))
    rounded = (round(middle, places) for places in range(first, 9))
    return next((value for value in rounded if low < value <= high), middle)


def explain_by_preprocessing(
    served: Served, rows: pd.DataFrame, differing: np.ndarray, model: Model
) -> str:
    """Search for preprocessing that reproduces the served results, and say what was found."""
    # Mostly images that differ, and a few that do not, which a change must not spoil.
    tried = pd.concat([rows[differing].head(TRIED_ON), rows[~differing].head(TRIED_ON // 4)])
    checked = pd.concat([rows[which].head(8 * TRIED_ON) for which in (differing, ~differing)])

    def results(changes: Keys, rows: pd.DataFrame) -> Results:
        modality, size = model.modality.amended(changes), model.batch_size
        runs = (examples_of(rows[start : start + size]) for start in range(0, len(rows), size))
        with torch.no_grad():
            logits = [model.predict(load(modality, run)) for run in runs]
        return Results.of(served.task, torch.cat(logits).cpu().double(), served.classes)

    def differs(found: Results, images: pd.Index) -> np.ndarray:
        """By the scores where there are any, since the threshold may be wrong as well."""
        if served.scores:
            return served.score_errors(found, images) > 1
        return served.decisions_differ(found, images)

    def error(changes: Keys) -> float:
        """How badly these settings fit the `tried` images. It is 0 only if they also fit the
        `checked` ones; any of those that they fail on are added to `tried`."""
        nonlocal tried
        with suppress(InputError):  # a size or a setting that the model cannot take
            found = results(changes, tried)
            if not differs(found, tried.index).any():
                wrong = differs(results(changes, checked), checked.index)
                if wrong.mean() <= MOST_OF_ALL:
                    return 0.0
                tried = pd.concat([tried, checked[wrong].head(TRIED_ON // 4)])
                found = results(changes, tried)
            if served.scores:
                return float(np.log1p(served.score_errors(found, tried.index)).mean()) + 1e-9
            return float(served.decisions_differ(found, tried.index).mean()) + 1e-9
        return np.inf

    if best := _search(model.modality, error):
        lines = tomli_w.dumps(best).replace("\n    ", "").replace(",\n]", "]").strip().splitlines()
        caution = (
            ""
            if served.scores
            else "Only decisions were compared, so confirm this in your serving code. "
        )
        settings = "".join(f"\n  {line.replace(',', ', ')}" for line in lines)
        return (
            f"The likely cause is the preprocessing. {caution}Under [model.preprocess], these fit:"
            f"{settings}"
        )
    return (
        "The likely cause is other weights, other preprocessing, or rows that belong to other "
        "photos. Check model.weights and weights_key, and give the served transform as `function` "
        "under [model.preprocess]."
    )


def _search(modality: Modality, error: Callable[[Keys], float]) -> Keys | None:
    """Try one change at a time, and keep each that brings the results closer."""
    for best in modality.starting_points():
        least = error(best)
        for _ in range(MOST_CHANGES):
            start = best
            for change in modality.variations(start):
                if least and (found := error(start | change)) < 0.95 * least:
                    best, least = start | change, found
            if not least:
                return best
            if best is start:
                break
    return None
