"""Tries the remedies on the fitting people, and chooses among them. It sees only arrays."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from auditor.mitigation.costs import Costs
from auditor.mitigation.erasure import Eraser
from auditor.mitigation.folds import Edit, Folds
from auditor.mitigation.gaps import Gaps, LogitValues
from auditor.mitigation.refitting import Labels, refit_with_penalty, refit_without_influential
from auditor.policy.limits import ROUNDING_SLACK
from auditor.record.fix import Remedy, Trial
from auditor.stats.contrasts import Floats

STRENGTHS = (0.0, 0.25, 0.5, 0.75, 1.0)  # shares of the step that closes the gaps
MOST_LEFT = 0.5  # of the flagged gaps, by a remedy that counts as one


@dataclass(frozen=True)
class Search:
    trials: list[Trial]
    """The original model comes first."""
    change: tuple[Floats, Floats] | None
    """What the chosen trial adds to the layer's weight and bias. None if no trial will do."""


def search(
    folds: Folds,
    logits: Floats,
    gaps: Gaps,
    costs: Costs,
    limit: float,
    labels: Labels | None,
    training: Labels | None,
) -> Search:
    """Measure each remedy at each strength, and choose one that loses at most `limit`."""
    eraser, task, rule = Eraser(folds, gaps), gaps.settings.task, gaps.settings.rule
    paths: dict[Remedy, tuple[Edit, Edit]] = {}
    merits: dict[Remedy, tuple[bool, float]] = {}
    for remedy, refit in _refits(folds, logits, gaps, labels, training):
        step = eraser.step_from(logits + refit.logits)
        accuracy, losses = costs.losses(
            LogitValues(logits + refit.logits + step.logits, task, rule)
        )
        merit = bool(losses.max() <= limit), accuracy
        if merit > merits.get(remedy, (False, -1)):  # only the best of a remedy's refits goes on
            paths[remedy], merits[remedy] = (refit, step), merit

    trials = []
    for remedy, (refit, step) in paths.items():
        for strength in STRENGTHS:
            edited = logits + refit.logits + strength * step.logits
            left, (accuracy, losses) = (
                gaps.left_by(edited),
                costs.losses(LogitValues(edited, task, rule)),
            )
            trials.append(
                Trial(
                    remedy=remedy,
                    strength=strength,
                    gap=left.largest,
                    flagged=left.still_flagged + left.newly_flagged,
                    # A step that stops short is a remedy only if it leaves nothing flagged.
                    closes=left.share <= MOST_LEFT and (strength == 1 or not left.still_flagged),
                    accuracy=accuracy,
                    worst_loss=losses.max(),
                    worst_hit=costs.parts[losses.argmax()].who,
                    affordable=losses.max() <= limit + ROUNDING_SLACK,
                )
            )
    if not (eligible := [trial for trial in trials if trial.closes and trial.affordable]):
        return Search(trials, None)
    best = min(eligible, key=lambda trial: (trial.flagged, -trial.strength, -trial.accuracy))
    refit, step = paths[best.remedy]
    return Search(
        [trial.model_copy(update={"chosen": trial is best}) for trial in trials],
        folds.in_layer_units(refit.change + best.strength * step.change),
    )


def _refits(
    folds: Folds, logits: Floats, gaps: Gaps, labels: Labels | None, training: Labels | None
) -> Iterator[tuple[Remedy, Edit]]:
    """Yield what each remedy does before the cross-fitted step, which they all end with."""
    nothing = np.zeros((folds.inputs.shape[1], logits.shape[1]))
    yield "erase", Edit(nothing, np.zeros_like(logits))
    if known := labels or training:
        yield from (("refit", edit) for edit in refit_with_penalty(folds, logits, known, gaps))
    if training:
        edits = refit_without_influential(folds, logits, training, gaps)
        yield from (("retrain", edit) for edit in edits)
