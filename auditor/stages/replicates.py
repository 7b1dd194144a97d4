"""Collects people's contributions to an audit's estimates, and publishes their replicates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from auditor.outcomes.contributions import OutcomeContributions
from auditor.record import Outcome
from auditor.record.replicates import ReplicatesByFinding, sample_id
from auditor.stats.contrasts import Ints
from auditor.stats.replicates import (
    MIN_PEOPLE,
    Contributions,
    ReplicateGuard,
    person_signs,
    sample_replicates,
)
from auditor.tasks.predictions import Predictions

MAX_CLASSES = 50  # that get replicates, so that a model with thousands costs little more


@dataclass(frozen=True)
class KeyedOutcomes:
    """What the outcomes were measured on, with the key of the person in each example."""

    predictions: Predictions
    groups: dict[str, np.ndarray]
    keys: Sequence[str]
    rows: Sequence[Outcome]


class RelatedContributions(NamedTuple):
    """The contributions to the estimates about one class, which a reader could combine."""

    findings: list[Iterator[Contributions]]
    accuracy: list[Iterator[Contributions]]


class ReplicateBuilder:
    """Gathers contributions class by class, as generators, so that few are in memory at a time.

    `samples` has the keys of the people in each pack, and under None those of the outcomes.
    """

    def __init__(self, samples: Mapping[str | None, Sequence[str]], two_sided: bool) -> None:
        self._samples, self._two_sided = samples, two_sided
        self._everyone = pd.Index(sorted({*chain(*samples.values())}))
        self._by_class: dict[str | None, RelatedContributions] = {}

    def numbers(self, keys: Sequence[str]) -> Ints:
        """Return the number by which contributions name each of these people."""
        return self._everyone.get_indexer(pd.Index(keys))

    def related_to(self, name: str | None) -> RelatedContributions:
        key = None if self._two_sided else name  # each of two classes gives the other away
        return self._by_class.setdefault(key, RelatedContributions([], []))

    def add_outcomes(self, outcomes: KeyedOutcomes) -> None:
        people = self.numbers(outcomes.keys)
        source = OutcomeContributions(outcomes.predictions, outcomes.groups, people, outcomes.rows)
        for target, metrics in [*source.by_class().items()][:MAX_CLASSES]:
            self.related_to(target).findings.extend(map(source.of_groups, metrics))
            self.related_to(target).accuracy.extend(map(source.of_accuracy, metrics))

    def publish(self) -> ReplicatesByFinding:
        """Return the replicates of as many estimates as the guards allow, in the order added."""
        signs = person_signs(self._everyone.tolist())
        replicates: ReplicatesByFinding = {}
        # Overall accuracy, less that of the large classes, is the accuracy of the small ones.
        across_classes = ReplicateGuard(signs)
        for related in self._by_class.values():
            guard = ReplicateGuard(signs)
            for each in chain(*related.findings):
                if code := guard.publish(each):
                    replicates.setdefault(each.finding, {})[each.measure] = code
            for each in chain(*related.accuracy):
                if guard.publish(each) and (code := across_classes.publish(each)):
                    replicates.setdefault(each.finding, {})[each.measure] = code
        for pack, keys in self._samples.items():
            people = np.unique(self.numbers(keys))
            if replicates and len(people) >= MIN_PEOPLE:
                replicates[sample_id(pack)] = {"value": sample_replicates(signs[people])}
        return replicates
