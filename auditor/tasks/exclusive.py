"""What binary and multi-class tasks share: every example belongs to exactly one class."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from auditor.errors import InputError
from auditor.record.outcomes import Skill
from auditor.stats.contrasts import Floats, Ints
from auditor.tasks.base import DecisionRule
from auditor.tasks.classifier import DEFAULT_THRESHOLD, Classifier, ClassifierPredictions
from auditor.tasks.labels import LabelReader
from auditor.tasks.per_example import PerExample
from auditor.tasks.skill import balanced_accuracy
from auditor.text import YES_OR_NO, name_key


class ExclusivePredictions(ClassifierPredictions):
    """A label is the index of the true class."""

    exclusive = True

    @property
    def largest_label(self) -> int:
        return len(self.classes) - 1

    def decided(self, examples: PerExample) -> np.ndarray:
        selected, favourable = self.selected(examples), self.favourable
        if not self.two_sided or selected is None or favourable is None:
            return examples.top
        return np.where(selected, favourable, np.where(examples.scored, 1 - favourable, -1))

    def gets_class(self, examples: PerExample, k: int) -> np.ndarray:
        return self.decided(examples) == k

    def is_right(self, examples: PerExample) -> np.ndarray:
        return self.decided(examples) == examples.label

    def is_positive(self, examples: PerExample) -> np.ndarray:
        return examples.label == self.favourable

    def labelled_classes(self, examples: PerExample) -> list[int]:
        return np.unique(examples.label[~np.isnan(examples.label)]).astype(int).tolist()

    def skill(self, examples: PerExample, people: np.ndarray) -> Skill | None:
        return balanced_accuracy([(examples.label, self.decided(examples))], people)


class ExclusiveClassifier(Classifier):
    """A classifier whose threshold, if it has one, is for the favourable class alone."""

    exclusive = True

    @property
    def assumes_threshold(self) -> bool:
        return self.two_sided

    def check_rule(self, rule: DecisionRule) -> None:
        super().check_rule(rule)
        if rule.threshold is not None and rule.favourable is None:
            raise InputError("policy.threshold is for the favourable class. Set policy.favourable.")

    def threshold_for(self, k: int, rule: DecisionRule) -> float | None:
        if rule.threshold is None:
            return None if self.by_top_class else DEFAULT_THRESHOLD
        if k == rule.favourable:
            return rule.threshold
        return 1 - rule.threshold if self.two_sided else None

    def read_labels(self, reader: LabelReader, texts: Collection[str]) -> dict[str, float]:
        answers = self.two_sided and reader.are_answers(texts)
        if answers and (yes := reader.yes_class(texts)) is not None:
            return {text: yes if YES_OR_NO[name_key(text)] else 1 - yes for text in texts}
        return reader.single_classes(texts)

    def mistakes(
        self, predictions: Floats, top: Ints, labels: Floats, rule: DecisionRule
    ) -> NDArray[np.bool_]:
        known = ~np.isnan(labels)
        if self.by_top_class and rule.threshold is None:
            return known & (top != labels)
        selected = predictions >= (DEFAULT_THRESHOLD if rule.threshold is None else rule.threshold)
        return known & (selected != (labels == rule.favourable))
