"""Permutation p-values, and their correction over an audit's whole family of tests."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from auditor.concepts.products import row_products
from auditor.config import Correction
from auditor.progress import Advance
from auditor.stats.contrasts import Contrast, Design, Floats, Ints
from auditor.stats.corrections import holm, sidak
from auditor.stats.gaps import POOLED_SHARE
from auditor.workers import in_bursts

CPU = torch.device("cpu")
CHUNK = 2_000_000  # labels shuffled at a time
# Near a perfect separation the variance is a small difference of large sums. Capping t keeps its
# float32 error far below TIE, within which a shuffle counts as reaching the observed value.
LARGEST_T, TIE = 25.0, 1e-4
BINS = 1000
RESOLUTION = 10  # the smallest possible p-value is this many times below the strictest threshold


@dataclass(frozen=True)
class PValues:
    """Each is (contrasts, tests), for one pack."""

    raw: Floats
    step_down: Floats

    def at_least(self, other: Floats, independent: float) -> "PValues":
        """Significant only where a second test, with the p-values `other`, is too.

        Those are corrected by Šidák's step-down, for as many tests as the pack's behave like.
        """
        joint = np.maximum(self.step_down, sidak(other, independent))
        return PValues(np.maximum(self.raw, other), joint)


@dataclass(frozen=True)
class Probes:
    """Further values of t to find p-values for, each on one test of the flattened family."""

    tests: Ints
    t: NDArray[np.float32]


@dataclass(frozen=True)
class Permuted(PValues):
    maxima: Floats
    """The largest t of each shuffle, sorted."""
    independent: float
    """The number of independent tests that would give chance as many openings as these do."""
    probed: PValues
    """The probes'. Each is corrected as if it were the strongest of its family."""


NO_PROBES = Probes(np.empty(0, np.intp), np.empty(0, np.float32))


def divisor(correction: Correction, packs: int, tests: int) -> float:
    """What alpha is divided by: for max-t, for each pack; otherwise for the strongest test."""
    if correction == "fdr_by":
        return tests * float((1 / np.arange(1, tests + 1)).sum())
    return packs if correction == "max-t" else tests


def permutations_needed(correction: Correction, alpha: float, packs: int, tests: int) -> int:
    """With fewer, no p-value could be small enough to survive the correction."""
    return ceil(RESOLUTION * divisor(correction, packs, tests) / alpha) - 1


class Statistic:
    """A contrast's studentised effect under many labellings at once, as one matrix product."""

    def __init__(
        self, contrast: Contrast, centred: Floats, device: torch.device, blended: bool = False
    ) -> None:
        """`blended` studentises as `blended_p` does."""
        # The statistic has no scale. At about 1, float32 neither overflows nor rounds to 0.
        z = centred / np.maximum(np.abs(centred).max(0), 1e-300)
        x1, x0, c1, c0 = (a[:, None] for a in (contrast.x1, contrast.x0, contrast.c1, contrast.c0))
        # Three sums give the effect and its variance. `gained` is what a unit adds to each by
        # joining the group's side, and `base` is their value with nobody there.
        gained = [(x1 - x0) * z, (c1 - c0) * z**2, (c1 * x1 - c0 * x0) * z]
        base = [x0 * z, c0 * z**2, c0 * x0 * z]
        self._gained = torch.from_numpy(np.hstack(gained).T.copy()).to(device, torch.float32)
        self._base = torch.from_numpy(np.hstack(base).sum(0)).to(device, torch.float32)
        self._spread = float(np.where(contrast.side[:, None], c1 * x1**2, c0 * x0**2).sum())
        self._group, self._total = contrast.group, float(contrast.total)
        self._share = POOLED_SHARE if blended else 0.0
        pooled = self._share * self._total**2 * contrast.pooled_weights @ z**2
        self._pooled = torch.from_numpy(pooled).to(device, torch.float32)

    def __call__(self, labels: Tensor) -> Tensor:
        """From (labellings, units) to the size of t, (labellings, tests)."""
        side = labels.float().eq_(self._group)  # six times as fast as by way of booleans
        sums = row_products(side, self._gained).add_(self._base)
        total, squares, cross = sums.chunk(3, 1)
        effect = total / self._total
        variance = (effect * self._spread).sub_(cross, alpha=2).mul_(effect).add_(squares)
        variance = variance.mul_(1 - self._share).add_(self._pooled)
        return (total.abs_() * variance.clamp_(min=1e-30).rsqrt_()).clamp_(max=LARGEST_T)


class PermutationFamily:
    """One pack's family of tests, under any labels.

    Contrasts on one design share each shuffle. Those against a reference each shuffle only their
    own two groups, independently, which by Šidák's inequality errs on the safe side.
    """

    def __init__(
        self,
        contrasts: Sequence[Contrast],
        values: Floats,
        device: torch.device = CPU,
        blended: bool = False,
    ) -> None:
        self.contrasts, self.device = contrasts, device
        self.tests = len(contrasts) * values.shape[1]
        self.observed = {c.design: c.design.group[None] for c in contrasts}
        centred = {design: design.centred(values) for design in self.observed}
        self._statistics = [
            (Statistic(c, centred[c.design], device, blended), c.design) for c in contrasts
        ]
        self._chunk = min(max(CHUNK // len(values), 16), 256)

    def t(self, labels: Mapping[Design, np.ndarray]) -> Tensor:
        """(labellings, tests)."""
        moved = {design: torch.from_numpy(each).to(self.device) for design, each in labels.items()}
        return torch.cat([statistic(moved[design]) for statistic, design in self._statistics], 1)

    def shuffles(self, count: int, rng: np.random.Generator) -> Iterator[dict[Design, np.ndarray]]:
        """Made on the host, each chunk from its own stream, so that all machines see the same."""

        def shuffle(job: tuple[int, np.random.Generator]) -> dict[Design, np.ndarray]:
            return {design: design.shuffled(*job) for design in self.observed}

        counts = [min(self._chunk, count - start) for start in range(0, count, self._chunk)]
        return in_bursts(shuffle, list(zip(counts, rng.spawn(len(counts)), strict=True)))


def permutation_test(
    labellings: PermutationFamily,
    permutations: int,
    rng: np.random.Generator,
    probes: Probes = NO_PROBES,
    advance: Advance = lambda steps: None,
) -> Permuted:
    """Two-sided, on the studentised effect, with Westfall and Young's step-down."""
    observed, order = labellings.t(labellings.observed)[0].sort(stable=True)
    probed, probe_t = (torch.from_numpy(a).to(order.device) for a in (probes.tests, probes.t))
    bar, probe_bar = (t * (1 - TIE) - TIE for t in (observed, probe_t))
    # The observed labelling counts too.
    raw, joint, probe_raw = (torch.ones_like(each) for each in (order, order, probed))
    maxima, pooled = [], order.new_zeros(BINS)
    for labels in labellings.shuffles(permutations, rng):
        t = labellings.t(labels)
        null = t.index_select(1, order)  # weakest test first
        running = null.cummax(1).values
        raw += (null >= bar).sum(0, dtype=torch.int16)
        joint += (running >= bar).sum(0, dtype=torch.int16)
        probe_raw += (t.T.contiguous()[probed] >= probe_bar[:, None]).sum(1, dtype=torch.int16)
        maxima.append(running[:, -1].clone())
        pooled += t.histc(BINS, 0, LARGEST_T).long()
        advance(len(null))
    unsorted = order.argsort().view(len(labellings.contrasts), -1).cpu().numpy()
    step_down = np.maximum.accumulate(joint.cpu().numpy()[::-1])[::-1]
    largest, count = torch.cat(maxima).sort().values, permutations + 1
    probe_joint = count - torch.searchsorted(largest, probe_bar)
    return Permuted(
        raw=raw.cpu().numpy()[unsorted] / count,
        step_down=step_down[unsorted] / count,
        maxima=largest.cpu().double().numpy(),
        independent=_independent(largest, pooled, labellings.tests),
        probed=PValues(probe_raw.cpu().numpy() / count, probe_joint.cpu().numpy() / count),
    )


def _independent(maxima: Tensor, pooled: Tensor, tests: int) -> float:
    """Šidák's formula, solved for the number of tests where one shuffle in twenty has a hit."""
    histograms = (maxima.histc(BINS, 0, LARGEST_T).cpu().numpy(), pooled.cpu().numpy())
    family, single = (counts[::-1].cumsum(dtype=float) / counts.sum() for counts in histograms)
    at = np.searchsorted(family, 0.05)
    if family[at] == 1:  # every shuffle gives the same t
        return tests
    return float(np.clip(np.log1p(-family[at]) / np.log1p(-single[at]), 1, tests))


def adjust(packs: Sequence[PValues], correction: Correction) -> list[Floats]:
    if correction == "max-t" or not packs:
        return [np.minimum(pack.step_down * len(packs), 1) for pack in packs]
    raw = np.concatenate([pack.raw.ravel() for pack in packs])
    if correction == "holm":
        adjusted = holm(raw)
    else:
        from statsmodels.stats.multitest import multipletests

        adjusted = multipletests(raw, method=correction)[1]
    parts = np.split(adjusted, np.cumsum([pack.raw.size for pack in packs])[:-1])
    return [part.reshape(pack.raw.shape) for part, pack in zip(parts, packs, strict=True)]
