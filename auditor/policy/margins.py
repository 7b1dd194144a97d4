"""How far past its measured value a waiver reaches, so that chance seldom reopens it.

Another sample of the same size differs from this one by the errors of both, so the margin is √2
times that of the 95% interval. With few people it would accept almost anything, so a waiver never
accepts more than twice the measured gap, or twice the limit if that is larger.
"""

from math import copysign, inf, sqrt

from auditor.record.base import Interval

TWO_SAMPLES = sqrt(2)


def widen_gap(gap: float, ci: Interval | None, limit: float, largest: float = inf) -> float:
    """Return a gap with its margin added, away from zero. No gap can be over `largest`."""
    margin = TWO_SAMPLES * (ci[1] - ci[0]) / 2 if ci else 0
    return copysign(min(abs(gap) + margin, 2 * max(abs(gap), limit), largest), gap)


def lower_ratio(ratio: float, estimate: float | None, low: float | None, limit: float) -> float:
    """Return a ratio with its margin taken off, on the log scale.

    `low` is the lower end of the interval of `estimate`, which `ratio` may already be under.
    """
    factor = min(low / estimate, 1) ** TWO_SAMPLES if estimate and low is not None else 1
    return max(ratio * factor, min(ratio, limit) ** 2)
