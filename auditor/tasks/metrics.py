"""The three shapes of outcome metric, each holding one value for every example."""

from dataclasses import dataclass

import numpy as np

ERROR_RATES = ("fnr", "fpr", "error_rate")
LESS_IS_BETTER = (*ERROR_RATES, "mae")
SIGNED = ("calibration", "mean_error")


@dataclass(frozen=True)
class Rate:
    """Hits over hits and misses. A photo that is unlabelled or lost may be either, or neither."""

    name: str
    hit: np.ndarray
    miss: np.ndarray
    maybe_hit: np.ndarray
    maybe_miss: np.ndarray
    target: str | None = None
    rows: np.ndarray | None = None
    """The photos that the arrays are for, if not all."""
    strata: np.ndarray | None = None
    """Each photo's true class, for a rate that is compared within them."""

    def opposite(self, name: str) -> "Rate":
        return Rate(
            name, self.miss, self.hit, self.maybe_miss, self.maybe_hit, self.target, self.rows
        )


@dataclass(frozen=True)
class Mean:
    name: str
    values: np.ndarray
    """NaN where the label is unknown."""


@dataclass(frozen=True)
class Ranking:
    name: str
    score: np.ndarray
    positive: np.ndarray
    negative: np.ndarray


Metric = Rate | Mean | Ranking
