"""Predictions that were recorded as decisions, as scores on any scale, or as both."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from auditor.tasks.metrics import Metric, Ranking, Rate
from auditor.tasks.multiclass import MulticlassPredictions
from auditor.tasks.multilabel import MultilabelPredictions
from auditor.tasks.per_example import PerExample
from auditor.tasks.predictions import Predictions
from auditor.tasks.regression import RegressionPredictions, thresholds_around

Side = Literal["high", "low"]
# The shares above and below the median, and the scores that each counts.
SCORING_RATES: dict[str, Side] = {"scoring_rate": "high", "low_scoring_rate": "low"}
NEED_SCORES = "auc", "calibration"


@dataclass(frozen=True)
class RecordedScores:
    """One score for each example, and its scoring rates as Local Law 144 defines them."""

    values: np.ndarray
    """NaN where the score is blank."""
    wanted: Side | None
    """The scores that people want to get, if that is known."""

    @cached_property
    def median(self) -> float:
        return float(np.nanmedian(self.values))

    @cached_property
    def are_probabilities(self) -> bool:
        return bool(np.nanmin(self.values) >= 0 and np.nanmax(self.values) <= 1)

    @property
    def metric_names(self) -> list[str]:
        """The share above the median is always given, since the law asks for it."""
        return ["scoring_rate"] if self.wanted == "high" else [*SCORING_RATES]

    def rates(self, examples: PerExample) -> list[Rate]:
        """Build the shares above and below the median. A score at the median is in neither."""
        scores = self.values[examples.index]
        examples = replace(examples, scored=examples.scored & ~np.isnan(scores))
        sides = scores > self.median, scores < self.median
        return [examples.rate(*each) for each in zip(self.metric_names, sides, strict=False)]


@dataclass(frozen=True)
class RecordedDecisions(MulticlassPredictions):
    """Decisions as they were made: `values` has a 1 for each example's class, and 0 for the rest.

    Without `scores` there is no AUC, no calibration, and no other threshold to try.
    """

    limits = Predictions.limits

    scores: RecordedScores | None = None
    favoured_by: Side | None = None
    """The scores that go with the class `favourable`, if that is known."""
    guessed: bool = False
    """Whether the decisions were made here, from the scores and a threshold that was assumed."""

    @property
    def needs_favourable(self) -> bool:
        return False

    @property
    def threshold_guessed(self) -> bool:
        return self.guessed

    @property
    def _recall_of_every_class(self) -> bool:
        return not self.two_sided

    def per_example(self) -> PerExample:
        examples = super().per_example()
        if not (self.scores and self.favoured_by):
            return examples
        scores = self.scores.values
        return replace(examples, score=scores if self.favoured_by == "high" else 1 - scores)

    def selected(self, examples: PerExample) -> np.ndarray | None:
        return None if self.favourable is None else examples.top == self.favourable

    def thresholds(self, examples: PerExample) -> list[float]:
        # The plot selects from a threshold upwards, and has no place for a blank score.
        scores = examples.score[examples.scored]
        if not self.scores or self.favoured_by != "high" or np.isnan(scores).any():
            return []
        if self.scores.are_probabilities:
            return super().thresholds(examples)
        return thresholds_around(self.scores.median if self.cutoff is None else self.cutoff, scores)

    def metric_names(self) -> list[str]:
        names = [name for name in super().metric_names() if name not in self._unmeasurable]
        return names + (self.scores.metric_names if self.scores else [])

    def metrics(self, examples: PerExample) -> list[Metric]:
        has_score = ~np.isnan(examples.score)
        found = [
            replace(m, positive=m.positive & has_score, negative=m.negative & has_score)
            if isinstance(m, Ranking)
            else m
            for m in super().metrics(examples)
            if m.name not in self._unmeasurable
        ]
        rates = self.scores.rates(examples) if self.scores else []
        return [*found[:1], *rates, *found[1:]]

    @property
    def _unmeasurable(self) -> tuple[str, ...]:
        if not (self.scores and self.favoured_by):
            return NEED_SCORES
        return () if self.two_sided and self.scores.are_probabilities else ("calibration",)


class RecordedLabels(MultilabelPredictions):
    """Decisions on independent labels, with no scores to rank, calibrate or cut elsewhere."""

    @property
    def threshold_guessed(self) -> bool:
        return False

    def thresholds(self, examples: PerExample) -> list[float]:
        return []

    def metric_names(self) -> list[str]:
        return [name for name in super().metric_names() if name not in NEED_SCORES]

    def metrics(self, examples: PerExample) -> list[Metric]:
        return [metric for metric in super().metrics(examples) if metric.name not in NEED_SCORES]


@dataclass(frozen=True, kw_only=True)
class RecordedQuantities(RegressionPredictions):
    """Scores in their own units, with their scoring rates."""

    scores: RecordedScores

    def metric_names(self) -> list[str]:
        return [*self.scores.metric_names, *super().metric_names()]

    def metrics(self, examples: PerExample) -> list[Metric]:
        return [*self.scores.rates(examples), *super().metrics(examples)]
