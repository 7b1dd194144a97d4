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
    """One row of the published table, and any numbers that the figure needs from it."""

    name: str
    measured: str
    holds: bool | None = None
    """None for a figure that only describes."""
    plot: dict[str, Any] = field(default_factory=dict)


def rate(
    name: str, hits: Iterable[Any], most: float | None = None, least: float | None = None
) -> Result:
    """Summarise the trials, and test their rate against an upper bound, a lower one, or both.

    `hits` has a truth value for each trial. Without a bound, it may have shares.
    """
    values = np.array(list(hits), float)
    total, n = values.sum(), len(values)
    p_values = [stats.binom.sf(total - 1, n, most)] if most is not None else []
    p_values += [stats.binom.cdf(total, n, least)] if least is not None else []
    holds = bool(n >= 10 and min(p_values) >= SAMPLING_ERROR) if p_values else None
    return Result(name, f"{values.mean():.1%} of {n:,}", holds, {"rate": values.mean(), "n": n})


def at_hidden_layers(findings: Iterable[Any]) -> list[Any]:
    """Return the hidden layers' findings, which are corrected as a family of their own."""
    return [finding for finding in findings if finding.layer != "output"]


def at_output(findings: Iterable[Any]) -> list[Any]:
    return [finding for finding in findings if finding.layer == "output"]


def any_significant(findings: Iterable[Any]) -> bool:
    return any(f.p_adjusted is not None and f.p_adjusted <= 0.05 for f in findings)
