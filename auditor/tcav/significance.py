"""Permutation p-values, and their correction over an audit's whole family of tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
import torch
from torch import Tensor

from auditor.config import MAX_PERMUTATIONS, Correction
from auditor.errors import InputError
from auditor.progress import Advance
from auditor.tcav.contrasts import Contrast, Design, Floats
from auditor.tcav.products import row_products
from auditor.workers import ahead, cores

CPU = torch.device("cpu")
CHUNK = 2_000_000  # labels shuffled at a time
# Near a perfect separation the variance is a small difference of large sums. Capping t keeps its
# float32 error far below TIE, within which a shuffle counts as reaching the observed value.
LARGEST_T, TIE = 25.0, 1e-4
RESOLUTION = 10  # the smallest possible p-value is this many times below the strictest threshold


@dataclass(frozen=True)
class PValues:
    """Each is (contrasts, tests), for one pack."""

    raw: Floats
    step_down: Floats


def permutations_needed(
    asked: int, correction: Correction, alpha: float, packs: int, tests: int
) -> int:
    """With too few, no p-value could be small enough to survive the correction."""
    divisor = float(packs if correction == "max-t" else tests)
    if correction == "fdr_by":
        divisor *= (1 / np.arange(1, tests + 1)).sum()
    needed = ceil(RESOLUTION * divisor / alpha) - 1
    if needed > MAX_PERMUTATIONS:
        raise InputError(
            f"{correction} over {tests:,} tests at alpha {alpha} needs {needed:,} permutations, "
            f"over the limit of {MAX_PERMUTATIONS:,}. Use max-t, or fewer targets and layers."
        )
    return max(asked, needed)


class Statistic:
    """A contrast's studentised effect under many labellings at once, as one matrix product."""

    def __init__(self, contrast: Contrast, centred: Floats, device: torch.device) -> None:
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

    def __call__(self, labels: Tensor) -> Tensor:
        """From (labellings, units) to the size of t, (labellings, tests)."""
        sums = row_products((labels == self._group).float(), self._gained).add_(self._base)
        total, squares, cross = sums.chunk(3, 1)
        effect = total / self._total
        variance = (effect * self._spread).sub_(cross, alpha=2).mul_(effect).add_(squares)
        return (total.abs_() * variance.clamp_(min=1e-30).rsqrt_()).clamp_(max=LARGEST_T)


def permutation_test(
    contrasts: Sequence[Contrast],
    values: Floats,
    permutations: int,
    rng: np.random.Generator,
    device: torch.device = CPU,
    advance: Advance = lambda steps: None,
) -> PValues:
    """Two-sided, on the studentised effect, with Westfall and Young's step-down.

    Contrasts on one design share each shuffle. Those against a reference each shuffle only their
    own two groups, independently, which by Šidák's inequality errs on the safe side.
    """
    centred = {
        design: design.centred(values) for design in dict.fromkeys(c.design for c in contrasts)
    }
    statistics = [(Statistic(c, centred[c.design], device), c.design) for c in contrasts]

    def t(labels: Mapping[Design, np.ndarray]) -> Tensor:
        moved = {design: torch.from_numpy(each).to(device) for design, each in labels.items()}
        return torch.cat([statistic(moved[design]) for statistic, design in statistics], 1)

    def shuffle(job: tuple[int, np.random.Generator]) -> dict[Design, np.ndarray]:
        return {design: design.shuffled(*job) for design in centred}

    observed, order = t({design: design.group[None] for design in centred})[0].sort(stable=True)
    bar = observed * (1 - TIE) - TIE
    raw, joint = (torch.ones_like(order) for _ in range(2))  # the observed labelling counts too
    # The shuffles are made on the host, each chunk from its own stream, so that every device and
    # number of cores sees the same ones.
    chunk = min(max(CHUNK // len(values), 16), 256)
    counts = [min(chunk, permutations - start) for start in range(0, permutations, chunk)]
    for labels in ahead(shuffle, list(zip(counts, rng.spawn(len(counts)), strict=True)), cores()):
        null = t(labels).index_select(1, order)  # weakest test first
        raw += (null >= bar).sum(0, dtype=torch.int16)
        joint += (null.cummax(1).values >= bar).sum(0, dtype=torch.int16)
        advance(len(null))
    unsorted = order.argsort().view(len(contrasts), -1).cpu().numpy()
    step_down = np.maximum.accumulate(joint.cpu().numpy()[::-1])[::-1]
    return PValues(
        *(each[unsorted] / (permutations + 1) for each in (raw.cpu().numpy(), step_down))
    )


def adjust(packs: Sequence[PValues], correction: Correction) -> list[Floats]:
    if correction == "max-t" or not packs:
        return [np.minimum(pack.step_down * len(packs), 1) for pack in packs]
    from statsmodels.stats.multitest import multipletests

    adjusted = multipletests(np.concatenate([p.raw.ravel() for p in packs]), method=correction)[1]
    parts = np.split(adjusted, np.cumsum([pack.raw.size for pack in packs])[:-1])
    return [part.reshape(pack.raw.shape) for part, pack in zip(parts, packs, strict=True)]
