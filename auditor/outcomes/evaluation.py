"""Evaluation images, from their labels and the model's outputs to outcome metrics."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from auditor.config import AuditConfig, DataConfig, PolicyConfig
from auditor.config.inputs import LabelledConfig
from auditor.data.packs import ImageSet
from auditor.data.protected import banded, protected_columns
from auditor.errors import InputError, quoted
from auditor.outcomes.assessment import assess, check_arguments
from auditor.outcomes.limits import Limit
from auditor.outcomes.privacy import SharedSums
from auditor.policy import blockers
from auditor.policy.limits import RateLimits
from auditor.record.outcomes import Assessment
from auditor.tasks.base import DecisionRule, Task
from auditor.tasks.labels import LabelReader
from auditor.tasks.predictions import Rows
from auditor.text import CROSS, name_key

log = logging.getLogger("auditor")

MOST_LISTED = 20  # values, in a message
MOST_UNLISTED = 50  # groups, in a column that the config does not name
ERRORS = ("fnr", "fpr", "error_rate", "tpr", "recall", "accuracy", "mae", "mean_error")


def favourable_class(task: Task, policy: PolicyConfig) -> int | None:
    if policy.favourable is not None:
        return task.index(policy.favourable)
    return len(task.classes) - 1 if len(task.classes) == 1 or task.two_sided else None


def label_reader(
    task: Task, favourable: int | None, config: LabelledConfig | None, images: ImageSet | None
) -> LabelReader:
    column = config.label if config and isinstance(config.label, str) else "label"
    return task.label_reader(favourable, column, bool(images and images.table.decimal_comma))


class Evaluation:
    """Checks the labels and the policy against the model, so that neither fails after the pass."""

    def __init__(self, data: ImageSet | None, task: Task, config: AuditConfig) -> None:
        self.data, self.task, self.policy = data, task, config.policy
        self.attributes = list(dict.fromkeys(config.data.groups)) if config.data else []
        self.favourable = favourable_class(task, config.policy)
        self.reader = label_reader(task, self.favourable, config.data, data)
        self.rule = DecisionRule(self.favourable, self.policy.threshold)
        self.labels: dict[str, float] = {}
        self._tags: dict[str, set[int]] = {}
        if data and config.data and config.data.label is None and not data.rows.label.any():
            _suggest_labels(data, task, config.data)
        try:
            self._read_labels(sorted(set(data.used.label) - {""}) if data else [])
        except InputError as error:
            if self.attributes or task.exclusive:
                raise
            log.warning(f"The model's accuracy is not checked. {error}")
            self.labels, self._tags = {}, {}
        task.check_rule(self.rule)
        if data and self.measurable:
            blank = np.broadcast_to(0.5, (len(data.used), len(task.classes)))
            check_arguments(**self._arguments(blank, data.used))
        if not self.attributes and (
            self.policy.limits or (self.policy.min_accuracy and not self.labels)
        ):
            raise InputError(
                "The policy's limits need evaluation images with groups, and min_accuracy needs "
                "labels. Set path, groups and label under [data]."
            )

    @property
    def measurable(self) -> bool:
        return bool(self.attributes or self.labels)

    def _read_labels(self, texts: list[str]) -> None:
        task, reader = self.task, self.reader
        named = task.lists_classes(reader, texts)
        if not (task.exclusive or named) and self.favourable is None and (texts or self.attributes):
            first = (
                "" if texts else "If the table has true labels, name their column as data.label. "
            )
            raise InputError(
                f"{first}Set policy.favourable to the output that selection rates are for."
            )
        try:
            self.labels = task.read_labels(reader, texts)
            self._tags = reader.tags(texts) if named else {}
        except InputError as error:
            raise InputError(f"{error} {self._how_to_state(texts)}") from None

    def _how_to_state(self, texts: list[str]) -> str:
        classes, mapping = self.task.classes, 'labels = { "VALUE" = "CLASS" }'
        counted = [str(k + 1) for k in range(len(classes))]
        if self.task.exclusive and {*texts} == {*counted} and len(classes) <= MOST_LISTED:
            pairs = ", ".join(f'{n} = "{name}"' for n, name in zip(counted, classes, strict=True))
            mapping = f"labels = {{ {pairs} }} if they count the outputs from 1"
        return (
            f"Under [data], say what each of {quoted(texts[:MOST_LISTED]):.400} means, with "
            f'{mapping}. The class "unknown" sets a value aside. If the column is not this '
            "model's true label, set label = false."
        )

    def _check_guess(self, found: Assessment) -> None:
        """A yes that nothing ties to a class was read as the second. The outputs may deny that."""
        texts, reader = [*self.labels], self.reader
        guessed = (
            self.task.two_sided and reader.are_answers(texts) and reader.stated_yes_class is None
        )
        if guessed and found.class_order_doubted and reader.yes_class(texts) is not None:
            meant = ", ".join(
                f'"{t}" = "{self.task.classes[1 - int(k)]}"' for t, k in self.labels.items()
            )
            raise InputError(
                f'A yes in the column "{reader.column}" was read as "{self.task.classes[1]}", but '
                "the model's outputs fit the other class far better. If that is what it means, set "
                f"labels = {{ {meant} }} under [data]. If not, set them the other way."
            )

    def assess(
        self, values: Rows, rates: RateLimits, shared: SharedSums | None = None
    ) -> Assessment:
        """`values` has the model's predictions for each evaluation image in use."""
        assert self.data
        rows = pd.concat([self.data.used, self.data.lost])
        arguments = self._arguments(values, rows)
        arguments |= {"rates": rates, "tolerance": self.policy.tolerance}
        found = assess(**arguments, shared=shared)
        self._check_guess(found)
        if unlisted := self._with_gaps(arguments, rows) if self.labels else []:
            blocked = [*found.blockers, blockers.unlisted_groups(unlisted)]
            return found.model_copy(update={"blockers": blocked})
        return found

    def _with_gaps(self, arguments: dict[str, Any], rows: pd.DataFrame) -> list[str]:
        """The table's protected columns by which the errors would flag, had they been listed."""
        assert self.data
        table, found = self.data.table, []
        listed = {*map(name_key, self.attributes)}
        columns = [name for name in protected_columns(table) if name_key(name) not in listed]
        for name in columns:
            groups = banded(table.labels(name))[rows.index]
            if 2 <= len({*groups} - {""}) <= MOST_UNLISTED:
                own: dict[str, Any] = {"groups": {name: groups.to_numpy()}, "min_accuracy": None}
                own["alpha"] = self.policy.alpha / len(columns)
                own["limits"] = [each for each in arguments["limits"] if not each.attribute]
                judged = assess(**arguments | own).outcomes
                if any(row.verdict == "flagged" and row.metric in ERRORS for row in judged):
                    found.append(name)
        return found

    def _arguments(self, values: Rows, rows: pd.DataFrame) -> dict[str, Any]:
        assert self.data
        policy, task, table = self.policy, self.task, self.data.table
        unknown = task.predictions_type.unknown_label
        labels = np.array([self.labels.get(text, unknown) for text in rows.label], float)
        codes, texts = pd.factorize(rows.label)
        tags = {
            k: np.array([k in self._tags.get(text, ()) for text in texts])[codes]
            for k in sorted(set().union(*self._tags.values()))
        }
        predictions = task.predictions_type(
            task.classes,
            values,
            labels if self.labels else None,
            self.favourable,
            policy.threshold,
            assumed=policy.favourable is None and not task.continuous,
            tags=tags,
            scored=(rows.excluded == "").to_numpy(),
        )
        groups = {name: table.labels(name)[rows.index].to_numpy() for name in self.attributes}
        spelling = {name_key(name): name for name in [*groups, CROSS.join(groups)]}
        limits = [
            Limit(
                v.metric,
                v.attribute and spelling.get(name_key(v.attribute), v.attribute),
                v.min_ratio,
                v.max_gap,
            )
            for v in policy.limits
        ]
        return {
            "predictions": predictions,
            "groups": groups,
            "subjects": pd.factorize(rows.subject.where(rows.subject != "", rows.file), sort=True)[
                0
            ],
            "listed": {name: set(table.labels(name)) for name in self.attributes},
            "limits": limits,
            "min_accuracy": policy.min_accuracy,
            "alpha": policy.alpha,
        }


def _suggest_labels(data: ImageSet, task: Task, config: DataConfig) -> None:
    scores = config.score.values() if isinstance(config.score, dict) else [config.score or ""]
    names = {*map(name_key, task.classes)} - {*map(name_key, [*scores, config.decision or ""])}
    if columns := [column for column in data.table.cells if name_key(column) in names]:
        setting = f"[{quoted(columns)}]" if columns[1:] else quoted(columns)
        data.notes.append(
            f"No true labels are in use. If the table has them, set label = {setting}."
        )
