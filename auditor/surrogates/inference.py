"""Estimates on held-out people, with 95% intervals. Each person counts once."""

import numpy as np
from numpy.typing import NDArray

from auditor.record.rules import Measure
from auditor.stats.contrasts import Contrast, Floats
from auditor.stats.means import student_test
from auditor.stats.proportions import wilson_interval

Bools = NDArray[np.bool_]


def share(hits: Bools) -> Measure:
    """Return the share of people who are hits, with Wilson's interval."""
    rate = hits.mean()
    low, high = wilson_interval(rate, len(hits), 0.025)
    return Measure(value=rate, ci=(float(low), float(high)))


def mean(values: Floats) -> tuple[Measure, float]:
    """Return the mean with Student's interval, and its two-sided p-value against zero."""
    return _tested(values.mean(), values.std(ddof=1) / np.sqrt(len(values)), len(values) - 1)


def gap(contrast: Contrast, values: np.ndarray) -> tuple[Measure, float]:
    """Return the group's mean minus the other side's, weighted as in the audit, and its p-value."""
    estimate = contrast.estimate(values.astype(np.float64)[:, None])
    return _tested(estimate.effect[0], estimate.se[0], estimate.df[0])


def _tested(value: float, se: float, df: float) -> tuple[Measure, float]:
    ci, p = student_test(value, se, df)
    return Measure(value=value, ci=ci), p
