"""How much larger a sample must be to settle a finding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from auditor.stats.contrasts import Floats

Z_POWER_80, Z_POWER_95 = special.ndtri([0.8, 0.95])
GROWTHS = np.geomspace(1.1, 300, 160)


@dataclass(frozen=True)
class Condition:
    """One gap that can flag a finding, and that must be small to clear it."""

    gap: float
    se: float
    flag_from: float
    flag_z: float
    """A flag takes a gap of at least `flag_from`, and of this many standard errors."""
    clear_under: float
    clear_z: float
    """A clear takes a gap that is this many standard errors under `clear_under`."""


def growth_to_settle(conditions: Sequence[Condition]) -> float | None:
    """The multiple of the present sample at which four findings in five are flagged or clear.

    The true gap is not the measured one, so the chance is taken over all that the interval allows.
    None if no practical size would do.
    """
    gap, se, flag_from, flag_z, clear_under, clear_z = np.array(
        [[*vars(each).values()] for each in conditions]
    ).T[:, :, None]
    gap, se = np.abs(gap), se + 1e-100
    later_se, drift = se / np.sqrt(GROWTHS), se * np.sqrt(1 - 1 / GROWTHS)

    def within(bound: Floats) -> Floats:
        bound = bound.clip(min=0)
        return special.ndtr((bound - gap) / drift) - special.ndtr((-bound - gap) / drift)

    flag_at = np.maximum(flag_from, flag_z * later_se)
    # A finding's measures move together, so the one that is nearest to its limit stands for all.
    flagged = 1 - within(flag_at).min(0)
    clear = within(np.minimum(clear_under - clear_z * later_se, flag_at)).min(0)
    enough = flagged + clear >= 0.8
    if (gap <= 2.5 * se).all():
        # There may well be no gap at all, and then the sample must be large enough to clear.
        enough &= ((clear_z + Z_POWER_95) * later_se <= clear_under).all(0)
    return float(GROWTHS[enough.argmax()]) if enough.any() else None
