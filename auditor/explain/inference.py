"""Intervals and tests on held-out people. Each person counts once."""

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from auditor.explain.record import Measure
from auditor.stats.contrasts import Contrast, Floats

Bools = NDArray[np.bool_]


def share(hits: Bools) -> Measure:
    """With Wilson's interval."""
    low, high = stats.binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return Measure(value=hits.mean(), ci=(low, high))


def mean(values: Floats) -> tuple[Measure, float]:
    """With Student's interval, and the two-sided p-value against zero."""
    return _student(values.mean(), values.std(ddof=1) / np.sqrt(len(values)), len(values) - 1)


def gap(contrast: Contrast, values: np.ndarray) -> tuple[Measure, float]:
    """The group's mean minus the other side's, weighted as in the audit, and its p-value."""
    found = contrast.estimate(values.astype(np.float64)[:, None])
    return _student(found.effect[0], found.se[0], found.df[0])


def _student(value: float, se: float, df: float) -> tuple[Measure, float]:
    margin = special.stdtrit(df, 0.975) * se
    p = 2 * special.stdtr(df, -abs(value) / se) if se else float(value == 0)
    return Measure(value=value, ci=(value - margin, value + margin)), p


def more_often(hits: Bools, others: Bools) -> float:
    """McNemar's exact test, one-sided."""
    wins, losses = int((hits & ~others).sum()), int((others & ~hits).sum())
    return float(stats.binom.sf(wins - 1, wins + losses, 0.5))


def enriched(covered: Bools, hits: Bools) -> float:
    """Fisher's exact test, one-sided, that hits are commoner among the covered."""
    both = (covered & hits).sum()
    return float(stats.hypergeom.sf(both - 1, len(hits), hits.sum(), covered.sum()))


def bonferroni(p: float, tests: int) -> float:
    return min(p * tests, 1.0)
