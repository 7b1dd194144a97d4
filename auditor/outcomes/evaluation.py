"""Reads the evaluation set and the policy, runs the model, and assesses its outcomes."""

from typing import TypedDict

import numpy as np
import pandas as pd

from auditor.config import PolicyConfig
from auditor.data.examples import examples_of
from auditor.data.protected import band_by_quartile, protected_columns
from auditor.errors import InputError
from auditor.inference.runner import InferenceRunner
from auditor.outcomes.assessment import assess, check_arguments
from auditor.outcomes.limits import Limit
from auditor.policy import blockers
from auditor.policy.limits import RateLimits
from auditor.progress import Progress
from auditor.record.outcomes import Assessment
from auditor.stats.disclosure import SharedSums
from auditor.tasks.evaluation_set import EvaluationSet
from auditor.tasks.predictions import Predictions, Rows
from auditor.text import CROSS, name_key

MOST_UNLISTED = 50  # groups, in a column that the config does not name
ERROR_METRICS = ("fnr", "fpr", "error_rate", "tpr", "recall", "accuracy", "mae", "mean_error")


class AssessArguments(TypedDict):
    """The arguments that `assess` and `check_arguments` share."""

    predictions: Predictions
    groups: dict[str, np.ndarray]
    subjects: np.ndarray
    listed: dict[str, set[str]]
    limits: list[Limit]
    min_accuracy: float | None
    alpha: float


class OutcomeEvaluation:
    """Checks the policy's limits against the evaluation set at once, and assesses it later."""

    def __init__(self, evaluation: EvaluationSet, policy: PolicyConfig) -> None:
        self.evaluation, self.policy = evaluation, policy
        self.data, self.task = evaluation.data, evaluation.task
        if self.data and evaluation.measurable:
            placeholder = np.broadcast_to(0.5, (len(self.data.used), len(self.task.classes)))
            check_arguments(**self._arguments(placeholder, self.data.used))
        if not evaluation.attributes and (
            policy.limits or (policy.min_accuracy and not evaluation.labels)
        ):
            raise InputError(
                "The policy's limits need evaluation data with groups, and min_accuracy needs "
                "labels. Set path, groups and label under [data]."
            )

    def assess(
        self,
        runner: InferenceRunner,
        rates: RateLimits,
        shared: SharedSums | None,
        progress: Progress,
    ) -> Assessment | None:
        """Run the model on the evaluation set and judge its outcomes, if any can be measured."""
        if not (self.data and self.evaluation.measurable):
            return None
        rows, arguments = self.measured(runner, progress)
        assessment = assess(
            **arguments,
            rates=rates,
            tolerance=self.policy.tolerance,
            shared=shared,
            noun=self.data.noun,
        )
        if assessment.class_order_doubted:
            self._refuse_guessed_labels()
        if self.evaluation.labels and (unlisted := self._unlisted_gaps(arguments, rates, rows)):
            all_blockers = [
                *assessment.blockers,
                blockers.unlisted_groups(unlisted, self.data.noun),
            ]
            return assessment.model_copy(update={"blockers": all_blockers})
        return assessment

    def measured(
        self, runner: InferenceRunner, progress: Progress
    ) -> tuple[pd.DataFrame, AssessArguments]:
        """Return the rows in use and then the lost ones, with what an assessment of them needs."""
        assert self.data
        values = runner.outputs(examples_of(self.data.used), progress)
        rows = pd.concat([self.data.used, self.data.lost])
        return rows, self._arguments(values, rows)

    def _refuse_guessed_labels(self) -> None:
        """Raise InputError if a label of "yes" was only guessed to mean the second class.

        Call this where the model's outputs fit the classes better in another order.
        """
        labels, reader, classes = self.evaluation.labels, self.evaluation.reader, self.task.classes
        texts = list(labels)
        guessed = (
            self.task.two_sided and reader.are_answers(texts) and reader.stated_yes_class is None
        )
        if guessed and reader.yes_class(texts) is not None:
            swapped = ", ".join(f'"{text}" = "{classes[1 - int(k)]}"' for text, k in labels.items())
            raise InputError(
                f'A yes in the column "{reader.column}" was read as "{classes[1]}", but '
                "the model's outputs fit the other class far better. If that is what it means, set "
                f"labels = {{ {swapped} }} under [data]. If not, set them the other way."
            )

    def _unlisted_gaps(
        self, arguments: AssessArguments, rates: RateLimits, rows: pd.DataFrame
    ) -> list[str]:
        """Return the table's protected columns by which errors would flag, had they been listed."""
        assert self.data
        table, flagged = self.data.table, []
        listed = {name_key(name) for name in self.evaluation.attributes}
        unlisted = [name for name in protected_columns(table) if name_key(name) not in listed]
        for name in unlisted:
            groups = band_by_quartile(table.labels(name))[rows.index]
            if not 2 <= len(set(groups) - {""}) <= MOST_UNLISTED:
                continue
            assessment = assess(
                arguments["predictions"],
                {name: groups.to_numpy()},
                arguments["subjects"],
                limits=[limit for limit in arguments["limits"] if not limit.attribute],
                alpha=self.policy.alpha / len(unlisted),
                rates=rates,
                tolerance=self.policy.tolerance,
            )
            if any(
                row.verdict == "flagged" and row.metric in ERROR_METRICS
                for row in assessment.outcomes
            ):
                flagged.append(name)
        return flagged

    def _arguments(self, values: Rows, rows: pd.DataFrame) -> AssessArguments:
        """Gather what an assessment needs. `values` has predictions for the rows not excluded."""
        assert self.data
        columns = {name: self.data.table.labels(name) for name in self.evaluation.attributes}
        person_keys = rows.subject.where(rows.subject != "", rows.file)
        return AssessArguments(
            predictions=self._predictions(values, rows),
            groups={name: column[rows.index].to_numpy() for name, column in columns.items()},
            subjects=pd.factorize(person_keys, sort=True)[0],
            listed={name: set(column) for name, column in columns.items()},
            limits=self._limits(),
            min_accuracy=self.policy.min_accuracy,
            alpha=self.policy.alpha,
        )

    def _predictions(self, values: Rows, rows: pd.DataFrame) -> Predictions:
        """Pair the model's predictions with the rows' true labels."""
        evaluation, task = self.evaluation, self.task
        unknown = task.predictions_type.unknown_label
        labels = np.array([evaluation.labels.get(text, unknown) for text in rows.label], float)
        codes, texts = pd.factorize(rows.label)
        tags = {
            k: np.array([k in evaluation.tags.get(text, ()) for text in texts])[codes]
            for k in sorted(set().union(*evaluation.tags.values()))
        }
        return task.predictions_type(
            task.classes,
            values,
            labels if evaluation.labels else None,
            evaluation.favourable,
            self.policy.threshold,
            assumed=self.policy.favourable is None and not task.continuous,
            tags=tags,
            scored=(rows.excluded == "").to_numpy(),
        )

    def _limits(self) -> list[Limit]:
        """Return the policy's limits, with each attribute spelled as it is in `data.groups`."""
        attributes = self.evaluation.attributes
        spelling = {name_key(name): name for name in [*attributes, CROSS.join(attributes)]}
        limits = []
        for limit in self.policy.limits:
            attribute = limit.attribute and spelling.get(name_key(limit.attribute), limit.attribute)
            limits.append(Limit(limit.metric, attribute, limit.min_ratio, limit.max_gap))
        return limits
