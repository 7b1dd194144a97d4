"""A model's outputs for many examples, read as scores, margins and decisions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from auditor.data.examples import Example
from auditor.inference.rows import RowStore, by_chunk
from auditor.stats.contrasts import Floats
from auditor.tasks.base import DecisionRule, Task


@dataclass(frozen=True)
class Outputs:
    """Computes (examples, classes) arrays for a few classes at a time, to keep memory flat."""

    store: RowStore
    examples: Sequence[Example]
    task: Task

    def scores(self, classes: Sequence[int]) -> Floats:
        """Return these classes' scores, such as their log-odds."""
        return self.task.scores_of(self._logits(classes), classes, self.context).numpy()

    def margins(self, classes: Sequence[int]) -> Floats:
        """Return the values that rank examples by how near they are to getting each class."""
        return self.task.margins_of(self._logits(classes), classes, self.context).numpy()

    def given(self, classes: Sequence[int], rule: DecisionRule) -> NDArray[np.bool_]:
        """Return whether the model gives each example each of these classes."""
        return self.task.decisions(self, classes, rule)

    @cached_property
    def confidence(self) -> Floats | None:
        """(examples, 1): the spread of each example's logits, if three or more classes compete."""
        if not self.task.exclusive or self.task.two_sided:
            return None

        def spread(examples: Sequence[Example]) -> np.ndarray:
            return self.store.get(examples).std(1, np.float64, keepdims=True)

        return by_chunk(spread, self.examples, self.task.width).clip(min=1e-30)

    # These two let it stand in for the array of all predictions, whose rows are made on demand.
    @property
    def shape(self) -> tuple[int, int]:
        return len(self.examples), len(self.task.classes)

    def __getitem__(self, rows: slice) -> Floats:
        logits = torch.from_numpy(self.store.get(self.examples[rows])).double()
        return self.task.predictions(logits).numpy()

    def _logits(self, classes: Sequence[int]) -> torch.Tensor:
        columns = np.array(self.task.columns(classes), np.intp)
        span = slice(min(columns, default=0), max(columns, default=0) + 1)

        def read(examples: Sequence[Example]) -> np.ndarray:
            return self.store.get(examples, span).take(columns - span.start, 1)

        return torch.from_numpy(by_chunk(read, self.examples, span.stop - span.start)).double()

    @cached_property
    def context(self) -> tuple[torch.Tensor, ...]:
        """The result of `Task.context` for every example."""

        def context_of(examples: Sequence[Example]) -> tuple[torch.Tensor, ...]:
            return self.task.context(torch.from_numpy(self.store.get(examples)).double())

        def joined(examples: Sequence[Example]) -> np.ndarray:
            return np.hstack([each.numpy() for each in context_of(examples)])

        if not context_of(self.examples[:1]):
            return ()
        return torch.from_numpy(by_chunk(joined, self.examples, self.task.width)).split(1, 1)
