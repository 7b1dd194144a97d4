"""Reads the evaluation set and the policy, runs the model, and assesses its outcomes."""

import numpy as np
import pandas as pd

from auditor.config import PolicyConfig
from auditor.data.examples import examples_of
from auditor.errors import InputError
from auditor.inference.runner import InferenceRunner
from auditor.outcomes.arguments import AssessArguments, policy_limits
from auditor.outcomes.assessment import assess, check_arguments
from auditor.outcomes.unlisted import check_unlisted
from auditor.policy.limits import RateLimits
from auditor.progress import Progress
from auditor.record.outcomes import Assessment
from auditor.stats.disclosure import SharedSums
from auditor.tasks.evaluation_set import EvaluationSet
from auditor.tasks.predictions import Predictions, Rows
from auditor.tasks.recorded import RecordedDecisions, RecordedLabels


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
        if not self.evaluation.labels:
            return assessment
        table, tolerance = self.data.table, self.policy.tolerance
        unlisted = check_unlisted(table, rows.index, arguments, rates, tolerance)
        return assessment.model_copy(update={"blockers": [*assessment.blockers, *unlisted]})

    def measured(
        self, runner: InferenceRunner, progress: Progress
    ) -> tuple[pd.DataFrame, AssessArguments]:
        """Return the rows in use and then the lost ones, with what an assessment of them needs."""
        assert self.data
        values = runner.outputs(examples_of(self.data.used), progress)
        rows = pd.concat([self.data.used, self.data.lost])
        return rows, self._arguments(values, rows, runner.model.decisions_only)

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

    def _arguments(
        self, values: Rows, rows: pd.DataFrame, decisions_only: bool = False
    ) -> AssessArguments:
        """Gather what an assessment needs. `values` has predictions for the rows not excluded."""
        assert self.data
        columns = {name: self.data.table.labels(name) for name in self.evaluation.attributes}
        person_keys = rows.subject.where(rows.subject != "", rows.file)
        return AssessArguments(
            predictions=self._predictions(values, rows, decisions_only),
            groups={name: column[rows.index].to_numpy() for name, column in columns.items()},
            subjects=pd.factorize(person_keys, sort=True)[0],
            listed={name: set(column) for name, column in columns.items()},
            limits=policy_limits(self.policy, self.evaluation.attributes),
            min_accuracy=self.policy.min_accuracy,
            alpha=self.policy.alpha,
        )

    def _predictions(self, values: Rows, rows: pd.DataFrame, decisions_only: bool) -> Predictions:
        """Pair the model's predictions with the rows' true labels."""
        evaluation, task = self.evaluation, self.task
        unknown = task.predictions_type.unknown_label
        labels = np.array([evaluation.labels.get(text, unknown) for text in rows.label], float)
        codes, texts = pd.factorize(rows.label)
        tags = {
            k: np.array([k in evaluation.tags.get(text, ()) for text in texts])[codes]
            for k in sorted(set().union(*evaluation.tags.values()))
        }
        kind = task.predictions_type
        if decisions_only:
            kind = RecordedDecisions if task.exclusive else RecordedLabels
        return kind(
            task.classes,
            values,
            labels if evaluation.labels else None,
            evaluation.favourable,
            self.policy.threshold,
            assumed=self.policy.favourable is None and not task.continuous,
            tags=tags,
            scored=(rows.excluded == "").to_numpy(),
        )
