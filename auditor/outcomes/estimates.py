"""One metric's value in each group, with every person weighing the same."""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from scipy import sparse

from auditor.outcomes.groups import Grouping
from auditor.outcomes.sampling import Bounds, Means, Shares
from auditor.record.base import MIN_SHOWN, MIN_TESTED
from auditor.stats.lost import mean_shift
from auditor.tasks.metrics import LESS_IS_BETTER, SIGNED, Mean, Metric, Ranking, Rate


@dataclass(frozen=True)
class Estimate:
    """One entry a group in each array. A value that is undefined or withheld is NaN."""

    metric: str
    sample: Shares | Means
    photos: np.ndarray
    people: np.ndarray
    unlabelled: np.ndarray
    correlation: np.ndarray
    """(groups, groups), from people who are in both."""
    target: str | None = None
    hits: np.ndarray | None = None
    fractions: list[Fraction] | None = None
    extremes: Bounds | None = None
    """The lowest and highest values that unknown groups and labels could give."""
    uneven: np.ndarray | None = None
    """Whether so few of a group have some number of photos that a rate's decimals are theirs."""

    @property
    def defined(self) -> np.ndarray:
        return ~np.isnan(self.sample.value)

    @property
    def large(self) -> np.ndarray:
        return self.defined & (self.sample.units >= MIN_TESTED)

    @property
    def withheld(self) -> np.ndarray:
        few = (self.sample.units > 0) & (self.sample.units < MIN_SHOWN)
        return ~self.defined & (self.people > 0) & ((self.people < MIN_TESTED) | few)

    @property
    def sign(self) -> int:
        """Turns a value into merit, of which more is always better."""
        return -1 if self.metric in LESS_IS_BETTER else 1

    def without(self, groups: np.ndarray) -> "Estimate":
        """With these groups' values undefined."""
        sample = replace(self.sample, value=np.where(groups, np.nan, self.sample.value))
        fractions = self.fractions and [
            0 * f if g else f for f, g in zip(self.fractions, groups, strict=True)
        ]
        return replace(self, sample=sample, fractions=fractions)

    def in_whole_people(self) -> "Estimate":
        """With each uneven group's rate rounded to a whole number of its people."""
        if self.uneven is None:
            return self
        value = whole_people(self.sample.value, self.people, self.uneven)
        extremes = self.extremes and (
            whole_people(self.extremes[0], self.people, self.uneven),
            whole_people(self.extremes[1], self.people, self.uneven),
        )
        return replace(
            self, sample=replace(self.sample, value=value), extremes=extremes, fractions=None
        )

    def rounded(self) -> "Estimate":
        """For a standardised rate, whose last digits depend on every group's errors."""
        sample = replace(
            self.sample, value=self.sample.value.round(3), units=self.sample.units.round()
        )
        extremes = self.extremes and (self.extremes[0].round(3), self.extremes[1].round(3))
        return replace(self, sample=sample, extremes=extremes, fractions=None)

    def exact(self) -> list[Fraction]:
        """The values, free of rounding for a rate, and 0 where undefined."""
        return self.fractions or [Fraction(x) for x in np.nan_to_num(self.sample.value).tolist()]


def whole_people(rates: np.ndarray, people: np.ndarray, uneven: np.ndarray | None) -> np.ndarray:
    return rates if uneven is None else np.where(uneven, (rates * people).round() / people, rates)


def estimate(metric: Metric, grouping: Grouping) -> Estimate:
    if isinstance(metric, Rate):
        found = _rate(metric, grouping if metric.rows is None else grouping.among(metric.rows))
        return (
            found
            if metric.strata is None
            else _within_strata(found, metric, metric.strata, grouping)
        )
    return _mean(metric, grouping) if isinstance(metric, Mean) else _auc(metric, grouping)


def average(grouping: Grouping, total: np.ndarray, photos: np.ndarray) -> Bounds:
    """From members' totals and photo counts: the groups' means of members' means, and sizes."""
    people = grouping.per_group(photos > 0)
    return grouping.per_group(total / np.maximum(photos, 1)) / people, people


def _rate(rate: Rate, grouping: Grouping) -> Estimate:
    hits, misses = grouping.per_member(rate.hit), grouping.per_member(rate.miss)
    photos = hits + misses
    people = grouping.per_group(photos > 0)
    fractions = _fractions(grouping, hits, photos, people)
    value = np.where(people > 0, np.array(fractions, dtype=float), np.nan)
    unsure = rate.maybe_hit | rate.maybe_miss
    extremes = None
    if unsure.any() or photos[~grouping.known].any():
        lowest = _lowest(grouping, hits, photos, rate.miss, rate.maybe_miss)
        highest = 1 - _lowest(grouping, misses, photos, rate.hit, rate.maybe_hit)
        extremes = np.minimum(lowest, value), np.maximum(highest, value)
    return Estimate(
        rate.name,
        Shares(value, people),
        photos=grouping.per_group(photos),
        people=people,
        unlabelled=grouping.photos(unsure),
        correlation=_correlation(grouping, hits / photos - grouping.spread(value)),
        target=rate.target,
        hits=grouping.per_group(hits),
        fractions=fractions,
        extremes=extremes,
        uneven=_uneven(grouping, photos),
    )


def _uneven(grouping: Grouping, photos: np.ndarray) -> np.ndarray | None:
    used = grouping.known & (photos > 0)
    if photos[used].max(initial=0) <= 1:
        return None
    kinds, people = np.unique(np.c_[grouping.group, photos][used], axis=0, return_counts=True)
    rare = np.isin(np.arange(grouping.size), kinds[people < MIN_SHOWN, 0])
    return rare if rare.any() else None


def _within_strata(plain: Estimate, rate: Rate, strata: np.ndarray, grouping: Grouping) -> Estimate:
    """Everyone's rate, times the group's own over what its mix of true classes would give it.

    This is indirect standardisation. It needs no class to occur in every group.
    """
    counted = (rate.hit | rate.miss) & (grouping.codes < grouping.size)
    if not rate.hit[counted].any():
        return plain
    photos = grouping.per_member(counted)
    weights = counted / np.maximum(photos, 1)[grouping.member]
    stratum = np.unique(np.where(counted, strata, -1), return_inverse=True)[1]
    usual = np.bincount(stratum, weights * rate.hit) / np.bincount(stratum, weights).clip(
        min=1e-300
    )
    expected = average(grouping, grouping.per_member(usual[stratum] * counted), photos)[0]
    overall = np.average(rate.hit, weights=weights)
    # A group that has only classes in which nobody errs says nothing, and gets no value.
    factor = np.where(expected > 0, overall / expected, np.nan)
    units = plain.people / factor * np.minimum((1 - overall + 1e-9) / (1 - expected + 1e-9), 1)
    extremes = plain.extremes and (
        (plain.extremes[0] * factor).clip(max=1),
        (plain.extremes[1] * factor).clip(max=1),
    )
    sample = Shares((plain.sample.value * factor).clip(max=1), np.nan_to_num(units))
    return replace(plain, sample=sample, fractions=None, extremes=extremes)


def _fractions(
    grouping: Grouping, hits: np.ndarray, photos: np.ndarray, people: np.ndarray
) -> list[Fraction]:
    # Members with the same number of photos share a denominator, so few fractions are added.
    used = grouping.known & (hits > 0)
    table = sparse.coo_array(
        (hits[used], (grouping.group[used], photos[used].astype(int))),
        shape=(grouping.size, int(photos.max(initial=0)) + 1),
    )
    table.sum_duplicates()
    values = [Fraction(0)] * grouping.size
    for group, each, total in zip(table.row, table.col, table.data, strict=True):
        values[group] += Fraction(int(total), int(each) * int(people[group]))
    return values


def _lowest(
    grouping: Grouping, hits: np.ndarray, photos: np.ndarray, miss: np.ndarray, maybe: np.ndarray
) -> np.ndarray:
    """Each group's rate if every photo that could be one of its misses were."""
    stray = grouping.per_member(miss | maybe) * ~grouping.known
    by_person = np.bincount(grouping.person, stray)
    extra = by_person[grouping.person]
    photos = photos + grouping.per_member(maybe) + extra
    newcomers = np.count_nonzero(by_person) - grouping.per_group(extra > 0)
    value, people = average(grouping, hits, photos)
    return value * people / (people + newcomers)


def _mean(mean: Mean, grouping: Grouping) -> Estimate:
    labelled = ~np.isnan(mean.values)
    total, photos = grouping.per_member(np.nan_to_num(mean.values)), grouping.per_member(labelled)
    value, people = average(grouping, total, photos)
    value[people < MIN_TESTED] = np.nan
    residual = total / photos - grouping.spread(value)
    squares = grouping.per_group(np.nan_to_num(residual) ** 2)
    if mean.name == "calibration":
        squares += 1  # One confident mistake, which a sample from a good model can easily lack.
    variance = np.where(people < MIN_TESTED, np.nan, squares / (people - 1))
    positive, extremes = mean.name not in SIGNED, None
    blank = grouping.per_member(~labelled)
    if (lost := grouping.per_group(blank / (blank + photos))).any():
        reach = np.sqrt(variance) * mean_shift(lost / grouping.per_group(grouping.known))
        extremes = (value - reach).clip(min=0 if positive else -np.inf), value + reach
    return Estimate(
        mean.name,
        Means(value, people, variance, positive),
        extremes=extremes,
        photos=grouping.photos(labelled),
        people=people,
        unlabelled=grouping.photos(~labelled),
        correlation=_correlation(grouping, residual),
    )


def _auc(ranking: Ranking, grouping: Grouping) -> Estimate:
    labelled = ranking.positive | ranking.negative
    people = grouping.per_group(grouping.per_member(labelled) > 0)
    sides, weights = [], []
    for side in (ranking.positive, ranking.negative):
        photos = grouping.per_member(side)
        sides.append(grouping.per_group(photos > 0))
        weights.append(side / np.maximum(photos * grouping.spread(sides[-1]), 1)[grouping.member])
    # The variance of an AUC is at most that of a share of the scarcer side (Birnbaum and Klose).
    units = np.minimum(*sides)
    value, residual = np.full(grouping.size, np.nan), np.full(len(labelled), np.nan)
    for group in np.flatnonzero((people >= MIN_TESTED) & (units > 0)):
        rows = np.flatnonzero(grouping.codes == group)
        rank = np.unique(ranking.score[rows], return_inverse=True)[1]
        up, down = weights[0][rows], weights[1][rows]
        beats, beaten = _below(rank, down), 1 - _below(rank, up)
        value[group] = auc = np.clip((up * beats).sum(), 0, 1)
        residual[rows] = up * (beats - auc) + down * (beaten - auc)
    return Estimate(
        ranking.name,
        Shares(value, units),
        photos=grouping.photos(labelled),
        people=people,
        unlabelled=grouping.photos(~labelled),
        correlation=_correlation(grouping, grouping.per_member(residual)),
    )


def _below(rank: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weight below each rank, with ties counting half."""
    at = np.bincount(rank, weights)
    return (np.cumsum(at) - at / 2)[rank]


def _correlation(grouping: Grouping, residual: np.ndarray) -> np.ndarray:
    """How the groups' errors correlate through shared people, from each member's residual.

    Only a negative correlation is kept. It widens intervals, whereas a positive one narrows them,
    to nothing in a small sample that happens to agree.
    """
    if not grouping.overlaps:
        return np.zeros((grouping.size, grouping.size))
    used = grouping.known & np.isfinite(residual)
    where = grouping.person[used], grouping.group[used]

    def cosines(entries: np.ndarray) -> np.ndarray:
        table = sparse.csr_array((entries, where), shape=(grouping.population, grouping.size))
        products = (table.T @ table).toarray()
        norms = np.sqrt(products.diagonal())
        return products / np.outer(norms, norms)

    measured = cosines(residual[used])
    # A group with no spread says nothing about it, so assume the worst that the overlap allows.
    worst = -np.nan_to_num(cosines(np.ones(used.sum())))
    return np.clip(np.where(np.isfinite(measured), measured, worst), -1, 0)
