"""Error rates over pairs of photos, with intervals that allow for pairs which share a person.

Errors are summed over *units*: two people for false matches, and one person for false non-matches.
The variance is that of Fogliato, Patil and Perona (2024). Their interval ends too low when a few
people cause most of the errors, since a sample that lacks such people also shows little variance.
So the upper end here allows for one more such person, as Fay and Feuer (1997) do for weighted
counts, and counts twice the part of the variance that comes from sharing people.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, log
from typing import Self

import numpy as np
from scipy import optimize, special

from auditor.stats.contrasts import Floats, Ints
from auditor.stats.mover import ratio_lower_bound

UNSEEN_PARTNERS = 3  # with no errors at all, the person who is allowed for matches this many
POWER = 0.8
MOST_GROWTH = 1e9


@dataclass(frozen=True)
class PairRate:
    """An error rate, with all that its interval needs. Counts may be weighted."""

    errors: float
    pairs: float
    residuals: Floats
    """For each person, their errors less those that the rate would give their pairs."""
    unit_squares: float
    """The sum over the units of the same residual, squared."""
    unit_size: float
    """The number of pairs in the unit of a typical pair."""
    shared: bool
    """Whether a unit is two people, so that units share people."""

    @property
    def value(self) -> float:
        return self.errors / self.pairs

    @property
    def people(self) -> int:
        return len(self.residuals)

    @property
    def variance(self) -> float:
        """The variance of the number of errors."""
        n, squares = self.people, float(self.residuals @ self.residuals)
        if not self.shared:
            return squares * n / max(n - 1, 1)
        correction = n * (n - 1) / max((n - 2) * (n - 3), 1)
        return max((squares - self.unit_squares) * correction, self.unit_squares)

    @property
    def shared_variance(self) -> float:
        """The part of the variance that arises because some people match many others."""
        return self.variance - self.unit_squares if self.shared else 0

    def lower(self, tail: float) -> float:
        """Return the lower bound, by Korn and Graubard's form of Clopper and Pearson's."""
        if not self.errors:
            return 0
        rate, df = self.value, max(self.people - 1, 1)
        if rate >= 1 or not self.variance:
            size = self.people / (1 + self.shared)
        else:
            size = min(rate * (1 - rate) * self.pairs**2 / self.variance, self.pairs)
        size *= (special.ndtri(tail) / special.stdtrit(df, tail)) ** 2
        return float(special.betaincinv(size * rate, size * max(1 - rate, 0) + 1, tail))

    def upper(self, tail: float) -> float:
        """Return the upper bound, after adding the errors of one person who was not sampled."""
        if self.errors:
            unseen = max(self.residuals.max(), min(self.unit_size / 2, self.errors), 1)
        else:
            unseen = self.unit_size * (UNSEEN_PARTNERS if self.shared else 1)
        rate = (self.errors + unseen) / (self.pairs + unseen)
        if rate >= 1:
            return 1
        variance = self.variance + self.shared_variance + unseen**2
        size = min(rate * (1 - rate) * (self.pairs + unseen) ** 2 / variance, self.pairs + 1)
        return max(float(special.betaincinv(size * rate, size * (1 - rate), 1 - tail)), rate)


@dataclass(frozen=True)
class PairCounts:
    """Errors and pairs by person and by kind of pair, from which a rate follows for any weights."""

    people: Ints
    errors: Floats
    """(people, kinds)."""
    pairs: Floats
    """(people, kinds)."""
    products: Floats
    """(3, kinds, kinds): over the units, the sums of errors times errors, of errors times pairs,
    and of pairs times pairs."""
    shared: bool

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([part.people for part in parts]),
            np.concatenate([part.errors for part in parts]),
            np.concatenate([part.pairs for part in parts]),
            np.sum([part.products for part in parts], 0),
            parts[0].shared,
        )

    @property
    def pairs_by_kind(self) -> Floats:
        return self.pairs.sum(0) / (1 + self.shared)

    def rate(self, weights: Floats | None = None) -> PairRate:
        """Return the rate, with each kind of pair weighted. Some pair must have weight."""
        weights = np.ones(self.pairs.shape[1]) if weights is None else weights / weights.max()
        errors, pairs = self.errors @ weights, self.pairs @ weights
        rate, total = errors.sum() / pairs.sum(), pairs.sum() / (1 + self.shared)
        squares, mixed, sizes = self.products @ weights @ weights
        return PairRate(
            errors=float(errors.sum() / (1 + self.shared)),
            pairs=float(total),
            residuals=(errors - rate * pairs)[pairs > 0],
            unit_squares=max(float(squares - 2 * rate * mixed + rate**2 * sizes), 0),
            unit_size=float(sizes / total),
            shared=self.shared,
        )


@dataclass(frozen=True)
class AgainstOverall:
    """A group's rate as a multiple of the overall rate, of which the group is itself a part."""

    group: PairRate
    rest: PairRate
    share: float
    """The group's share of all the pairs."""
    matched: float
    """The share of the group's pairs that are of a kind which the rest have too."""

    @classmethod
    def of(cls, group: PairCounts, rest: PairCounts) -> Self | None:
        """Weight both sides to one mix of kinds, as Mantel and Haenszel do, if they share any."""
        own, other = group.pairs_by_kind, rest.pairs_by_kind
        common, total = (own > 0) & (other > 0), np.maximum(own + other, 1)
        if not common.any():
            return None
        return cls(
            group.rate(common * other / total),
            rest.rate(common * own / total),
            float(own[common].sum() / total[common].sum()),
            float(own[common].sum() / own.sum()),
        )

    @property
    def overall(self) -> float:
        return self.share * self.group.value + (1 - self.share) * self.rest.value

    @property
    def value(self) -> float | None:
        """The multiple. None if nobody has any errors."""
        return self.group.value / self.overall if self.overall else None

    def lower(self, tail: float) -> float:
        odds = _lowest_ratio(self.group, self.rest, tail)
        return odds / (self.share * odds + 1 - self.share)

    def upper(self, tail: float) -> float:
        return 1 / (self.share + (1 - self.share) * _lowest_ratio(self.rest, self.group, tail))

    def p_above(self, limit: float) -> float:
        """Return the one-sided p-value for the multiple being above `limit`."""
        low, high = log(1e-12), log(0.45)
        if self.lower(np.exp(high)) <= limit:
            return 1
        if self.lower(np.exp(low)) >= limit:
            return float(np.exp(low))
        root = optimize.brentq(lambda x: self.lower(np.exp(x)) - limit, low, high, xtol=1e-3)
        return float(np.exp(root))

    def people_needed(self, limit: float, tail: float, usual: float, all_pairs: bool) -> int | None:
        """Estimate how large the group must be to clear it, if its true rate is the overall one.

        Every group is taken to grow alike. `usual` stands in for the rate if there are no errors.
        With `all_pairs`, the number of pairs grows as the square of the number of people.
        """
        sides, rate = (self.group, self.rest), self.overall or usual
        errors = sum(side.errors for side in sides)
        # Relative variances: one part falls with the number of errors, and one with that of people.
        clustering = max(sum(side.unit_squares for side in sides) / max(errors, 1), 1)
        by_errors = sum(clustering / (rate * side.pairs) for side in sides)
        by_people = 2 * _shared_part(sides) * sum(1 / side.people for side in sides)
        room = (1 / limit - self.share) / (1 - self.share)
        if not 0 < room < 1:
            return None
        allowed = (log(room) / (special.ndtri(1 - tail) + special.ndtri(POWER))) ** 2

        def excess(growth: float) -> float:
            return float(by_errors / growth ** (1 + all_pairs) + by_people / growth - allowed)

        if excess(1) <= 0 or excess(MOST_GROWTH) > 0:
            return None
        people = self.group.people * optimize.brentq(excess, 1, MOST_GROWTH, rtol=1e-3, maxiter=200)
        step = 10 ** max(len(str(int(people))) - 2, 0)
        return int(ceil(people / step) * step)


def _shared_part(sides: Sequence[PairRate]) -> float:
    """Return the relative variance that sharing people gives, times the number of people."""
    scale = sum(side.errors**2 / side.people for side in sides)
    return sum(side.shared_variance for side in sides) / scale if scale else 0


def _lowest_ratio(a: PairRate, b: PairRate, tail: float) -> float:
    if not a.errors:
        return 0
    margins = a.value, a.value - a.lower(tail), b.value, b.upper(tail) - b.value
    return float(ratio_lower_bound(*map(np.asarray, margins)))


def summary_ratios(rates: Floats) -> tuple[float | None, float | None, float | None]:
    """Return NIST's max over min, max over geometric mean, and Gini coefficient, where defined."""
    n = len(rates)
    if n < 2 or not rates.any():
        return None, None, None
    gini = float(np.abs(rates[:, None] - rates).sum() / (2 * n * (n - 1) * rates.mean()))
    if not rates.all():
        return None, None, gini
    return float(rates.max() / rates.min()), float(rates.max() / np.exp(np.log(rates).mean())), gini
