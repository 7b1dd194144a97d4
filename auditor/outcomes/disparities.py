"""Compares each group with the others on one metric: the size of its gap, and its significance.

A group's *rivals* are the other groups that it is compared with. An *oriented value* is a metric's
value, negated where less is better, so that more is always better.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from auditor.outcomes import pairs
from auditor.outcomes.estimates import GroupEstimates
from auditor.outcomes.limits import Limit
from auditor.outcomes.sampling import Shares
from auditor.policy.limits import RateLimits
from auditor.stats.corrections import bonferroni
from auditor.tasks.metrics import SIGNED

SHORTLIST = 3  # Exact tests are slow, so a group is tested only against its strongest rivals.


@dataclass(frozen=True)
class GroupDisparity:
    """One group's ratio and gap to the best-off group. A ratio that is undefined is NaN.

    The `_bounds` are the range that unknown groups and labels could give.
    """

    best: int
    ratio: float
    ratio_ci: tuple[float, float]
    ratio_bounds: tuple[float, float]
    gap: float
    gap_ci: tuple[float, float]
    gap_bounds: tuple[float, float]
    possibly_ahead: int | None
    """A group that may be better off by more than the limit allows, if there is one."""
    past_limit: bool
    """Whether the gap to `best` is past the limit."""
    depends_on_unknowns: bool
    """Whether unknown groups or labels could put the gap on the other side of the limit."""


@dataclass(frozen=True)
class RivalTest:
    """The strongest evidence that some other group is better off than this one."""

    versus: int
    p: float
    """One-sided, and corrected for the choice among rivals."""
    past_limit: bool


def measure_disparities(
    estimates: GroupEstimates, limit: Limit, alpha: float
) -> dict[int, GroupDisparity]:
    """Return the disparity of every group that has a value, if at least two have one."""
    defined = estimates.defined
    if defined.sum() < 2:
        return {}
    candidates = estimates.testable if estimates.testable.any() else defined
    oriented_values = [estimates.sign * value for value in estimates.exact_values()]
    leader = max(np.flatnonzero(candidates).tolist(), key=oriented_values.__getitem__)

    # The true best is one of the groups, so the worst of the plain bounds covers the bad side.
    # On the good side any rival may set the bound, so they share the tail.
    tail, shared_tail = alpha / 2, alpha / 2 / max(candidates.sum() - 1, 1)
    ratio_low = pairs.ratio_lower_bounds(estimates, tail)
    gap_high = pairs.gap_upper_bounds(estimates, tail)
    ratio_high = pairs.ratio_upper_bounds(estimates, shared_tail)
    gap_low = pairs.gap_lower_bounds(estimates, shared_tail)
    excess = _excess_over_limit(ratio_low, gap_high, limit)

    extremes = estimates.sign * np.array(estimates.extremes or (estimates.value, estimates.value))
    least, most = extremes.min(axis=0), extremes.max(axis=0)
    disparities = {}
    for g in np.flatnonzero(defined).tolist():
        best = g if oriented_values[g] >= oriented_values[leader] else leader
        value, best_value = oriented_values[g], oriented_values[best]
        rivals = candidates & (np.arange(len(defined)) != g)
        # Each case is this group's oriented value and the best group's, with unknowns filled in.
        worst_case = least[g], most[rivals].max(initial=least[g])
        best_case = most[g], least[rivals].max(initial=most[g])
        past_limit = limit.binds and limit.is_exceeded(value, best_value)
        depends_on_unknowns = False
        if limit.binds and estimates.extremes:
            opposite_case = map(Fraction, best_case if past_limit else worst_case)
            depends_on_unknowns = limit.is_exceeded(*opposite_case) != past_limit
        disparities[g] = GroupDisparity(
            best=best,
            ratio=np.nan if estimates.metric in SIGNED else _ratio(value, best_value),
            ratio_ci=(_smallest_ratio(ratio_low[g]), _smallest_ratio(ratio_high[g, rivals])),
            ratio_bounds=(_ratio(*worst_case), _ratio(*best_case)),
            gap=float(best_value - value),
            gap_ci=(_largest_gap(gap_low[g, rivals]), _largest_gap(gap_high[g])),
            gap_bounds=(max(best_case[1] - best_case[0], 0), max(worst_case[1] - worst_case[0], 0)),
            possibly_ahead=int(np.nanargmax(excess[g])) if (excess[g] > 0).any() else None,
            past_limit=past_limit,
            depends_on_unknowns=depends_on_unknowns,
        )
    return disparities


def _excess_over_limit(ratio_low: np.ndarray, gap_high: np.ndarray, limit: Limit) -> np.ndarray:
    """Return how far each pair's interval reaches past the limit: positive only if it does."""
    excess = np.fmax(
        (limit.min_ratio or np.nan) - ratio_low,
        gap_high - (np.nan if limit.max_gap is None else limit.max_gap),
    )
    if limit.rates:
        excess[limit.rates.inside(ratio_low, gap_high)] = 0
    if limit.negligible_gap:
        excess[gap_high < limit.negligible_gap] = 0
    return excess


def rival_tests(estimates: GroupEstimates, limit: Limit) -> dict[int, RivalTest]:
    """Test, for each group that is large enough, whether another is better off.

    One and the same rival must be both past the limit and significant. A lucky small group then
    neither lends its ratio to a slight gap between large ones, nor hides a wide one.
    """
    tested = np.flatnonzero(estimates.testable)
    if not limit.binds or len(tested) < 2:
        return {}
    exact = estimates.exact_values()
    past_limit = _pairs_past_limit([estimates.sign * exact[g] for g in tested], limit)
    tested_pairs = np.ix_(tested, tested)
    gap = pairs.gaps(estimates)[tested_pairs]
    margin = pairs.gap_upper_bounds(estimates, 0.025)[tested_pairs] - gap
    others = ~np.eye(len(tested), dtype=bool)
    eligible = np.where(past_limit.any(axis=1, keepdims=True), past_limit, others)
    strength = np.where(eligible, np.nan_to_num(gap / margin), -np.inf)
    shortlist = np.argsort(-strength, axis=1, kind="stable")[:, :SHORTLIST]

    group, rival = tested[:, None], tested[shortlist]
    lower, higher = (group, rival) if estimates.sign > 0 else (rival, group)
    p = estimates.sample.p_less(lower, higher, 1 - estimates.correlation[group, rival])
    p[~np.take_along_axis(eligible, shortlist, axis=1)] = np.inf
    return {
        int(tested[row]): RivalTest(
            versus=int(rival[row, strongest]),
            p=bonferroni(float(p[row, strongest]), len(tested) - 1),
            past_limit=bool(past_limit[row].any()),
        )
        for row, strongest in enumerate(p.argmin(axis=1))
    }


def any_significant_gap(estimates: GroupEstimates, limit: Limit, level: float) -> bool:
    """Return whether some group's gap is both past the limit and significant at `level`."""
    tests = rival_tests(estimates, limit).values()
    return any(test.past_limit and test.p <= level for test in tests)


def wholly_past(estimates: GroupEstimates, limits: RateLimits, tail: float) -> np.ndarray:
    """Mark the groups whose whole interval against some testable group is past the limit."""
    ratio_high = pairs.ratio_upper_bounds(estimates, tail)
    gap_low = pairs.gap_lower_bounds(estimates, tail)
    return (limits.past(ratio_high, gap_low) & (gap_low > 0) & estimates.testable).any(1)


def unknowns_could_flag(estimates: GroupEstimates, limits: RateLimits, level: float) -> np.ndarray:
    """Mark the groups that unknown and lost examples could, at worst, flag at `level`."""
    count, sign = len(estimates.people), estimates.sign
    could_flag, tested = np.zeros(count, bool), np.flatnonzero(estimates.testable)
    if estimates.extremes is None or len(tested) < 2:
        return could_flag
    lowest, highest = estimates.extremes
    worst, best = (lowest, highest) if sign > 0 else (highest, lowest)
    # Entry g is group g at its worst, and entry count + g is the same group at its best.
    cases = Shares(np.r_[worst, best], np.tile(estimates.sample.size, 2))
    for g in tested.tolist():
        rival = max(tested[tested != g].tolist(), key=lambda h: sign * best[h])
        lower, higher = (g, count + rival) if sign > 0 else (count + rival, g)
        low, high = cases.value[lower], cases.value[higher]
        if high > low and limits.past(low / high, high - low):
            could_flag[g] = cases.p_less(lower, higher) <= level
    return could_flag


def _pairs_past_limit(oriented_values: list[Fraction], limit: Limit) -> np.ndarray:
    """Return, at [g, h], whether h is further ahead of g than the limit allows."""
    # Comparing ranks keeps it exact, without comparing every pair of fractions.
    ranked = sorted(oriented_values)
    ranks = [bisect_left(ranked, value) for value in oriented_values]
    first_past = [bisect_right(ranked, limit.best_allowed(value)) for value in oriented_values]
    return np.less_equal.outer(first_past, ranks)


def _ratio(a: Fraction | float, b: Fraction | float) -> float:
    """Return the smaller magnitude over the larger, or NaN if both are 0."""
    small, large = sorted(abs(Fraction(value)) for value in (a, b))
    return float(small / large) if large else np.nan


def _smallest_ratio(ratios: np.ndarray) -> float:
    return float(np.fmin.reduce(ratios, initial=1))


def _largest_gap(gaps: np.ndarray) -> float:
    return float(np.fmax.reduce(gaps, initial=0))
