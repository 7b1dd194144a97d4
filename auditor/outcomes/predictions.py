"""The model's outputs, checked and reduced to a few numbers a photo."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol, get_args

import numpy as np

from auditor.config import Task
from auditor.errors import InputError, nearest

LARGEST = 1e30  # Nothing smaller can overflow in an interval.
CHUNK = 2_000_000  # values read at a time


class Rows(Protocol):
    """An array, or something that makes a run of its rows when asked."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Predictions:
    task: Task
    classes: list[str]
    values: Rows
    """(scored photos, classes): probabilities, or a regression's outputs."""
    labels: np.ndarray | None = None
    """(photos,): the class's index, or 1 or 0 for a multi-label model's favourable class, with -1
    for unknown. For a regression, the true value, with NaN for unknown."""
    favourable: int | None = None
    """The favourable class, or the regression's output. Optional with several classes."""
    threshold: float | None = None
    """The lowest score that is selected. By default 0.5, or a multi-class model's top class."""
    assumed: bool = False
    """Whether the favourable class was not declared."""
    tags: Mapping[int, np.ndarray] = field(default_factory=dict)
    """For each class that a multi-label model's labels name, which photos have it."""
    scored: np.ndarray | None = None
    """(photos,): False for a photo that was lost, and so has no row of `values`."""

    def __post_init__(self) -> None:
        if self.task not in get_args(Task):
            raise InputError(f'Unknown task "{self.task}". {nearest(self.task, get_args(Task))}')
        self._check_values()
        self._check_decision()
        if self.labels is not None:
            self._check_labels(self.labels)

    @property
    def photos(self) -> int:
        return self.values.shape[0] if self.scored is None else len(self.scored)

    @property
    def two_sided(self) -> bool:
        return self.task in ("binary", "multiclass") and len(self.classes) == 2

    @property
    def cutoff(self) -> float | None:
        """The threshold in use, as a Python float, which compares at the scores' own precision."""
        if self.threshold is not None:
            return float(self.threshold)
        return 0.5 if self.task in ("binary", "multilabel") else None

    def _check_values(self) -> None:
        shape, width = self.values.shape, len(self.classes)
        if shape[1:] != (width,) or not all(shape):
            raise InputError(f"Outputs need a row a photo and {width} columns, not shape {shape}.")
        if self.task == "binary" and width != 2:
            raise InputError(f"A binary model has two classes, not {width}.")

    def check_range(self, values: np.ndarray) -> None:
        low, high = float(values.min()), float(values.max())
        if not -LARGEST < low <= high < LARGEST:
            raise InputError("The model's outputs hold NaN, infinite or huge values.")
        if self.task != "regression" and (low < 0 or high > 1 + 1e-6):
            raise InputError(f"Probabilities lie between 0 and 1, not {low:g} and {high:g}.")

    def _check_decision(self) -> None:
        if self.favourable is None:
            if not self.tags and (self.task != "multiclass" or self.threshold is not None):
                raise InputError("Outcome metrics need to know the favourable class.")
        elif not 0 <= self.favourable < len(self.classes):
            raise InputError(f"There is no class {self.favourable} to be the favourable one.")
        low, high = (-LARGEST, LARGEST) if self.task == "regression" else (0, 1)
        if self.threshold is not None and not low <= self.threshold <= high:
            raise InputError(f"The threshold must be from {low} to {high}, not {self.threshold}.")

    def _check_labels(self, labels: np.ndarray) -> None:
        if labels.shape != (self.photos,):
            raise InputError(f"{self.photos} photos have labels of shape {labels.shape}.")
        if self.task == "regression":
            if (np.abs(labels.astype(float)) >= LARGEST).any():
                raise InputError("The true values hold infinite or huge ones.")
            return
        last = 1 if self.task == "multilabel" else len(self.classes) - 1
        if not np.isin(labels, np.arange(-1, last + 1)).all():
            raise InputError(f"Labels must be whole numbers from 0 to {last}, or -1 for unknown.")


@dataclass(frozen=True)
class Photos:
    """One entry a photo in each array."""

    score: np.ndarray
    """The favourable class's output, or zeros if there is none. NaN for a lost photo."""
    top: np.ndarray
    label: np.ndarray
    """NaN where unknown, so that it equals no class."""
    scored: np.ndarray
    tags: np.ndarray
    """A multi-label model's decisions, eight classes to a byte."""
    index: np.ndarray
    """Its place in the predictions."""

    @classmethod
    def of(cls, predictions: Predictions) -> "Photos":
        count, favourable = predictions.photos, predictions.favourable
        label = np.full(count, np.nan)
        if predictions.labels is not None:
            label[:] = predictions.labels
        if predictions.task != "regression":
            label[label < 0] = np.nan
        scored = np.ones(count, bool) if predictions.scored is None else predictions.scored
        places, step = np.flatnonzero(scored), max(CHUNK // len(predictions.classes), 1)
        multilabel = predictions.task == "multilabel"
        score = np.full(count, np.nan, np.result_type(predictions.values[:1], np.float32))
        top = np.full(count, -1)
        tags = np.zeros((count, -(-len(predictions.classes) // 8) if multilabel else 0), np.uint8)
        for start in range(0, len(places), step):
            values, rows = predictions.values[start : start + step], places[start : start + step]
            predictions.check_range(values)
            score[rows], top[rows] = (
                0 if favourable is None else values[:, favourable],
                values.argmax(1),
            )
            if multilabel:
                tags[rows] = np.packbits(values >= predictions.cutoff, axis=1)
        return cls(score, top, label, scored, tags, np.arange(count))

    def take(self, rows: np.ndarray) -> "Photos":
        return Photos(*(each[rows] for each in vars(self).values()))

    def selected(self, predictions: Predictions) -> np.ndarray | None:
        """Which photos get the favourable outcome, if there is one."""
        if predictions.favourable is None:
            return None
        if predictions.cutoff is not None:
            return self.score >= predictions.cutoff
        return self.top == predictions.favourable if predictions.task == "multiclass" else None

    def decided(self, predictions: Predictions) -> np.ndarray:
        """Each photo's class, where it has one: the top one, or of two, by the threshold."""
        selected, favourable = self.selected(predictions), predictions.favourable
        if not predictions.two_sided or selected is None or favourable is None:
            return self.top
        return np.where(selected, favourable, np.where(self.scored, 1 - favourable, -1))

    def given(self, predictions: Predictions, k: int) -> np.ndarray:
        if predictions.task == "multilabel":
            return self.tags[:, k // 8] & (128 >> k % 8) > 0
        return self.decided(predictions) == k

    def true(self, predictions: Predictions, k: int) -> np.ndarray:
        if predictions.task != "multilabel":
            return self.label == k
        if k in predictions.tags:
            return predictions.tags[k][self.index]
        return (self.label == 1) & (k == predictions.favourable)

    def labelled_classes(self, predictions: Predictions) -> list[int]:
        if predictions.labels is None or predictions.task == "regression":
            return []
        if predictions.task == "multilabel":
            return sorted({*predictions.tags, predictions.favourable} - {None})  # type: ignore[arg-type]
        return np.unique(self.label[~np.isnan(self.label)]).astype(int).tolist()
