"""What each person adds to the sampling error of the outcome metrics."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from auditor.outcomes.groups import GroupColumn, Grouping, encode_groups
from auditor.record.outcomes import EVERYONE, Outcome
from auditor.stats.contrasts import Ints
from auditor.stats.replicates import MIN_PEOPLE, Contributions
from auditor.tasks.metrics import SIGNED, Mean, Metric, Rate
from auditor.tasks.predictions import Predictions


class OutcomeContributions:
    """Finds the contributions to the outcomes that have a limit and a large group.

    `groups` and `people` have an entry for each example, as in `assess`, which gave the `rows`.
    """

    def __init__(
        self,
        predictions: Predictions,
        groups: Mapping[str, np.ndarray],
        people: Ints,
        rows: Sequence[Outcome],
    ) -> None:
        self._predictions, self._examples = predictions, predictions.per_example()
        self._people = people
        everyone = GroupColumn(EVERYONE, [EVERYONE], np.zeros_like(people))
        self._columns = [*encode_groups(groups, len(people), {}), everyone]
        self._ids = {
            (row.metric, row.target, row.attribute, row.group): row.id
            for row in rows
            if _has_limit(row) and row.ci and row.subjects >= MIN_PEOPLE
        }

    def by_class(self) -> dict[str | None, list[Metric]]:
        """Return the metrics of those outcomes, by the class that they are about, if any."""
        predictions, wanted = self._predictions, {key[:2] for key in self._ids}
        favourable = predictions.favourable
        default = None if favourable is None else predictions.classes[favourable]
        metrics: dict[str | None, list[Metric]] = {}
        examples = self._examples
        for metric in chain(predictions.metrics(examples), predictions.by_class(examples)):
            if (metric.name, _target(metric)) in wanted:
                metrics.setdefault(_target(metric) or default, []).append(metric)
        return metrics

    def of(self, metric: Metric) -> Iterator[Contributions]:
        """Yield each group's contributions, if the metric is a plain mean over people."""
        indices = np.arange(len(self._people))
        if isinstance(metric, Rate) and metric.strata is None:
            indices = indices if metric.rows is None else metric.rows
            values, counted = metric.hit, metric.hit | metric.miss
        elif isinstance(metric, Mean) and metric.name not in SIGNED:
            values, counted = metric.values, ~np.isnan(metric.values)
        else:
            return
        indices, values = indices[counted], values[counted]
        for column in self._columns:
            grouping = Grouping(column, indices, self._people[indices])
            if grouping.overlaps:  # a comparison takes the groups of one audit to be independent
                continue
            means = grouping.sum_by_person(values) / np.bincount(grouping.entry_of_example)
            for g, group in enumerate(column.names):
                if finding := self._ids.get(
                    (metric.name, _target(metric), column.attribute, group)
                ):
                    own = grouping.group == g
                    residuals = means[own] - means[own].mean()
                    yield Contributions(finding, "value", grouping.person[own], residuals)


def _has_limit(row: Outcome) -> bool:
    return (row.min_ratio, row.max_gap, row.minimum) != (None, None, None)


def _target(metric: Metric) -> str | None:
    return metric.target if isinstance(metric, Rate) else None
