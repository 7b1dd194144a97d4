"""Whether two estimates differ by more than chance."""

from dataclasses import dataclass
from math import inf

from scipy import special

from auditor.monitoring.measures import StandardErrors
from auditor.record.base import Interval
from auditor.record.replicates import REPLICATES
from auditor.stats import mover
from auditor.stats.corrections import bonferroni
from auditor.stats.counts import g_test_p
from auditor.stats.proportions import agresti_caffo_interval
from auditor.stats.replicates import shared_correlation

# The relative error of a float32 pass: another device or batch size can differ by this much.
ROUNDING = 1e-4


@dataclass(frozen=True)
class Difference:
    """A new estimate minus an old one, with its interval and its two-sided p-value."""

    value: float
    ci: Interval
    p: float
    paired: bool = False
    """Whether the test allowed for sampling error that the two estimates share."""


def compare_estimates(
    old: float,
    old_noise: StandardErrors,
    new: float,
    new_noise: StandardErrors,
    alpha: float,
    *,
    pair_from: float = inf,
) -> Difference:
    """Compare two estimates by the MOVER interval, and by the t-test that matches it.

    A change of at least `pair_from` is tested as paired, if both estimates have replicates. A
    smaller one is tested as independent, because on the same people even a trivial change between
    two nearly identical models is significant.
    """
    value = new - old
    paired = abs(value) >= pair_from and bool(old_noise.replicates and new_noise.replicates)
    correlation = shared_correlation(old_noise.replicates, new_noise.replicates) if paired else 0
    least_se = max(ROUNDING * max(abs(old), abs(new)), 1e-300)
    se_down = max(
        float(mover.difference_margin(new_noise.down, old_noise.up, correlation)), least_se
    )
    se_up = max(float(mover.difference_margin(old_noise.down, new_noise.up, correlation)), least_se)
    # The best-off group is picked from the data, so its rivals share the error rate.
    df, rivals = min(old_noise.df, new_noise.df), max(old_noise.rivals, new_noise.rivals)
    if paired:  # the correlation is itself an estimate, from a few replicates
        df = min(df, REPLICATES)
    quantile = special.stdtrit(df, 1 - alpha / 2 / rivals)
    p = 2 * special.stdtr(df, -abs(value) / (se_down if value > 0 else se_up))
    ci = value - quantile * se_down, value + quantile * se_up
    return Difference(value, ci, bonferroni(p, rivals), paired)


def compare_shares(
    old: float, old_people: float, new: float, new_people: float, alpha: float
) -> Difference:
    """Compare two shares of people by Agresti and Caffo's interval, and by a G-test."""
    ci = agresti_caffo_interval(old, old_people, new, new_people, alpha / 2)
    return Difference(new - old, ci, g_test_p(old, old_people, new, new_people))
