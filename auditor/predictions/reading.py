"""Turns a table's columns of decisions, scores and labels into predictions."""

from dataclasses import dataclass

import numpy as np

from auditor.config import DataConfig, ModelConfig, PolicyConfig
from auditor.data.tables import Table
from auditor.errors import InputError, quoted
from auditor.predictions import classes as naming
from auditor.predictions.classes import SIDES, Classes
from auditor.predictions.columns import ClassColumn, read_classes, read_numbers
from auditor.tasks import create_task
from auditor.tasks.base import Task
from auditor.tasks.classifier import DEFAULT_THRESHOLD
from auditor.tasks.predictions import Predictions
from auditor.tasks.recorded import RecordedDecisions, RecordedQuantities, RecordedScores, Side
from auditor.text import label_key, name_key

MOST_DIFFERING = 0.01  # of the decisions, from what a threshold gives
LEAST_AUC = 0.6  # with which scores show which way they run
FAVOURABLE = "The favourable result (--favourable, or policy.favourable)"


@dataclass(frozen=True)
class Reading:
    """How a table was read."""

    task: Task
    predictions: Predictions
    scores: RecordedScores | None
    favourable: str | None
    """What people want to get. None if nothing says, so that both sides are judged."""
    notes: list[str]
    if_labels_contradict: str | None = None


class TableReader:
    """Reads the results in one table, as its config describes them."""

    def __init__(
        self, table: Table, model: ModelConfig, data: DataConfig, policy: PolicyConfig
    ) -> None:
        self.table, self.model, self.data, self.threshold = table, model, data, policy.threshold
        self.favourable = None if policy.favourable is None else str(policy.favourable)
        if (
            isinstance(data.score, dict)
            or isinstance(data.label, list)
            or model.task == "multilabel"
        ):
            raise InputError(
                "A table of predictions has one column each of scores, decisions and labels. To "
                "audit several classes’ scores, run one audit for each."
            )
        self.score = data.score and table.column(data.score)
        self.scores = read_numbers(table, self.score) if self.score else None
        self.label = table.find("label") if data.label is None else data.label or None
        if data.label is None and name_key(data.decision or self.score or "") == "label":
            self.label = None
        elif self.label and table.column(self.label) in (
            self.score,
            table.find(data.decision or ""),
        ):
            raise InputError(f'The column "{self.label}" cannot hold both results and true labels.')

    def read(self) -> Reading:
        if self.model.task == "regression":
            if self.data.decision:
                raise InputError("A regression has scores, and no decisions. Remove data.decision.")
            return self._quantities()
        if self.data.decision:
            return self._decisions(
                read_classes(self.table, self.data.decision, self.data.decisions)
            )
        return (
            self._quantities() if self.threshold is None and not self.label else self._cut_scores()
        )

    def _quantities(self) -> Reading:
        """Read scores that decide nothing by themselves, or a regression's outputs."""
        assert self.scores is not None
        side = self._named_side()
        if self.favourable and not side:
            raise InputError(f'{FAVOURABLE} must be "high" or "low" for a column of scores.')
        if self.threshold is not None:
            self._check_threshold(self.threshold)
            if side != "high":
                raise InputError(
                    "A regression’s threshold selects the outputs from it upwards. If people want "
                    "that, set --favourable high (policy.favourable). If not, remove the threshold."
                )
        scored, scores = ~np.isnan(self.scores), RecordedScores(self.scores, side)
        task = create_task(1, "regression", [self.score or ""])
        labels = read_numbers(self.table, self.label) if self.label else None
        notes = [f'The scores are in the column "{self.score}".']
        if self.threshold is not None:
            notes.append(f"A row is selected if its score is {self.threshold:g} or more.")
        if self.label:
            notes.append(f'The true values are in "{self.label}".')
        predictions = RecordedQuantities(
            task.classes,
            self.scores[scored, None],
            labels,
            0,
            self.threshold,
            scored=scored,
            scores=scores,
        )
        return Reading(task, predictions, scores, side and f"{side} score", notes)

    def _cut_scores(self) -> Reading:
        """Make the decisions from the scores and the threshold."""
        assert self.scores is not None
        threshold = self.threshold
        if threshold is None:
            if not RecordedScores(self.scores, None).are_probabilities:
                raise InputError(
                    f'To be checked against the labels in "{self.label}", scores need a threshold '
                    "(--threshold, or policy.threshold). If the labels are quantities, set --task "
                    "regression (model.task). To ignore them, set data.label = false."
                )
            threshold = DEFAULT_THRESHOLD
        self._check_threshold(threshold)
        classes = naming.classes_of_scores(self.model.classes)
        decided = np.where(np.isnan(self.scores), -1, self.scores >= threshold)
        side, favourable = self._named_side(), None
        if self.favourable and side and classes.find(self.favourable) is None:
            favourable = SIDES.index(side)
        elif self.favourable:
            favourable = classes.index(self.favourable, FAVOURABLE)
        high: Side = "high" if favourable != 0 else "low"
        note = (
            f'A row gets "{classes.names[1]}" if its "{self.score}" is {threshold:g} or more, and '
            f'"{classes.names[0]}" otherwise.'
        )
        notes = [note, "That threshold was assumed."] if self.threshold is None else [note]
        return self._classified(classes, decided, favourable, high, threshold, notes)

    def _decisions(self, column: ClassColumn) -> Reading:
        classes = naming.classes_of_decisions(column, self.model.classes)
        decided = column.classes(naming.read_decisions(column, classes))
        favourable = self._favourable_decision(classes, decided)
        notes = [f'The decisions are in the column "{column.name}".']
        if favourable is None and (favourable := classes.wanted) is not None:
            notes.append(f'From its name, "{classes.names[favourable]}" is the favourable result.')
        if len(classes.names) > 2:
            if favourable is None and not self.label:
                raise InputError(
                    f'The column "{column.name}" has {len(classes.names)} different decisions: '
                    f"{quoted(classes.names):.400}. Say which one people want, with --favourable "
                    "(policy.favourable)."
                )
            if favourable is not None and not column.mapped:
                naming.check_one_favourable(classes, favourable, column.name)
        counted = 1 if favourable is None and len(classes.names) == 2 else favourable
        side = None if counted is None else self._side_of(counted, decided)
        if self.threshold is not None:
            self._check_decisions_follow(self.threshold, decided, counted, side)
        if side and counted is not None:
            name = classes.names[counted]
            notes.append(f'In "{self.score}", {side} scores go with "{name}".')
        elif self.score:
            notes.append(
                f'The decisions do not show which scores in "{self.score}" are the better ones.'
            )
        return self._classified(classes, decided, favourable, side, self.threshold, notes)

    def _favourable_decision(self, classes: Classes, decided: np.ndarray) -> int | None:
        """Return the class that the user named: as itself, as a cell, or by its scores."""
        if self.favourable is None:
            return None
        meanings = {label_key(value): name for value, name in self.data.decisions.items()}
        typed = meanings.get(label_key(self.favourable), self.favourable)
        side = self._named_side()
        by_scores = side and classes.find(typed) is None and len(classes.names) == 2
        if by_scores and (second := self._side_of(1, decided)):
            return int(second == side)
        return classes.index(typed, FAVOURABLE)

    def _classified(
        self,
        classes: Classes,
        decided: np.ndarray,
        favourable: int | None,
        side: Side | None,
        threshold: float | None,
        notes: list[str],
    ) -> Reading:
        """Pair the decisions with the labels. `side` is `RecordedDecisions.favoured_by`."""
        names, labels, contradiction = classes.names, None, None
        task = create_task(1 if len(names) == 2 else len(names), None, names)
        if self.label:
            column = read_classes(self.table, self.label, self.data.labels)
            class_of, assumed = naming.read_labels(column, classes)
            labels = column.classes(class_of).astype(float)
            if column.holds_answers or column.mapped:
                pairs = (f'"{text}" as "{names[k]}"' for text, k in class_of.items())
                notes = [
                    *notes,
                    f'The true labels in "{column.name}" are read with {" and ".join(pairs)}.',
                ]
            contradiction = _contradiction(column, class_of, names) if assumed else None
        scores = None
        if self.scores is not None:
            scores = RecordedScores(self.scores, None if favourable is None else side)
        scored = decided >= 0
        predictions = RecordedDecisions(
            names,
            np.eye(len(names), dtype=np.uint8)[decided[scored]],
            labels,
            1 if favourable is None and len(names) == 2 else favourable,
            threshold,
            assumed=favourable is None,
            scored=scored,
            scores=scores,
            favoured_by=side,
            guessed=threshold != self.threshold,
        )
        wanted = None if favourable is None else names[favourable]
        return Reading(task, predictions, scores, wanted, notes, contradiction)

    def _named_side(self) -> Side | None:
        key = label_key(self.favourable or "").removesuffix("s").removesuffix(" score")
        return next((side for side in SIDES if key in (side, f"{side}er")), None)

    def _side_of(self, k: int, decided: np.ndarray) -> Side | None:
        """Return whether the rows of class `k` have the higher scores, if the table shows it."""
        if self.scores is None:
            return None
        known = (decided >= 0) & ~np.isnan(self.scores)
        own, others = (np.sort(self.scores[known & side]) for side in (decided == k, decided != k))
        if not (len(own) and len(others)):
            return None
        below = others.searchsorted(own, "left") + others.searchsorted(own, "right")
        auc = below.mean() / 2 / len(others)
        return "high" if auc >= LEAST_AUC else "low" if auc <= 1 - LEAST_AUC else None

    def _check_threshold(self, threshold: float) -> None:
        assert self.scores is not None
        low, high = np.nanmin(self.scores), np.nanmax(self.scores)
        if not low < threshold <= high:
            raise InputError(
                f'Every score in "{self.score}" is on one side of the threshold, {threshold:g}: '
                f"they run from {low:g} to {high:g}. Give the threshold on their scale."
            )

    def _check_decisions_follow(
        self, threshold: float, decided: np.ndarray, k: int | None, side: Side | None
    ) -> None:
        """Raise InputError unless the threshold gives the decisions, since the report names it."""
        if self.scores is not None and side:
            known = (decided >= 0) & ~np.isnan(self.scores)
            differing = ((self.scores >= threshold) == (side == "high")) != (decided == k)
            if (differing & (self.scores != threshold))[known].mean() <= MOST_DIFFERING:
                return
        raise InputError(
            f'The decisions in "{self.data.decision}" do not follow from a column of scores and '
            f"the threshold {threshold:g}. Give either the decisions or the threshold."
        )


def _contradiction(labels: ClassColumn, class_of: dict[str, int], names: list[str]) -> str:
    swapped = " ".join(f'--label-class "{t}={names[1 - k]}"' for t, k in class_of.items())
    return (
        f'A yes in the column "{labels.name}" was read as "{names[1]}", but the results are then '
        f"worse than guessing. If it means the opposite, add {swapped} (data.labels). If not, give "
        "them the other way round."
    )
