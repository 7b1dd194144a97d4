"""One logit for two classes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from auditor.errors import InputError
from auditor.tasks.base import DecisionRule, ScoreSource
from auditor.tasks.classifier import DEFAULT_THRESHOLD
from auditor.tasks.exclusive import ExclusiveClassifier, ExclusivePredictions

if TYPE_CHECKING:
    from torch import Tensor


class BinaryPredictions(ExclusivePredictions):
    default_threshold = DEFAULT_THRESHOLD

    def __post_init__(self) -> None:
        if len(self.classes) != 2:
            raise InputError(f"A binary model has two classes, not {len(self.classes)}.")
        super().__post_init__()


class Binary(ExclusiveClassifier):
    """The logit is the log-odds of the second class, and its negative is that of the first."""

    name = "binary"
    predictions_type = BinaryPredictions

    @classmethod
    def default_classes(cls, width: int) -> list[str]:
        return ["negative", "positive"]

    @classmethod
    def classes_for(cls, output_names: list[str]) -> list[str]:
        if len(output_names) == 1:
            return [f"not {output_names[0]}", output_names[0]]
        return output_names

    @property
    def description(self) -> str:
        return "One raw score (logit), which decides between two classes"

    @property
    def width(self) -> int:
        return 1

    def columns(self, classes: Sequence[int]) -> list[int]:
        return [0 for _ in classes]

    def scores_of(self, own: Tensor, classes: Sequence[int], context: tuple[Tensor, ...]) -> Tensor:
        return own * own.new_tensor([1 if k == 1 else -1 for k in classes])

    def class_logits(self, logits: Tensor) -> Tensor:
        return self.scores(logits, [0, 1])

    def decisions(
        self, source: ScoreSource, classes: Sequence[int], rule: DecisionRule
    ) -> NDArray[np.bool_]:
        if rule.favourable is None:
            return super().decisions(source, classes, rule)
        selected = super().decisions(source, [rule.favourable], rule)
        return np.where(np.array(classes) == rule.favourable, selected, ~selected)
