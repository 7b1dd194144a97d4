"""What it means for an example to be selected for a class, and how near it is to that."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from auditor.explain.record import DecisionKind, DecisionSummary
from auditor.record import MIN_TESTED
from auditor.report.formats import count
from auditor.surrogates.inference import Bools
from auditor.tasks.base import DecisionRule, Task

RARE = 0.05  # a decision is too one-sided to study if under this share get it, or do not


@dataclass(frozen=True)
class ClassDecision:
    """Decides whether an example gets one class. Its methods return one value for each example.

    Unlike `Task.decisions`, it gives a margin, from which the distance to a flip is found, and it
    can stand in for a decision that the model hardly ever makes.
    """

    task: Task
    index: int
    kind: DecisionKind
    cutoff: float = 0.0
    """The lowest score that is selected, unless the top class decides."""
    stands_in_for: "ClassDecision | None" = None
    """The model's real decision, if this is a stand-in and the model makes one."""
    sentence: str = ""
    """The rule in words, for the report."""
    real_share: float | None = None
    """The share of examples that the model's real decision selects."""

    @property
    def target(self) -> str:
        return self.task.classes[self.index]

    @property
    def real(self) -> "ClassDecision":
        """The model's real decision, or this one if the model makes none."""
        return self.stands_in_for or self

    def score(self, logits: Tensor) -> Tensor:
        return self.task.scores(logits.double(), [self.index])[:, 0]

    def prediction(self, logits: Tensor) -> Tensor:
        return self.task.prediction_of(self.score(logits))

    def margin(self, logits: Tensor) -> Tensor:
        """Return how far each example is past the decision. It is selected at zero or more."""
        if self.kind != "top class":
            return self.score(logits) - self.cutoff
        task, classes = self.task, [self.index]
        margins = task.margins_of(logits[:, task.columns(classes)], classes, task.context(logits))
        return margins[:, 0].double()

    def selected(self, logits: Tensor) -> Bools:
        return self.margin(logits).numpy() >= 0

    def summary(self) -> DecisionSummary:
        return DecisionSummary(
            target=self.target, kind=self.kind, own_share=self.real_share, sentence=self.sentence
        )


def choose_decision(
    task: Task, target: str, rule: DecisionRule, logits: Tensor, short_name: str
) -> ClassDecision:
    """Return the model's real decision for a class, or a stand-in if that barely varies.

    The stand-in selects the half of `logits` that scores highest.
    """
    index = task.classes.index(target)
    real = _real_decision(task, index, rule, short_name)
    reason = f"“{short_name}” is a number, and the policy sets no threshold for it"
    if real:
        selected = int(real.selected(logits).sum())
        real = replace(real, real_share=selected / len(logits))
        if min(selected, len(logits) - selected) >= max(MIN_TESTED, RARE * len(logits)):
            return real
        reason = (
            f"The model gives “{short_name}” to {selected:,} of {count(len(logits), 'image')}, "
            "which leaves too few with one of the two decisions to study"
        )
    return ClassDecision(
        task,
        index,
        "stand-in",
        cutoff=float(np.median(task.scores(logits, [index]).numpy())),
        stands_in_for=real,
        sentence=f"{reason}. This report therefore compares the higher-scoring half of the "
        "images with the lower-scoring half.",
        real_share=real.real_share if real else None,
    )


def _real_decision(task: Task, index: int, rule: DecisionRule, name: str) -> ClassDecision | None:
    threshold = task.threshold_for(index, rule)
    if threshold is not None:
        quantity = "output" if task.continuous else "probability"
        sentence = (
            f"The model gives an image “{name}” when its {quantity} is at least {threshold:g}."
        )
        return ClassDecision(task, index, "threshold", task.score_at(threshold), sentence=sentence)
    if task.by_top_class:
        sentence = f"The model gives an image “{name}” when no other class scores higher."
        return ClassDecision(task, index, "top class", sentence=sentence)
    return None
