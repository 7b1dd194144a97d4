"""The policy's limits, and which one applies where."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from auditor.errors import InputError, nearest
from auditor.policy.limits import RateLimits
from auditor.tasks.metrics import ERROR_RATES, SIGNED

DEFAULT_RATIO = 0.8
JUDGED_BY_DEFAULT = ("selection_rate", "tpr", "accuracy", "recall", "mae")
FLAG_ONLY = (*ERROR_RATES, "decision_rate", "withheld_rate")
NEGLIGIBLE_ERROR = 0.1  # of the tolerance


@dataclass(frozen=True)
class Limit:
    """Replaces the metric's default. With neither bound, the metric only describes."""

    metric: str
    attribute: str | None = None
    """None for every attribute that has no limit of its own."""
    min_ratio: float | None = None
    max_gap: float | None = None
    rates: RateLimits | None = None
    """The policy's limits on two rates, in place of `min_ratio` alone."""
    flag_only: bool = False
    """It can flag, and a clear does not need its interval inside the limit."""
    negligible_gap: float = 0
    """A gap that is inside `min_ratio` whatever the ratio, as between two tiny errors."""

    def __post_init__(self) -> None:
        if self.min_ratio is not None and not 0 < self.min_ratio <= 1:
            raise InputError(f"min_ratio must be above 0 and at most 1, not {self.min_ratio}.")
        if self.max_gap is not None and not 0 <= self.max_gap < math.inf:
            raise InputError(f"max_gap must be 0 or more, not {self.max_gap}.")
        if self.min_ratio is not None and self.metric in SIGNED:
            raise InputError(f'"{self.metric}" has a sign, and so no ratio. Set max_gap instead.')

    @property
    def binds(self) -> bool:
        return self.min_ratio is not None or self.max_gap is not None

    def furthest(self, merit: Fraction) -> Fraction:
        """The most merit that another group may have. Merit is negative where less is better."""

        def at(ratio: float) -> Fraction:
            if merit > 0 and not ratio:
                return Fraction(1)
            return merit / as_written(ratio) if merit > 0 else merit * as_written(ratio)

        if self.rates:
            noticeable = merit + as_written(self.rates.negligible_gap) - Fraction(1, 10**12)
            return min(max(at(self.rates.ratio), noticeable), at(self.rates.severe_ratio))
        allowed = []
        if self.min_ratio is not None:
            allowed.append(max(at(self.min_ratio), merit + as_written(self.negligible_gap)))
        if self.max_gap is not None:
            allowed.append(merit + as_written(self.max_gap))
        return min(allowed)


@lru_cache
def as_written(number: float) -> Fraction:
    """4/5 for 0.8, which as a float is a little more."""
    return Fraction(str(number))


def check(limits: Sequence[Limit], metrics: Collection[str], attributes: Collection[str]) -> None:
    """Refuse a limit that would apply to nothing, since it would look as if it had been met."""
    seen = set()
    for limit in limits:
        metric, attribute = limit.metric, limit.attribute
        if metric not in metrics:
            raise InputError(
                f'A limit names "{metric}", which this model and these labels do not give. '
                + nearest(metric, metrics)
            )
        if attribute is not None and attribute not in attributes:
            raise InputError(
                f'A limit names "{attribute}", which is not an attribute. '
                + nearest(attribute, attributes)
            )
        if (metric, attribute) in seen:
            raise InputError(f'"{metric}" has two limits for {attribute or "all attributes"}.')
        seen.add((metric, attribute))


@dataclass(frozen=True)
class Defaults:
    """What the limit of a metric is, where the policy lists none."""

    rates: RateLimits
    assumed: bool
    """The favourable class was not declared, so the four-fifths rule is not known to apply."""
    tolerance: float | None
    two_sided: bool

    def __call__(self, metric: str) -> Limit:
        if self.either_side(metric) or metric in FLAG_ONLY:
            flag_only = not self.either_side(metric)
            return Limit(metric, None, self.rates.ratio, None, self.rates, flag_only)
        if metric == "mae" and self.tolerance:
            negligible = NEGLIGIBLE_ERROR * self.tolerance
            return Limit(metric, min_ratio=DEFAULT_RATIO, negligible_gap=negligible)
        if metric == "mean_error":
            return Limit(metric, max_gap=self.tolerance)
        return Limit(metric, min_ratio=DEFAULT_RATIO if metric in JUDGED_BY_DEFAULT else None)

    def either_side(self, metric: str) -> bool:
        """Whether it is one side of a decision of which either may be the harm."""
        other_side = metric == "decision_rate" and self.two_sided
        return self.assumed and (metric == "selection_rate" or other_side)


def listed_limit(limits: Sequence[Limit], metric: str, attribute: str) -> Limit | None:
    given = {limit.attribute: limit for limit in limits if limit.metric == metric}
    return given.get(attribute, given.get(None))
