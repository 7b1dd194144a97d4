"""Turns probabilities and percentages into logits, for models whose logits are out of reach."""

import numpy as np
from scipy import special

from auditor.config import Returns
from auditor.stats.contrasts import Floats
from auditor.tasks.base import DecisionRule, Task

CERTAINTY = {"probabilities": 1, "percentages": 100}
# About what float32 can tell from 1. A rounded 0 or 1 would have infinite log-odds.
LEAST_PROBABILITY = 1e-7
# A rounded score can equal the threshold, and float32 must not put its log-odds just below it.
TIE_MARGIN = 1e-5


def tie_margins(task: Task, rule: DecisionRule) -> Floats:
    """Return what to add to each logit, so that a score at the policy's threshold is selected."""
    if rule.threshold is None or rule.favourable is None or task.continuous:
        return np.zeros(task.width)
    favoured = (np.arange(len(task.classes)) == rule.favourable).astype(float)
    if task.two_sided:
        return TIE_MARGIN * np.diff(favoured)
    return TIE_MARGIN * (favoured if task.exclusive else np.ones_like(favoured))


def to_logits(values: Floats, scale: Returns, exclusive: bool) -> Floats:
    """Return logits for (examples, outputs) values. `exclusive` says that the classes compete."""
    if scale not in CERTAINTY:
        return values
    p = np.clip(values / CERTAINTY[scale], LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    return np.log(p) if exclusive and values.shape[1] > 1 else special.logit(p)


def fits_scale(values: Floats, scale: Returns) -> bool:
    """Return whether the values lie in the scale's range, allowing for rounding."""
    if scale not in CERTAINTY:
        return True
    return bool(values.min() >= -1e-6 and values.max() <= CERTAINTY[scale] * (1 + 1e-3))


def sum_to_one(values: Floats, scale: Returns = "probabilities") -> bool:
    """Return whether each row shares out one whole among several classes, allowing for rounding."""
    totals = values.sum(1) / CERTAINTY.get(scale, 1)
    return values.shape[1] > 1 and bool(np.abs(totals - 1).max() < 0.03)
