"""Explains a mismatch by how the outputs are read, such as the threshold, the class or the task."""

from collections.abc import Iterator
from math import log10

import numpy as np
import pandas as pd
import torch
from scipy import stats

from auditor.errors import quoted
from auditor.served.columns import ServedResults
from auditor.served.decisions import HOW_TO_STATE
from auditor.served.results import TOP, AuditedResults
from auditor.served.scales import scale_of
from auditor.served.scores import ScoreColumn
from auditor.tasks import TASKS
from auditor.tasks.base import DecisionRule, Task


def explain_by_outputs(
    served: ServedResults, results: AuditedResults, logits: torch.Tensor, rows: pd.Index
) -> Iterator[str]:
    """Yield advice for each cause that fits the mismatch in these rows, the likeliest first."""
    if served.scores_differ(results, rows).mean() <= 0.02:
        yield from _explain_decision_rule(served, results, rows)
        yield from _explain_threshold(served, results, rows)
    else:
        for column in served.scores:
            yield from _explain_scores(served, column, logits, rows)


def _explain_decision_rule(
    served: ServedResults, results: AuditedResults, rows: pd.Index
) -> Iterator[str]:
    """Check for decisions by the top class, and for labels at thresholds of their own."""
    decisions, k = served.decisions, served.decisions.yes_class
    logged = decisions.values[rows].to_numpy(float)
    known = ~np.isnan(logged)
    if known.any() and served.task.by_top_class and served.rule.threshold is not None:
        by_top_class = results.top if decisions.holds_classes else results.top == k
        if ((by_top_class != logged) & known).mean() <= 0.01:
            yield "The served decision is simply the most probable class. Remove policy.threshold."
    if decisions.tags and (
        k is None or not served.crosses_threshold(results, k, logged)[known].any()
    ):
        yield (
            "The labels may be served at another threshold: set policy.threshold. It applies to "
            "every label, so if each has its own threshold, audit one at a time with model.columns."
        )


def _explain_threshold(
    served: ServedResults, results: AuditedResults, rows: pd.Index
) -> Iterator[str]:
    """Check whether some threshold on the audited scores would give the served decisions."""
    k, selected = served.decisions.yes_class, served.decisions.selected(rows)
    if k is None or np.isnan(selected).all():
        return
    yes, no = results.scores[k][selected == 1], results.scores[k][selected == 0]
    has_both = len(yes) > 0 and len(no) > 0
    if has_both and no.max() <= yes.min() + served.tolerance(results, k):
        ends = served.task.prediction_of(torch.tensor([no.max(), yes.min()])).tolist()
        yield (
            "The decisions were made at another threshold. Set policy.threshold = "
            f"{_simplest_between(*ends):g}, or to the exact one if you know it."
        )
    elif has_both and yes.max() < no.min():
        yield (
            f'The decisions are the other way round, so "{served.decisions.name}" probably means '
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
    served: ServedResults, column: ScoreColumn, logits: torch.Tensor, rows: pd.Index
) -> Iterator[str]:
    """Check whether a column holds another class's scores, another task's, or rescaled ones."""
    task, target = served.task, column.targets[0]

    def fits(candidate: Task, k: int) -> bool:
        results = AuditedResults.from_logits(candidate, DecisionRule(), logits, [k])
        distances = column.distances(results, k, rows, scale_of(candidate))
        return bool((distances <= served.tolerance(results, k)).mean() >= 0.98)

    scores = task.scores(logits, range(len(task.classes))).numpy()
    correlations = _rank_correlations(column.values[rows].to_numpy(), scores)
    closest = int(correlations.argmax())
    if closest not in column.targets and fits(task, closest):
        name = task.classes[closest]
        yield (
            f'"{column.name}" holds the scores of the output called "{name}". If that is its '
            f'class, set score = {{ "{name}" = "{column.name}" }}. If not, model.classes is in '
            "the wrong order."
        )
    elif fitting := [other.name for other in _other_classifiers(task) if fits(other, target)]:
        yield f"The served scores fit another kind of task. Set model.task = {quoted(fitting)}."
    elif target != TOP and correlations[target] > 0.9999:
        yield (
            "The served scores rank the inputs as the model does, so they are probably calibrated "
            "or rescaled. Make that step a part of the model, in a python: source."
        )


def _rank_correlations(logged: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return Spearman's correlation of the known logged values with each class's scores."""
    known = ~np.isnan(logged)
    ranks = stats.rankdata(np.c_[logged, scores][known], axis=0)
    ranks = (ranks - ranks.mean(0)) / ranks.std(0).clip(min=1e-9)
    return ranks[:, 0] @ ranks[:, 1:] / max(known.sum(), 1)


def _other_classifiers(task: Task) -> list[Task]:
    """Return the other tasks that could turn the same several logits into probabilities."""
    if task.width == 1:
        return []
    others = [task_type(task.classes) for name, task_type in TASKS.items() if name != task.name]
    return [other for other in others if other.width == task.width and not other.continuous]


def _simplest_between(low: float, high: float) -> float:
    """Return a number above `low` and at most `high`, with as few digits as possible."""
    middle, coarsest = (low + high) / 2, -int(log10(max(abs(low), abs(high), 1)))
    rounded = (round(middle, decimals) for decimals in range(coarsest, 9))
    return next((value for value in rounded if low < value <= high), middle)
