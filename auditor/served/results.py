"""The audited model's results, in the form in which the served ones are compared with them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy import special

from auditor.tasks.base import Task

HALF_PRECISION = 2**-8  # bfloat16's relative error
TOP = -1  # in place of a class: whichever is the most probable


@dataclass(frozen=True)
class Results:
    """What the audited model gave some images."""

    scores: dict[int, np.ndarray]
    """By class: log-odds, or a regression's output."""
    logits: dict[int, np.ndarray]
    top: np.ndarray
    """The most probable class."""
    margin: np.ndarray
    """Its logit less the next one's."""

    @classmethod
    def of(cls, task: Task, logits: torch.Tensor, classes: list[int]) -> "Results":
        every = task.scores(logits, range(len(task.classes)))
        best, top = every.max(1)
        two = logits.topk(min(2, logits.shape[1]), 1).values
        own = task.class_logits(logits)
        return cls(
            {k: (best if k == TOP else every[:, k]).numpy().copy() for k in classes},
            {k: (two[:, 0] if k == TOP else own[:, k]).numpy().copy() for k in classes},
            top.numpy(),
            (two[:, 0] - two[:, -1]).numpy(),
        )

    @classmethod
    def joined(cls, parts: list["Results"]) -> "Results":
        scores, logits = (
            {k: np.concatenate([getattr(part, name)[k] for part in parts]) for k in parts[0].scores}
            for name in ("scores", "logits")
        )
        top, margin = (np.concatenate([getattr(p, n) for p in parts]) for n in ("top", "margin"))
        return cls(scores, logits, top, margin)


@dataclass(frozen=True)
class ScoreColumn:
    name: str
    targets: tuple[int, ...]
    """The classes that it may be for, the likeliest first."""
    values: pd.Series
    """NaN where blank."""
    rounding: float
    """How far a value may be off for the digits to which it is written."""

    def distances(self, results: Results, k: int, rows: pd.Index, continuous: bool) -> np.ndarray:
        """How far each image's score is from the served one, on the scale that fits best."""
        values, ours = self.values[rows].to_numpy(), results.scores[k]
        precision = HALF_PRECISION * np.abs(values)
        if continuous:  # Outputs far from 0 would get more slack than they have spread.
            precision = precision.clip(max=np.nan_to_num(self.values.std()) / 10)
        slack = self.rounding + precision
        low, high = values - slack, values + slack
        least, most = self.values.min(), self.values.max()
        readings = [(ours, low, high)] if continuous or least < 0 or most > 1 else []
        if readings and not continuous:
            readings.append((results.logits[k], low, high))
        for whole in (1, 100) if not continuous and least >= 0 else ():  # or a percentage
            if most <= whole:
                ends = (np.array([low, high]) / whole).clip(0, 1)
                for side, limit in enumerate((least, most)):  # it may be kept off 0 and 1
                    clipped = abs(limit / whole - side) <= 0.05 and (self.values == limit).sum() > 1
                    ends[side, clipped & (values == limit)] = side
                readings.append((ours, special.logit(ends[0]), special.logit(ends[1])))
        found = [np.nan_to_num(np.maximum(a - x, x - b).clip(min=0)) for x, a, b in readings]
        return min(found, key=lambda each: each.clip(max=1e6).mean())
