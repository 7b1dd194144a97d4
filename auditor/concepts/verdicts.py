"""From one contrast's evidence to flagged, clear or inconclusive, for each of its tests."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, floor, log10

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special

from auditor.config import Correction
from auditor.record import MIN_CLEAR, Verdict
from auditor.stats.contrasts import Floats
from auditor.stats.gaps import Gaps, stretched

SEPARATION_ALPHA = 0.01
LUCK = special.ndtri(0.8)  # standard errors to spare, for four times in five
MOST_GROWTH = 100  # past this many times the images, "more images" is no advice
GROWTHS = np.geomspace(1, MOST_GROWTH, 200)


@dataclass(frozen=True)
class Hurdle:
    """What the strongest test of a pack must pass to be significant."""

    tail: float
    """On each side."""
    t: float = 0
    """Where the shuffles set one."""


@dataclass(frozen=True)
class Evidence:
    gaps: Gaps
    p_adjusted: Floats
    hurdle: Hurdle
    subjects: int
    """On the smaller side."""
    images: int
    separable: bool
    """The CAV beats chance at some layer."""
    has_gradient: NDArray[np.bool_]
    others: dict[str, Gaps | None]
    """The gaps to each other single group; None where too few people allow them."""


@dataclass(frozen=True)
class Rules:
    alpha: float
    tolerance: float
    tests: int

    @property
    def equivalence_tail(self) -> float:
        # Never looser than the 95% interval that the report prints beside the verdict.
        return min(self.alpha, 0.025)

    @property
    def corrected_tail(self) -> float:
        return self.alpha / self.tests / 2


@dataclass(frozen=True)
class Plan:
    classes: list[str]
    layers: list[str]
    """The output is the last."""
    rules: Rules
    correction: Correction
    permutations: int
    seed: int
    device: torch.device


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str | None = None
    more_images: int | None = None


def flaggable(gaps: Gaps, rules: Rules) -> NDArray[np.bool_]:
    """Whether a significant effect would be flagged."""
    size, (low, high) = np.abs(gaps.effect), gaps.interval(rules.alpha / 2)
    # The permutations hold the target images fixed, so their noise needs a test of its own.
    steady = (size >= _target_margin(gaps, rules)) & (low * high >= 0)
    return (size >= rules.tolerance) & (steady | np.isinf(gaps.target.df))


def _target_margin(gaps: Gaps, rules: Rules) -> Floats:
    margin = special.stdtrit(gaps.target.df, 1 - rules.corrected_tail) * gaps.target.se
    # However closely a few images agree, they could all have the same sign by chance.
    return np.where(0.5 ** (gaps.target.df + 1) <= rules.corrected_tail, margin, np.inf)


def detectable(gaps: Gaps, hurdle: Hurdle, rules: Rules) -> Floats:
    """The true effect that would be flagged four times in five, in either direction."""
    q = stretched(special.stdtrit(gaps.pack.df, 1 - hurdle.tail), np.abs(gaps.pack_skew))
    needed = np.maximum(np.maximum(q, hurdle.t) * gaps.pack.se, _target_margin(gaps, rules))
    return np.maximum(needed, rules.tolerance) + LUCK * gaps.se


def decide(evidence: Evidence, rules: Rules) -> Iterator[Decision]:
    gaps, size = evidence.gaps, np.abs(evidence.gaps.effect)
    steady = flaggable(gaps, rules)
    # Row 0 is the contrast itself, and the others are its gaps to single groups.
    pairs = {name: other for name, other in evidence.others.items() if other}
    compared, names = [gaps, *pairs.values()], ["", *pairs]
    sizes = np.abs([each.effect for each in compared])
    ends = np.abs([each.interval(rules.equivalence_tail) for each in compared])
    inside = ends.max(1) < rules.tolerance
    for i in range(len(size)):
        if not evidence.has_gradient[i]:
            yield _unsettled("The gradient at this layer is zero on every target image.")
        elif size[i] >= rules.tolerance:
            yield _large(evidence, rules, i, steady[i])
        elif not evidence.separable:
            yield _unsettled(
                "No layer tells these groups apart better than chance, so the pack cannot clear "
                "the model. Check its labels, or add images."
            )
        elif sizes[:, i].max() >= rules.tolerance:
            yield _unsettled(
                f"Its gap to {names[sizes[:, i].argmax()]} alone looks past the tolerance. To test "
                "that gap, make that group the pack's reference."
            )
        elif not inside[:, i].all():
            doubtful = {names[row]: compared[row] for row in np.flatnonzero(~inside[:, i])}
            yield _too_wide(doubtful, evidence, rules, i)
        elif evidence.subjects < MIN_CLEAR:
            reason = f"Clearing takes {MIN_CLEAR} people on each side."
            yield _more(reason, MIN_CLEAR / evidence.subjects, evidence.images)
        elif few := [name for name in evidence.others if name not in pairs]:
            yield _unsettled(f"Too few people to compare this group with {few[0]} alone.")
        else:
            yield Decision("clear")


def _large(evidence: Evidence, rules: Rules, i: int, steady: bool) -> Decision:
    if evidence.p_adjusted[i] > rules.alpha:
        gaps = evidence.gaps
        size, se = abs(gaps.effect[i]), gaps.pack.se[i] / np.sqrt(GROWTHS)
        skew = -np.sign(gaps.effect[i]) * gaps.pack_skew[i] / np.sqrt(GROWTHS)
        # The next estimate must be significant, and must itself be past the tolerance.
        needed = stretched(special.ndtri(1 - evidence.hurdle.tail), skew) * se
        growth = _first(size >= np.maximum(needed, rules.tolerance) + LUCK * se)
        return _more("Past the tolerance, but it could be chance.", growth, evidence.images)
    if not steady:
        return _unsettled(
            "Past the tolerance, but the target images are few or disagree. Use more."
        )
    return Decision("flagged")


def _too_wide(doubtful: dict[str, Gaps], evidence: Evidence, rules: Rules, i: int) -> Decision:
    """The advice is for the comparison that needs most, since clearing takes all of them."""
    name = next(iter(doubtful))
    reason = f"Its gap to {name} alone may be" if name else "The interval reaches"
    reason += " past the tolerance."
    q = special.ndtri(1 - rules.equivalence_tail)
    effect, pack, target, skew = np.array(
        [
            (g.effect[i], g.pack.se[i] ** 2, g.own_target[i], g.pack_skew[i])
            for g in doubtful.values()
        ]
    ).T[:, :, None]
    z = stretched(q, np.sign(effect) * skew / np.sqrt(GROWTHS)) + LUCK
    room = ((rules.tolerance - np.abs(effect)) / z) ** 2  # (comparisons, growths)
    growth = _first((pack / GROWTHS + target <= room).all(0))
    if growth <= MOST_GROWTH or ((pack + target) / MOST_GROWTH > room[:, -1:]).any():
        return _more(reason, growth, evidence.images)
    return _unsettled(f"{reason} It would take more target images to settle it.")


def _first(enough: NDArray[np.bool_]) -> float:
    return GROWTHS[enough.argmax()] if enough.any() else np.inf


def _more(reason: str, growth: float, images: int) -> Decision:
    if growth > MOST_GROWTH:
        return _unsettled(f"{reason} No practical number of images would settle it.")
    count = images * max(growth - 1, 0.1)
    step = 10 ** max(0, floor(log10(count)) - 1)  # two figures, since it is a rough guide
    return _unsettled(reason, ceil(count / step) * step)


def _unsettled(reason: str, more_images: int | None = None) -> Decision:
    return Decision("inconclusive", reason, more_images)
