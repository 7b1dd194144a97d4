"""The one threshold at which every group is measured, and the noise that fitting it adds."""

from dataclasses import dataclass
from math import ceil, sqrt
from typing import Self

import numpy as np

from auditor.errors import InputError
from auditor.record.base import Interval
from auditor.stats.contrasts import Floats
from auditor.stats.mover import difference_margin
from auditor.stats.pair_rates import PairCounts
from auditor.verification.pairs import FMR, Comparisons, Pairs, is_error

FEWEST_FITTED = 10  # false matches, to which a threshold can be fitted


@dataclass(frozen=True)
class Threshold:
    """The lowest score that matches."""

    value: float
    bounds: Interval | None = None
    """If it was fitted, the range in which the whole population's threshold lies."""
    fitted_on: PairCounts | None = None

    @classmethod
    def fit(cls, comparisons: Comparisons, fmr: float, tail: float) -> Self:
        """Return the threshold at which at most `fmr` of all the non-mated pairs match."""
        total, people = comparisons.non_mated_total, int(comparisons.people.max()) + 1
        if fmr * total < FEWEST_FITTED:
            growth = FEWEST_FITTED / (fmr * max(total, 1))
            needed = ceil(people * (sqrt(growth) if comparisons.all_pairs else growth))
            raise InputError(
                f"{total:,} pairs of different people are too few to fit a threshold to a false "
                f"match rate of {fmr:g}. That takes about {needed:,} people, and there are "
                f"{people:,}. Add people, raise policy.fmr, or give policy.threshold."
            )
        scores = np.sort(comparisons.non_mated.scores)[::-1]
        value = _letting_through(scores, fmr * total)
        counts = comparisons.count_everyone(FMR, value)
        rate = counts.rate()
        # If the true rate is twice the measured one, the true threshold halves the measured one.
        loose, strict = (
            _letting_through(scores, fmr * total * rate.value / max(end, 1e-15))
            for end in (rate.lower(tail), rate.upper(tail))
        )
        return cls(value, (min(loose, value), max(strict, value)), counts)

    def interval(
        self, counts: PairCounts, pairs: Pairs, metric: str, tail: float, same_faces: bool = True
    ) -> Interval:
        """Return a rate's interval, which covers it at the population's threshold too."""
        rate = counts.rate()
        down, up = rate.value - rate.lower(tail), rate.upper(tail) - rate.value
        if self.bounds:
            low, high = sorted(is_error(pairs, metric, t).sum() / rate.pairs for t in self.bounds)
            # More false matches in a group raise the threshold, which takes some of them back.
            shared = self._correlation(counts) if metric == FMR and same_faces else 0
            down = max(down, float(difference_margin(down, rate.value - low, shared)))
            up = max(up, float(difference_margin(up, high - rate.value, shared)))
        return max(rate.value - down, 0), min(rate.value + up, 1)

    def _correlation(self, counts: PairCounts) -> float:
        assert self.fitted_on
        own, overall = counts.rate().residuals, self.fitted_on.rate().residuals
        scale = np.linalg.norm(own) * np.linalg.norm(overall)
        theirs = overall[np.searchsorted(self.fitted_on.people, counts.people)]
        return max(float(own @ theirs / scale), 0) if scale else 0


def _letting_through(scores: Floats, matches: float) -> float:
    """Return a threshold that at most this many of the falling `scores` reach, and none equals."""
    count = int(min(matches + 1e-9, len(scores) - 1))
    below = scores[count]
    return float(max((scores[max(count - 1, 0)] + below) / 2, np.nextafter(below, np.inf)))
