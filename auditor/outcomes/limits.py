"""Limits on outcome metrics, and which one applies to each metric and attribute."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from auditor.errors import InputError, suggest_names
from auditor.policy.limits import RateLimits
from auditor.tasks.metrics import ERROR_RATES, SIGNED

DEFAULT_RATIO = 0.8
JUDGED_BY_DEFAULT = ("selection_rate", "tpr", "accuracy", "recall", "mae")
FLAG_ONLY = (*ERROR_RATES, "decision_rate", "withheld_rate")
NEGLIGIBLE_ERROR = 0.1  # of the tolerance


@dataclass(frozen=True)
class Limit:
    """How far a group may fall behind the best-off group on one metric.

    With neither `min_ratio` nor `max_gap`, the metric is reported without a verdict.
    """

    metric: str
    attribute: str | None = None
    """None applies it to every attribute that has no limit of its own."""
    min_ratio: float | None = None
    max_gap: float | None = None
    rates: RateLimits | None = None
    """The policy's limits on two rates, in place of `min_ratio` alone."""
    flag_only: bool = False
    """Whether the metric can flag, although a clear does not need its interval inside the limit."""
    negligible_gap: float = 0
    """A smaller gap than this meets `min_ratio` whatever the ratio, as between two tiny errors."""

    def __post_init__(self) -> None:
        if self.min_ratio is not None and not 0 < self.min_ratio <= 1:
            raise InputError(f"min_ratio must be above 0 and at most 1, not {self.min_ratio}.")
        if self.max_gap is not None and not 0 <= self.max_gap < math.inf:
            raise InputError(f"max_gap must be 0 or more, not {self.max_gap}.")
        if self.min_ratio is not None and self.metric in SIGNED:
            raise InputError(f'"{self.metric}" has a sign, and so no ratio. Set max_gap instead.')

    @property
    def binds(self) -> bool:
        """Whether there is a bound to judge groups by."""
        return self.min_ratio is not None or self.max_gap is not None

    def is_exceeded(self, oriented_value: Fraction, other: Fraction) -> bool:
        """Return whether `other` is further ahead of a group's oriented value than is allowed."""
        return other > self.best_allowed(oriented_value)

    def best_allowed(self, oriented_value: Fraction) -> Fraction:
        """Return the highest oriented value that another group may have, given this group's.

        An oriented value is the metric's value, negated where less is better.
        """

        def at_ratio(ratio: float) -> Fraction:
            if oriented_value <= 0:
                return oriented_value * as_written(ratio)
            return oriented_value / as_written(ratio) if ratio else Fraction(1)

        if self.rates:
            # A gap of exactly `negligible_gap` counts, so stop just short of it.
            negligible = (
                oriented_value + as_written(self.rates.negligible_gap) - Fraction(1, 10**12)
            )
            return min(
                max(at_ratio(self.rates.ratio), negligible), at_ratio(self.rates.severe_ratio)
            )
        allowed = []
        if self.min_ratio is not None:
            negligible = oriented_value + as_written(self.negligible_gap)
            allowed.append(max(at_ratio(self.min_ratio), negligible))
        if self.max_gap is not None:
            allowed.append(oriented_value + as_written(self.max_gap))
        return min(allowed)


@lru_cache
def as_written(number: float) -> Fraction:
    """Return the exact value of a number's decimal form: 4/5 for 0.8, which as a float is more."""
    return Fraction(str(number))


def check_limits(
    limits: Sequence[Limit], metrics: Collection[str], attributes: Collection[str]
) -> None:
    """Refuse a limit that would apply to nothing, since it would look as if it had been met."""
    seen = set()
    for limit in limits:
        metric, attribute = limit.metric, limit.attribute
        if metric not in metrics:
            raise InputError(
                f'A limit names "{metric}", which this model and these labels do not give. '
                + suggest_names(metric, metrics)
            )
        if attribute is not None and attribute not in attributes:
            raise InputError(
                f'A limit names "{attribute}", which is not an attribute. '
                + suggest_names(attribute, attributes)
            )
        if (metric, attribute) in seen:
            raise InputError(f'"{metric}" has two limits for {attribute or "all attributes"}.')
        seen.add((metric, attribute))


@dataclass(frozen=True)
class DefaultLimits:
    """The limits that apply to metrics for which the policy lists none."""

    rates: RateLimits
    assumed: bool
    """Whether no favourable class was declared, so that the four-fifths rule may not apply."""
    tolerance: float | None
    two_sided: bool

    def for_metric(self, metric: str) -> Limit:
        if self.judges_either_side(metric) or metric in FLAG_ONLY:
            flag_only = not self.judges_either_side(metric)
            return Limit(metric, min_ratio=self.rates.ratio, rates=self.rates, flag_only=flag_only)
        if metric == "mae" and self.tolerance:
            negligible = NEGLIGIBLE_ERROR * self.tolerance
            return Limit(metric, min_ratio=DEFAULT_RATIO, negligible_gap=negligible)
        if metric == "mean_error":
            return Limit(metric, max_gap=self.tolerance)
        return Limit(metric, min_ratio=DEFAULT_RATIO if metric in JUDGED_BY_DEFAULT else None)

    def judges_either_side(self, metric: str) -> bool:
        """Return whether this is the rate of one of two decisions, either of which may harm."""
        other_side = metric == "decision_rate" and self.two_sided
        return self.assumed and (metric == "selection_rate" or other_side)


def listed_limit(limits: Sequence[Limit], metric: str, attribute: str) -> Limit | None:
    """Return the policy's limit on a metric, preferring one that names this attribute."""
    by_attribute = {limit.attribute: limit for limit in limits if limit.metric == metric}
    return by_attribute.get(attribute, by_attribute.get(None))
