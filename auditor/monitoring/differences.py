"""Whether two estimates differ by more than chance. The two are taken to be independent."""

from dataclasses import dataclass
from math import hypot, log, sqrt

from scipy import special

from auditor.monitoring.measures import Noise
from auditor.record.base import Interval

ROUNDING = 1e-4  # of a float32 pass, relative: another device or batch size can differ by this


@dataclass(frozen=True)
class Difference:
    value: float
    ci: Interval
    p: float
    """Two-sided."""


def between(old: float, was: Noise, new: float, now: Noise, alpha: float) -> Difference:
    """The MOVER interval, and the test that matches it."""
    value, floor = new - old, max(ROUNDING * max(abs(old), abs(new)), 1e-300)
    down, up = max(hypot(now.down, was.up), floor), max(hypot(now.up, was.down), floor)
    # The best-off group is picked from the data, so its rivals share the error rate.
    df, rivals = min(was.df, now.df), max(was.rivals, now.rivals)
    quantile = special.stdtrit(df, 1 - alpha / 2 / rivals)
    p = 2 * rivals * special.stdtr(df, -abs(value) / (down if value > 0 else up))
    return Difference(value, (value - quantile * down, value + quantile * up), min(p, 1))


def between_shares(old: float, m: float, new: float, n: float, alpha: float) -> Difference:
    """Shares of `m` and `n` people: Agresti and Caffo's interval, and a G-test after Yates."""
    a, b = (old * m + 1) / (m + 2), (new * n + 1) / (n + 2)
    reach = special.ndtri(1 - alpha / 2) * sqrt(a * (1 - a) / (m + 2) + b * (1 - b) / (n + 2))
    pooled = (old * m + new * n) / (m + n)
    excess = max(abs(new - pooled) * n - 0.5, 0) * (1 if new > pooled else -1)
    cells = [
        (n * pooled, excess),
        (n * (1 - pooled), -excess),
        (m * pooled, -excess),
        (m * (1 - pooled), excess),
    ]
    g = 2 * sum((e + d) * log(1 + d / e) for e, d in cells) if excess else 0
    return Difference(new - old, (b - a - reach, b - a + reach), special.chdtrc(1, max(g, 0)))
