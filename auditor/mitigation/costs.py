"""What an edit costs: the accuracy that it loses or, with no labels, the decisions it changes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from auditor.mitigation.gaps import LogitValues
from auditor.mitigation.refitting import Labels
from auditor.policy.limits import TAIL, Bools
from auditor.record import MIN_CLEAR
from auditor.record.fix import Accuracy, People
from auditor.stats.contrasts import Floats, Ints
from auditor.stats.proportions import TwoRates


@dataclass(frozen=True)
class Part:
    """Some people for whom the limit on the cost must hold."""

    who: People
    rows: Ints
    person: Ints
    """The person in each of the rows, numbered from 0."""
    column: int | None
    """For a class, its column among the labels."""

    def by_person(self, right: Bools) -> Floats:
        """Return each person's share of right decisions, from `Costs.right`."""
        hits = right[self.rows, -1 if self.column is None else self.column]
        return np.bincount(self.person, hits) / np.bincount(self.person)


class Costs:
    """Compares any decisions with the truth: overall, and for each class and group.

    With no labels, the original's decisions stand for the truth, so that what is lost is the share
    of decisions that changed. `evaluated` marks the rows of the overall figure, and `groups` has
    each row's group under each attribute, or "".
    """

    def __init__(
        self,
        original: LogitValues,
        labels: Labels | None,
        evaluated: Bools,
        people: Ints,
        groups: Mapping[str, np.ndarray],
    ) -> None:
        self.labelled, self.task, self._people = labels is not None, original.task, people
        everything = list(range(len(original.task.classes)))
        labels = labels or Labels(
            np.ones_like(evaluated), everything, original.decisions(everything)
        )
        self._labels = labels
        self.parts = list(self._parts(evaluated & labels.rows, groups))
        """Everyone comes first."""
        self._right_before = self.right(original)

    def right(self, values: LogitValues) -> Bools:
        """Return whether each row's decision is right for each class and, last, as a whole."""
        given, truth = values.decisions(self._labels.classes), self._labels.truth
        agrees = given == truth
        one_label = self.labelled and self.task.exclusive
        return np.c_[agrees, (given & truth).any(1) if one_label else agrees.all(1)]

    def measure(self, values: LogitValues) -> list[Accuracy]:
        """Return each part's accuracy before and after, with an interval for the change."""
        right, results = self.right(values), []
        for part in self.parts:
            before, after = part.by_person(self._right_before), part.by_person(right)
            size, rates = len(before), np.array([[after.mean()], [before.mean()]])
            both = TwoRates.of(rates, (size, size), np.array([np.var(after - before) / size]))
            low, high = both.interval(TAIL)
            results.append(
                Accuracy(
                    who=part.who,
                    people=size,
                    before=before.mean(),
                    after=after.mean(),
                    ci=(low[0], high[0]),
                )
            )
        return results

    def losses(self, values: LogitValues) -> tuple[float, Floats]:
        """Return the overall accuracy, and how much each part loses."""
        right = self.right(values)
        before, after = (
            np.array([part.by_person(each).mean() for part in self.parts])
            for each in (self._right_before, right)
        )
        return float(after[0]), before - after

    def _parts(self, rows: Bools, groups: Mapping[str, np.ndarray]) -> Iterator[Part]:
        """Yield everyone, and then each class and group that has enough people."""
        labels, rare = self._labels, np.zeros_like(rows)
        yield self._part(People(kind="everyone"), rows)
        for column, k in enumerate(labels.classes):
            of_class = rows & labels.truth[:, column]
            if self._is_large(of_class):
                yield self._part(People(kind="class", name=self.task.classes[k]), of_class, column)
            else:
                rare |= of_class
        if self._is_large(rare):
            yield self._part(People(kind="rare classes"), rare)
        for attribute, names in groups.items():
            for name in sorted(set(names) - {""}):
                if self._is_large(in_group := labels.rows & (names == name)):
                    yield self._part(People(kind="group", attribute=attribute, name=name), in_group)

    def _is_large(self, rows: Bools) -> bool:
        return len(np.unique(self._people[rows])) >= MIN_CLEAR

    def _part(self, who: People, rows: Bools, column: int | None = None) -> Part:
        person = np.unique(self._people[rows], return_inverse=True)[1]
        return Part(who, np.flatnonzero(rows), person, column)
