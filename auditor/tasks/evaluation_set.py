"""The evaluation examples, with their labels read as the model's task reads them."""

import logging

from auditor.config import DataConfig, PolicyConfig
from auditor.config.inputs import LabelledConfig
from auditor.data.image_sets import ImageSet
from auditor.errors import InputError, quoted
from auditor.tasks.base import DecisionRule, Task
from auditor.tasks.labels import LabelReader
from auditor.text import name_key

log = logging.getLogger("auditor")

MOST_LISTED = 20  # values, in a message


def favourable_class(task: Task, policy: PolicyConfig) -> int | None:
    """Return the declared favourable class, or else the only output or the second of two."""
    if policy.favourable is not None:
        return task.index(policy.favourable)
    return len(task.classes) - 1 if len(task.classes) == 1 or task.two_sided else None


def label_reader(
    task: Task, favourable: int | None, config: LabelledConfig | None, images: ImageSet | None
) -> LabelReader:
    """Return a reader for the config's column of true labels."""
    column = config.label if config and isinstance(config.label, str) else "label"
    return task.label_reader(favourable, column, bool(images and images.table.decimal_comma))


class EvaluationSet:
    """Checks the labels and the threshold against the task, before the model is run."""

    def __init__(
        self, data: ImageSet | None, task: Task, config: DataConfig | None, policy: PolicyConfig
    ) -> None:
        self.data, self.task = data, task
        self.attributes = list(dict.fromkeys(config.groups)) if config else []
        self.favourable = favourable_class(task, policy)
        self.reader = label_reader(task, self.favourable, config, data)
        self.rule = DecisionRule(self.favourable, policy.threshold)
        self.labels: dict[str, float] = {}
        """The value of each distinct cell in the column of labels."""
        self.tags: dict[str, set[int]] = {}
        """The classes in each such cell, where a cell can list several."""
        if data and config and config.label is None and not data.rows.label.any():
            _suggest_labels(data, task, config)
        try:
            self._read_labels(sorted(set(data.used.label) - {""}) if data else [])
        except InputError as error:
            if self.attributes or task.exclusive:
                raise
            log.warning(f"The model's accuracy is not checked. {error}")
            self.labels, self.tags = {}, {}
        task.check_rule(self.rule)

    @property
    def measurable(self) -> bool:
        """Whether there are groups or labels to measure outcomes by."""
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
            self.tags = reader.tags(texts) if named else {}
        except InputError as error:
            raise InputError(f"{error} {self._mapping_advice(texts)}") from None

    def _mapping_advice(self, texts: list[str]) -> str:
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


def _suggest_labels(data: ImageSet, task: Task, config: DataConfig) -> None:
    """Add a note if the table has columns named after classes, which may be true labels."""
    scores = config.score.values() if isinstance(config.score, dict) else [config.score or ""]
    names = {*map(name_key, task.classes)} - {*map(name_key, [*scores, config.decision or ""])}
    if columns := [column for column in data.table.cells if name_key(column) in names]:
        setting = f"[{quoted(columns)}]" if columns[1:] else quoted(columns)
        data.notes.append(
            "No true labels are in use, so the model’s errors were not measured. If the table has "
            f"them, the model’s team should set label = {setting}."
        )
