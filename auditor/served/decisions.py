"""Reads the column of decisions that the served model made."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from auditor.data.columns import map_labels
from auditor.data.image_sets import ImageSet
from auditor.errors import InputError
from auditor.tasks.base import Task
from auditor.tasks.evaluation_set import EvaluationSet
from auditor.tasks.labels import LabelReader
from auditor.text import YES_OR_NO, name_key

HOW_TO_STATE = (
    'Under [data], say what each value means, with decisions = { "VALUE" = "CLASS" }. The class '
    '"unknown" sets a value aside.'
)


@dataclass(frozen=True)
class DecisionColumn:
    """The served decisions. If the config names no column, there is no name and all are blank."""

    name: str | None
    values: pd.Series
    """Each example's class if `holds_classes`, or else 1 or 0 for whether it got `yes_class`. NaN
    where blank."""
    holds_classes: bool
    yes_class: int | None
    """The class whose selection is compared, if there is one."""
    tags: dict[int, pd.Series] = field(default_factory=dict)
    """Where a cell lists several classes: for each class, whether each example got it."""

    def selected(self, rows: pd.Index) -> np.ndarray:
        """Return 1 or 0 for whether each example got `yes_class`, and NaN where blank."""
        values = self.values[rows].to_numpy(float)
        if not self.holds_classes:
            return values
        return np.where(np.isnan(values), np.nan, values == self.yes_class)


def read_decisions(
    data: ImageSet, name: str | None, meanings: dict[str, str], evaluation: EvaluationSet
) -> DecisionColumn:
    """Read the column `name`. `meanings` maps its values to classes, as `data.decisions` does."""
    task, favourable = evaluation.task, evaluation.favourable
    if not name:
        return DecisionColumn(None, pd.Series(np.nan, data.rows.index), task.exclusive, favourable)
    reader = replace(evaluation.reader, column=name)
    # A class may be named "unknown", which would otherwise be read as a blank.
    class_names = {k: k for k in task.classes if not k.isdecimal()}
    texts = map_labels(data.table, name, class_names | meanings)
    distinct = sorted(set(texts) - {""})
    if len(distinct) == 1 and (texts == "").any():
        raise InputError(
            f'The column "{name}" has only "{distinct[0]}" and blanks, which would prove '
            "nothing. If a blank is the other decision, write that out."
        )
    yes_or_no = reader.are_answers(distinct)
    if task.continuous and (evaluation.rule.threshold is None or not yes_or_no):
        raise InputError("A regression's data.decision is yes or no, and needs policy.threshold.")
    named_class = None if task.continuous or task.two_sided else reader.named_class
    if favourable is None and named_class is None and yes_or_no and not task.exclusive:
        raise InputError("Set policy.favourable to the output that data.decision is about.")
    try:
        return _interpret(texts, distinct, task, reader, favourable, named_class)
    except InputError as error:
        raise InputError(f"{error} {HOW_TO_STATE}") from None


def _interpret(
    texts: pd.Series,
    distinct: list[str],
    task: Task,
    reader: LabelReader,
    favourable: int | None,
    named_class: int | None,
) -> DecisionColumn:
    """Read the cells as lists of classes, as yes or no, or as classes, whichever they are.

    `named_class` is the class that the column's own name refers to, if any.
    """
    name = reader.column
    if task.lists_classes(reader, distinct):
        listed = reader.tags(distinct)
        tags = {
            k: texts.map({text: k in classes for text, classes in listed.items()})
            for k in range(len(task.classes))
        }
        return DecisionColumn(
            name, tags[favourable or 0].astype(float), task.exclusive, favourable, tags
        )
    if reader.are_answers(distinct):
        is_yes = {text: YES_OR_NO[name_key(text)] for text in distinct}
        if named_class is not None:
            negated = reader.negates(named_class)
            got_class = {text: yes ^ negated for text, yes in is_yes.items()}
            return DecisionColumn(name, texts.map(got_class), False, named_class)
        yes_is_stated = task.two_sided and reader.stated_yes_class is not None
        if favourable is not None and not yes_is_stated:
            if task.two_sided and favourable == 0 and all(text.isdecimal() for text in distinct):
                raise InputError(f'A 1 in the column "{name}" could mean either class.')
            return DecisionColumn(name, texts.map(is_yes), False, favourable)
    classes = texts.map(task.read_labels(reader, distinct)).astype(float)
    return DecisionColumn(name, classes, task.exclusive, favourable)
