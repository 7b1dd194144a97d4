"""Evaluation images, from their labels and the model's outputs to outcome metrics."""

import logging
import re
from typing import Any

import numpy as np
import pandas as pd

from auditor import outcomes
from auditor.config import AuditConfig
from auditor.data.packs import ImageSet
from auditor.data.protected import banded, protected_columns
from auditor.errors import InputError
from auditor.models.head import DecisionRule, Head
from auditor.outcomes.predictions import Rows
from auditor.policy import blockers
from auditor.policy.limits import RateLimits
from auditor.record.outcomes import Assessment
from auditor.text import CROSS, fold

log = logging.getLogger("auditor")

NO_LABEL = "none"  # a blank cell means that the labels are unknown
MOST_UNLISTED = 50  # groups, in a column that the config does not name
ERRORS = ("fnr", "fpr", "error_rate", "tpr", "recall", "accuracy", "mae", "mean_error")
YES_OR_NO = {"1": 1, "true": 1, "yes": 1, "0": 0, "false": 0, "no": 0}


class Evaluation:
    """Checks the labels and the policy against the model, so that neither fails after the pass."""

    def __init__(self, data: ImageSet | None, head: Head, config: AuditConfig) -> None:
        self.data, self.head, self.policy = data, head, config.policy
        self.attributes = list(dict.fromkeys(config.data.groups)) if config.data else []
        self.favourable = self._favourable()
        self.rule = DecisionRule(self.favourable, self.policy.threshold)
        self.labels: dict[str, float] = {}
        self._tags: dict[str, set[int]] = {}
        try:
            self._read_labels(sorted(set(data.used.label) - {""}) if data else [])
        except InputError as error:
            if self.attributes or head.exclusive:
                raise
            log.warning(f"The model's accuracy is not checked. {error}")
            self.labels, self._tags = {}, {}
        self._check_threshold()
        if data and self.measurable:
            blank = np.broadcast_to(0.5, (len(data.used), len(head.classes)))
            outcomes.check_arguments(**self._arguments(blank, data.used))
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

    def _favourable(self) -> int | None:
        head = self.head
        if self.policy.favourable is not None:
            return head.index(self.policy.favourable)
        return len(head.classes) - 1 if len(head.classes) == 1 or head.two_sided else None

    def _read_labels(self, texts: list[str]) -> None:
        head, answers = self.head, {*map(fold, texts)} <= YES_OR_NO.keys()
        named = head.task == "multilabel" and not answers
        if not (head.exclusive or named) and self.favourable is None and (texts or self.attributes):
            raise InputError("Set policy.favourable to the output that outcome metrics are for.")
        self.labels = {text: self.label(text, answers) for text in texts}
        self._tags = {text: self._named(text) for text in texts if named}

    def _check_threshold(self) -> None:
        threshold, head = self.policy.threshold, self.head
        if threshold is None or head.task == "regression":
            return
        if not 0 <= threshold <= 1:
            raise InputError(
                f"policy.threshold is a probability, from 0 to 1, and not {threshold:g}."
            )
        if head.exclusive and self.favourable is None:
            raise InputError("policy.threshold is for the favourable class. Set policy.favourable.")

    def _named(self, text: str) -> set[int]:
        if fold(text) == NO_LABEL and NO_LABEL not in map(fold, self.head.classes):
            return set()
        return {self.head.index(name) for name in re.split(r"[;|]", text) if name.strip()}

    def label(self, text: str, answers: bool) -> float:
        """`answers` says that the whole column is yes or no, in some spelling."""
        head = self.head
        try:
            if head.task == "regression":
                if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", text, re.IGNORECASE):
                    raise InputError("A regression takes numbers, written with a decimal point.")
                return float(text)
            if answers and not head.exclusive:
                return YES_OR_NO[fold(text)]
            if answers and len(head.classes) == 2 and not text.isdecimal():
                return self._answer(text)
            if head.exclusive:
                return head.index(text)
            return self.favourable in self._named(text)
        except InputError as error:
            raise InputError(f'The evaluation images have the label "{text}". {error}') from None

    def _answer(self, text: str) -> int:
        yes = YES_OR_NO[fold(text)]
        for index, name in enumerate(self.head.classes):
            if fold(name) in YES_OR_NO:
                return index if YES_OR_NO[fold(name)] == yes else 1 - index
        if self.favourable == 0:
            raise InputError("It could mean the favourable class or the second. Use their names.")
        return yes

    def assess(self, values: Rows, rates: RateLimits) -> Assessment:
        """`values` has the model's predictions for each evaluation image in use."""
        assert self.data
        rows = pd.concat([self.data.used, self.data.lost])
        arguments = self._arguments(values, rows)
        arguments |= {"rates": rates, "tolerance": self.policy.tolerance}
        found = outcomes.assess(**arguments)
        if unlisted := self._with_gaps(arguments, rows) if self.labels else []:
            blocked = [*found.blockers, blockers.unlisted_groups(unlisted)]
            return found.model_copy(update={"blockers": blocked})
        return found

    def _with_gaps(self, arguments: dict[str, Any], rows: pd.DataFrame) -> list[str]:
        """The table's protected columns by which the errors would flag, had they been listed."""
        assert self.data
        table, found = self.data.table, []
        listed = {*map(fold, self.attributes)}
        columns = [name for name in protected_columns(table) if fold(name) not in listed]
        for name in columns:
            groups = banded(table.labels(name))[rows.index]
            if 2 <= len({*groups} - {""}) <= MOST_UNLISTED:
                own: dict[str, Any] = {"groups": {name: groups.to_numpy()}, "min_accuracy": None}
                own["alpha"] = self.policy.alpha / len(columns)
                own["limits"] = [each for each in arguments["limits"] if not each.attribute]
                judged = outcomes.assess(**arguments | own).outcomes
                if any(row.verdict == "flagged" and row.metric in ERRORS for row in judged):
                    found.append(name)
        return found

    def _arguments(self, values: Rows, rows: pd.DataFrame) -> dict[str, Any]:
        assert self.data
        policy, head, table = self.policy, self.head, self.data.table
        unknown = np.nan if head.task == "regression" else -1
        labels = np.array([self.labels.get(text, unknown) for text in rows.label], float)
        codes, texts = pd.factorize(rows.label)
        tags = {
            k: np.array([k in self._tags.get(text, ()) for text in texts])[codes]
            for k in sorted(set().union(*self._tags.values()))
        }
        predictions = outcomes.Predictions(
            head.task,
            head.classes,
            values,
            labels if self.labels else None,
            self.favourable,
            policy.threshold,
            assumed=policy.favourable is None and head.task != "regression",
            tags=tags,
            scored=(rows.excluded == "").to_numpy(),
        )
        groups = {name: table.labels(name)[rows.index].to_numpy() for name in self.attributes}
        spelling = {fold(name): name for name in [*groups, CROSS.join(groups)]}
        limits = [
            outcomes.Limit(
                v.metric,
                v.attribute and spelling.get(fold(v.attribute), v.attribute),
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
