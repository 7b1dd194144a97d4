"""Estimates one metric in each group, with every person weighing the same."""

from collections.abc import Callable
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
class GroupEstimates:
    """One metric in every group of one attribute. Each array has an entry for each group."""

    metric: str
    sample: Shares | Means
    examples: np.ndarray
    """The number of examples that the metric counts."""
    people: np.ndarray
    """The number of people in those examples."""
    unlabelled: np.ndarray
    """The number of examples that it cannot count, because they are lost or have no label."""
    correlation: np.ndarray
    """(groups, groups): the correlation of two estimates, through people who are in both groups."""
    target: str | None = None
    """The class, for a metric that is measured for each class."""
    hits: np.ndarray | None = None
    """For a rate, the number of examples in its numerator."""
    fractions: list[Fraction] | None = None
    """For a rate that has been neither rounded nor standardised, its exact values."""
    extremes: Bounds | None = None
    """The lowest and highest values that unknown groups and labels could give."""
    uneven: np.ndarray | None = None
    """Whether so few of a group have some number of examples that a rate's decimals would give
    their results away. None if that is true of no group."""

    @property
    def value(self) -> np.ndarray:
        """The metric's values. One that is undefined or withheld is NaN."""
        return self.sample.value

    @property
    def defined(self) -> np.ndarray:
        return ~np.isnan(self.value)

    @property
    def testable(self) -> np.ndarray:
        """Whether each group has a value, and enough people to be tested."""
        return self.defined & (self.sample.size >= MIN_TESTED)

    @property
    def withheld(self) -> np.ndarray:
        """Whether each group has no value because it has too few people to show."""
        too_few = (self.sample.size > 0) & (self.sample.size < MIN_SHOWN)
        return ~self.defined & (self.people > 0) & ((self.people < MIN_TESTED) | too_few)

    @property
    def sign(self) -> int:
        """The factor that turns a value into an oriented value, of which more is always better."""
        return -1 if self.metric in LESS_IS_BETTER else 1

    def without(self, groups: np.ndarray) -> "GroupEstimates":
        """Return a copy in which the groups in this mask have no value."""
        sample = replace(self.sample, value=np.where(groups, np.nan, self.value))
        fractions = self.fractions and [
            Fraction(0) if dropped else fraction
            for fraction, dropped in zip(self.fractions, groups, strict=True)
        ]
        return replace(self, sample=sample, fractions=fractions)

    def in_whole_people(self) -> "GroupEstimates":
        """Round each uneven group's rate to a whole number of its people."""
        if self.uneven is None:
            return self
        value = round_to_people(self.value, self.people, self.uneven)
        extremes = self.extremes and (
            round_to_people(self.extremes[0], self.people, self.uneven),
            round_to_people(self.extremes[1], self.people, self.uneven),
        )
        sample = replace(self.sample, value=value)
        return replace(self, sample=sample, extremes=extremes, fractions=None)

    def rounded(self) -> "GroupEstimates":
        """Round a standardised rate, since its last digits depend on every group's errors."""
        sample = replace(self.sample, value=self.value.round(3), size=self.sample.size.round())
        extremes = self.extremes and (self.extremes[0].round(3), self.extremes[1].round(3))
        return replace(self, sample=sample, extremes=extremes, fractions=None)

    def exact_values(self) -> list[Fraction]:
        """Return the values as fractions, free of rounding for a rate, and 0 where undefined."""
        return self.fractions or [Fraction(x) for x in np.nan_to_num(self.value).tolist()]


def round_to_people(rates: np.ndarray, people: np.ndarray, uneven: np.ndarray | None) -> np.ndarray:
    """Round the rate of each `uneven` group to a whole number of its people."""
    return rates if uneven is None else np.where(uneven, (rates * people).round() / people, rates)


def estimate(metric: Metric, grouping: Grouping) -> GroupEstimates:
    """Estimate a metric in every group."""
    if isinstance(metric, Mean):
        return _estimate_mean(metric, grouping)
    if isinstance(metric, Ranking):
        return _estimate_auc(metric, grouping)
    crude = _estimate_rate(
        metric, grouping if metric.rows is None else grouping.subset(metric.rows)
    )
    return crude if metric.strata is None else _standardise(crude, metric, metric.strata, grouping)


def _estimate_rate(rate: Rate, grouping: Grouping) -> GroupEstimates:
    hits, misses = grouping.sum_by_person(rate.hit), grouping.sum_by_person(rate.miss)
    counts = hits + misses
    people = grouping.sum_by_group(counts > 0)
    fractions = _exact_rates(grouping, hits, counts, people)
    value = np.where(people > 0, np.array(fractions, dtype=float), np.nan)
    unsure = rate.maybe_hit | rate.maybe_miss
    extremes = None
    if unsure.any() or counts[~grouping.known].any():
        lowest = _lowest_rates(grouping, hits, counts, rate.miss, rate.maybe_miss)
        highest = 1 - _lowest_rates(grouping, misses, counts, rate.hit, rate.maybe_hit)
        extremes = np.minimum(lowest, value), np.maximum(highest, value)
    return GroupEstimates(
        rate.name,
        Shares(value, people),
        examples=grouping.sum_by_group(counts),
        people=people,
        unlabelled=grouping.count_examples(unsure),
        correlation=_correlation(grouping, lambda: hits / counts - grouping.to_people(value)),
        target=rate.target,
        hits=grouping.sum_by_group(hits),
        fractions=fractions,
        extremes=extremes,
        uneven=_uneven_groups(grouping, counts),
    )


def _uneven_groups(grouping: Grouping, counts: np.ndarray) -> np.ndarray | None:
    """Mark the groups in which only a few people have some particular number of examples."""
    if grouping.one_each:
        return None
    used = grouping.known & (counts > 0)
    if counts[used].max(initial=0) <= 1:
        return None
    count_and_group = (counts.astype(int) * grouping.size + grouping.group)[used]
    distinct, people = np.unique(count_and_group, return_counts=True)
    uneven = np.isin(np.arange(grouping.size), distinct[people < MIN_SHOWN] % grouping.size)
    return uneven if uneven.any() else None


def _standardise(
    crude: GroupEstimates, rate: Rate, strata: np.ndarray, grouping: Grouping
) -> GroupEstimates:
    """Adjust each group's rate for its mix of true classes, by indirect standardisation.

    The result is everyone's rate, times the group's own rate over the one that its mix of classes
    would give it. This needs no class to occur in every group.
    """
    counted = (rate.hit | rate.miss) & (grouping.codes < grouping.size)
    if not rate.hit[counted].any():
        return crude
    counts = grouping.sum_by_person(counted)
    weights = counted / np.maximum(counts, 1)[grouping.entry_of_example]
    stratum = np.unique(np.where(counted, strata, -1), return_inverse=True)[1]
    stratum_weights = np.bincount(stratum, weights).clip(min=1e-300)
    stratum_rates = np.bincount(stratum, weights * rate.hit) / stratum_weights
    expected_hits = grouping.sum_by_person(np.where(counted, stratum_rates[stratum], 0))
    expected = grouping.mean_of_people(expected_hits, counts)[0]
    overall = np.average(rate.hit, weights=weights)
    # A group that has only classes in which nobody errs says nothing, and gets no value.
    factor = np.where(expected > 0, overall / expected, np.nan)
    size = crude.people / factor * np.minimum((1 - overall + 1e-9) / (1 - expected + 1e-9), 1)
    extremes = crude.extremes and (
        (crude.extremes[0] * factor).clip(max=1),
        (crude.extremes[1] * factor).clip(max=1),
    )
    sample = Shares((crude.value * factor).clip(max=1), np.nan_to_num(size))
    return replace(crude, sample=sample, fractions=None, extremes=extremes)


def _exact_rates(
    grouping: Grouping, hits: np.ndarray, counts: np.ndarray, people: np.ndarray
) -> list[Fraction]:
    """Return each group's mean of its people's own rates, as a fraction."""
    if grouping.one_each:
        pairs = zip(grouping.sum_by_group(hits > 0), people, strict=True)
        return [Fraction(int(total), int(size) or 1) for total, size in pairs]
    # People with the same number of examples share a denominator, so few fractions are added.
    used = grouping.known & (hits > 0)
    totals = sparse.coo_array(
        (hits[used], (grouping.group[used], counts[used].astype(int))),
        shape=(grouping.size, int(counts.max(initial=0)) + 1),
    )
    totals.sum_duplicates()
    rates = [Fraction(0)] * grouping.size
    for group, count, total in zip(totals.row, totals.col, totals.data, strict=True):
        rates[group] += Fraction(int(total), int(count) * int(people[group]))
    return rates


def _lowest_rates(
    grouping: Grouping,
    hits: np.ndarray,
    counts: np.ndarray,
    miss: np.ndarray,
    maybe_miss: np.ndarray,
) -> np.ndarray:
    """Return each group's rate if every example that could be one of its misses were one.

    `hits` and `counts` are per person, and the two masks are per example.
    """
    if grouping.one_each:  # the same result, from counts of examples alone
        people = grouping.sum_by_group(counts > 0) + grouping.count_examples(maybe_miss)
        joining = np.count_nonzero((miss | maybe_miss) & (grouping.codes == grouping.size))
        return grouping.sum_by_group(hits > 0) / people * people / (people + joining)
    ungrouped_misses = np.where(grouping.known, 0, grouping.sum_by_person(miss | maybe_miss))
    misses_by_person = np.bincount(grouping.person, ungrouped_misses)
    extra_misses = misses_by_person[grouping.person]
    counts = counts + grouping.sum_by_person(maybe_miss) + extra_misses
    # People with such misses who are not yet in a group would join it with a rate of 0.
    newcomers = np.count_nonzero(misses_by_person) - grouping.sum_by_group(extra_misses > 0)
    value, people = grouping.mean_of_people(hits, counts)
    return value * people / (people + newcomers)


def _estimate_mean(mean: Mean, grouping: Grouping) -> GroupEstimates:
    labelled = ~np.isnan(mean.values)
    totals = grouping.sum_by_person(np.nan_to_num(mean.values))
    counts = grouping.sum_by_person(labelled)
    value, people = grouping.mean_of_people(totals, counts)
    value[people < MIN_TESTED] = np.nan
    residual = totals / counts - grouping.to_people(value)
    squares = grouping.sum_by_group(np.nan_to_num(residual) ** 2)
    if mean.name == "calibration":
        squares += 1  # One confident mistake, which a sample from a good model can easily lack.
    variance = np.where(people < MIN_TESTED, np.nan, squares / (people - 1))
    nonnegative, extremes = mean.name not in SIGNED, None
    blanks = grouping.sum_by_person(~labelled)
    lost_people = grouping.sum_by_group(blanks / (blanks + counts))
    if lost_people.any():
        shift = np.sqrt(variance) * mean_shift(lost_people / grouping.sum_by_group(grouping.known))
        extremes = (value - shift).clip(min=0 if nonnegative else -np.inf), value + shift
    return GroupEstimates(
        mean.name,
        Means(value, people, variance, nonnegative),
        extremes=extremes,
        examples=grouping.count_examples(labelled),
        people=people,
        unlabelled=grouping.count_examples(~labelled),
        correlation=_correlation(grouping, lambda: residual),
    )


def _estimate_auc(ranking: Ranking, grouping: Grouping) -> GroupEstimates:
    labelled = ranking.positive | ranking.negative
    people = grouping.count_people(labelled)
    positive_weights, positive_people = _equal_person_weights(ranking.positive, grouping)
    negative_weights, negative_people = _equal_person_weights(ranking.negative, grouping)
    # The variance of an AUC is at most that of a share of the scarcer side (Birnbaum and Klose).
    size = np.minimum(positive_people, negative_people)
    value, residual = np.full(grouping.size, np.nan), np.full(len(labelled), np.nan)
    for group in np.flatnonzero((people >= MIN_TESTED) & (size > 0)):
        indices = np.flatnonzero(grouping.codes == group)
        rank = np.unique(ranking.score[indices], return_inverse=True)[1]
        positive, negative = positive_weights[indices], negative_weights[indices]
        negatives_below = _weight_below(rank, negative)
        positives_above = 1 - _weight_below(rank, positive)
        value[group] = auc = np.clip((positive * negatives_below).sum(), 0, 1)
        residual[indices] = positive * (negatives_below - auc) + negative * (positives_above - auc)
    return GroupEstimates(
        ranking.name,
        Shares(value, size),
        examples=grouping.count_examples(labelled),
        people=people,
        unlabelled=grouping.count_examples(~labelled),
        correlation=_correlation(grouping, lambda: grouping.sum_by_person(residual)),
    )


def _equal_person_weights(mask: np.ndarray, grouping: Grouping) -> tuple[np.ndarray, np.ndarray]:
    """Weight the examples in the mask so that each group sums to 1, shared equally by its people.

    Return the weights, and each group's number of people.
    """
    counts = grouping.sum_by_person(mask)
    people = grouping.sum_by_group(counts > 0)
    divisors = np.maximum(counts * grouping.to_people(people), 1)
    return mask / divisors[grouping.entry_of_example], people


def _weight_below(rank: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the total weight below each example's rank, with ties counting half."""
    at_rank = np.bincount(rank, weights)
    return (np.cumsum(at_rank) - at_rank / 2)[rank]


def _correlation(grouping: Grouping, residuals: Callable[[], np.ndarray]) -> np.ndarray:
    """Estimate how the groups' errors correlate through shared people, from per-person residuals.

    Only a negative correlation is kept. It widens intervals, whereas a positive one narrows them,
    to nothing in a small sample that happens to agree.
    """
    if not grouping.overlaps:
        return np.zeros((grouping.size, grouping.size))
    residual = residuals()
    used = grouping.known & np.isfinite(residual)
    indices = grouping.person[used], grouping.group[used]

    def cosines(entries: np.ndarray) -> np.ndarray:
        matrix = sparse.csr_array((entries, indices), shape=(grouping.population, grouping.size))
        products = (matrix.T @ matrix).toarray()
        norms = np.sqrt(products.diagonal())
        return products / np.outer(norms, norms)

    measured = cosines(residual[used])
    # A group with no spread says nothing about it, so assume the worst that the overlap allows.
    worst = -np.nan_to_num(cosines(np.ones(used.sum())))
    return np.clip(np.where(np.isfinite(measured), measured, worst), -1, 0)
