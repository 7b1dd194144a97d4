"""Cross-fitting: each person is scored by an edit that was fitted without them.

An edit fitted on a few hundred people closes the gap among those people far better than among
others. Scores from the other folds show what it does for strangers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from auditor.mitigation.gaps import Gap
from auditor.policy.limits import Bools
from auditor.stats.contrasts import Floats, Ints

FOLDS = 5


@dataclass(frozen=True)
class Edit:
    """A change to the last layer, and what it does to people who did not fit it."""

    change: Floats
    """(inputs, columns): the mean over the folds of what is added to the weights."""
    logits: Floats
    """(rows, columns): the logits, each from the fold that left the row out."""


class Folds:
    """The last layer's inputs, centred and scaled, with the people dealt into folds.

    `units` numbers what each row must stay with: its person, or the set of faces that it wears.
    A layer with no bias cannot add a constant, so its inputs are not centred.
    """

    def __init__(
        self, features: Floats, units: Ints, has_bias: bool, rng: np.random.Generator
    ) -> None:
        self._centre = features.mean(0) * has_bias
        self._scale = float(np.sqrt(features.var(0).mean())) or 1.0
        self._has_bias = has_bias
        constant = np.ones((len(features), int(has_bias)))
        self.inputs = np.hstack([(features - self._centre) / self._scale, constant])
        fold = rng.permutation(units.max() + 1)[units] % FOLDS
        self.kept: list[Bools] = [fold != each for each in range(FOLDS)]
        """For each fold, the rows that fit its edit."""
        self._weights: dict[Gap, Floats] = {}

    @cached_property
    def gram(self) -> Floats:
        return self.inputs.T @ self.inputs

    def weights(self, gaps: Sequence[Gap]) -> Floats:
        """Return each row's weight in each gap, as (folds, gaps, rows)."""
        for gap in gaps:
            if gap not in self._weights:
                self._weights[gap] = np.array([gap.weights(kept) for kept in self.kept])
        return np.stack([self._weights[gap] for gap in gaps], 1)

    def combine(self, changes: Sequence[Floats]) -> Edit:
        """Average one change from each fold, and score each row with the one that left it out."""
        scores = np.empty((len(self.inputs), changes[0].shape[1]))
        for kept, change in zip(self.kept, changes, strict=True):
            scores[~kept] = self.inputs[~kept] @ change
        return Edit(np.mean(changes, 0), scores)

    def in_layer_units(self, change: Floats) -> tuple[Floats, Floats]:
        """Return what to add to the layer's weight, (columns, features), and to its bias."""
        weight = change[: len(self._centre)].T / self._scale
        return weight, change[-1] * self._has_bias - weight @ self._centre
