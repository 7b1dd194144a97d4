"""Evaluation images, from their labels and the model's outputs to outcome metrics."""

from typing import Any

import numpy as np
import pandas as pd

from auditor.config import PolicyConfig
from auditor.data.examples import examples_of
from auditor.data.protected import banded, protected_columns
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
from auditor.tasks.predictions import Rows
from auditor.text import CROSS, name_key

MOST_UNLISTED = 50  # groups, in a column that the config does not name
ERRORS = ("fnr", "fpr", "error_rate", "tpr", "recall", "accuracy", "mae", "mean_error")


class OutcomeEvaluation:
    """Checks the policy's limits against the evaluation set at once, and assesses it later."""

    def __init__(self, evaluation: EvaluationSet, policy: PolicyConfig) -> None:
        self.evaluation, self.policy = evaluation, policy
        self.data, self.task = evaluation.data, evaluation.task
        if self.data and evaluation.measurable:
            blank = np.broadcast_to(0.5, (len(self.data.used), len(self.task.classes)))
            check_arguments(**self._arguments(blank, self.data.used))
        if not evaluation.attributes and (
            policy.limits or (policy.min_accuracy and not evaluation.labels)
        ):
            raise InputError(
                "The policy's limits need evaluation images with groups, and min_accuracy needs "
                "labels. Set path, groups and label under [data]."
            )

    def _check_guess(self, found: Assessment) -> None:
        """A yes that nothing ties to a class was read as the second. The outputs may deny that."""
        texts, reader = [*self.evaluation.labels], self.evaluation.reader
        guessed = (
            self.task.two_sided and reader.are_answers(texts) and reader.stated_yes_class is None
        )
        if guessed and found.class_order_doubted and reader.yes_class(texts) is not None:
            meant = ", ".join(
                f'"{t}" = "{self.task.classes[1 - int(k)]}"'
                for t, k in self.evaluation.labels.items()
            )
            raise InputError(
                f'A yes in the column "{reader.column}" was read as "{self.task.classes[1]}", but '
                "the model's outputs fit the other class far better. If that is what it means, set "
                f"labels = {{ {meant} }} under [data]. If not, set them the other way."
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
        values = runner.outputs(examples_of(self.data.used), progress)
        rows = pd.concat([self.data.used, self.data.lost])
        arguments = self._arguments(values, rows)
        arguments |= {"rates": rates, "tolerance": self.policy.tolerance}
        found = assess(**arguments, shared=shared)
        self._check_guess(found)
        if unlisted := self._with_gaps(arguments, rows) if self.evaluation.labels else []:
            blocked = [*found.blockers, blockers.unlisted_groups(unlisted)]
            return found.model_copy(update={"blockers": blocked})
        return found

    def _with_gaps(self, arguments: dict[str, Any], rows: pd.DataFrame) -> list[str]:
        """The table's protected columns by which the errors would flag, had they been listed."""
        assert self.data
        table, found = self.data.table, []
        listed = {*map(name_key, self.evaluation.attributes)}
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
        labels = np.array([self.evaluation.labels.get(text, unknown) for text in rows.label], float)
        codes, texts = pd.factorize(rows.label)
        tags = {
            k: np.array([k in self.evaluation.tags.get(text, ()) for text in texts])[codes]
            for k in sorted(set().union(*self.evaluation.tags.values()))
        }
        predictions = task.predictions_type(
            task.classes,
            values,
            labels if self.evaluation.labels else None,
            self.evaluation.favourable,
            policy.threshold,
            assumed=policy.favourable is None and not task.continuous,
            tags=tags,
            scored=(rows.excluded == "").to_numpy(),
        )
        groups = {
            name: table.labels(name)[rows.index].to_numpy() for name in self.evaluation.attributes
        }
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
            "listed": {name: set(table.labels(name)) for name in self.evaluation.attributes},
            "limits": limits,
            "min_accuracy": policy.min_accuracy,
            "alpha": policy.alpha,
        }
