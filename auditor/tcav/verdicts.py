"""From one test's evidence to flagged, clear or inconclusive."""

from dataclasses import dataclass
from math import ceil, floor, hypot, inf, log10

import numpy as np
from scipy import special

from auditor.record import MIN_CLEAR, Verdict
from auditor.tcav.contrasts import satterthwaite

SEPARATION_ALPHA = 0.01
POWER = 0.8
MOST_GROWTH = 100  # past this many times the pack, "more images" is no advice


@dataclass(frozen=True)
class Gap:
    """An effect, with its two sources of noise."""

    effect: float
    pack_se: float
    pack_df: float
    target_se: float = 0.0
    """Zero at the output layer, which has no target images."""
    target_df: float = inf

    def margin(self, tail: float) -> float:
        """The half-width of the interval that leaves `tail` on each side."""
        variances = np.array([self.pack_se, self.target_se]) ** 2
        df = satterthwaite(variances, np.array([self.pack_df, self.target_df]))
        return float(special.stdtrit(df, 1 - tail)) * hypot(self.pack_se, self.target_se)


@dataclass(frozen=True)
class Evidence:
    gap: Gap
    p_adjusted: float
    subjects: int
    """On the smaller side."""
    images: int
    separable: bool
    """The CAV beats chance at some layer."""
    has_gradient: bool
    others: dict[str, Gap | None]
    """The gap to each other single group; None where too few people allow one."""


@dataclass(frozen=True)
class Rules:
    alpha: float
    tolerance: float
    tests: int

    @property
    def tail(self) -> float:
        # Never looser than the 95% interval that the report prints beside the verdict.
        return min(self.alpha, 0.025)

    def inside(self, gap: Gap) -> bool:
        """Two one-sided tests of equivalence."""
        return abs(gap.effect) + gap.margin(self.tail) < self.tolerance


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str | None = None
    more_images: int | None = None


def decide(evidence: Evidence, rules: Rules) -> Decision:
    gap = evidence.gap
    if not evidence.has_gradient:
        return _unsettled("The gradient at this layer is zero on every target image.")
    if abs(gap.effect) >= rules.tolerance:
        return _large(evidence, rules)
    if not evidence.separable:
        return _unsettled(
            "No layer tells these groups apart better than chance, so the pack cannot clear the "
            "model. Check its labels, or add images."
        )
    if not rules.inside(gap):
        return _too_wide("The interval reaches past the tolerance.", gap, evidence, rules)
    if evidence.subjects < MIN_CLEAR:
        more = _round_up(evidence.images * (MIN_CLEAR / evidence.subjects - 1))
        return _unsettled(f"Clearing takes {MIN_CLEAR} people on each side.", more)
    if few := [name for name, other in evidence.others.items() if other is None]:
        return _unsettled(f"Too few people to compare this group with {few[0]} alone.")
    gaps = {name: other for name, other in evidence.others.items() if other}
    if outside := [name for name, other in gaps.items() if not rules.inside(other)]:
        name = max(outside, key=lambda name: abs(gaps[name].effect))
        if abs(gaps[name].effect) >= rules.tolerance:
            return _unsettled(
                f"Its gap to {name} alone is {gaps[name].effect:+.2f}, past the tolerance. "
                "Make that group the pack's reference to test it."
            )
        reason = f"Its gap to {name} alone may be past the tolerance."
        return _too_wide(reason, gaps[name], evidence, rules)
    return Decision("clear")


def _large(evidence: Evidence, rules: Rules) -> Decision:
    gap, size = evidence.gap, abs(evidence.gap.effect)
    tail = rules.alpha / rules.tests / 2
    if evidence.p_adjusted > rules.alpha:
        growth = (gap.pack_se * (special.ndtri(1 - tail) + special.ndtri(POWER)) / size) ** 2
        return _more("Past the tolerance, but it could be chance.", growth, evidence.images)
    # The permutations hold the target images fixed, so their noise needs a test of its own.
    if gap.target_se and (
        size < special.stdtrit(gap.target_df, 1 - tail) * gap.target_se
        or size < gap.margin(rules.alpha / 2)
    ):
        return _unsettled(
            "Past the tolerance, but the target images disagree too much. Use more of them."
        )
    return Decision("flagged")


def _too_wide(reason: str, gap: Gap, evidence: Evidence, rules: Rules) -> Decision:
    z = special.ndtri(1 - rules.tail) + special.ndtri(POWER)
    room = ((rules.tolerance - abs(gap.effect)) / z) ** 2
    if (gap.pack_se**2 + gap.target_se**2) / room > MOST_GROWTH or room > gap.target_se**2:
        spare = room - gap.target_se**2
        return _more(reason, gap.pack_se**2 / spare if spare > 0 else inf, evidence.images)
    return _unsettled(f"{reason} It would take more target images to settle it.")


def _more(reason: str, growth: float, images: int) -> Decision:
    if growth > MOST_GROWTH:
        return _unsettled(f"{reason} No practical number of images would settle it.")
    return _unsettled(reason, _round_up(images * max(growth - 1, 0.1)))


def _unsettled(reason: str, more_images: int | None = None) -> Decision:
    return Decision("inconclusive", reason, more_images)


def _round_up(count: float) -> int:
    """To two figures, since it is a rough guide."""
    step = 10 ** max(0, floor(log10(count)) - 1)
    return ceil(count / step) * step
