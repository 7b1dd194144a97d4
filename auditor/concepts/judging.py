"""One comparison against its limits, for every class at once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from auditor.concepts.measures import Disparity
from auditor.concepts.subgroups import Comparison
from auditor.policy.limits import TAIL, Bools, Limits, standard_error
from auditor.record.base import INTERVALS, Measure
from auditor.stats.contrasts import Floats
from auditor.stats.gaps import Gaps
from auditor.stats.lost import widest_mean_gap, widest_rank_gap
from auditor.stats.planning import Condition
from auditor.stats.proportions import TwoRates


@dataclass(frozen=True)
class Judged:
    disparity: Disparity
    limits: Limits
    sides: Bools
    """(2, classes): whether the limits apply to getting the class, and to not getting it."""

    @property
    def measures(self) -> list[Measure]:
        """The measures that are tested, in the order of the rows of `past`."""
        return ["rate_gap", "rank_gap"] if self.disparity.rates else ["effect"]

    @cached_property
    def past(self) -> Bools:
        """(measures, classes): whether the estimate would flag, if it were significant."""
        rates, large = (
            self.disparity.rates,
            np.abs(self.disparity.effect.effect) >= self.limits.tolerance,
        )
        if rates is None:
            return large[None]
        return np.array([self.rates_past(rates), self.wide_rank_gap & large & ~self.by_confidence])

    @property
    def wide_rank_gap(self) -> Bools:
        rank = self.disparity.rank
        if rank is None:
            return np.zeros(self.sides.shape[1], bool)
        return np.abs(rank.effect) >= self.limits.rank_gap

    @property
    def by_confidence(self) -> Bools:
        """Whether a rank gap comes from how sure the model is of each side, whatever the class.

        Most margins are negative, so the side with the flatter logits ranks higher for every class.
        """
        rank, relative = self.disparity.rank, self.disparity.relative_rank_gap
        if rank is None or relative is None:
            return np.zeros(self.sides.shape[1], bool)
        return relative * np.sign(rank.effect) < self.limits.rank_gap / 2

    def rates_past(self, rates: TwoRates) -> Bools:
        return self.limits.rates.past(self._ratio(rates), np.abs(rates.gap))

    @cached_property
    def estimate_inside(self) -> Bools:
        inside = np.ones(self.sides.shape[1], bool)
        for gaps, limit in self._limited:
            inside &= np.abs(gaps.effect) < limit
        if rates := self.disparity.rates:
            inside &= self.limits.rates.inside(self._ratio(rates), np.abs(rates.gap))
        return inside

    def interval_inside(self, tail: float) -> Bools:
        inside = np.ones(self.sides.shape[1], bool)
        for gaps, limit in self._limited:
            inside &= np.abs(gaps.interval(tail)).max(0) < limit
        for judged, ratio, gap in self._lower_bounds(tail):
            inside &= ~judged | self.limits.rates.inside(ratio, -gap)
        return inside

    def wholly_past(self, tail: float) -> Bools:
        """Whether a measure's whole interval is past its limit.

        Unlike a flag, a rank gap needs no large effect here, or smaller logits would hide it.
        """
        past = np.zeros(self.sides.shape[1], bool)
        for gaps, limit in self._limited:
            low, high = gaps.interval(tail)
            past |= (low >= limit) | (high <= -limit)
        if rates := self.disparity.rates:
            for judged, side in zip(self.sides, (rates, rates.complement), strict=True):
                past |= judged & self.limits.rates.wholly_past(side, tail)
        return past

    def could_flag(self, comparison: Comparison, z: float) -> Bools:
        """Whether it would be flagged, at `z` standard errors, if the missing people were the ones
        who would widen the gap most."""
        lost, effect = comparison.lost, self.disparity.effect
        rates, rank, found = self.disparity.rates, self.disparity.rank, np.zeros_like(self.past[0])
        if not any(lost):
            return found
        if rates is None or rank is None:
            widest = widest_mean_gap(effect.effect, effect.se, comparison.contrast.subjects, lost)
            return widest >= np.maximum(self.limits.tolerance, z * effect.se)
        (a, b), (low, high) = lost, rates.interval(TAIL)
        se = np.sqrt(
            (standard_error(low, high) ** 2 + a / rates.sizes[0] + b / rates.sizes[1]) / 1.1
        )
        for to_group, to_versus in ((a, 0), (0, b)):
            group, versus = rates.group * (1 - a) + to_group, rates.versus * (1 - b) + to_versus
            filled = TwoRates(group, versus, rates.sizes, rates.correlation)
            found |= self.rates_past(filled) & (np.abs(filled.gap) >= z * se)
        whole_pack = not comparison.within and comparison.other is None
        widest = widest_rank_gap(rank.effect, lost, whole_pack)
        found |= widest >= np.maximum(self.limits.rank_gap, z * rank.se)
        return found

    def conditions(self, i: int, flag_z: float, clear_z: float) -> list[Condition]:
        """What class `i` must meet to be settled, for the advice on more images."""
        effect, rank, rates = self.disparity.effect, self.disparity.rank, self.disparity.rates
        limits, found = self.limits, []
        if rates and rank:
            mean = (rates.group[i] + rates.versus[i]) / 2
            judged = [
                rate for rate, on in zip((mean, 1 - mean), self.sides[:, i], strict=True) if on
            ]
            past, inside = np.min([limits.rates.gaps_at(rate) for rate in judged], 0)
            se = standard_error(*self._intervals["rate_ci"][:, i])
            found.append(Condition(rates.gap[i], se, past, flag_z, inside, clear_z))
            past = limits.rank_gap
            found.append(
                Condition(rank.effect[i], rank.se[i], past, flag_z, limits.rank_gap, clear_z)
            )
        if limits.tolerance_binds:
            past, se = (
                np.inf if rates else limits.tolerance,
                standard_error(*self._intervals["ci"][:, i]),
            )
            found.append(Condition(effect.effect[i], se, past, flag_z, limits.tolerance, clear_z))
        return found

    def smallest_flagged(self, z: float) -> Floats:
        """The effect from which an estimate is flagged, if the whole distribution shifts."""
        effect, rank = self.disparity.effect, self.disparity.rank
        floor = self.limits.rank_gap * self._slope if rank else 0
        return np.maximum(np.maximum(z * effect.se, floor), self.limits.tolerance)

    def numbers(self, i: int) -> dict[str, Any]:
        """The record's fields for class `i`."""
        found = {name: values[..., i].tolist() for name, values in self._columns.items()}
        return found | {"paired": self.limits.rates.paired}

    def gaps(self, i: int) -> dict[Measure, tuple[float, float, float]]:
        """For class `i`, each tested measure's estimate and the ends of its interval."""
        rates = self.disparity.rates
        values = self._columns | ({"rate_gap": rates.gap} if rates else {})
        return {m: (values[m][i], *values[INTERVALS[m]][:, i]) for m in self.measures}

    @cached_property
    def _intervals(self) -> dict[str, Floats]:
        effect, rank, rates = self.disparity.effect, self.disparity.rank, self.disparity.rates
        named = {"ci": effect, "rank_ci": rank, "rate_ci": rates}
        return {name: np.array(each.interval(TAIL)) for name, each in named.items() if each}

    @cached_property
    def _columns(self) -> dict[str, Floats]:
        rank, rates = self.disparity.rank, self.disparity.rates
        columns = self._intervals | {"effect": self.disparity.effect.effect}
        if rates and rank:
            lowest = [np.where(judged, ratio, 1) for judged, ratio, _ in self._lower_bounds(TAIL)]
            columns |= {
                "rate_group": rates.group,
                "rate_versus": rates.versus,
                "rate_ratio": self._ratio(rates),
                "rate_ratio_low": np.min(lowest, 0).clip(0, 1),
                "rank_gap": rank.effect,
            }
        return columns

    @cached_property
    def _slope(self) -> Floats:
        """About how much effect goes with one point of rank."""
        assert self.disparity.rank
        return (self.disparity.effect.se + 1e-100) / (self.disparity.rank.se + 1e-9)

    @property
    def _limited(self) -> list[tuple[Gaps, float]]:
        found = [(self.disparity.rank, self.limits.rank_gap)] if self.disparity.rank else []
        if self.limits.tolerance_binds:
            found.append((self.disparity.effect, self.limits.tolerance))
        return found

    def _ratio(self, rates: TwoRates) -> Floats:
        return np.where(self.sides, [rates.ratio, rates.complement.ratio], 1).min(0)

    def _lower_bounds(self, tail: float) -> list[tuple[Bools, Floats, Floats]]:
        """For each side of the decision and each direction: whether it is judged, and the lower
        bounds of the one rate over the other, and of the one less the other."""
        if not (rates := self.disparity.rates):
            return []
        return [
            (judged, *each.lower_bounds(tail))
            for judged, side in zip(self.sides, (rates, rates.complement), strict=True)
            for each in (side, side.swapped)
        ]
