"""Evaluation images, from their labels and the model's outputs to outcome metrics."""

import re

import numpy as np
import pandas as pd

from auditor.config import AuditConfig
from auditor.data.packs import ImageSet
from auditor.errors import InputError
from auditor.models.head import Head
from auditor.record.outcomes import Assessment
from auditor.text import CROSS, fold

YES_OR_NO = {"1": 1, "true": 1, "yes": 1, "0": 0, "false": 0, "no": 0}


class Evaluation:
    """Checks the labels and the policy against the model, so that neither fails after the pass."""

    def __init__(self, data: ImageSet | None, head: Head, config: AuditConfig) -> None:
        self.data, self.head, self.policy = data, head, config.policy
        self.attributes = list(dict.fromkeys(config.data.groups)) if config.data else []
        self.favourable = self._favourable()
        texts = sorted(set(data.used.label) - {""}) if data else []
        self.labels: dict[str, float] = {}
        if self.attributes or head.exclusive:
            answers = {*map(fold, texts)} <= YES_OR_NO.keys()
            self.labels = {text: self.label(text, answers) for text in texts}
        if data and self.attributes:
            self.assess(np.full((len(data.used), len(head.classes)), 0.5, np.float32))
        elif self.policy.limits or self.policy.min_accuracy or self.policy.threshold is not None:
            raise InputError(
                "The policy's limits, min_accuracy and threshold are for outcome metrics, which "
                "need evaluation images with groups. Set path and groups under [data]."
            )

    def _favourable(self) -> int | None:
        head = self.head
        if self.policy.favourable is not None:
            return head.index(self.policy.favourable)
        if len(head.classes) == 1 or (len(head.classes) == 2 and head.exclusive):
            return len(head.classes) - 1
        if self.attributes and not head.exclusive:
            raise InputError("Set policy.favourable to the output that outcome metrics are for.")
        return None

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
            return self.favourable in [head.index(name) for name in re.split(r"[;|]", text)]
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

    def assess(self, values: np.ndarray) -> Assessment:
        """`values` has the model's predictions for each evaluation image in use."""
        from auditor.outcomes import Limit, Predictions, assess

        assert self.data
        rows, policy, head = self.data.used, self.policy, self.head
        unknown = np.nan if head.task == "regression" else -1
        labels = np.array([self.labels.get(text, unknown) for text in rows.label], float)
        predictions = Predictions(
            head.task,
            head.classes,
            values,
            labels if self.labels else None,
            self.favourable,
            policy.threshold,
        )
        groups = {
            name: self.data.table.labels(name)[rows.index].to_numpy() for name in self.attributes
        }
        spelling = {fold(name): name for name in [*groups, CROSS.join(groups)]}
        limits = [
            Limit(
                v.metric,
                v.attribute and spelling.get(fold(v.attribute), v.attribute),
                v.min_ratio,
                v.max_gap,
            )
            for v in policy.limits
        ]
        people = pd.factorize(rows.subject.where(rows.subject != "", rows.file), sort=True)[0]
        return assess(
            predictions,
            groups,
            people,
            listed={name: set(self.data.table.labels(name)) for name in self.attributes},
            limits=limits,
            min_accuracy=policy.min_accuracy,
            alpha=policy.alpha,
        )
