"""Sample size planning: how much larger a sample must be to flag or clear a finding."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from math import ceil, comb, floor, log10

import numpy as np
from scipy import special

from auditor.stats.contrasts import Floats

Z_POWER_80, Z_POWER_95 = special.ndtri([0.8, 0.95])
GROWTH_FACTORS = np.geomspace(1.1, 300, 160)  # the multiples of the present sample that are tried


@dataclass(frozen=True)
class GapCriteria:
    """One estimated gap, and what it would take for that gap to flag or clear a finding."""

    gap: float
    se: float
    flag_from: float
    flag_z: float
    """A flag takes a gap of at least `flag_from`, and of this many standard errors."""
    clear_under: float
    clear_z: float
    """A clear takes a gap that is this many standard errors under `clear_under`."""


def growth_to_settle(criteria: Sequence[GapCriteria]) -> float | None:
    """Return the multiple of the sample at which a finding is flagged or clear with 80% chance.

    The true gap is not the measured one, so this is predictive power: the chance is averaged over
    all the gaps that the estimate allows. The result is None if no practical size would do.
    """
    # Each is (criteria, 1), so that it broadcasts against the growth factors.
    columns = np.array([astuple(each) for each in criteria]).T[:, :, None]
    gap, se, flag_from, flag_z, clear_under, clear_z = columns
    gap, se = np.abs(gap), se + 1e-100
    future_se = se / np.sqrt(GROWTH_FACTORS)
    predictive_sd = se * np.sqrt(1 - 1 / GROWTH_FACTORS)

    def chance_within(bound: Floats) -> Floats:
        """Return the chance that the future estimate is no further than `bound` from zero."""
        bound = bound.clip(min=0)
        below_upper = special.ndtr((bound - gap) / predictive_sd)
        return below_upper - special.ndtr((-bound - gap) / predictive_sd)

    flag_at = np.maximum(flag_from, flag_z * future_se)
    # A finding's measures move together, so the one that is nearest to its limit stands for all.
    flagged = 1 - chance_within(flag_at).min(0)
    clear = chance_within(np.minimum(clear_under - clear_z * future_se, flag_at)).min(0)
    enough = flagged + clear >= 0.8
    if (gap <= 2.5 * se).all():
        # There may well be no gap at all, and then the sample must be large enough to clear.
        enough &= ((clear_z + Z_POWER_95) * future_se <= clear_under).all(0)
    return float(GROWTH_FACTORS[enough.argmax()]) if enough.any() else None


def people_to_clear(sd: Floats, limit: Floats, groups: int, clear_z: float) -> int:
    """Return how many people, in groups of equal size, clear a model with no gap 4 times in 5.

    `sd` and `limit` have an entry for each measure of each class. Every group's interval against
    the rest must lie inside the limit, and so must the estimate between every two groups. Those
    events are taken as independent, which errs towards more people.
    """
    people = np.geomspace(20 * groups, 1e7, 600)[:, None]
    limit_in_sds = limit / (sd + 1e-100)

    def chance_inside(variance: float, z: float) -> Floats:
        room = (limit_in_sds * np.sqrt(people / variance) - z).clip(min=0)
        return (2 * special.ndtr(room) - 1).prod(1)

    chance = chance_inside(groups**2 / (groups - 1), clear_z)
    if groups > 2:
        chance = chance**groups * chance_inside(2 * groups, 0) ** comb(groups, 2)
    return round_up(people[min(int(np.searchsorted(chance, 0.8)), len(people) - 1), 0])


def round_up(count: float) -> int:
    """Round a number of examples up to two figures, since it is a rough guide."""
    step = 10 ** max(0, floor(log10(count)) - 1)
    return ceil(count / step) * step
