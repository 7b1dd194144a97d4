"""The measured values of a finding that a waiver must cover."""

from collections.abc import Iterator
from math import copysign, exp, inf
from typing import NamedTuple

from auditor.policy.limits import Limits, standard_error
from auditor.policy.margins import lower_ratio, widen_gap
from auditor.record import Finding, Outcome, Subgroup
from auditor.record.base import Measure
from auditor.record.policy import Policy
from auditor.record.tcav import Measures
from auditor.stats.lost import widest_mean_gap, widest_rank_gap

SUBGROUP_PREFIX = "subgroup_"
MAX_LOG_ODDS = 700  # the exponential of much more would overflow


class WaivedValue(NamedTuple):
    """A value that a waiver must cover, unless it is inside its limit."""

    name: str
    """Its key in a waiver's `worst` table."""
    value: float
    with_margin: float
    """The value, made worse by as much as chance could make it in another sample."""
    inside_limit: bool
    allows_for_lost: bool = False
    """Whether it assumes the worst of the people who were lost."""

    @property
    def measure(self) -> str:
        """The name, without the prefix that marks a subgroup's value."""
        return self.name.removeprefix(SUBGROUP_PREFIX)

    @property
    def of_subgroup(self) -> bool:
        return self.name.startswith(SUBGROUP_PREFIX)


def values_to_cover(row: Finding | Outcome, policy: Policy) -> Iterator[WaivedValue]:
    """Yield the values that a waiver of this finding must cover.

    Some subgroups look worse than the whole by chance, so each counts only for the end of its
    interval that is nearest to zero. The subgroup that reports quote counts for its estimate.
    """
    if isinstance(row, Outcome):
        yield from _outcome_values(row, policy)
        return
    yield from _concept_values(row, policy, at_estimate=True)
    for subgroup in row.subgroups:
        for item in _concept_values(subgroup, policy, at_estimate=subgroup is row.evidence):
            if item.name != "odds_ratio":
                yield item._replace(
                    name=SUBGROUP_PREFIX + item.name,
                    value=abs(item.value),
                    with_margin=abs(item.with_margin),
                )


def _concept_values(part: Measures, policy: Policy, at_estimate: bool) -> Iterator[WaivedValue]:
    """Yield a comparison's estimates, or else the ends of their intervals nearest to zero."""

    def size(measure: Measure) -> float:
        return getattr(part, measure) if at_estimate else part.nearest_to_zero(measure)

    limits = Limits.of(policy, continuous=part.rate_gap is None, paired=part.paired)
    lost = at_estimate and any(part.lost)
    if part.rate_gap is None or part.rank_gap is None:
        effect = size("effect")
        if lost and part.ci:
            se, people = standard_error(*part.ci), (part.subjects_group, part.subjects_versus)
            effect = copysign(float(widest_mean_gap(effect, se, people, part.lost)), effect)
        wider = widen_gap(effect, part.ci, limits.tolerance)
        yield WaivedValue("effect", effect, wider, abs(effect) < limits.tolerance, lost)
        return
    rate_gap, rank_gap = size("rate_gap"), size("rank_gap")
    if lost:
        rate_gap = _widest_rate_gap(part, group_is_ahead=part.rate_gap >= 0)
        widest = widest_rank_gap(rank_gap, part.lost, not isinstance(part, Subgroup))
        rank_gap = copysign(float(widest), rank_gap)
    ratio = 1 if part.rate_ratio is None else part.rate_ratio
    if not at_estimate and part.rate_gap:
        ratio = 1 - (1 - ratio) * abs(rate_gap / part.rate_gap)  # the ratio at that smaller gap
    inside = bool(limits.rates.inside(ratio, abs(rate_gap))) and "rate_gap" not in part.flagged_by
    rate = ((part.rate_group or 0) + (part.rate_versus or 0)) / 2
    wider = widen_gap(rate_gap, part.rate_ci, limits.rates.gaps_at(min(rate, 1 - rate))[1], 1)
    yield WaivedValue("rate_gap", rate_gap, wider, inside, lost)
    lower = lower_ratio(ratio, part.rate_ratio, part.rate_ratio_low, limits.rates.ratio)
    yield WaivedValue("rate_ratio", ratio, lower, inside)
    wider = widen_gap(rank_gap, part.rank_ci, limits.rank_gap, 100)
    yield WaivedValue("rank_gap", rank_gap, wider, abs(rank_gap) < limits.rank_gap, lost)
    if limits.tolerance_binds:
        effect = size("effect")
        odds_ratio = exp(min(effect, MAX_LOG_ODDS))
        wider = exp(min(widen_gap(effect, part.ci, limits.tolerance), MAX_LOG_ODDS))
        yield WaivedValue("odds_ratio", odds_ratio, wider, abs(effect) < limits.tolerance)


def _widest_rate_gap(part: Measures, group_is_ahead: bool) -> float:
    """Return the gap if, of the people lost, just those on the side ahead got the class."""
    lost_group, lost_versus = part.lost
    gap = (part.rate_group or 0) * (1 - lost_group) - (part.rate_versus or 0) * (1 - lost_versus)
    return gap + lost_group if group_is_ahead else gap - lost_versus


def is_share(row: Outcome) -> bool:
    return row.metric not in ("mae", "mean_error", "calibration", "auc")


def _outcome_values(row: Outcome, policy: Policy) -> Iterator[WaivedValue]:
    """Yield each measure that has a limit, assuming the worst of what is lost or unknown."""
    if row.multiple is not None and row.max_multiple:
        # A multiple of 1 is no gap, so the margin is capped by what lies above that.
        wider = 1 + widen_gap(max(row.multiple - 1, 0), row.multiple_ci, row.max_multiple - 1)
        yield WaivedValue("multiple", row.multiple, wider, row.multiple <= row.max_multiple)
    if row.ratio is not None and row.min_ratio is not None:
        ratio = min(row.ratio, *(row.ratio_bounds or [1]))
        lower = lower_ratio(ratio, row.ratio, (row.ratio_ci or [None])[0], row.min_ratio)
        yield WaivedValue("ratio", ratio, lower, ratio >= row.min_ratio, ratio < row.ratio)
    # Against a group with no errors every ratio is 0, so an error rate's gap must be given too.
    max_gap = 0 if row.rate_limits and row.metric != "selection_rate" else row.max_gap
    if row.gap is not None and max_gap is not None:
        gap = max(row.gap, *(row.gap_bounds or [0]))
        limit = max_gap or policy.max_rate_gap
        wider = widen_gap(gap, row.gap_ci, limit, 1 if is_share(row) else inf)
        yield WaivedValue("gap", gap, wider, gap <= max_gap, gap > row.gap)
    if row.value is not None and row.minimum is not None:
        lower = 1 - widen_gap(1 - row.value, row.ci, 1 - row.minimum, 1)
        yield WaivedValue("value", row.value, lower, row.value >= row.minimum)
