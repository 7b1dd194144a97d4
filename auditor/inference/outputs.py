"""What the model gave some images: scores, margins and decisions, a few classes at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from auditor.inference.batches import View
from auditor.inference.store import RowStore, by_chunk
from auditor.models.head import DecisionRule, Head, Leaders
from auditor.stats.contrasts import Floats, Ints


@dataclass(frozen=True)
class Outputs:
    """Each method gives (images, classes). No array of every image and every class is built."""

    store: RowStore
    views: Sequence[View]
    head: Head

    def scores(self, classes: Sequence[int]) -> Floats:
        """Log-odds, or a regression's own output."""
        return self.head.scores_of(self._logits(classes), classes, self._leaders).numpy()

    def margins(self, classes: Sequence[int]) -> Floats:
        """The class's logit less the best other's, or the logit itself."""
        return self.head.margins_of(self._logits(classes), classes, self._leaders).numpy()

    def given(self, classes: Sequence[int], rule: DecisionRule) -> NDArray[np.bool_]:
        """Whether the model gives each image each class."""
        if self.head.task != "multiclass":
            given = self.scores(classes) >= rule.cut
        else:
            given = self.top[:, None] == np.array(classes)
        if (k := rule.favourable) is None or not self.head.exclusive:
            return given
        if self.head.task == "binary" or rule.threshold is not None:
            selected = self.scores([k]) >= rule.cut
            others = ~selected if self.head.two_sided else given
            given = np.where(np.array(classes) == k, selected, others)
        return given

    @cached_property
    def confidence(self) -> Floats | None:
        """(images, 1): the spread of each image's logits, with three classes or more."""
        if not self.head.exclusive or self.head.two_sided:
            return None

        def spread(views: Sequence[View]) -> np.ndarray:
            return self.store.get(views).std(1, np.float64, keepdims=True)

        return by_chunk(spread, self.views, self.head.width).clip(min=1e-30)

    @property
    def top(self) -> Ints:
        """(images,): a multi-class model's top class."""
        assert self._leaders
        return self._leaders.top[:, 0].numpy()

    # Like an array of every class's probability, of which a run of rows is made when asked for.
    @property
    def shape(self) -> tuple[int, int]:
        return len(self.views), len(self.head.classes)

    def __getitem__(self, rows: slice) -> Floats:
        logits = torch.from_numpy(self.store.get(self.views[rows])).double()
        return self.head.predictions(logits).numpy()

    def _logits(self, classes: Sequence[int]) -> torch.Tensor:
        columns = np.array(classes, np.intp) * (self.head.task != "binary")
        span = slice(min(columns, default=0), max(columns, default=0) + 1)

        def read(views: Sequence[View]) -> np.ndarray:
            return self.store.get(views, span).take(columns - span.start, 1)

        return torch.from_numpy(by_chunk(read, self.views, span.stop - span.start)).double()

    @cached_property
    def _leaders(self) -> Leaders | None:
        if self.head.task != "multiclass":
            return None

        def summarise(views: Sequence[View]) -> np.ndarray:
            logits = torch.from_numpy(self.store.get(views)).double()
            return np.hstack([each.numpy() for each in Leaders.of(logits)])

        top, *rest = torch.from_numpy(by_chunk(summarise, self.views, self.head.width)).split(1, 1)
        return Leaders(top.long(), *rest)
