"""Correct the p-values of one family of tests, which spans all the packs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from auditor.concepts import significance
from auditor.concepts.selfcheck import NullRun, NullShuffles, Retest, self_check
from auditor.concepts.settings import ConceptSettings
from auditor.config import MAX_PERMUTATIONS, Correction
from auditor.models.devices import is_out_of_memory
from auditor.progress import Advance, Progress
from auditor.record.tcav import SelfCheck
from auditor.stats.contrasts import Contrast, Floats

MAX_PERMUTED_VALUES = 10_000_000  # examples times tests, in a pack that is permuted
MAX_WORK = 2e11  # those times the permutations, where the correction asks for more than were set


@dataclass(frozen=True)
class PackTests:
    """One pack's part of a family of tests."""

    pack: str
    contrasts: Sequence[Contrast]
    p: Floats
    """The t-tests' p-values, as (contrasts, tests)."""
    values: Floats | None
    """(examples, tests). None if there are too many to permute."""
    blended: bool = False
    """Whether the statistic is studentised as in `blended_p`."""
    retest: Retest | None = None
    """How the self-check tests a shuffled contrast. Without it there is no self-check."""


@dataclass(frozen=True)
class CriticalValue:
    """What the strongest test of a pack must pass to be significant."""

    tail: float
    """The t-test's probability on each side."""
    t: float = 0
    """The critical value of the permutation maxima, where max-t sets one."""

    @property
    def z(self) -> float:
        """The stricter of the two, in standard errors."""
        return max(float(-special.ndtri(self.tail)), self.t)


@dataclass(frozen=True)
class CorrectedFamily:
    """A family's p-values before and after correction. Each list has an entry for each pack."""

    p: list[Floats]
    adjusted: list[Floats]
    critical: list[CriticalValue]
    permutations: int = 0
    self_check: SelfCheck | None = None


def correct_family(
    packs: Sequence[PackTests],
    settings: ConceptSettings,
    progress: Progress,
    alpha_share: float = 1,
) -> CorrectedFamily:
    """Run the permutation tests where they are affordable, and correct for multiple testing.

    `alpha_share` is the part of alpha that these tests get.
    """
    if not packs:
        return CorrectedFamily([], [], [])
    alpha, correction = settings.policy.alpha * alpha_share, settings.policy.correction
    n_tests = sum(pack.p.size for pack in packs)
    needed = significance.permutations_needed(correction, alpha, len(packs), n_tests)
    permutations = max(settings.permutations, needed)
    if not _can_permute(packs, permutations, settings.permutations):
        raw = [pack.p for pack in packs]
        adjusted = correct_without_permutations(raw, correction, alpha_share)
        return CorrectedFamily(raw, adjusted, [CriticalValue(alpha / n_tests / 2)] * len(packs))

    advance = progress.stage("Permuting labels", len(packs) * permutations)
    level = alpha / significance.alpha_divisor(correction, len(packs), n_tests)
    null_runs, p, critical = [], [], []
    for pack in packs:
        try:
            result, null_run = _permute(pack, permutations, alpha, settings, advance)
        except RuntimeError as error:
            if settings.device == significance.CPU or not is_out_of_memory(error):
                raise
            # The model's pass is done, and the CPU can finish with the same shuffles.
            on_cpu = replace(settings, device=significance.CPU)
            result, null_run = _permute(pack, permutations, alpha, on_cpu, advance)
        if null_run:
            null_runs.append(null_run)
        # A permutation test assumes equal distributions, so it rejects too often when a small group
        # has a larger variance or skewness. The t-test must therefore agree.
        p.append(result.confirmed_by(pack.p, result.effective_tests))
        if correction == "max-t":
            largest_t = float(np.quantile(result.maxima, 1 - level))
            critical.append(CriticalValue(level / result.effective_tests / 2, largest_t))
        else:
            critical.append(CriticalValue(level / 2))
    adjusted = _adjust(p, correction, alpha_share)
    check = self_check(null_runs, alpha, correction) if null_runs else None
    return CorrectedFamily([each.raw for each in p], adjusted, critical, permutations, check)


def correct_without_permutations(
    p: Sequence[Floats], correction: Correction, alpha_share: float
) -> list[Floats]:
    """Correct the t-tests' own p-values. Holm's method takes the place of max-t."""
    method: Correction = "holm" if correction == "max-t" else correction
    return _adjust([significance.PValues(raw, raw) for raw in p], method, alpha_share)


def _can_permute(packs: Sequence[PackTests], permutations: int, requested: int) -> bool:
    if any(pack.values is None for pack in packs):
        return False
    size = sum(pack.p.size * pack.contrasts[0].design.n_examples for pack in packs)
    affordable = permutations <= MAX_PERMUTATIONS and permutations * size <= MAX_WORK
    return permutations <= requested or affordable


def _permute(
    pack: PackTests, permutations: int, alpha: float, settings: ConceptSettings, advance: Advance
) -> tuple[significance.PermutationResult, NullRun | None]:
    """Run one pack's permutation test, which also gives the p-values that the self-check needs."""
    assert pack.values is not None
    family = significance.PermutationFamily(
        pack.contrasts, pack.values, settings.device, pack.blended
    )
    rng, ranks = settings.rng(pack.pack), settings.process_group
    test = partial(
        significance.permutation_test, family, permutations, rng, advance=advance, ranks=ranks
    )
    if pack.retest is None:
        return test(), None
    shuffles = NullShuffles(family, alpha, settings.rng(pack.pack, "self-check"))
    result = test(shuffles.probes)
    return result, NullRun(shuffles, pack.retest, result)


def _adjust(
    p: Sequence[significance.PValues], correction: Correction, alpha_share: float
) -> list[Floats]:
    """Return adjusted p-values, scaled so that they can be compared with the whole of alpha."""
    return [np.minimum(each / alpha_share, 1) for each in significance.adjust(p, correction)]
