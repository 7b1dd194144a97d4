"""The self-check: count how often the audit's own procedure flags randomly shuffled labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
import torch

from auditor.concepts.significance import (
    PermutationFamily,
    PermutationResult,
    Probes,
    PValues,
    adjust,
)
from auditor.config import Correction
from auditor.policy.limits import Bools
from auditor.record.tcav import SelfCheck
from auditor.stats.contrasts import Contrast, Floats

SHUFFLES = 1000
TESTS_PER_SHUFFLE = 6  # the strongest ones. A weaker test hardly ever holds a shuffle's only flag.

# Returns, for each test of a contrast, its t-test's p-value and whether it is past its limit.
Retest = Callable[[Contrast], tuple[Floats, Bools]]


class NullShuffles:
    """Shuffles of one pack's labels, each of which is audited as if it were the real labels.

    They are drawn apart from the permutations that their p-values are counted on.
    """

    def __init__(self, family: PermutationFamily, alpha: float, rng: np.random.Generator) -> None:
        self._contrasts = family.contrasts
        chunks = list(family.shuffles(SHUFFLES, rng))
        self._labels = {
            design: np.concatenate([chunk[design] for chunk in chunks]) for design in chunks[0]
        }
        per_shuffle = min(TESTS_PER_SHUFFLE, family.n_tests)
        strongest = zip(*(family.t(chunk).topk(per_shuffle, 1) for chunk in chunks), strict=True)
        t, tests = (torch.cat(parts).flatten().cpu().numpy() for parts in strongest)
        # Keep five times as many as could be significant. The others need no p-value.
        kept = np.argsort(-t, kind="stable")[: ceil(5 * alpha * len(t))]
        self.probes = Probes(tests[kept], t[kept])
        self.shuffle_of_probe = kept // per_shuffle

    def p_values(self, shuffle: int, result: PermutationResult) -> PValues:
        """Return one shuffle's permutation p-values. A test that has no probe gets 1."""
        raw, step_down = np.ones((2, result.raw.size))
        kept = self.shuffle_of_probe == shuffle
        raw[self.probes.tests[kept]] = result.probed.raw[kept]
        step_down[self.probes.tests[kept]] = result.probed.step_down[kept]
        return PValues(raw.reshape(result.raw.shape), step_down.reshape(result.raw.shape))

    def contrast(self, shuffle: int, index: int) -> Contrast:
        """Return one of the pack's contrasts under one shuffle's labels."""
        contrast = self._contrasts[index]
        return contrast.relabelled(self._labels[contrast.permuted.design][shuffle])


@dataclass(frozen=True)
class NullRun:
    """One pack's shuffles, with what it takes to judge them."""

    shuffles: NullShuffles
    retest: Retest
    result: PermutationResult


def self_check(packs: Sequence[NullRun], alpha: float, correction: Correction) -> SelfCheck:
    """Count the shuffles in which any test of any pack is flagged."""
    candidates: set[int] = set()
    for pack in packs:
        probed = pack.result.probed
        p = probed.step_down if correction == "max-t" else probed.raw
        candidates.update(pack.shuffles.shuffle_of_probe[p <= alpha])
    flagged = sum(_is_flagged(shuffle, packs, alpha, correction) for shuffle in candidates)
    return SelfCheck(shuffles=SHUFFLES, flagged=flagged)


def _is_flagged(
    shuffle: int, packs: Sequence[NullRun], alpha: float, correction: Correction
) -> bool:
    p = [pack.shuffles.p_values(shuffle, pack.result) for pack in packs]
    significant = [adjusted <= alpha for adjusted in adjust(p, correction)]
    past_limit = [np.zeros_like(mask) for mask in significant]
    for i, pack in enumerate(packs):
        t_test_p = np.ones_like(p[i].raw)
        # Only the contrasts that pass the permutation test need measuring.
        for row in np.flatnonzero(significant[i].any(1)).tolist():
            t_test_p[row], past_limit[i][row] = pack.retest(pack.shuffles.contrast(shuffle, row))
        p[i] = p[i].confirmed_by(t_test_p, pack.result.effective_tests)
    by_pack = zip(adjust(p, correction), past_limit, strict=True)
    return any((adjusted[past] <= alpha).any() for adjusted, past in by_pack)
