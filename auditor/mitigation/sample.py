"""Turns one side's packs and evaluation set into the arrays that the search and the costs take."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from functools import cached_property

import numpy as np
import pandas as pd

from auditor.concepts import subgroups
from auditor.concepts.observed import ObservedPack, canonical_order
from auditor.concepts.targets import people_of
from auditor.data.examples import examples_of, keys_of
from auditor.data.image_sets import ImageSet, Pack
from auditor.data.ordering import natural_sort_key
from auditor.data.rosters import rows_with_distinct_ids
from auditor.mitigation.costs import Costs
from auditor.mitigation.gaps import Attribute, LogitValues
from auditor.mitigation.refitting import Labels
from auditor.record import MIN_CLEAR
from auditor.stats.contrasts import Ints
from auditor.tasks.true_labels import TrueLabels
from auditor.text import name_key


class Sample:
    """The examples in use in some sets, with one row for each distinct example.

    `group_columns` are the evaluation set's columns of groups.
    """

    def __init__(
        self,
        packs: Sequence[Pack],
        data: ImageSet | None,
        group_columns: Sequence[str],
        training: ImageSet | None = None,
    ) -> None:
        self.packs, self.data, self.group_columns = packs, data, group_columns
        self.sets = [each for each in (*packs, data, training) if each]
        rows = rows_with_distinct_ids(self.sets)
        rows = canonical_order(rows.assign(person=people_of(rows), key=keys_of(rows)))
        rows = rows.drop_duplicates("key")
        self.examples, self._keys = examples_of(rows), pd.Index(rows.key)
        self.people: Ints = pd.factorize(rows.person)[0]

    def __len__(self) -> int:
        return len(self.examples)

    def count_people(self) -> int:
        """Count the people in the packs and the evaluation set."""
        sets = (*self.packs, self.data)
        rows = np.concatenate([self.rows_of(each.used) for each in sets if each])
        return len(np.unique(self.people[rows]))

    def rows_of(self, rows: pd.DataFrame) -> Ints:
        return self._keys.get_indexer(pd.Index(keys_of(rows)))

    @property
    def fold_units(self) -> Ints:
        """Each row's person or, where it takes a stranger's face or a name, its set of those."""
        units = self.people.copy()
        for pack in (pack for pack in self.packs if pack.crossed):
            units[self.rows_of(pack.used)] = (
                units.max() + 1 + pd.factorize(pack.used.matched_set)[0]
            )
        return units

    def labels(self, examples: ImageSet | None, reader: TrueLabels) -> Labels | None:
        """Return a set's true labels, or None if too few of its people have one."""
        if examples is None:
            return None
        task, used = reader.task, examples.used[examples.used.label != ""]
        classes = list(range(len(task.classes)))
        if task.exclusive:
            values = reader.read(used.label, 0)[:, None]
            truth = values == np.array(classes)
        else:
            values = np.array([reader.read(used.label, k) for k in classes]).T
            # As in the audit, a class that no label lists may be one that nobody labelled.
            classes = np.flatnonzero((values == 1).any(0)).tolist()
            values = values[:, classes]
            truth = values == 1
        known = ~np.isnan(values).any(1)
        if not classes or used.subject[known].nunique() < MIN_CLEAR:
            return None
        labels = Labels(
            np.zeros(len(self), bool), classes, np.zeros((len(self), len(classes)), bool)
        )
        rows = self.rows_of(used[known])
        labels.rows[rows], labels.truth[rows] = True, truth[known]
        return labels

    @cached_property
    def evaluated(self) -> np.ndarray:
        """Which rows are evaluation examples or, if there are none, the packs'."""
        sets: Sequence[ImageSet] = [self.data] if self.data else self.packs
        rows = np.concatenate([self.rows_of(each.used) for each in sets])
        return np.isin(np.arange(len(self)), rows)

    @cached_property
    def groups(self) -> dict[str, np.ndarray]:
        """Each row's group under each attribute, or "". The evaluation set's columns come first."""
        groups: dict[str, np.ndarray] = {}
        for pack in [*self._columns_as_packs(""), *self.packs]:
            if name_key(pack.name) not in map(name_key, groups):
                groups[pack.name] = np.full(len(self), "", object)
                groups[pack.name][self.rows_of(pack.used)] = pack.used.group
        return groups

    def costs(self, original: LogitValues, labels: Labels | None) -> Costs:
        return Costs(original, labels, self.evaluated, self.people, self.groups)

    def attributes(self, by_selection_rate: bool) -> Iterator[Attribute]:
        """Yield the comparisons of each pack, and of each of the evaluation set's columns.

        The latter compare people with the same true label, as error rates do. With
        `by_selection_rate` they also compare everyone, as the four-fifths rule does.
        """
        packs = [(pack, False) for pack in self.packs]
        if self.data:
            labelled = bool(self.data.used.label.any())
            packs += [(pack, labelled) for pack in self._columns_as_packs(self.data.rows.label)]
            if by_selection_rate and labelled:
                packs += [(pack, False) for pack in self._columns_as_packs("")]
        for pack, of_errors in packs:
            if (rows := canonical_order(pack.used)).empty:
                continue
            observed = ObservedPack.from_rows(pack, rows)
            others = subgroups.other_attributes(pack, self.packs, self.data, self.group_columns)
            comparisons = subgroups.list_comparisons(observed.observations, rows, pack, others)
            yield Attribute(observed, list(comparisons), self.rows_of(rows), of_errors)

    def _columns_as_packs(self, stratum: pd.Series | str) -> Iterator[Pack]:
        if not (data := self.data):
            return
        for column in self.group_columns:
            rows = data.rows.assign(group=data.table.labels(column), stratum=stratum)
            groups = sorted(set(rows.group) - {""}, key=lambda name: (natural_sort_key(name), name))
            shared = {field.name: getattr(data, field.name) for field in fields(ImageSet)}
            shared.update(name=column, rows=rows)
            yield Pack(**shared, groups=groups, columns=[column])
