"""One logit for each of several independent labels."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from auditor.record.outcomes import Skill
from auditor.stats.contrasts import Floats, Ints
from auditor.tasks.base import DecisionRule
from auditor.tasks.classifier import DEFAULT_THRESHOLD, Classifier, ClassifierPredictions
from auditor.tasks.labels import LabelReader
from auditor.tasks.metrics import Rate
from auditor.tasks.per_example import PerExample
from auditor.tasks.skill import balanced_accuracy
from auditor.text import YES_OR_NO, name_key


class MultilabelPredictions(ClassifierPredictions):
    """A label is 1 or 0 for the favourable class. `tags` holds the truth about the others."""

    default_threshold = DEFAULT_THRESHOLD

    @property
    def largest_label(self) -> int:
        return 1

    def pack_decisions(self, values: np.ndarray) -> np.ndarray:
        return np.packbits(values >= self.cutoff, axis=1)

    def gets_class(self, examples: PerExample, k: int) -> np.ndarray:
        return examples.tags[:, k // 8] & (128 >> k % 8) > 0

    def is_of_class(self, examples: PerExample, k: int) -> np.ndarray:
        if k in self.tags:
            return self.tags[k][examples.index]
        return (examples.label == 1) & (k == self.favourable)

    def is_right(self, examples: PerExample) -> np.ndarray:
        asked = list(self.tags) if self.favourable is None else [self.favourable]
        right = [self.gets_class(examples, k) == self.is_of_class(examples, k) for k in asked]
        return np.all(right, 0)

    def is_positive(self, examples: PerExample) -> np.ndarray:
        return examples.label == 1

    def true_classes(self, examples: PerExample) -> np.ndarray:
        """Where an example is right only if all its labels are, each set of labels is a class."""
        if self.favourable is not None or not self.tags:
            return examples.label
        tags = np.packbits([self.is_of_class(examples, k) for k in self.tags], axis=0)
        return np.unique(tags, axis=1, return_inverse=True)[1].ravel()

    def labelled_classes(self, examples: PerExample) -> list[int]:
        if self.labels is None:
            return []
        return sorted(k for k in {*self.tags, self.favourable} if k is not None)

    def skill(self, examples: PerExample, people: np.ndarray) -> Skill | None:
        questions = [
            (self.is_of_class(examples, k), self.gets_class(examples, k))
            for k in self.labelled_classes(examples)
        ]
        return balanced_accuracy(questions, people)

    @property
    def _decision_metrics(self) -> list[str]:
        return [*super()._decision_metrics, "withheld_rate"]

    def _decision_rates(self, examples: PerExample, given: np.ndarray, name: str) -> list[Rate]:
        """For a label that most people get, the gap shows in who does not."""
        [rate] = super()._decision_rates(examples, given, name)
        gets, lacks = examples.counts(given)
        return [rate, rate.opposite("withheld_rate")] if gets > lacks else [rate]


class Multilabel(Classifier):
    """Each logit is one label's log-odds, and one threshold holds for them all."""

    name = "multilabel"
    predictions_type = MultilabelPredictions

    @property
    def description(self) -> str:
        labels = "label" if self.width == 1 else "labels"
        return f"One raw score (logit) for each of {self.width:,} independent {labels}"

    @property
    def assumes_threshold(self) -> bool:
        return True

    def threshold_for(self, k: int, rule: DecisionRule) -> float:
        return DEFAULT_THRESHOLD if rule.threshold is None else rule.threshold

    def lists_classes(self, reader: LabelReader, texts: Collection[str]) -> bool:
        return not reader.are_answers(texts)

    def read_labels(self, reader: LabelReader, texts: Collection[str]) -> dict[str, float]:
        if self.lists_classes(reader, texts):
            return {text: reader.favourable in tags for text, tags in reader.tags(texts).items()}
        return {text: YES_OR_NO[name_key(text)] for text in texts}

    def mistakes(
        self, predictions: Floats, top: Ints, labels: Floats, rule: DecisionRule
    ) -> NDArray[np.bool_]:
        if rule.favourable is None:
            return np.zeros(len(labels), bool)
        selected = predictions >= self.threshold_for(rule.favourable, rule)
        return ~np.isnan(labels) & (selected != (labels == 1))
