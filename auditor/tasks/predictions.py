"""A model's predictions for the evaluation examples. Each task's subclass defines its metrics."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

import numpy as np

from auditor.errors import InputError
from auditor.record.outcomes import Skill
from auditor.tasks.metrics import Metric, Rate
from auditor.tasks.per_example import PerExample

LARGEST = 1e30  # Nothing smaller can overflow in an interval.
CHUNK = 2_000_000  # values read at a time


class Rows(Protocol):
    """An array, or an object that computes a slice of its rows when asked."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Predictions(ABC):
    """Predictions and true labels, checked on creation. The defaults suit a task with no classes
    to decide between."""

    unknown_label: ClassVar[float] = np.nan
    """What `labels` holds where the truth is unknown."""
    limits: ClassVar[tuple[float, float]] = -LARGEST, LARGEST
    """The range of a prediction, and so of a threshold."""
    default_threshold: ClassVar[float | None] = None
    exclusive: ClassVar[bool] = False
    """Whether every example belongs to exactly one class."""
    unbounded_errors: ClassVar[bool] = False
    """Whether one example's error can be of any size, so that a lost one has no worst case."""

    classes: list[str]
    values: Rows
    """(scored examples, classes)."""
    labels: np.ndarray | None = None
    """(examples,): true labels, as `Task.read_labels` gives them."""
    favourable: int | None = None
    """The class or output that selection rates are for."""
    threshold: float | None = None
    """The lowest prediction that is selected."""
    assumed: bool = False
    """Whether the favourable class was assumed, because the user declared none."""
    tags: Mapping[int, np.ndarray] = field(default_factory=dict)
    """Where a label lists several classes: for each class, which examples have it."""
    scored: np.ndarray | None = None
    """(examples,): False for an example that was lost, and so has no row in `values`."""

    def __post_init__(self) -> None:
        shape, width = self.values.shape, len(self.classes)
        if shape[1:] != (width,) or not all(shape):
            raise InputError(
                f"Outputs need a row for each photo and {width} columns, but have shape {shape}."
            )
        if self.favourable is None and self.needs_favourable:
            raise InputError("Outcome metrics need to know the favourable class.")
        if self.favourable is not None and not 0 <= self.favourable < width:
            raise InputError(f"There is no class {self.favourable} to be the favourable one.")
        low, high = self.limits
        if self.threshold is not None and not low <= self.threshold <= high:
            raise InputError(f"The threshold must be from {low} to {high}, not {self.threshold}.")
        if self.labels is not None:
            if self.labels.shape != (self.count,):
                raise InputError(f"{self.count} photos have labels of shape {self.labels.shape}.")
            self.check_labels(self.labels)

    @property
    def count(self) -> int:
        """The number of examples, lost ones included."""
        return self.values.shape[0] if self.scored is None else len(self.scored)

    @property
    def needs_favourable(self) -> bool:
        """Whether no metric can be measured without a favourable class."""
        return not self.tags

    @property
    def two_sided(self) -> bool:
        """Whether there are two classes, each of which mirrors the other."""
        return self.exclusive and len(self.classes) == 2

    @property
    def cutoff(self) -> float | None:
        """The threshold in use. A Python float compares at the predictions' own precision."""
        return self.default_threshold if self.threshold is None else float(self.threshold)

    @property
    def threshold_guessed(self) -> bool:
        """Whether decisions rest on a threshold that the user did not give."""
        return self.threshold is None and (self.two_sided or self.default_threshold is not None)

    @abstractmethod
    def check_labels(self, labels: np.ndarray) -> None:
        """Raise InputError if a label is not one that this task can have."""

    def check_values(self, values: np.ndarray) -> None:
        """Raise InputError if a prediction is not one that this task can make."""
        if not -LARGEST < float(values.min()) <= float(values.max()) < LARGEST:
            raise InputError("The model's outputs hold NaN, infinite or huge values.")

    def per_example(self) -> PerExample:
        """Reduce the predictions to a few numbers for each example, a chunk at a time."""
        label = np.full(self.count, np.nan)
        if self.labels is not None:
            label[:] = self.labels
        label[label == self.unknown_label] = np.nan
        scored = np.ones(self.count, bool) if self.scored is None else self.scored
        positions, step = np.flatnonzero(scored), max(CHUNK // len(self.classes), 1)
        first = self.values[:1]
        score = np.full(self.count, np.nan, np.result_type(first, np.float32))
        top = np.full(self.count, -1)
        tags = np.zeros((self.count, self.pack_decisions(first).shape[1]), np.uint8)
        for start in range(0, len(positions), step):
            values, rows = self.values[start : start + step], positions[start : start + step]
            self.check_values(values)
            score[rows] = 0 if self.favourable is None else values[:, self.favourable]
            top[rows], tags[rows] = values.argmax(1), self.pack_decisions(values)
        return PerExample(score, top, label, scored, tags, np.arange(self.count))

    def pack_decisions(self, values: np.ndarray) -> np.ndarray:
        """Return, as (examples, bytes), any decisions that the top class does not determine."""
        return np.zeros((len(values), 0), np.uint8)

    def selected(self, examples: PerExample) -> np.ndarray | None:
        """Return which examples get the favourable outcome, or None if there is no such thing."""
        if self.favourable is None or self.cutoff is None:
            return None
        return examples.score >= self.cutoff

    def selection_rates(self, examples: PerExample, selected: np.ndarray) -> list[Rate]:
        """Build the selection rate, followed by any other rates that move with the threshold."""
        return [examples.rate("selection_rate", selected)]

    @abstractmethod
    def metric_names(self) -> list[str]:
        """List the metrics that a policy may set a limit on."""

    @abstractmethod
    def metrics(self, examples: PerExample) -> list[Metric]:
        """Build the metrics of the favourable class and of the model as a whole."""

    @abstractmethod
    def skill(self, examples: PerExample, people: np.ndarray) -> Skill | None:
        """Test whether the model beats chance on these examples, all scored and labelled.

        The result is None unless the labels take two values or more.
        """

    @abstractmethod
    def thresholds(self, examples: PerExample) -> list[float]:
        """List the thresholds at which the report plots gaps. They must reveal nobody's score."""

    def by_class(self, examples: PerExample) -> Iterator[Rate]:
        """Build the rates of every other class, one at a time, since there can be thousands."""
        return iter(())

    def recalls(self, examples: PerExample) -> Iterator[Rate]:
        """Build the recall of every class that the labels name."""
        return iter(())

    def rare_classes(self, examples: PerExample) -> Rate | None:
        """Build the rate of getting any unlabelled class that is too rare for its own rate."""
        return None

    def within_true_classes(self, metric: Metric, examples: PerExample) -> Rate | None:
        """For a metric that moves with a group's mix of true classes, build the errors behind it,
        stratified by those classes. Return None for any other metric."""
        return None

    def base_rate(self, examples: PerExample) -> Rate | None:
        """Build the share of examples whose true class is the favourable one, if that is known."""
        return None

    def labelled_classes(self, examples: PerExample) -> list[int]:
        """List the classes that the labels say something about."""
        return []

    def is_of_class(self, examples: PerExample, k: int) -> np.ndarray:
        """Return which examples truly are of class `k`."""
        return examples.label == k

    def decided(self, examples: PerExample) -> np.ndarray:
        """Return the single class that each example gets, where classes exclude one another."""
        return examples.top
