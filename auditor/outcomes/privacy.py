"""Decides which outcome rows to withhold, so that the rest reveal no few people's results.

A reader is assumed to know everyone's groups and true labels, and to be able to subtract. People
who share all their groups form a *cell*. Each published number is a sum over cells, and
`Disclosure` tracks which totals follow from those sums.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from auditor.outcomes.estimates import GroupEstimates, estimate
from auditor.outcomes.groups import Grouping
from auditor.record.base import MIN_SHOWN
from auditor.record.outcomes import Outcome
from auditor.stats.disclosure import Disclosure, SharedSums, Terms
from auditor.tasks.metrics import Metric, Rate
from auditor.tasks.per_example import PerExample
from auditor.tasks.predictions import Predictions
from auditor.tasks.recorded import SCORING_RATES
from auditor.text import CROSS

# An example's true label, relative to one class.
OF_CLASS, OTHER, UNLABELLED = SIDES = range(3)
SIDES_COUNTED: dict[str, Sequence[int]] = {
    **dict.fromkeys(("selection_rate", "decision_rate", "withheld_rate"), SIDES),
    **dict.fromkeys(("tpr", "recall", "fnr"), (OF_CLASS,)),
    "fpr": (OTHER,),
}
# The quantity that is summed over people is either a class's index, for whether they get that
# class, or one of these. These have no class, so every labelled example is on the OTHER side.
SCORE, ABSOLUTE_ERROR, WHOLLY_RIGHT, ABOVE_MEDIAN = -1, -2, -3, -4


class Privacy:
    """Tracks what one assessment's rows would reveal together.

    `people` numbers the person in each example. `shared` has the sums over the same examples that
    the concept tests publish.
    """

    def __init__(
        self,
        predictions: Predictions,
        examples: PerExample,
        groupings: Sequence[Grouping],
        people: np.ndarray,
        shared: SharedSums | None = None,
    ) -> None:
        self._predictions, self._examples, self._people = predictions, examples, people
        self._shared, self._disclosure = shared, Disclosure(MIN_SHOWN)
        shared_cells = shared.cells[examples.index] if shared else np.zeros_like(people)
        keys = pd.DataFrame(dict(enumerate([shared_cells, *(g.codes for g in groupings)])))
        self._cell_of_example = keys.groupby([*keys]).ngroup().to_numpy()
        cells = np.zeros((self._cell_of_example.max() + 1, keys.shape[1]), int)
        cells[self._cell_of_example] = keys.to_numpy()
        self._all_cells = range(len(cells))
        self._shared_cell_of_cell = cells[:, 0]
        self._group_of_cell = {g.attribute: cells[:, i + 1] for i, g in enumerate(groupings)}
        self._class_index = {name: k for k, name in enumerate(predictions.classes)}
        self._labelled_classes = predictions.labelled_classes(examples)
        self._many_exclusive_classes = predictions.exclusive and not predictions.two_sided
        self._added_quantities: set[int] = set()
        self.has_small_cells = self._find_small_cells()

    def _find_small_cells(self) -> bool:
        """Return whether too few people in some cell share a true label."""
        if not self._labelled_classes:
            splits = [self._sides(SCORE)]
        elif self._predictions.exclusive:
            splits = [np.nan_to_num(self._examples.label, nan=-1).astype(int) + 1]
        else:
            splits = [self._sides(k) for k in self._labelled_classes]
        sizes = (self._count_people(parts, parts.max() + 1)[1] for parts in splits)
        return any((people < MIN_SHOWN).any() for people in sizes)

    def groups_to_withhold(
        self, tables: Sequence[tuple[GroupEstimates, list[Outcome]]]
    ) -> list[np.ndarray]:
        """Mark, in each table, the groups that are too small and those that would reveal them."""
        withheld = [too_small_to_show(estimates) for estimates, _ in tables]
        if not self.has_small_cells:
            return withheld
        if self._many_exclusive_classes:
            with_fpr = {estimates.target for estimates, _ in tables if estimates.metric == "fpr"}
            if len(with_fpr) == len(self._predictions.classes):
                self._assume_one_class_each()
        candidates = []
        for t, (estimates, rows) in enumerate(tables):
            flagged = [row for row in rows if row.verdict == "flagged"]
            in_a_flag = {
                name for row in flagged for name in (row.group, row.versus, row.best_group)
            }
            # That nobody was selected, and so that there is no precision, is a result too.
            is_precision = estimates.metric == "precision"
            for g in np.flatnonzero((estimates.people > 0) | is_precision).tolist():
                if not withheld[t][g]:
                    candidates.append((_priority(rows[g], rows[g].group in in_a_flag), t, g))
                elif 2 < estimates.people[g] < MIN_SHOWN and not is_precision:
                    # Fewer people are in one cell or two, which are protected as they are.
                    self._protect_row(rows[g], t, g)
        for _, t, g in sorted(candidates):
            _, rows = tables[t]
            withheld[t][g] = not all(map(self._disclosure.publish, self._sums_in(rows[g], g)))
        return withheld

    def _protect_row(self, row: Outcome, t: int, g: int) -> None:
        """Keep the sums of a withheld row, group `g` of table `t`, from following from others."""
        for i, terms in enumerate(self._sums_in(row, g)):
            if len(terms) > 2:
                self._disclosure.protect(("row", t, g, i), terms)

    def _sums_in(self, row: Outcome, g: int) -> Iterator[Terms]:
        """Yield the sums that the numbers in group `g`'s row reveal."""
        favourable = self._predictions.favourable
        groups = self._group_of_cell.get(row.attribute)
        cells = self._all_cells if groups is None else np.flatnonzero(groups == g).tolist()
        target = self._class_index[row.target] if row.target else favourable
        if row.metric in SIDES_COUNTED:
            assert target is not None
            yield self._terms(target, cells, SIDES_COUNTED[row.metric])
        elif row.metric in SCORING_RATES:  # each of the two all but gives the other
            yield self._terms(ABOVE_MEDIAN, cells, SIDES)
        elif row.metric == "precision":
            assert target is not None
            yield from (self._terms(target, cells, [side]) for side in (OF_CLASS, OTHER))
        elif row.metric in ("mae", "mean_error", "calibration"):
            yield self._terms(ABSOLUTE_ERROR if row.metric == "mae" else SCORE, cells, [OTHER])
        elif row.metric != "auc":  # which is not a sum
            yield self._correct_decisions(cells)

    def _correct_decisions(self, cells: Sequence[int]) -> Terms:
        """Return the sum that an accuracy or an error rate reveals."""
        favourable = self._predictions.favourable
        if self._many_exclusive_classes:
            by_class = (self._terms(k, cells, [OF_CLASS]) for k in self._labelled_classes)
            return {key: 1 for terms in by_class for key in terms}
        if favourable is None:
            return self._terms(WHOLLY_RIGHT, cells, [OTHER])
        false_positives = self._terms(favourable, cells, [OTHER])
        return self._terms(favourable, cells, [OF_CLASS]) | dict.fromkeys(false_positives, -1)

    def _terms(
        self, quantity: int, cells: Sequence[int], sides: Sequence[int]
    ) -> dict[Hashable, int]:
        """Return the sum of a quantity over these sides of these cells."""
        if self._predictions.two_sided and quantity == 0:
            # Each of two classes' counts follow from the other's.
            quantity = 1
            sides = [{OF_CLASS: OTHER, OTHER: OF_CLASS}.get(side, side) for side in sides]
        if quantity not in self._added_quantities:
            self._added_quantities.add(quantity)
            self._add_unknowns(quantity)
            self._assume_shared_sums(quantity)
        keys = ((quantity, cell, side) for cell in cells for side in sides)
        return {key: 1 for key in keys if key in self._disclosure}

    def _add_unknowns(self, quantity: int) -> None:
        """Add the quantity's total on each side of each cell as an unknown."""
        keys, sizes = self._count_people(self._sides(quantity), len(SIDES))
        for key, people in zip(keys.tolist(), sizes.tolist(), strict=True):
            cell, side = divmod(key, len(SIDES))
            self._disclosure.add((quantity, cell, side), people)

    def _assume_shared_sums(self, quantity: int) -> None:
        """Take as known the totals of this quantity that the concept tests publish."""
        predictions = self._predictions
        k = predictions.favourable if quantity == SCORE else quantity
        if not self._shared or k is None or k < 0:
            return
        for name in predictions.classes if predictions.two_sided else [predictions.classes[k]]:
            for in_set in self._shared.sets_for_class(name):
                cells = np.flatnonzero(in_set[self._shared_cell_of_cell]).tolist()
                self._disclosure.assume(self._terms(quantity, cells, SIDES))

    def _assume_one_class_each(self) -> None:
        """Take as known that everyone gets exactly one class.

        This matters where every class's false positives are shown, since their total is then the
        number of errors.
        """
        classes = range(len(self._predictions.classes))
        for cell in self._all_cells:
            by_class = (self._terms(k, [cell], [OF_CLASS, OTHER]) for k in classes)
            self._disclosure.assume({key: 1 for terms in by_class for key in terms})

    def _sides(self, quantity: int) -> np.ndarray:
        """Return each example's side: OF_CLASS, OTHER or UNLABELLED."""
        sides = np.where(np.isnan(self._examples.label), UNLABELLED, OTHER)
        if quantity >= 0 and self._labelled_classes:
            of_class = self._predictions.is_of_class(self._examples, quantity)
            sides[of_class & (sides == OTHER)] = OF_CLASS
        return sides

    def _count_people(self, parts: np.ndarray, part_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Split each cell by the examples' `parts`, and count the people with a scored example.

        Return the key `cell * part_count + part` of each piece that is not empty, and its count.
        """
        population = len(self._people)
        keys = (self._cell_of_example * part_count + parts) * population + self._people
        keys = np.sort(keys[self._examples.scored])
        return np.unique(keys[np.diff(keys, prepend=-1) > 0] // population, return_counts=True)


def too_small_to_show(estimates: GroupEstimates) -> np.ndarray:
    """Mark the groups whose own value would reveal a few people's results."""
    # An AUC with few people on one side gives their ranks.
    people = estimates.sample.size if estimates.metric == "auc" else estimates.people
    return ((people > 0) & (people < MIN_SHOWN)) | estimates.withheld


def _priority(row: Outcome, in_a_flag: bool) -> tuple[bool | int, ...]:
    """Return a sort key. Rows are published in this order, so the last ones are withheld."""
    is_best = row.best_group == row.group
    is_main_metric = row.metric in ("selection_rate", "scoring_rate", "mae", "mean_error")
    return (
        not in_a_flag,
        CROSS in row.attribute,
        not is_main_metric,
        row.min_ratio is None,
        not is_best,
        -row.subjects,
    )


def hide_unknowns(
    estimates: GroupEstimates, metric: Metric, grouping: Grouping, examples: PerExample
) -> GroupEstimates:
    """Remove the details of an estimate that depend on the results of people outside each group."""
    if not isinstance(metric, Rate):
        return estimates
    if estimates.extremes or metric.name == "precision":
        blind = estimate(_unknowns_as_lost(metric, grouping, np.isnan(examples.label)), grouping)
        estimates = replace(estimates, extremes=blind.extremes, unlabelled=blind.unlabelled)
    return estimates if metric.strata is None else estimates.rounded()


def _unknowns_as_lost(rate: Rate, grouping: Grouping, unlabelled: np.ndarray) -> Rate:
    """Treat examples of unknown group or label as lost, so that bounds reveal nothing of them."""
    codes = grouping.codes if rate.rows is None else grouping.codes[rate.rows]
    unsure, ungrouped = rate.maybe_hit | rate.maybe_miss, codes == grouping.size
    lost = unsure | (ungrouped & (rate.hit | rate.miss))
    if rate.name == "precision":  # which examples it counts is itself a result
        lost |= ungrouped | unlabelled
    return replace(
        rate, hit=rate.hit & ~lost, miss=rate.miss & ~lost, maybe_hit=lost, maybe_miss=lost
    )
