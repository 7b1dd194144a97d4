"""The scales on which a served model may have logged its scores, and how near they must be."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from auditor.tasks.base import Task

HALF_PRECISION = 2**-8  # bfloat16's relative error
# A score may be off by this share of the scores' standard deviation, and a classifier's by at most
# this much in log-odds. Half precision is well inside both.
TOLERANCE, MOST_LOG_ODDS = 0.1, 0.25


class LoggedValues(NamedTuple):
    """Some rows of a column of served scores."""

    values: np.ndarray
    rounding: float
    """How far a value may be off for the digits to which it is written."""
    column: pd.Series
    """The whole column, whose range shows what scale it is on."""


class Interpretation(NamedTuple):
    """One way to read logged values: the audited numbers that they would be, and their range."""

    audited: np.ndarray
    low: np.ndarray
    high: np.ndarray


class ScoreScale(ABC):
    """How one kind of score is compared with logged values."""

    largest_tolerance = np.inf

    def tolerance(self, scores: np.ndarray) -> float:
        """Return how far one of these audited scores may be from the served one."""
        return max(min(TOLERANCE * float(scores.std()), self.largest_tolerance), 1e-6)

    @abstractmethod
    def interpretations(
        self, logged: LoggedValues, scores: np.ndarray, logits: np.ndarray
    ) -> Iterator[Interpretation]:
        """Yield each way to read the logged values, given the audited results for their rows."""


class ModelUnits(ScoreScale):
    """Quantities in the model's own units, which are logged as they are."""

    def interpretations(
        self, logged: LoggedValues, scores: np.ndarray, logits: np.ndarray
    ) -> Iterator[Interpretation]:
        values, rounding, column = logged
        # Without a cap, outputs far from 0 would get more slack than they have spread.
        precision = (HALF_PRECISION * np.abs(values)).clip(max=np.nan_to_num(column.std()) / 10)
        slack = rounding + precision
        yield Interpretation(scores, values - slack, values + slack)


class LogOdds(ScoreScale):
    """A classifier's scores, logged as log-odds, logits, probabilities or percentages."""

    largest_tolerance = MOST_LOG_ODDS

    def interpretations(
        self, logged: LoggedValues, scores: np.ndarray, logits: np.ndarray
    ) -> Iterator[Interpretation]:
        values, rounding, column = logged
        slack = rounding + HALF_PRECISION * np.abs(values)
        low, high = values - slack, values + slack
        least, most = column.min(), column.max()
        if least < 0 or most > 1:
            yield Interpretation(scores, low, high)
            yield Interpretation(logits, low, high)
        for certainty in (1, 100):  # a probability, or a percentage
            if least >= 0 and most <= certainty:
                p_low, p_high = (low / certainty).clip(0, 1), (high / certainty).clip(0, 1)
                # A repeated extreme near 0 or 1 may be where the server clips its values.
                if least / certainty <= 0.05 and (column == least).sum() > 1:
                    p_low[values == least] = 0
                if 1 - most / certainty <= 0.05 and (column == most).sum() > 1:
                    p_high[values == most] = 1
                yield Interpretation(scores, special.logit(p_low), special.logit(p_high))


def scale_of(task: Task) -> ScoreScale:
    return ModelUnits() if task.continuous else LogOdds()
