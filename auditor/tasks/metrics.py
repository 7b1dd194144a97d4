"""The three shapes of outcome metric, each holding one value for every example."""

from dataclasses import dataclass

import numpy as np

ERROR_RATES = ("fnr", "fpr", "error_rate")
LESS_IS_BETTER = (*ERROR_RATES, "mae")
SIGNED = ("calibration", "mean_error")


@dataclass(frozen=True)
class Rate:
    """The share of hits among hits and misses.

    An example that is unlabelled or lost could have been a hit, a miss or neither. `maybe_hit` and
    `maybe_miss` mark those, so that the rate can be bounded.
    """

    name: str
    hit: np.ndarray
    miss: np.ndarray
    maybe_hit: np.ndarray
    maybe_miss: np.ndarray
    target: str | None = None
    rows: np.ndarray | None = None
    """The indices of the examples that the arrays are for, if they are not for all."""
    strata: np.ndarray | None = None
    """Each example's true class, for a rate that is compared within those classes."""

    def opposite(self, name: str) -> "Rate":
        """Return the share of misses."""
        return Rate(
            name, self.miss, self.hit, self.maybe_miss, self.maybe_hit, self.target, self.rows
        )


@dataclass(frozen=True)
class Mean:
    """The mean of a value, such as an error."""

    name: str
    values: np.ndarray
    """NaN where the label is unknown."""


@dataclass(frozen=True)
class Ranking:
    """How often a positive example scores above a negative one: the area under the ROC curve."""

    name: str
    score: np.ndarray
    positive: np.ndarray
    negative: np.ndarray


Metric = Rate | Mean | Ranking
