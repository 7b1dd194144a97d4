"""Where each group stands against the others, on one metric."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from auditor.outcomes import pairs
from auditor.outcomes.estimates import Estimate
from auditor.outcomes.limits import Limit
from auditor.outcomes.sampling import Shares
from auditor.policy.limits import RateLimits
from auditor.tasks.metrics import SIGNED

SHORTLIST = 3  # Exact tests are slow, so each group meets only its most telling rivals.


@dataclass(frozen=True)
class Standing:
    """One group against the best-off. A ratio that is undefined is NaN."""

    best: int
    ratio: float
    ratio_ci: tuple[float, float]
    ratio_bounds: tuple[float, float]
    gap: float
    gap_ci: tuple[float, float]
    gap_bounds: tuple[float, float]
    doubt: int | None
    """A group that may be better off by more than the limit allows, if there is one."""
    past: bool
    """Whether the gap to `best` is past the limit."""
    fragile: bool
    """Whether unknown groups or labels could put the gap on the other side of the limit."""


@dataclass(frozen=True)
class Evidence:
    versus: int
    p: float
    past: bool


def standings(estimate: Estimate, limit: Limit, alpha: float) -> dict[int, Standing]:
    """By group. Empty unless two groups have a value."""
    defined = estimate.defined
    if defined.sum() < 2:
        return {}
    yardsticks = estimate.large if estimate.large.any() else defined
    merits = [estimate.sign * value for value in estimate.exact()]
    leader = max(np.flatnonzero(yardsticks).tolist(), key=merits.__getitem__)

    # The true best is one of the groups, so the worst of the plain bounds covers the bad side.
    # On the good side any rival may set the bound, so they share the tail.
    tail, shared = alpha / 2, alpha / 2 / max(yardsticks.sum() - 1, 1)
    ratio_low, gap_high = pairs.lowest_ratios(estimate, tail), pairs.gaps(estimate, tail)[1]
    ratio_high = 1 / pairs.lowest_ratios(estimate, shared).T
    gap_low = -pairs.gaps(estimate, shared)[1].T
    excess = np.fmax(
        (limit.min_ratio or np.nan) - ratio_low,
        gap_high - (np.nan if limit.max_gap is None else limit.max_gap),
    )
    if limit.rates:
        excess[limit.rates.inside(ratio_low, gap_high)] = 0
    if limit.negligible_gap:
        excess[gap_high < limit.negligible_gap] = 0

    value = estimate.sample.value
    extremes = estimate.sign * np.array(estimate.extremes or (value, value))
    least, most = extremes.min(axis=0), extremes.max(axis=0)
    found = {}
    for g in np.flatnonzero(defined).tolist():
        best = g if merits[g] >= merits[leader] else leader
        rivals = yardsticks & (np.arange(len(value)) != g)
        worst_case = least[g], most[rivals].max(initial=least[g])
        best_case = most[g], least[rivals].max(initial=most[g])
        past = fragile = False
        if limit.binds:
            past = merits[best] > limit.furthest(merits[g])
            if estimate.extremes:
                own, other = map(Fraction, best_case if past else worst_case)
                fragile = (other > limit.furthest(own)) != past
        found[g] = Standing(
            best=best,
            ratio=np.nan if estimate.metric in SIGNED else _ratio(merits[g], merits[best]),
            ratio_ci=(_smallest(ratio_low[g]), _smallest(ratio_high[g, rivals])),
            ratio_bounds=(_ratio(*worst_case), _ratio(*best_case)),
            gap=float(merits[best] - merits[g]),
            gap_ci=(_largest(gap_low[g, rivals]), _largest(gap_high[g])),
            gap_bounds=(max(best_case[1] - best_case[0], 0), max(worst_case[1] - worst_case[0], 0)),
            doubt=int(np.nanargmax(excess[g])) if (excess[g] > 0).any() else None,
            past=past,
            fragile=fragile,
        )
    return found


def evidence(estimate: Estimate, limit: Limit) -> dict[int, Evidence]:
    """For each tested group, the strongest sign that another is better off.

    One and the same rival must be both past the limit and significant. A lucky small group then
    neither lends its ratio to a slight gap between large ones, nor hides a wide one.
    """
    tested = np.flatnonzero(estimate.large)
    if not limit.binds or len(tested) < 2:
        return {}
    exact = estimate.exact()
    past = _past([estimate.sign * exact[g] for g in tested], limit)
    gap, high = (table[np.ix_(tested, tested)] for table in pairs.gaps(estimate, 0.025))
    eligible = np.where(past.any(axis=1, keepdims=True), past, ~np.eye(len(tested), dtype=bool))
    strength = np.where(eligible, np.nan_to_num(gap / (high - gap)), -np.inf)
    shortlist = np.argsort(-strength, axis=1, kind="stable")[:, :SHORTLIST]

    own, rival = tested[:, None], tested[shortlist]
    lower, higher = (own, rival) if estimate.sign > 0 else (rival, own)
    p = estimate.sample.p_less(lower, higher, 1 - estimate.correlation[own, rival])
    p[~np.take_along_axis(eligible, shortlist, axis=1)] = np.inf
    return {
        int(tested[row]): Evidence(
            versus=int(rival[row, pick]),
            p=min(1.0, float(p[row, pick]) * (len(tested) - 1)),
            past=bool(past[row].any()),
        )
        for row, pick in enumerate(p.argmin(axis=1))
    }


def wholly_past(estimate: Estimate, limits: RateLimits, tail: float) -> np.ndarray:
    """For each group, whether its whole interval against some large group is past the limit."""
    ratio_high = 1 / pairs.lowest_ratios(estimate, tail).T
    gap_low = -pairs.gaps(estimate, tail)[1].T
    return (limits.past(ratio_high, gap_low) & (gap_low > 0) & estimate.large).any(1)


def at_worst(estimate: Estimate, limit: Limit, level: float) -> np.ndarray:
    """For each group, whether unknown and lost photos could make it flag, at `level`."""
    found = np.zeros(len(estimate.people), bool)
    if estimate.extremes is None or limit.rates is None:
        return found
    worst, best = estimate.extremes[:: estimate.sign]
    large = np.flatnonzero(estimate.large)
    both = Shares(np.r_[worst, best], np.tile(estimate.sample.units, 2))
    for g in large.tolist() if len(large) > 1 else []:
        rival = max(large[large != g].tolist(), key=lambda h: estimate.sign * best[h])
        (low, lower), (high, higher) = sorted([(worst[g], g), (best[rival], len(found) + rival)])
        if estimate.sign * (best[rival] - worst[g]) > 0 and limit.rates.past(
            low / high, high - low
        ):
            found[g] = both.p_less(np.array(lower), np.array(higher), np.array(1)) <= level
    return found


def _past(merits: list[Fraction], limit: Limit) -> np.ndarray:
    """[g, h]: whether h is further ahead than the limit allows. Ranks keep it exact and fast."""
    ranked = sorted(merits)
    ranks = [bisect_left(ranked, merit) for merit in merits]
    first_past = [bisect_right(ranked, limit.furthest(merit)) for merit in merits]
    return np.less_equal.outer(first_past, ranks)


def _ratio(a: Fraction | float, b: Fraction | float) -> float:
    small, large = sorted(abs(Fraction(merit)) for merit in (a, b))
    return float(small / large) if large else np.nan


def _smallest(ratios: np.ndarray) -> float:
    return float(np.fmin.reduce(ratios, initial=1))


def _largest(gaps: np.ndarray) -> float:
    return float(np.fmax.reduce(gaps, initial=0))
