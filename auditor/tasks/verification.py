"""Outputs that together describe a face, and mean something only beside another face's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from auditor.config.inputs import Distance
from auditor.tasks.regression import Regression

if TYPE_CHECKING:
    from torch import Tensor

TINY = 1e-12  # keeps the gradients finite at zero


@dataclass(frozen=True)
class FaceVerification(Regression):
    """The outputs are an embedding, which is read as it is. `auditor.verification` audits it."""

    name = "verification"
    pairwise = True

    mates: Tensor | None = field(default=None, compare=False, repr=False)
    """The embedding of a mate for each example. With it, the score is the similarity to that."""
    distance: Distance = "cosine"

    @property
    def description(self) -> str:
        return f"An embedding of {self.width:,} numbers that describe a face"

    def scores(self, logits: Tensor, classes: Sequence[int]) -> Tensor:
        if self.mates is None:
            return super().scores(logits, classes)
        return similarity(logits, self.mates, self.distance)[:, None].expand(-1, len(classes))


def similarity(a: Tensor, b: Tensor, distance: Distance) -> Tensor:
    """Return each two rows' cosine, or minus their distance, so that higher is more alike."""
    if distance == "cosine":
        return (a * b).sum(1) / (a.norm(dim=1) * b.norm(dim=1)).clamp(min=TINY)
    return -(a - b).square().sum(1).clamp(min=TINY).sqrt()
