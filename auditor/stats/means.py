"""Variances, intervals and tests for means."""

from typing import NamedTuple

import numpy as np
from scipy import special

from auditor.stats.contrasts import Floats


class StudentResult(NamedTuple):
    """An estimate's confidence interval, and its two-sided p-value against zero."""

    ci: tuple[float, float]
    p: float


def student_test(value: float, se: float, df: float, alpha: float = 0.05) -> StudentResult:
    """Apply Student's t to an estimate. With no standard error, the estimate is taken as exact."""
    margin = special.stdtrit(df, 1 - alpha / 2) * se
    p = 2 * special.stdtr(df, -abs(value) / se) if se else float(value == 0)
    return StudentResult((value - margin, value + margin), p)


def floor_at_pooled(variances: Floats, sizes: Floats) -> Floats:
    """Raise each sample's variance to at least the pooled variance of all the samples.

    A small sample of skewed values that drew no large one looks steadier than it is. The samples
    lie along the first axis. One whose variance is not finite is left out of the pool, and NaN is
    replaced by the pooled variance.
    """
    finite = np.isfinite(variances).reshape(len(variances), -1).all(1)
    pooled = np.average(variances[finite], 0, sizes[finite]) if finite.any() else 0.0
    return np.fmax(variances, pooled)
