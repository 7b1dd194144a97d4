"""The `Task` type: how a model's outputs become scores, decisions and metrics."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from auditor.config import TaskName
from auditor.stats.contrasts import Floats, Ints
from auditor.tasks.labels import LabelReader
from auditor.tasks.names import ClassIndex
from auditor.tasks.predictions import Predictions

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class DecisionRule:
    """The user's settings for turning predictions into decisions."""

    favourable: int | None = None
    threshold: float | None = None
    """The lowest prediction that selects: of the favourable class, or of any independent label."""


class ScoreSource(Protocol):
    """The scores of many examples, computed a few classes at a time."""

    def scores(self, classes: Sequence[int]) -> Floats: ...

    @property
    def context(self) -> tuple[Tensor, ...]:
        """The result of `Task.context` for these examples."""


class LossDerivatives(NamedTuple):
    """Derivatives of the training loss with respect to some logits, as (examples, logits)."""

    gradient: Floats
    hessian_diagonal: Floats
    hessian_times: Callable[[Floats], Floats]
    """Multiplies each example's row by that example's Hessian."""


@dataclass(frozen=True)
class Task(ABC):
    """What a model's outputs mean.

    Three kinds of number appear. *Logits* are the model's raw outputs. A *score* is what the
    statistics compare, such as a class's log-odds. A *prediction* is what a user sees and sets a
    threshold on, such as a probability. Each is shaped (examples, classes) unless noted.

    The defaults here suit outputs that are independent of one another.
    """

    name: ClassVar[TaskName]
    predictions_type: ClassVar[type[Predictions]]
    """Defines the task's outcome metrics."""
    continuous: ClassVar[bool] = False
    """Whether scores are quantities in the model's own units, and not log-odds of a decision."""
    exclusive: ClassVar[bool] = False
    """Whether every example belongs to exactly one class."""
    by_top_class: ClassVar[bool] = False
    """Whether, with no threshold, an example gets the class with the highest score."""
    pairwise: ClassVar[bool] = False
    """Whether the outputs are an embedding, so that decisions are made on pairs of examples."""

    classes: list[str]

    @classmethod
    def default_classes(cls, width: int) -> list[str]:
        """Name the classes of a model with `width` outputs, where nobody else has."""
        return [str(k) for k in range(width)]

    @classmethod
    def classes_for(cls, output_names: list[str]) -> list[str]:
        """Turn the names that a model gives its outputs into class names."""
        return output_names

    @property
    @abstractmethod
    def description(self) -> str:
        """What the outputs are, as a phrase for the report."""

    @property
    def width(self) -> int:
        """The number of logits."""
        return len(self.classes)

    @property
    def two_sided(self) -> bool:
        """Whether there are two classes, each of which mirrors the other."""
        return self.exclusive and len(self.classes) == 2

    @property
    def assumes_threshold(self) -> bool:
        """Whether decisions rest on a threshold that has to be assumed if the user gives none."""
        return False

    @cached_property
    def _class_index(self) -> ClassIndex:
        return ClassIndex(self.classes)

    def index(self, typed: int | str) -> int:
        """Find a class by its index, its name, or one of its name's comma-separated synonyms."""
        return self._class_index.index(typed)

    def scores(self, logits: Tensor, classes: Sequence[int]) -> Tensor:
        """Compute these classes' scores from all the logits. Gradients flow through it."""
        return self.scores_of(logits[:, self.columns(classes)], classes, self.context(logits))

    def predictions(self, logits: Tensor) -> Tensor:
        """Compute every class's prediction from all the logits."""
        return self.prediction_of(self.scores(logits, range(len(self.classes))))

    # A model can have 50,000 classes, so scores are also computed a few classes at a time: from
    # those classes' own `columns` of the logits, and a short `context` that sums up the rest.

    def columns(self, classes: Sequence[int]) -> list[int]:
        """Return the position of each class's own logit."""
        return list(classes)

    def context(self, logits: Tensor) -> tuple[Tensor, ...]:
        """Sum up what a score needs from the other classes' logits, in (examples, 1) tensors."""
        return ()

    def scores_of(self, own: Tensor, classes: Sequence[int], context: tuple[Tensor, ...]) -> Tensor:
        """Compute these classes' scores from their own logits and the context."""
        return own

    def margins_of(
        self, own: Tensor, classes: Sequence[int], context: tuple[Tensor, ...]
    ) -> Tensor:
        """Compute the values that rank examples by how near they are to getting each class."""
        return self.scores_of(own, classes, context)

    def class_logits(self, logits: Tensor) -> Tensor:
        """Return one logit for each class, as a served model would log it."""
        return logits

    @abstractmethod
    def prediction_of(self, scores: Tensor) -> Tensor:
        """Convert scores to predictions."""

    @abstractmethod
    def score_at(self, threshold: float | None) -> float:
        """Convert a threshold on predictions, or the default one, to a threshold on scores."""

    def check_rule(self, rule: DecisionRule) -> None:  # noqa: B027
        """Raise InputError if the policy's threshold cannot apply to this task."""

    def threshold_for(self, k: int, rule: DecisionRule) -> float | None:
        """Return the lowest prediction that gives class `k`, or None if no threshold decides it."""
        return rule.threshold if k == rule.favourable else None

    def decisions(
        self, source: ScoreSource, classes: Sequence[int], rule: DecisionRule
    ) -> NDArray[np.bool_]:
        """Return whether the model gives each example each of these classes."""
        return source.scores(classes) >= self.score_at(rule.threshold)

    def label_reader(
        self, favourable: int | None, column: str = "label", decimal_comma: bool = False
    ) -> LabelReader:
        return LabelReader(self._class_index, self.exclusive, favourable, column, decimal_comma)

    @abstractmethod
    def read_labels(self, reader: LabelReader, texts: Collection[str]) -> dict[str, float]:
        """Map each distinct cell of a label column to its value in `Predictions.labels`."""

    def lists_classes(self, reader: LabelReader, texts: Collection[str]) -> bool:
        """Return whether each cell of this column lists any number of classes."""
        return False

    @abstractmethod
    def mistakes(
        self, predictions: Floats, top: Ints, labels: Floats, rule: DecisionRule
    ) -> NDArray[np.bool_]:
        """Return which examples to show as the model's errors. Each argument is (examples,).

        `predictions` are the favourable class's, `top` is the class with the highest one, and
        `labels` is NaN where the truth is unknown.
        """

    def trainable_columns(self, logits: Tensor, k: int, most: int) -> Ints:
        """Choose the logits whose weights matter to class `k`'s score, for influence functions."""
        return np.array(self.columns([k]))

    @abstractmethod
    def loss_derivatives(self, logits: Floats, labels: Floats, columns: Ints) -> LossDerivatives:
        """Differentiate the task's usual training loss with respect to `columns` of the logits."""
