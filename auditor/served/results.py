"""The audited model's results, in the form in which the served ones are compared with them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from auditor.tasks.base import DecisionRule, Task

TOP = -1  # in place of a class: whichever is the most probable


@dataclass(frozen=True)
class AuditedResults:
    """The audited model's results for some examples. The dicts hold an array for each class."""

    scores: dict[int, np.ndarray]
    """Log-odds, or a regression's output."""
    logits: dict[int, np.ndarray]
    selected: dict[int, np.ndarray]
    """Whether each example gets the class. There is no entry for `TOP`."""
    top: np.ndarray
    """The most probable class."""
    top_margin: np.ndarray
    """The largest logit less the next one."""

    @classmethod
    def from_logits(
        cls, task: Task, rule: DecisionRule, logits: torch.Tensor, classes: list[int]
    ) -> "AuditedResults":
        """Keep the results for these classes, which may include `TOP`."""
        scores, class_logits = (
            task.scores(logits, range(len(task.classes))),
            task.class_logits(logits),
        )
        top_score, top = scores.max(1)
        top_two = logits.topk(min(2, logits.shape[1]), 1).values
        named = [k for k in classes if k != TOP]
        selected = task.decisions(_ComputedScores(scores, task.context(logits)), named, rule)
        # Copies, so that the tensors of every class can be freed.
        return cls(
            {k: (top_score if k == TOP else scores[:, k]).numpy().copy() for k in classes},
            {
                k: (top_two[:, 0] if k == TOP else class_logits[:, k]).numpy().copy()
                for k in classes
            },
            dict(zip(named, selected.T, strict=True)),
            top.numpy(),
            (top_two[:, 0] - top_two[:, -1]).numpy(),
        )

    @classmethod
    def concatenate(cls, parts: list["AuditedResults"]) -> "AuditedResults":
        def by_class(dicts: list[dict[int, np.ndarray]]) -> dict[int, np.ndarray]:
            return {k: np.concatenate([arrays[k] for arrays in dicts]) for k in dicts[0]}

        return cls(
            by_class([part.scores for part in parts]),
            by_class([part.logits for part in parts]),
            by_class([part.selected for part in parts]),
            np.concatenate([part.top for part in parts]),
            np.concatenate([part.top_margin for part in parts]),
        )


@dataclass(frozen=True)
class _ComputedScores:
    """A `ScoreSource` that already holds every class's scores."""

    values: torch.Tensor
    context: tuple[torch.Tensor, ...]

    def scores(self, classes: Sequence[int]) -> np.ndarray:
        return self.values[:, list(classes)].numpy()
