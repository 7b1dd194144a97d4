"""What every classifier shares: scores are log-odds, and outcomes are rates of decisions."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from math import inf, log
from typing import TYPE_CHECKING

import numpy as np
import scipy  # which loads scipy.special on first use, so that reports do without it

from auditor.errors import InputError
from auditor.record.base import MIN_TESTED
from auditor.stats.contrasts import Floats, Ints
from auditor.tasks.base import DecisionRule, LossDerivatives, Task
from auditor.tasks.metrics import Mean, Metric, Ranking, Rate
from auditor.tasks.per_example import PerExample
from auditor.tasks.predictions import Predictions

if TYPE_CHECKING:
    from torch import Tensor

DEFAULT_THRESHOLD = 0.5
FEW_CLASSES = 50  # with more, a class that is hardly ever given by mistake has no `fpr` rows


class Classifier(Task):
    """A task whose predictions are probabilities."""

    def prediction_of(self, scores: Tensor) -> Tensor:
        return scores.sigmoid()

    def score_at(self, threshold: float | None) -> float:
        level = DEFAULT_THRESHOLD if threshold is None else threshold
        if level <= 0 or level >= 1:
            return inf if level >= 1 else -inf
        return log(level / (1 - level))

    def check_rule(self, rule: DecisionRule) -> None:
        if rule.threshold is not None and not 0 <= rule.threshold <= 1:
            raise InputError(
                f"policy.threshold is a probability, from 0 to 1, and not {rule.threshold:g}."
            )

    def loss_derivatives(self, logits: Floats, labels: Floats, columns: Ints) -> LossDerivatives:
        """Differentiate the binary cross-entropy."""
        p = scipy.special.expit(logits[:, columns])
        curvature = p * (1 - p)
        return LossDerivatives(p - labels[:, None], curvature, lambda rows: curvature * rows)


class ClassifierPredictions(Predictions):
    """Probabilities, with whole-number labels."""

    unknown_label = -1
    limits = 0.0, 1.0

    @property
    @abstractmethod
    def largest_label(self) -> int: ...

    @abstractmethod
    def gets_class(self, examples: PerExample, k: int) -> np.ndarray:
        """Return which examples the model gives class `k`."""

    @abstractmethod
    def is_right(self, examples: PerExample) -> np.ndarray:
        """Return which examples the model gets wholly right."""

    @abstractmethod
    def is_positive(self, examples: PerExample) -> np.ndarray:
        """Return which examples truly are of the favourable class."""

    def true_classes(self, examples: PerExample) -> np.ndarray:
        """Return the strata within which error rates are compared."""
        return examples.label

    def check_labels(self, labels: np.ndarray) -> None:
        last = self.largest_label
        if not np.isin(labels, np.arange(-1, last + 1)).all():
            raise InputError(f"Labels must be whole numbers from 0 to {last}, or -1 for unknown.")

    def check_values(self, values: np.ndarray) -> None:
        super().check_values(values)
        low, high = float(values.min()), float(values.max())
        if low < 0 or high > 1 + 1e-6:
            raise InputError(f"Probabilities lie between 0 and 1, not {low:g} and {high:g}.")

    def thresholds(self, examples: PerExample) -> list[float]:
        in_use = [] if self.cutoff is None else [self.cutoff]
        return sorted({*(i / 20 for i in range(1, 20)), *in_use})

    def metric_names(self) -> list[str]:
        labelled = self.labels is not None
        names = ["accuracy", "error_rate", "fnr", "fpr"] if labelled else []
        if labelled and (self._recall_of_every_class or self.tags or self.assumed):
            names.append("recall")
        if self.favourable is not None:
            names += self._decision_metrics
        if self.favourable is not None and labelled:
            names += ["tpr", "precision", "auc", "calibration"]
        return names

    def metrics(self, examples: PerExample) -> list[Metric]:
        found: list[Metric] = []
        selected = self.selected(examples)
        if selected is not None:
            found += self.selection_rates(examples, selected)
        if self.labels is None:
            return found
        measured = examples.scored & ~np.isnan(examples.label)
        if selected is not None:
            found += self._favourable_class_metrics(examples, selected, measured)
        right = self.is_right(examples)
        accuracy = Rate("accuracy", right & measured, ~right & measured, ~measured, ~measured)
        return [*found, accuracy, self._errors(accuracy, examples)]

    def selection_rates(self, examples: PerExample, selected: np.ndarray) -> list[Rate]:
        rates = super().selection_rates(examples, selected)
        if self.labels is not None:
            for name, among in zip(("tpr", "fpr"), self._truth(examples), strict=True):
                rates.append(examples.rate_among(name, selected, among))
        return rates

    def by_class(self, examples: PerExample) -> Iterator[Rate]:
        unknown, labelled = np.isnan(examples.label), set(self.labelled_classes(examples))
        for k, name in enumerate(self.classes):
            given = self.gets_class(examples, k)
            # The favourable class's own metrics already say everything about such a class.
            covered = k == self.favourable or (self.two_sided and self.favourable is not None)
            # Where no class is declared favourable, the order of two classes must not matter.
            other_side = self.two_sided and self.assumed and k != self.favourable
            if other_side:
                yield examples.rate("decision_rate", given, name)
            if k not in labelled and not self._labels_cover_every_class:
                # With no labels to say who should get it, only a gap in who does can be seen.
                if not covered and min(examples.counts(given)) >= MIN_TESTED:
                    yield from self._decision_rates(examples, given, name)
                continue
            among = self.is_of_class(examples, k)
            if k in labelled and (self._recall_of_every_class or other_side or not covered):
                yield (recall := self._recall(examples, k))
                if not covered and among.sum() >= 2 * MIN_TESTED:
                    yield recall.opposite("fnr")
            others = ~among & ~unknown
            if not covered and (
                len(self.classes) <= FEW_CLASSES or (given & others).sum() >= MIN_TESTED
            ):
                yield examples.rate_among("fpr", given, others, name)

    def recalls(self, examples: PerExample) -> Iterator[Rate]:
        return (self._recall(examples, k) for k in self.labelled_classes(examples))

    def rare_classes(self, examples: PerExample) -> Rate | None:
        if self._labels_cover_every_class or self.two_sided:
            return None
        unusual = np.zeros(len(examples.scored), bool)
        skipped = {*self.labelled_classes(examples), self.favourable}
        for k in {*range(len(self.classes))} - skipped:
            gets, lacks = examples.counts(given := self.gets_class(examples, k))
            if min(gets, lacks) < MIN_TESTED:
                unusual |= given != (gets > lacks)
        return examples.rate("decision_rate", unusual) if unusual.any() else None

    def within_true_classes(self, metric: Metric, examples: PerExample) -> Rate | None:
        if isinstance(metric, Rate) and metric.name == "accuracy":
            return self._errors(metric, examples)
        return None

    def base_rate(self, examples: PerExample) -> Rate | None:
        if self.labels is None:
            return None
        positive, negative = self._truth(examples)
        nobody = np.zeros_like(positive)
        return Rate("", positive, negative, nobody, nobody)

    @property
    def _labels_cover_every_class(self) -> bool:
        return self.labels is not None and self.exclusive

    @property
    def _recall_of_every_class(self) -> bool:
        """Whether the favourable class gets a recall as well as its true positive rate."""
        return False

    @property
    def _decision_metrics(self) -> list[str]:
        return ["selection_rate", "decision_rate"]

    def _decision_rates(self, examples: PerExample, given: np.ndarray, name: str) -> list[Rate]:
        return [examples.rate("decision_rate", given, name)]

    def _truth(self, examples: PerExample) -> tuple[np.ndarray, np.ndarray]:
        """Return the examples of the favourable class, and those known to be of another."""
        positive = self.is_positive(examples)
        return positive, ~positive & ~np.isnan(examples.label)

    def _errors(self, accuracy: Rate, examples: PerExample) -> Rate:
        return replace(accuracy.opposite("error_rate"), strata=self.true_classes(examples))

    def _recall(self, examples: PerExample, k: int) -> Rate:
        among = self.is_of_class(examples, k)
        rows = np.flatnonzero(among | np.isnan(examples.label))
        given = self.gets_class(examples, k)[rows]
        recall = examples.take(rows).rate_among("recall", given, among[rows], self.classes[k])
        return replace(recall, rows=rows)

    def _favourable_class_metrics(
        self, examples: PerExample, selected: np.ndarray, measured: np.ndarray
    ) -> list[Metric]:
        positive, negative = self._truth(examples)
        unsure = (selected | ~examples.scored) & ~measured
        hit, miss = selected & positive, selected & negative
        residual = examples.score.astype(float) - positive
        return [
            examples.rate_among("fnr", ~selected, positive),
            Rate("precision", hit, miss, unsure & ~negative, unsure & ~positive),
            Ranking("auc", examples.score, positive & measured, negative & measured),
            Mean("calibration", np.where(measured, residual, np.nan)),
        ]
