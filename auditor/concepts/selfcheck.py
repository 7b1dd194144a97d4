"""The audit's own procedure, tried on labels that mean nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
import torch

from auditor.concepts.significance import PermutationFamily, Permuted, Probes, PValues, adjust
from auditor.config import Correction
from auditor.policy.limits import Bools
from auditor.record.tcav import SelfCheck
from auditor.stats.contrasts import Contrast, Floats

SHUFFLES = 1000
STRONGEST = 6  # tests of a shuffle. Weaker ones hardly ever hold its only flag.

# For each test of a contrast: its p-value by Student's t, and whether it is past its limit.
Judge = Callable[[Contrast], tuple[Floats, Bools]]


class Trials:
    """Shuffles of one pack's labels, apart from those that its p-values are counted on."""

    def __init__(
        self, labellings: PermutationFamily, alpha: float, rng: np.random.Generator
    ) -> None:
        self._contrasts = labellings.contrasts
        chunks = list(labellings.shuffles(SHUFFLES, rng))
        self._labels = {d: np.concatenate([chunk[d] for chunk in chunks]) for d in chunks[0]}
        width = min(STRONGEST, labellings.tests)
        tops = zip(*(labellings.t(chunk).topk(width, 1) for chunk in chunks), strict=True)
        t, tests = (torch.cat(parts).flatten().cpu().numpy() for parts in tops)
        # Five times as many as could be significant. The others need no p-value.
        kept = np.argsort(-t, kind="stable")[: ceil(5 * alpha * len(t))]
        self.shuffle, self.probes = kept // width, Probes(tests[kept], t[kept])

    def p_values(self, shuffle: int, null: Permuted) -> PValues:
        raw, joint = np.ones((2, null.raw.size))
        kept = self.shuffle == shuffle
        raw[self.probes.tests[kept]] = null.probed.raw[kept]
        joint[self.probes.tests[kept]] = null.probed.step_down[kept]
        return PValues(raw.reshape(null.raw.shape), joint.reshape(null.raw.shape))

    def contrast(self, shuffle: int, row: int) -> Contrast:
        contrast = self._contrasts[row]
        return contrast.relabelled(self._labels[contrast.design][shuffle])


@dataclass(frozen=True)
class Tried:
    trials: Trials
    judge: Judge
    null: Permuted


def self_check(packs: Sequence[Tried], alpha: float, correction: Correction) -> SelfCheck:
    joint = correction == "max-t"
    hopeful = {
        shuffle
        for pack in packs
        for probed in [pack.null.probed]
        for shuffle in pack.trials.shuffle[(probed.step_down if joint else probed.raw) <= alpha]
    }
    flagged = sum(_flagged(shuffle, packs, alpha, correction) for shuffle in hopeful)
    return SelfCheck(shuffles=SHUFFLES, flagged=flagged)


def _flagged(shuffle: int, packs: Sequence[Tried], alpha: float, correction: Correction) -> bool:
    """Only the contrasts that pass the permutation test need measuring."""
    p = [pack.trials.p_values(shuffle, pack.null) for pack in packs]
    passed = [each <= alpha for each in adjust(p, correction)]
    past = [np.zeros_like(each) for each in passed]
    for i, pack in enumerate(packs):
        students = np.ones_like(p[i].raw)
        for row in np.flatnonzero(passed[i].any(1)).tolist():
            students[row], past[i][row] = pack.judge(pack.trials.contrast(shuffle, row))
        p[i] = p[i].at_least(students, pack.null.independent)
    adjusted = adjust(p, correction)
    return any((a[flags] <= alpha).any() for a, flags in zip(adjusted, past, strict=True))
