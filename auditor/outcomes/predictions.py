"""The model's outputs, checked and reduced to a few numbers a photo."""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from auditor.config import Task
from auditor.errors import InputError, nearest

LARGEST = 1e30  # Nothing smaller can overflow in an interval.


@dataclass(frozen=True)
class Predictions:
    task: Task
    classes: list[str]
    values: np.ndarray
    """(photos, classes): probabilities, or a regression's outputs."""
    labels: np.ndarray | None = None
    """(photos,): the class's index, or 1 or 0 for a multi-label model's favourable class, with -1
    for unknown. For a regression, the true value, with NaN for unknown."""
    favourable: int | None = None
    """The favourable class, or the regression's output. Optional for a multi-class model."""
    threshold: float | None = None
    """The lowest score that is selected. By default 0.5, or a multi-class model's top class."""

    def __post_init__(self) -> None:
        if self.task not in get_args(Task):
            raise InputError(f'Unknown task "{self.task}". {nearest(self.task, get_args(Task))}')
        self._check_values()
        self._check_decision()
        if self.labels is not None:
            self._check_labels(self.labels)

    @property
    def cutoff(self) -> float | None:
        """The threshold in use, as a Python float, which compares at the scores' own precision."""
        if self.threshold is not None:
            return float(self.threshold)
        return 0.5 if self.task in ("binary", "multilabel") else None

    def _check_values(self) -> None:
        shape, width = self.values.shape, len(self.classes)
        if shape[1:] != (width,) or not self.values.size:
            raise InputError(f"Outputs need a row a photo and {width} columns, not shape {shape}.")
        if self.task == "binary" and width != 2:
            raise InputError(f"A binary model has two classes, not {width}.")
        low, high = float(self.values.min()), float(self.values.max())
        if not -LARGEST < low <= high < LARGEST:
            raise InputError("The model's outputs hold NaN, infinite or huge values.")
        if self.task != "regression" and (low < 0 or high > 1 + 1e-6):
            raise InputError(f"Probabilities lie between 0 and 1, not {low:g} and {high:g}.")

    def _check_decision(self) -> None:
        if self.favourable is None:
            if self.task != "multiclass" or self.threshold is not None:
                raise InputError("Outcome metrics need to know the favourable class.")
        elif not 0 <= self.favourable < len(self.classes):
            raise InputError(f"There is no class {self.favourable} to be the favourable one.")
        low, high = (-LARGEST, LARGEST) if self.task == "regression" else (0, 1)
        if self.threshold is not None and not low <= self.threshold <= high:
            raise InputError(f"The threshold must be from {low} to {high}, not {self.threshold}.")

    def _check_labels(self, labels: np.ndarray) -> None:
        if labels.shape != (len(self.values),):
            raise InputError(f"{len(self.values)} photos have labels of shape {labels.shape}.")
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
    """The favourable class's output, or zeros if there is none."""
    top: np.ndarray
    label: np.ndarray
    """NaN where unknown, so that it equals no class."""

    @classmethod
    def of(cls, predictions: Predictions) -> "Photos":
        values, favourable = predictions.values, predictions.favourable
        label = np.full(len(values), np.nan)
        if predictions.labels is not None:
            label[:] = predictions.labels
        if predictions.task != "regression":
            label[label < 0] = np.nan
        score = np.zeros(len(values)) if favourable is None else values[:, favourable]
        return cls(score, values.argmax(axis=1), label)

    def take(self, rows: np.ndarray) -> "Photos":
        return Photos(self.score[rows], self.top[rows], self.label[rows])
