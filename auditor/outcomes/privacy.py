"""Which outcome rows are withheld, so that the rest show no few people's results.

A reader is assumed to know everyone's groups and true labels, and to be able to subtract.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from auditor.outcomes.estimates import Estimate
from auditor.outcomes.groups import Grouping
from auditor.record.base import MIN_SHOWN
from auditor.record.outcomes import Outcome
from auditor.stats.disclosure import Disclosure, SharedSums, Terms
from auditor.tasks.metrics import Rate
from auditor.tasks.per_example import PerExample
from auditor.tasks.predictions import Predictions
from auditor.text import CROSS

# A photo's true label, as one class sees it.
OWN, OTHER, UNLABELLED = SIDES = range(3)
SIDES_COUNTED: dict[str, Sequence[int]] = {
    **dict.fromkeys(("selection_rate", "decision_rate", "withheld_rate"), SIDES),
    **dict.fromkeys(("tpr", "recall", "fnr"), (OWN,)),
    "fpr": (OTHER,),
}
# What is summed over people: whether they get a class, named by its index, or one of these.
SCORE, ABSOLUTE_ERROR, ALL_RIGHT = -1, -2, -3


class Privacy:
    def __init__(
        self,
        predictions: Predictions,
        photos: PerExample,
        groupings: Sequence[Grouping],
        people: np.ndarray,
        shared: SharedSums | None = None,
    ) -> None:
        self._predictions, self._photos, self._people = predictions, photos, people
        self._shared, self._sums = shared, Disclosure(MIN_SHOWN)
        extra = shared.cells[photos.index] if shared else np.zeros_like(people)
        keys = np.stack([extra, *(grouping.codes for grouping in groupings)], 1)
        cells, self._cell = np.unique(keys, axis=0, return_inverse=True)
        self._shared_cell = cells[:, 0]
        self._group = {g.attribute: cells[:, i + 1] for i, g in enumerate(groupings)}
        self._index = {name: k for k, name in enumerate(predictions.classes)}
        self._labelled = predictions.labelled_classes(photos)
        self._known: set[int] = set()
        if self._labelled and not predictions.exclusive:
            kinds = [self._sides(k) for k in self._labelled]
        elif self._labelled:
            kinds = [np.nan_to_num(photos.label, nan=-1).astype(int) + 1]
        else:
            kinds = [self._sides(SCORE)]
        self.small_cells = any((self._sizes(kind)[1] < MIN_SHOWN).any() for kind in kinds)

    def withheld(self, tables: Sequence[tuple[Estimate, list[Outcome]]]) -> list[np.ndarray]:
        """For each table, its groups that are too small, and those that would give them away."""
        hidden = [too_few(estimate) for estimate, _ in tables]
        if not self.small_cells:
            return hidden
        if self._predictions.exclusive and not self._predictions.two_sided:
            self._one_class_each(
                {self._index.get(e.target or "") for e, _ in tables if e.metric == "fpr"}
            )
        candidates = []
        for t, (estimate, rows) in enumerate(tables):
            needed = {
                name
                for row in rows
                if row.verdict == "flagged"
                for name in (row.group, row.versus, row.best_group)
            }
            # That nobody was selected, and so that there is no precision, is a result too.
            for g in np.flatnonzero(
                (estimate.people > 0) | (estimate.metric == "precision")
            ).tolist():
                if not hidden[t][g]:
                    candidates.append((_priority(rows[g], rows[g].group in needed), t, g))
                elif 2 < estimate.people[g] < MIN_SHOWN and estimate.metric != "precision":
                    # Fewer people are in one cell or two, which are protected as they are.
                    for i, terms in enumerate(self._sums_of(rows[g], g)):
                        if len(terms) > 2:
                            self._sums.protect(("row", t, g, i), terms)
        for _, t, g in sorted(candidates):
            hidden[t][g] = not all(map(self._sums.publish, self._sums_of(tables[t][1][g], g)))
        return hidden

    def _sums_of(self, row: Outcome, g: int) -> Iterator[Terms]:
        """The sums that a row's numbers tell."""
        predictions, favourable = self._predictions, self._predictions.favourable
        groups = self._group.get(row.attribute)
        cells = (
            range(len(self._shared_cell))
            if groups is None
            else np.flatnonzero(groups == g).tolist()
        )
        k = self._index[row.target] if row.target else favourable
        if row.metric in SIDES_COUNTED:
            assert k is not None
            yield self._terms(k, cells, SIDES_COUNTED[row.metric])
        elif row.metric == "precision":
            assert k is not None
            yield from (self._terms(k, cells, [side]) for side in (OWN, OTHER))
        elif row.metric in ("mae", "mean_error", "calibration"):
            yield self._terms(ABSOLUTE_ERROR if row.metric == "mae" else SCORE, cells, [OTHER])
        elif row.metric == "auc":
            return
        elif predictions.exclusive and not predictions.two_sided:
            yield {c: 1 for k in self._labelled for c in self._terms(k, cells, [OWN])}
        elif favourable is None:
            yield self._terms(ALL_RIGHT, cells, [OTHER])
        else:
            wrong = self._terms(favourable, cells, [OTHER])
            yield {**self._terms(favourable, cells, [OWN]), **dict.fromkeys(wrong, -1)}

    def _terms(self, k: int, cells: Sequence[int], sides: Sequence[int]) -> dict[Hashable, int]:
        if self._predictions.two_sided and k == 0:  # each class's counts follow from the other's
            k, sides = 1, [{OWN: OTHER, OTHER: OWN}.get(side, side) for side in sides]
        if k not in self._known:
            self._known.add(k)
            self._add_cells(k)
        keys = ((k, cell, side) for cell in cells for side in sides)
        return {key: 1 for key in keys if key in self._sums}

    def _add_cells(self, k: int) -> None:
        for key, people in zip(
            *(each.tolist() for each in self._sizes(self._sides(k), len(SIDES))), strict=True
        ):
            self._sums.add((k, *divmod(key, len(SIDES))), people)
        predictions = self._predictions
        own = predictions.favourable if k == SCORE else k if k >= 0 else None
        if self._shared and own is not None:
            names = predictions.classes if predictions.two_sided else [predictions.classes[own]]
            for holds in (each for name in names for each in self._shared.of_class(name)):
                self._sums.assume(
                    self._terms(k, np.flatnonzero(holds[self._shared_cell]).tolist(), SIDES)
                )

    def _one_class_each(self, with_fpr: set[int | None]) -> None:
        """Where every class's false positives are shown, their total is the number of errors."""
        classes = range(len(self._predictions.classes))
        if len(with_fpr) == len(classes):
            for cell in range(len(self._shared_cell)):
                self._sums.assume(
                    {c: 1 for k in classes for c in self._terms(k, [cell], [OWN, OTHER])}
                )

    def _sides(self, k: int) -> np.ndarray:
        sides = np.where(np.isnan(self._photos.label), UNLABELLED, OTHER)
        if k >= 0 and self._labelled:
            sides[self._predictions.is_of_class(self._photos, k) & (sides == OTHER)] = OWN
        return sides

    def _sizes(self, kind: np.ndarray, kinds: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Each mix of a cell and a kind that has a scored photo, and its number of people."""
        population = len(self._people)
        keys = (self._cell * (kinds or kind.max() + 1) + kind) * population + self._people
        return np.unique(np.unique(keys[self._photos.scored]) // population, return_counts=True)


def too_few(estimate: Estimate) -> np.ndarray:
    # An AUC with few people on one side gives their ranks.
    people = estimate.sample.units if estimate.metric == "auc" else estimate.people
    return ((people > 0) & (people < MIN_SHOWN)) | estimate.withheld


def _priority(row: Outcome, needed: bool) -> tuple[bool | int, ...]:
    """Rows are published in this order, so the last ones are those that are withheld."""
    best = row.best_group == row.group
    main = row.metric in ("selection_rate", "mae", "mean_error")
    return (
        not needed,
        CROSS in row.attribute,
        not main,
        row.min_ratio is None,
        not best,
        -row.subjects,
    )


def without_results(rate: Rate, grouping: Grouping, unlabelled: np.ndarray) -> Rate:
    """With photos of unknown group or label taken as lost, so that bounds tell nothing of them."""
    codes = grouping.codes if rate.rows is None else grouping.codes[rate.rows]
    unsure, ungrouped = rate.maybe_hit | rate.maybe_miss, codes == grouping.size
    blind = unsure | (ungrouped & (rate.hit | rate.miss))
    if rate.name == "precision":  # which photos it counts is itself a result
        blind |= ungrouped | unlabelled
    return replace(
        rate, hit=rate.hit & ~blind, miss=rate.miss & ~blind, maybe_hit=blind, maybe_miss=blind
    )
