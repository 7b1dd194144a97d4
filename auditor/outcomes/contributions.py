"""What each person adds to the sampling error of the outcome metrics."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, groupby

import numpy as np

from auditor.outcomes.groups import GroupColumn, Grouping, encode_groups
from auditor.record.accuracy import accuracy_rows, fullest_attribute, pooled_id
from auditor.record.outcomes import EVERYONE, Outcome
from auditor.stats.contrasts import Ints
from auditor.stats.replicates import MIN_PEOPLE, Contributions
from auditor.tasks.metrics import SIGNED, Mean, Metric, Rate
from auditor.tasks.predictions import Predictions

MetricKey = tuple[str, str | None]  # a metric's name, and its class


class OutcomeContributions:
    """Finds the contributions to large groups' outcomes that have a limit, and to accuracy.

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
        self._columns = {
            c.attribute: c for c in (*encode_groups(groups, len(people), {}), everyone)
        }
        k = predictions.favourable
        self._favourable = None if k is None else predictions.classes[k]
        self._limited: dict[MetricKey, list[Outcome]] = defaultdict(list)
        for row in rows:
            if _has_limit(row) and _is_exact(row) and row.subjects >= MIN_PEOPLE:
                self._limited[row.metric, row.target].append(row)
        self._pooled: dict[MetricKey, list[Outcome]] = {}
        for key, tables in accuracy_rows(rows, self._favourable).items():
            pooled = fullest_attribute([*table.values()] for table in tables.values())
            if all(map(_is_exact, pooled)) and sum(row.subjects for row in pooled) >= MIN_PEOPLE:
                self._pooled[key] = pooled

    def by_class(self) -> dict[str | None, list[Metric]]:
        """Return the metrics of those outcomes, by the class that they are about, if any."""
        predictions, examples = self._predictions, self._examples
        wanted = self._limited.keys() | self._pooled.keys()
        metrics: dict[str | None, list[Metric]] = {}
        for metric in chain(
            predictions.metrics(examples),
            predictions.by_class(examples),
            predictions.recalls(examples),
        ):
            if _key(metric) in wanted:
                wanted.remove(_key(metric))
                metrics.setdefault(_key(metric)[1] or self._favourable, []).append(metric)
        return metrics

    def of_groups(self, metric: Metric) -> Iterator[Contributions]:
        """Yield the contributions to each group's value of a metric."""
        rows = self._limited.get(_key(metric), [])
        for attribute, same_attribute in groupby(rows, lambda row: row.attribute):
            yield from self._of(metric, attribute, {row.id: [row] for row in same_attribute})

    def of_accuracy(self, metric: Metric) -> Iterator[Contributions]:
        """Yield the contributions to a measure of accuracy, over the groups that publish it."""
        if rows := self._pooled.get(_key(metric)):
            yield from self._of(metric, rows[0].attribute, {pooled_id(rows[0]): rows})

    def _of(
        self, metric: Metric, attribute: str, estimates: Mapping[str, list[Outcome]]
    ) -> Iterator[Contributions]:
        """Yield the contributions to each estimate, which pools the groups of some rows.

        There are none unless the metric is a plain mean over people.
        """
        indices = np.arange(len(self._people))
        if isinstance(metric, Rate) and metric.strata is None:
            indices = indices if metric.rows is None else metric.rows
            values, counted = metric.hit, metric.hit | metric.miss
        elif isinstance(metric, Mean) and metric.name not in SIGNED:
            values, counted = metric.values, ~np.isnan(metric.values)
        else:
            return
        indices, values = indices[counted], values[counted]
        grouping = Grouping(self._columns[attribute], indices, self._people[indices])
        if grouping.overlaps:  # a comparison takes the groups of one audit to be independent
            return
        means = grouping.sum_by_person(values) / np.bincount(grouping.entry_of_example)
        for key, rows in estimates.items():
            included = np.isin(grouping.group, [grouping.names.index(row.group) for row in rows])
            residuals = means[included] - means[included].mean()
            yield Contributions(key, "value", grouping.person[included], residuals)


def _is_exact(row: Outcome) -> bool:
    """Return whether a row's value is published, and not rounded to hide a few people."""
    return row.ci is not None and (row.count is not None or row.metric == "mae")


def _has_limit(row: Outcome) -> bool:
    return (row.min_ratio, row.max_gap, row.minimum) != (None, None, None)


def _key(metric: Metric) -> MetricKey:
    return metric.name, metric.target if isinstance(metric, Rate) else None
