"""Corrected p-values for one family of tests, which spans all the packs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from auditor.concepts import significance
from auditor.concepts.plan import Plan
from auditor.concepts.selfcheck import Judge, Trials, Tried, self_check
from auditor.config import MAX_PERMUTATIONS, Correction
from auditor.progress import Progress
from auditor.record.tcav import SelfCheck
from auditor.stats.contrasts import Contrast, Floats

MOST_CELLS = 10_000_000  # images times tests, in a pack that is permuted
MOST_WORK = 2e11  # those times the permutations, where the correction asks for more than were set


@dataclass(frozen=True)
class Tests:
    """One pack's part of a family."""

    pack: str
    contrasts: Sequence[Contrast]
    p: Floats
    """(contrasts, tests), by Student's t."""
    values: Floats | None
    """(images, tests). None if there are too many to permute."""
    blended: bool = False
    judge: Judge | None = None
    """For the self-check."""


@dataclass(frozen=True)
class CriticalValue:
    """What the strongest test of a pack must pass to be significant."""

    tail: float
    """On each side."""
    t: float = 0
    """Where the shuffles set one."""

    @property
    def z(self) -> float:
        return max(float(-special.ndtri(self.tail)), self.t)


@dataclass(frozen=True)
class Corrected:
    """Each list has an entry for each pack."""

    p: list[Floats]
    adjusted: list[Floats]
    critical: list[CriticalValue]
    permutations: int = 0
    self_check: SelfCheck | None = None


def corrected(
    packs: Sequence[Tests], plan: Plan, progress: Progress, share: float = 1
) -> Corrected:
    """`share` is the part of alpha that these tests get."""
    if not packs:
        return Corrected([], [], [])
    alpha, correction = plan.policy.alpha * share, plan.policy.correction
    tests = sum(pack.p.size for pack in packs)
    needed = significance.permutations_needed(correction, alpha, len(packs), tests)
    count = max(plan.permutations, needed)
    work = count * sum(pack.p.size * pack.contrasts[0].design.size for pack in packs)
    too_slow = count > plan.permutations and (count > MAX_PERMUTATIONS or work > MOST_WORK)
    if too_slow or any(pack.values is None for pack in packs):
        critical = CriticalValue(alpha / tests / 2)
        raw = [pack.p for pack in packs]
        return Corrected(raw, unpermuted(raw, correction, share), [critical] * len(packs))

    advance = progress.stage("Permuting labels", len(packs) * count)
    level = alpha / significance.divisor(correction, len(packs), tests)
    tried, p, criticals = [], [], []
    for pack in packs:
        assert pack.values is not None
        family = significance.PermutationFamily(
            pack.contrasts, pack.values, plan.device, pack.blended
        )
        trials = pack.judge and Trials(family, alpha, plan.rng(pack.pack, "self-check"))
        probes = trials.probes if trials else significance.NO_PROBES
        null = significance.permutation_test(family, count, plan.rng(pack.pack), probes, advance)
        if trials and pack.judge:
            tried.append(Tried(trials, pack.judge, null))
        # Shuffling gives both sides one shape, so it cannot see that one is wider or more skewed.
        p.append(null.at_least(pack.p, null.independent))
        criticals.append(
            CriticalValue(level / null.independent / 2, float(np.quantile(null.maxima, 1 - level)))
            if correction == "max-t"
            else CriticalValue(level / 2)
        )
    adjusted = [np.minimum(each / share, 1) for each in significance.adjust(p, correction)]
    check = self_check(tried, alpha, correction) if tried else None
    return Corrected([each.raw for each in p], adjusted, criticals, count, check)


def unpermuted(p: Sequence[Floats], correction: Correction, share: float) -> list[Floats]:
    """Corrected without permutations, for which Holm's method takes the place of max-t."""
    method: Correction = "holm" if correction == "max-t" else correction
    adjusted = significance.adjust([significance.PValues(each, each) for each in p], method)
    return [np.minimum(each / share, 1) for each in adjusted]
