"""Outputs that are quantities in the model's own units."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray

from auditor.config import TaskName
from auditor.data import numbers
from auditor.errors import InputError
from auditor.record.outcomes import Skill
from auditor.stats.contrasts import Floats, Ints
from auditor.tasks.base import DecisionRule, LossDerivatives, Task
from auditor.tasks.labels import LabelReader
from auditor.tasks.metrics import Mean, Metric
from auditor.tasks.per_example import PerExample
from auditor.tasks.predictions import LARGEST, Predictions
from auditor.tasks.skill import rank_correlation

if TYPE_CHECKING:
    from torch import Tensor

WORST_SHARE = 0.1  # of the examples: those with the largest errors are shown as mistakes


class RegressionPredictions(Predictions):
    """A label is the true value of the favourable output."""

    unbounded_errors = True

    def check_labels(self, labels: np.ndarray) -> None:
        if (np.abs(labels.astype(float)) >= LARGEST).any():
            raise InputError("Some of the true values are infinite, or too large to use.")

    def metric_names(self) -> list[str]:
        names = [] if self.threshold is None else ["selection_rate"]
        return names if self.labels is None else [*names, "mae", "mean_error"]

    def metrics(self, examples: PerExample) -> list[Metric]:
        found: list[Metric] = []
        if (selected := self.selected(examples)) is not None:
            found += self.selection_rates(examples, selected)
        if self.labels is not None:
            error = examples.score - examples.label
            found += [Mean("mae", np.abs(error)), Mean("mean_error", error)]
        return found

    def skill(self, examples: PerExample, people: np.ndarray) -> Skill | None:
        return rank_correlation(examples.label, examples.score, people)

    def thresholds(self, examples: PerExample) -> list[float]:
        if self.cutoff is None:
            return []
        return thresholds_around(self.cutoff, examples.score[examples.scored])


def thresholds_around(centre: float, scores: np.ndarray) -> list[float]:
    """List thresholds on both sides of `centre`, at a round step that suits these scores."""
    step = float(f"{scores.std(dtype=float) / 4:.0e}")
    return sorted({centre + step * i for i in range(-9, 10)})


class Regression(Task):
    """Each output is its own score and its own prediction."""

    name: ClassVar[TaskName] = "regression"
    predictions_type = RegressionPredictions
    continuous = True

    @property
    def description(self) -> str:
        noun = "number" if self.width == 1 else "numbers"
        return f"{self.width:,} {noun} on the model’s own scale"

    def prediction_of(self, scores: Tensor) -> Tensor:
        return scores

    def score_at(self, threshold: float | None) -> float:
        return threshold or 0

    def read_labels(self, reader: LabelReader, texts: Collection[str]) -> dict[str, float]:
        return numbers.parse(texts, f'The column "{reader.column}"', reader.decimal_comma)

    def mistakes(
        self, predictions: Floats, top: Ints, labels: Floats, rule: DecisionRule
    ) -> NDArray[np.bool_]:
        if rule.favourable is None or np.isnan(labels).all():
            return np.zeros(len(labels), bool)
        errors = np.abs(predictions - labels)
        return errors > np.nanquantile(errors, 1 - WORST_SHARE)

    def loss_derivatives(self, logits: Floats, labels: Floats, columns: Ints) -> LossDerivatives:
        """Differentiate half the squared error."""
        errors = logits[:, columns] - labels[:, None]
        return LossDerivatives(errors, np.ones_like(errors), lambda rows: rows)
