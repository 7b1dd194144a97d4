"""What a study measured, and whether that is what it had to show."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import stats

# A rate misses its bound when chance would put it that far past less often than this.
SAMPLING_ERROR = 0.005


@dataclass(frozen=True)
class Result:
    name: str
    measured: str
    holds: bool | None = None
    """None for a figure that only describes."""
    plot: dict[str, Any] = field(default_factory=dict)


def rate(
    name: str, hits: Iterable[Any], most: float | None = None, least: float | None = None
) -> Result:
    """`hits` has a truth value for each trial. Without a bound, it may have shares."""
    values = np.array(list(hits), float)
    total, n = values.sum(), len(values)
    doubts = [stats.binom.sf(total - 1, n, most)] if most is not None else []
    doubts += [stats.binom.cdf(total, n, least)] if least is not None else []
    holds = bool(n >= 10 and min(doubts) >= SAMPLING_ERROR) if doubts else None
    return Result(name, f"{values.mean():.1%} of {n:,}", holds, {"rate": values.mean(), "n": n})


def hidden(findings: Iterable[Any]) -> list[Any]:
    """The hidden layers' tests, which are a family of their own."""
    return [finding for finding in findings if finding.layer != "output"]


def at_output(findings: Iterable[Any]) -> list[Any]:
    return [finding for finding in findings if finding.layer == "output"]


def significant(findings: Iterable[Any]) -> bool:
    return any(f.p_adjusted is not None and f.p_adjusted <= 0.05 for f in findings)
