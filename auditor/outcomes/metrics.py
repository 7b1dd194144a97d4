"""What each metric makes of each photo."""

from dataclasses import dataclass

import numpy as np

from auditor.outcomes.predictions import Photos, Predictions

LESS_IS_BETTER = ("fpr", "mae")
SIGNED = ("calibration", "mean_error")


@dataclass(frozen=True)
class Rate:
    """Hits over hits and misses. An unlabelled photo may be either, or neither."""

    name: str
    hit: np.ndarray
    miss: np.ndarray
    maybe_hit: np.ndarray
    maybe_miss: np.ndarray
    target: str | None = None


@dataclass(frozen=True)
class Mean:
    name: str
    values: np.ndarray
    """NaN where the label is unknown."""


@dataclass(frozen=True)
class Ranking:
    name: str
    score: np.ndarray
    positive: np.ndarray
    negative: np.ndarray


Metric = Rate | Mean | Ranking


def metrics(predictions: Predictions, photos: Photos, recall: list[int]) -> list[Metric]:
    """Every metric that these predictions allow, with recall for the classes in `recall`."""
    found: list[Metric] = []
    selected = None
    if predictions.cutoff is not None:
        selected = photos.score >= predictions.cutoff
    elif predictions.task == "multiclass" and predictions.favourable is not None:
        selected = photos.top == predictions.favourable
    if selected is not None:
        found += selection_rates(predictions, photos, selected)
    if predictions.labels is None:
        return found
    if predictions.task == "regression":
        error = photos.score - photos.label
        return [*found, Mean("mae", np.abs(error)), Mean("mean_error", error)]

    unknown = np.isnan(photos.label)
    top = photos.top
    if (
        len(predictions.classes) == 2
        and selected is not None
        and predictions.favourable is not None
    ):
        top = np.where(selected, predictions.favourable, 1 - predictions.favourable)
    right = top == photos.label
    if selected is not None:
        positive, negative = _truth(predictions, photos)
        if predictions.task != "multiclass":
            right = np.where(selected, positive, negative)
        unsure = selected & unknown
        found += [
            Rate("precision", selected & positive, selected & negative, unsure, unsure),
            Ranking("auc", photos.score, positive, negative),
            Mean("calibration", np.where(unknown, np.nan, photos.score.astype(float) - positive)),
        ]
    found.append(Rate("accuracy", right, ~right & ~unknown, unknown, unknown))
    for index in recall:
        chosen, among = top == index, photos.label == index
        found.append(_share("recall", chosen, among, unknown, predictions.classes[index]))
    return found


def selection_rates(predictions: Predictions, photos: Photos, selected: np.ndarray) -> list[Rate]:
    """The selection rate, then the true and false positive rates where there are classes."""
    nobody = np.zeros_like(selected)
    rates = [_share("selection_rate", selected, ~nobody, nobody)]
    if predictions.labels is not None and predictions.task != "regression":
        unknown = np.isnan(photos.label)
        for name, among in zip(("tpr", "fpr"), _truth(predictions, photos), strict=True):
            rates.append(_share(name, selected, among, unknown))
    return rates


def _truth(predictions: Predictions, photos: Photos) -> tuple[np.ndarray, np.ndarray]:
    positive = photos.label == (1 if predictions.task == "multilabel" else predictions.favourable)
    return positive, ~positive & ~np.isnan(photos.label)


def _share(
    name: str, chosen: np.ndarray, among: np.ndarray, unknown: np.ndarray, target: str | None = None
) -> Rate:
    return Rate(name, among & chosen, among & ~chosen, unknown & chosen, unknown & ~chosen, target)
