"""Set one comparison's estimates and intervals against the limits, for every class at once."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from auditor.concepts.measures import Disparity
from auditor.concepts.subgroups import GroupComparison
from auditor.policy.limits import TAIL, Bools, Limits, standard_error
from auditor.record.base import INTERVALS, Measure
from auditor.stats.contrasts import Floats
from auditor.stats.gaps import EffectEstimates
from auditor.stats.lost import widest_mean_gap, widest_rank_gap
from auditor.stats.planning import GapCriteria
from auditor.stats.proportions import TwoRates


@dataclass(frozen=True)
class LimitCheck:
    """A disparity and its limits, before significance is considered.

    Unless they say otherwise, the masks have one entry for each class.
    """

    disparity: Disparity
    limits: Limits
    limited_rates: Bools
    """(2, classes): whether the limits apply to getting the class, and to not getting it."""

    @property
    def measures(self) -> list[Measure]:
        """The measures that are tested, in the order of the rows of `past_limit`."""
        return ["rate_gap", "rank_gap"] if self.disparity.rates else ["effect"]

    @cached_property
    def past_limit(self) -> Bools:
        """Whether each estimate would flag if it were significant, as (measures, classes)."""
        large_effect = np.abs(self.disparity.effect.effect) >= self.limits.tolerance
        if (rates := self.disparity.rates) is None:
            return large_effect[None]
        ranks_past = self.rank_gap_past & large_effect & ~self.explained_by_confidence
        return np.array([self.rates_past(rates), ranks_past])

    @property
    def rank_gap_past(self) -> Bools:
        """Whether the estimated rank gap is past its limit, whatever the size of the effect."""
        rank = self.disparity.rank
        if rank is None:
            return self._mask(False)
        return np.abs(rank.effect) >= self.limits.rank_gap

    @property
    def explained_by_confidence(self) -> Bools:
        """Whether a rank gap comes from how sure the model is of each side, whatever the class.

        Most margins are negative, so the side with the flatter logits ranks higher for every class.
        """
        rank, relative = self.disparity.rank, self.disparity.relative_rank_gap
        if rank is None or relative is None:
            return self._mask(False)
        return relative * np.sign(rank.effect) < self.limits.rank_gap / 2

    def rates_past(self, rates: TwoRates) -> Bools:
        """Return whether the given rates would be past this comparison's limits."""
        return self.limits.rates.past(self._worst_ratio(rates), np.abs(rates.gap))

    @cached_property
    def estimate_inside(self) -> Bools:
        """Whether every point estimate is inside its limit."""
        inside = self._mask(True)
        for estimates, limit in self._limited_differences:
            inside &= np.abs(estimates.effect) < limit
        if rates := self.disparity.rates:
            inside &= self.limits.rates.inside(self._worst_ratio(rates), np.abs(rates.gap))
        return inside

    def interval_inside(self, tail: float) -> Bools:
        """Return whether every measure's whole interval is inside its limit."""
        inside = self._mask(True)
        for estimates, limit in self._limited_differences:
            inside &= np.abs(estimates.interval(tail)).max(0) < limit
        for applies, ratio, gap in self._rate_lower_bounds(tail):
            inside &= ~applies | self.limits.rates.inside(ratio, -gap)
        return inside

    def interval_past(self, tail: float) -> Bools:
        """Return whether any measure's whole interval is past its limit.

        Unlike a flag, a rank gap needs no large effect here, or smaller logits would hide it.
        """
        past = self._mask(False)
        for estimates, limit in self._limited_differences:
            low, high = estimates.interval(tail)
            past |= (low >= limit) | (high <= -limit)
        if rates := self.disparity.rates:
            for applies, side in zip(self.limited_rates, (rates, rates.complement), strict=True):
                past |= applies & self.limits.rates.wholly_past(side, tail)
        return past

    def worst_case_flagged(self, comparison: GroupComparison, z: float) -> Bools:
        """Return whether the gap would flag if the lost people were those who widen it most.

        `z` is the number of standard errors that a flag takes.
        """
        lost, effect = comparison.lost, self.disparity.effect
        rates, rank = self.disparity.rates, self.disparity.rank
        flagged = self._mask(False)
        if not any(lost):
            return flagged
        if rates is None or rank is None:
            widest = widest_mean_gap(effect.effect, effect.se, comparison.contrast.n_people, lost)
            return widest >= np.maximum(self.limits.tolerance, z * effect.se)
        lost_group, lost_versus = lost
        variance = standard_error(*rates.interval(TAIL)) ** 2
        se = np.sqrt((variance + lost_group / rates.sizes[0] + lost_versus / rates.sizes[1]) / 1.1)
        # In each worst case, all of one side's lost people get the class, and none of the other's.
        for to_group, to_versus in ((lost_group, 0), (0, lost_versus)):
            group = rates.group * (1 - lost_group) + to_group
            versus = rates.versus * (1 - lost_versus) + to_versus
            imputed = TwoRates(group, versus, rates.sizes, rates.correlation)
            flagged |= self.rates_past(imputed) & (np.abs(imputed.gap) >= z * se)
        widest = widest_rank_gap(rank.effect, lost, comparison.is_overall)
        return flagged | (widest >= np.maximum(self.limits.rank_gap, z * rank.se))

    def criteria(self, i: int, flag_z: float, clear_z: float) -> list[GapCriteria]:
        """Return what class `i` must meet to be flagged or clear, for planning the sample size."""
        effect, rank, rates = self.disparity.effect, self.disparity.rank, self.disparity.rates
        limits, criteria = self.limits, []

        def add(gap: float, se: float, flag_from: float, clear_under: float) -> None:
            criteria.append(GapCriteria(gap, se, flag_from, flag_z, clear_under, clear_z))

        if rates and rank:
            mean = (rates.group[i] + rates.versus[i]) / 2
            limited = compress((mean, 1 - mean), self.limited_rates[:, i])
            flag_from, clear_under = np.min([limits.rates.gaps_at(rate) for rate in limited], 0)
            se = standard_error(*self._intervals["rate_ci"][:, i])
            add(rates.gap[i], se, flag_from, clear_under)
            add(rank.effect[i], rank.se[i], limits.rank_gap, limits.rank_gap)
        if limits.tolerance_binds:
            se = standard_error(*self._intervals["ci"][:, i])
            # A classifier's effect can stop a clear, but cannot flag on its own.
            add(effect.effect[i], se, np.inf if rates else limits.tolerance, limits.tolerance)
        return criteria

    def smallest_flagged(self, z: float) -> Floats:
        """Return the smallest estimated effect that flags, if the whole distribution shifts."""
        effect, rank = self.disparity.effect, self.disparity.rank
        smallest = np.maximum(z * effect.se, self.limits.tolerance)
        if rank is None:
            return smallest
        effect_per_rank_point = (effect.se + 1e-100) / (rank.se + 1e-9)
        return np.maximum(smallest, self.limits.rank_gap * effect_per_rank_point)

    def record_fields(self, i: int) -> dict[str, Any]:
        """Return the estimates and intervals of class `i`, under the record's field names."""
        fields = {name: values[..., i].tolist() for name, values in self._columns.items()}
        return fields | {"paired": self.limits.rates.paired}

    def gaps(self, i: int) -> dict[Measure, tuple[float, float, float]]:
        """Return each tested measure's estimate and the ends of its interval, for class `i`."""
        rates = self.disparity.rates
        values = self._columns | ({"rate_gap": rates.gap} if rates else {})
        return {m: (values[m][i], *values[INTERVALS[m]][:, i]) for m in self.measures}

    def _mask(self, value: bool) -> Bools:
        return np.full(self.limited_rates.shape[1], value)

    @cached_property
    def _intervals(self) -> dict[str, Floats]:
        effect, rank, rates = self.disparity.effect, self.disparity.rank, self.disparity.rates
        by_field = {"ci": effect, "rank_ci": rank, "rate_ci": rates}
        return {name: np.array(gap.interval(TAIL)) for name, gap in by_field.items() if gap}

    @cached_property
    def _columns(self) -> dict[str, Floats]:
        """The record's numeric fields, with the class on the last axis."""
        rank, rates = self.disparity.rank, self.disparity.rates
        columns = self._intervals | {"effect": self.disparity.effect.effect}
        if rates and rank:
            bounds = self._rate_lower_bounds(TAIL)
            lowest = [np.where(applies, ratio, 1) for applies, ratio, _ in bounds]
            columns |= {
                "rate_group": rates.group,
                "rate_versus": rates.versus,
                "rate_ratio": self._worst_ratio(rates),
                "rate_ratio_low": np.min(lowest, 0).clip(0, 1),
                "rank_gap": rank.effect,
            }
        return columns

    @property
    def _limited_differences(self) -> list[tuple[EffectEstimates, float]]:
        """The rank gap and the effect, each with its limit, where a limit applies to it."""
        limited = [(self.disparity.rank, self.limits.rank_gap)] if self.disparity.rank else []
        if self.limits.tolerance_binds:
            limited.append((self.disparity.effect, self.limits.tolerance))
        return limited

    def _worst_ratio(self, rates: TwoRates) -> Floats:
        return np.where(self.limited_rates, [rates.ratio, rates.complement.ratio], 1).min(0)

    def _rate_lower_bounds(self, tail: float) -> list[tuple[Bools, Floats, Floats]]:
        """Return whether limits apply, and the lower bounds of the rates' ratio and difference.

        There are four entries: for getting the class and for not getting it, in both directions.
        """
        if not (rates := self.disparity.rates):
            return []
        return [
            (applies, *ordered.lower_bounds(tail))
            for applies, side in zip(self.limited_rates, (rates, rates.complement), strict=True)
            for ordered in (side, side.swapped)
        ]
