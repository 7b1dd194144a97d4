"""What each metric makes of each photo."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from auditor.outcomes.predictions import Photos, Predictions
from auditor.record.base import MIN_TESTED

ERROR_RATES = ("fnr", "fpr", "error_rate")
LESS_IS_BETTER = (*ERROR_RATES, "mae")
FEW_CLASSES = 50  # with more, a class that is hardly ever given by mistake has no `fpr` rows
SIGNED = ("calibration", "mean_error")


@dataclass(frozen=True)
class Rate:
    """Hits over hits and misses. A photo that is unlabelled or lost may be either, or neither."""

    name: str
    hit: np.ndarray
    miss: np.ndarray
    maybe_hit: np.ndarray
    maybe_miss: np.ndarray
    target: str | None = None
    rows: np.ndarray | None = None
    """The photos that the arrays are for, if not all."""
    strata: np.ndarray | None = None
    """Each photo's true class, for a rate that is compared within them."""

    def opposite(self, name: str) -> "Rate":
        return Rate(
            name, self.miss, self.hit, self.maybe_miss, self.maybe_hit, self.target, self.rows
        )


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


def metrics(predictions: Predictions, photos: Photos) -> list[Metric]:
    """Those of the favourable class, and of the model as a whole."""
    found: list[Metric] = []
    selected = photos.selected(predictions)
    if selected is not None:
        found += selection_rates(predictions, photos, selected)
    if predictions.labels is None:
        return found
    if predictions.task == "regression":
        error = photos.score - photos.label
        return [*found, Mean("mae", np.abs(error)), Mean("mean_error", error)]

    unknown = np.isnan(photos.label)
    if selected is not None:
        positive, negative = truth(predictions, photos)
        measured = ~unknown & photos.scored
        unsure = [(selected | ~photos.scored) & ~measured & ~side for side in (negative, positive)]
        found += [
            _share("fnr", ~selected, positive, photos),
            Rate("precision", selected & positive, selected & negative, unsure[0], unsure[1]),
            Ranking("auc", photos.score, positive & measured, negative & measured),
            Mean("calibration", np.where(measured, photos.score.astype(float) - positive, np.nan)),
        ]
    right = _right(predictions, photos)
    unsure_either = unknown | ~photos.scored
    accuracy = Rate(
        "accuracy", right & ~unsure_either, ~right & ~unsure_either, unsure_either, unsure_either
    )
    errors = replace(accuracy.opposite("error_rate"), strata=_true_classes(predictions, photos))
    return [*found, accuracy, errors]


def by_class(predictions: Predictions, photos: Photos) -> Iterator[Rate]:
    """The rates of every other class, one at a time, since there can be thousands."""
    if predictions.task == "regression":
        return
    names, favourable = predictions.classes, predictions.favourable
    unknown, labelled = np.isnan(photos.label), set(photos.labelled_classes(predictions))
    complete = predictions.labels is not None and predictions.task != "multilabel"
    for k, name in enumerate(names):
        given = photos.given(predictions, k)
        mirrored = k == favourable or (predictions.two_sided and favourable is not None)
        # Where no class is declared favourable, the order of two classes must not matter.
        other_side = predictions.two_sided and predictions.assumed and k != favourable
        if other_side:
            yield _decisions("decision_rate", given, photos, name)
        if k not in labelled and not complete:
            # With no labels to say who should get it, a gap in who does is all there is to see.
            gets, lacks = _counts(given, photos)
            if not mirrored and min(gets, lacks) >= MIN_TESTED:
                yield (rate := _decisions("decision_rate", given, photos, name))
                if predictions.task == "multilabel" and gets > lacks:
                    yield rate.opposite("withheld_rate")
            continue
        among = photos.true(predictions, k)
        if k in labelled and (predictions.task == "multiclass" or other_side or not mirrored):
            yield (recall := recall_of(predictions, photos, k))
            if not mirrored and among.sum() >= 2 * MIN_TESTED:
                yield recall.opposite("fnr")
        others = ~among & ~unknown
        if not mirrored and (len(names) <= FEW_CLASSES or (given & others).sum() >= MIN_TESTED):
            yield _share("fpr", given, others, photos, name)


def rare_classes(predictions: Predictions, photos: Photos) -> Rate | None:
    """Getting any of the unlabelled classes that are too rare for a rate of their own."""
    labelled = predictions.labels is not None and predictions.task != "multilabel"
    if labelled or predictions.task == "regression" or predictions.two_sided:
        return None
    unusual = np.zeros(len(photos.scored), bool)
    skipped = {*photos.labelled_classes(predictions), predictions.favourable}
    for k in {*range(len(predictions.classes))} - skipped:
        gets, lacks = _counts(given := photos.given(predictions, k), photos)
        if min(gets, lacks) < MIN_TESTED:
            unusual |= given != (gets > lacks)
    return _decisions("decision_rate", unusual, photos) if unusual.any() else None


def _counts(given: np.ndarray, photos: Photos) -> tuple[int, int]:
    return int((given & photos.scored).sum()), int((~given & photos.scored).sum())


def recall_of(predictions: Predictions, photos: Photos, k: int) -> Rate:
    among = photos.true(predictions, k)
    rows = np.flatnonzero(among | np.isnan(photos.label))
    given, name = photos.given(predictions, k)[rows], predictions.classes[k]
    return replace(_share("recall", given, among[rows], photos.take(rows), name), rows=rows)


def selection_rates(predictions: Predictions, photos: Photos, selected: np.ndarray) -> list[Rate]:
    """The selection rate, then the true and false positive rates where there are classes."""
    rates = [_decisions("selection_rate", selected, photos)]
    if predictions.labels is not None and predictions.task != "regression":
        for name, among in zip(("tpr", "fpr"), truth(predictions, photos), strict=True):
            rates.append(_share(name, selected, among, photos))
    return rates


def truth(predictions: Predictions, photos: Photos) -> tuple[np.ndarray, np.ndarray]:
    """The photos whose true label is the favourable class, and those with another."""
    positive = photos.label == (1 if predictions.task == "multilabel" else predictions.favourable)
    return positive, ~positive & ~np.isnan(photos.label)


def by_true_class(metric: Metric, predictions: Predictions, photos: Photos) -> Rate | None:
    """The errors behind a metric that moves with a group's mix of true classes, compared within
    those classes. None for any other metric."""
    if not isinstance(metric, Rate):
        return None
    if metric.name == "accuracy":
        return replace(metric.opposite("error_rate"), strata=_true_classes(predictions, photos))
    several = predictions.task == "multiclass" and not predictions.two_sided
    return replace(metric, strata=photos.label) if metric.name == "fpr" and several else None


def _true_classes(predictions: Predictions, photos: Photos) -> np.ndarray:
    """Where a photo is right only if all its labels are, each set of labels is a class."""
    if predictions.favourable is not None or not predictions.tags:
        return photos.label
    tags = np.packbits([photos.true(predictions, k) for k in predictions.tags], axis=0)
    return np.unique(tags, axis=1, return_inverse=True)[1].ravel()


def _right(predictions: Predictions, photos: Photos) -> np.ndarray:
    if predictions.task != "multilabel":
        return photos.decided(predictions) == photos.label
    tags = [predictions.favourable] if predictions.favourable is not None else [*predictions.tags]
    return np.all([photos.given(predictions, k) == photos.true(predictions, k) for k in tags], 0)


def _decisions(name: str, chosen: np.ndarray, photos: Photos, target: str | None = None) -> Rate:
    lost = ~photos.scored
    return Rate(name, chosen & ~lost, ~chosen & ~lost, lost, lost, target)


def _share(
    name: str, chosen: np.ndarray, among: np.ndarray, photos: Photos, target: str | None = None
) -> Rate:
    scored, unknown = photos.scored, np.isnan(photos.label)
    lost = ~scored & (among | unknown)
    hit, miss = chosen & scored, ~chosen & scored
    return Rate(
        name, among & hit, among & miss, (unknown & hit) | lost, (unknown & miss) | lost, target
    )
