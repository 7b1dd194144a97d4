"""One logit for each class, joined by a softmax."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy  # which loads scipy.special on first use, so that reports do without it
from numpy.typing import NDArray

from auditor.stats.contrasts import Floats, Ints
from auditor.tasks.base import DecisionRule, LossDerivatives, ScoreSource
from auditor.tasks.exclusive import ExclusiveClassifier, ExclusivePredictions
from auditor.tasks.metrics import Metric, Rate
from auditor.tasks.per_example import PerExample

if TYPE_CHECKING:
    from torch import Tensor


class SoftmaxSummary(NamedTuple):
    """What a class's score needs from the other classes. Each tensor is (examples, 1)."""

    top: Tensor
    """The class with the largest logit."""
    best: Tensor
    second: Tensor
    total: Tensor
    """The log of the sum of every class's exponential."""
    rest: Tensor
    """The same sum without the top class."""


class MulticlassPredictions(ExclusivePredictions):
    @property
    def needs_favourable(self) -> bool:
        return self.threshold is not None

    @property
    def _recall_of_every_class(self) -> bool:
        return True

    def selected(self, examples: PerExample) -> np.ndarray | None:
        if self.favourable is not None and self.threshold is None:
            return examples.top == self.favourable
        return super().selected(examples)

    def within_true_classes(self, metric: Metric, examples: PerExample) -> Rate | None:
        if isinstance(metric, Rate) and metric.name == "fpr" and not self.two_sided:
            return replace(metric, strata=examples.label)
        return super().within_true_classes(metric, examples)


class Multiclass(ExclusiveClassifier):
    """A class's score is its log-odds against all the others."""

    name = "multiclass"
    predictions_type = MulticlassPredictions
    by_top_class = True

    @property
    def description(self) -> str:
        return f"Raw scores (logits) for {len(self.classes):,} classes that exclude one another"

    def predictions(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def context(self, logits: Tensor) -> SoftmaxSummary:
        top = logits.argmax(1, keepdim=True)
        best, others = logits.gather(1, top), logits.scatter(1, top, -inf)
        rest = others.logsumexp(1, keepdim=True)
        return SoftmaxSummary(top, best, others.amax(1, keepdim=True), best.logaddexp(rest), rest)

    def scores_of(self, own: Tensor, classes: Sequence[int], context: tuple[Tensor, ...]) -> Tensor:
        softmax = SoftmaxSummary(*context)
        is_top = softmax.top.new_tensor(classes) == softmax.top
        # No class but the top one has a probability over a half, so 1 - p is exact for them all.
        share = (own.masked_fill(is_top, -inf) - softmax.total).exp()
        return own - softmax.rest.where(is_top, softmax.total + (-share).log1p())

    def margins_of(
        self, own: Tensor, classes: Sequence[int], context: tuple[Tensor, ...]
    ) -> Tensor:
        """Subtract the best other class's logit. Rescaling the logits keeps this ranking."""
        softmax = SoftmaxSummary(*context)
        is_top = softmax.top.new_tensor(classes) == softmax.top
        return own - softmax.second.where(is_top, softmax.best)

    def decisions(
        self, source: ScoreSource, classes: Sequence[int], rule: DecisionRule
    ) -> NDArray[np.bool_]:
        is_top = SoftmaxSummary(*source.context).top.numpy() == np.array(classes)
        if rule.favourable is None or rule.threshold is None:
            return is_top
        selected = super().decisions(source, [rule.favourable], rule)
        others = ~selected if self.two_sided else is_top
        return np.where(np.array(classes) == rule.favourable, selected, others)

    def trainable_columns(self, logits: Tensor, k: int, most: int) -> Ints:
        """Choose class `k` and its likeliest rivals."""
        likeliest = self.predictions(logits).mean(0).argsort(descending=True)
        return np.union1d(likeliest[:most].numpy(), [k])

    def loss_derivatives(self, logits: Floats, labels: Floats, columns: Ints) -> LossDerivatives:
        """Differentiate the softmax cross-entropy."""
        p = scipy.special.softmax(logits, 1)[:, columns]

        def hessian_times(rows: Floats) -> Floats:
            return p * (rows - (p * rows).sum(1, keepdims=True))

        return LossDerivatives(p - (labels[:, None] == columns), p * (1 - p), hessian_times)
