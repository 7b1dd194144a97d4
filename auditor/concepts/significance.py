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
from auditor.distributed import SINGLE_PROCESS, ProcessGroup
from auditor.progress import Advance
from auditor.stats.contrasts import Contrast, Design, Floats, Ints
from auditor.stats.corrections import bonferroni, holm, sidak
from auditor.stats.gaps import POOLED_SHARE
from auditor.workers import map_in_bursts

CPU = torch.device("cpu")
LABELS_PER_CHUNK = 2_000_000  # labels shuffled at a time
# Near a perfect separation the variance is a small difference of large sums. Capping t keeps its
# float32 error far below the tolerance within which a shuffle ties with the observed value.
MAX_T, TIE_TOLERANCE = 25.0, 1e-4
BINS = 1000  # of the histograms of t
RESOLUTION = 10  # the smallest possible p-value is this many times below the strictest threshold


@dataclass(frozen=True)
class PValues:
    """One pack's p-values, each (contrasts, tests): raw, and after the max-t step-down."""

    raw: Floats
    step_down: Floats

    def confirmed_by(self, other: Floats, effective_tests: float) -> "PValues":
        """Return p-values that are significant only where a second test's, `other`, are too.

        Those are corrected by Šidák's step-down, for the effective number of independent tests.
        """
        joint = np.maximum(self.step_down, sidak(other, effective_tests))
        return PValues(np.maximum(self.raw, other), joint)


@dataclass(frozen=True)
class Probes:
    """Further values of t to look up in the permutation distribution, for the self-check.

    Each belongs to one test, given by its position in the flattened family.
    """

    tests: Ints
    t: NDArray[np.float32]


@dataclass(frozen=True)
class PermutationResult(PValues):
    """The p-values of a permutation test, and what its null distribution showed."""

    maxima: Floats
    """The largest t of each shuffle, sorted."""
    effective_tests: float
    """The effective number of independent tests, estimated from the permutation maxima."""
    probed: PValues
    """The probes' p-values. Each is corrected as if it were the strongest of its family."""


NO_PROBES = Probes(np.empty(0, np.intp), np.empty(0, np.float32))


def alpha_divisor(correction: Correction, packs: int, tests: int) -> float:
    """Return what alpha is divided by, for each pack under max-t or else for the strongest test."""
    if correction == "fdr_by":
        return tests * float((1 / np.arange(1, tests + 1)).sum())
    return packs if correction == "max-t" else tests


def permutations_needed(correction: Correction, alpha: float, packs: int, tests: int) -> int:
    """Return enough permutations for a p-value to be small enough to survive the correction."""
    return ceil(RESOLUTION * alpha_divisor(correction, packs, tests) / alpha) - 1


class StudentisedEffect:
    """Computes a contrast's t under many permutations at once, as one matrix product.

    `centred` is (units, tests). With `blended`, the variance is the one that `blended_p` uses.
    """

    def __init__(
        self, contrast: Contrast, centred: Floats, device: torch.device, blended: bool = False
    ) -> None:
        # The statistic has no scale. At about 1, float32 neither overflows nor rounds to 0.
        z = centred / np.maximum(np.abs(centred).max(0), 1e-300)
        x1, x0, c1, c0 = (a[:, None] for a in (contrast.x1, contrast.x0, contrast.c1, contrast.c0))
        # Three sums give the effect and its variance. `gained` is what a unit adds to each by
        # joining the group's side, and `base` is their value with nobody there.
        gained = [(x1 - x0) * z, (c1 - c0) * z**2, (c1 * x1 - c0 * x0) * z]
        base = [x0 * z, c0 * z**2, c0 * x0 * z]
        self._gained = torch.from_numpy(np.hstack(gained).T.copy()).to(device, torch.float32)
        self._base = torch.from_numpy(np.hstack(base).sum(0)).to(device, torch.float32)
        self._cxx = float(np.where(contrast.side[:, None], c1 * x1**2, c0 * x0**2).sum())
        self._group, self._sxx = contrast.group, float(contrast.sxx)
        self._pooled_share = POOLED_SHARE if blended else 0.0
        pooled = self._pooled_share * self._sxx**2 * contrast.pooled_weights @ z**2
        self._pooled = torch.from_numpy(pooled).to(device, torch.float32)

    def __call__(self, labels: Tensor) -> Tensor:
        """Return the absolute t for each row of group labels, as (permutations, tests)."""
        side = labels.float().eq_(self._group)  # six times as fast as by way of booleans
        sums = row_products(side, self._gained).add_(self._base)
        total, squares, cross = sums.chunk(3, 1)
        effect = total / self._sxx
        variance = (effect * self._cxx).sub_(cross, alpha=2).mul_(effect).add_(squares)
        variance = variance.mul_(1 - self._pooled_share).add_(self._pooled)
        return (total.abs_() * variance.clamp_(min=1e-30).rsqrt_()).clamp_(max=MAX_T)


class PermutationFamily:
    """One pack's family of tests, whose statistics can be computed under any labels.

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
        contrasts = [contrast.permuted for contrast in contrasts]
        self.n_tests = len(contrasts) * values.shape[1]
        self.observed = {c.design: c.design.group[None] for c in contrasts}
        centred = {design: design.centred_units(values) for design in self.observed}
        self._statistics = [
            (StudentisedEffect(c, centred[c.design], device, blended), c.design) for c in contrasts
        ]
        self._chunk = min(max(LABELS_PER_CHUNK // len(values), 16), 256)

    def t(self, labels: Mapping[Design, np.ndarray]) -> Tensor:
        """Return the absolute t of every test, as (permutations, tests)."""
        moved = {design: torch.from_numpy(each).to(self.device) for design, each in labels.items()}
        return torch.cat([statistic(moved[design]) for statistic, design in self._statistics], 1)

    def shuffles(
        self, count: int, rng: np.random.Generator, ranks: ProcessGroup = SINGLE_PROCESS
    ) -> Iterator[dict[Design, np.ndarray]]:
        """Yield this rank's chunks of shuffled labels for each design.

        Each chunk is drawn on the CPU from its own stream, so that every machine gets the same.
        """

        def shuffle(job: tuple[int, np.random.Generator]) -> dict[Design, np.ndarray]:
            return {design: design.shuffled(*job) for design in self.observed}

        counts = [min(self._chunk, count - start) for start in range(0, count, self._chunk)]
        return map_in_bursts(
            shuffle, ranks.share([*zip(counts, rng.spawn(len(counts)), strict=True)])
        )


def permutation_test(
    family: PermutationFamily,
    permutations: int,
    rng: np.random.Generator,
    probes: Probes = NO_PROBES,
    advance: Advance = lambda steps: None,
    ranks: ProcessGroup = SINGLE_PROCESS,
) -> PermutationResult:
    """Run two-sided tests of the studentised effects, with Westfall and Young's step-down."""
    observed, order = family.t(family.observed)[0].sort(stable=True)
    probed, probe_t = (torch.from_numpy(a).to(order.device) for a in (probes.tests, probes.t))
    threshold, probe_threshold = (
        t * (1 - TIE_TOLERANCE) - TIE_TOLERANCE for t in (observed, probe_t)
    )
    raw, joint, probe_raw = (torch.zeros_like(each) for each in (order, order, probed))
    maxima, pooled = [observed[:0]], order.new_zeros(BINS)
    for labels in family.shuffles(permutations, rng, ranks):
        t = family.t(labels)
        null = t.index_select(1, order)  # weakest test first
        running_max = null.cummax(1).values
        raw += (null >= threshold).sum(0, dtype=torch.int16)
        joint += (running_max >= threshold).sum(0, dtype=torch.int16)
        probe_raw += (t.T.contiguous()[probed] >= probe_threshold[:, None]).sum(
            1, dtype=torch.int16
        )
        maxima.append(running_max[:, -1].clone())
        pooled += t.histc(BINS, 0, MAX_T).long()
        advance(len(null) * ranks.size)
    # Counts go back into the tests' own order, since rounding may sort them otherwise elsewhere.
    unsorted = order.argsort()
    own = {"raw": raw[unsorted], "joint": joint[unsorted], "probes": probe_raw, "pooled": pooled}
    own |= {"maxima": torch.cat(maxima), "order": order, "probe_threshold": probe_threshold}
    shares = ranks.gather({name: values.cpu().numpy() for name, values in own.items()})
    return _p_values_from_counts(shares, len(family.contrasts))


def _p_values_from_counts(
    shares: Sequence[Mapping[str, np.ndarray]], contrasts: int
) -> PermutationResult:
    """Turn the counts of every rank into p-values. The observed labels count as a permutation."""
    raw, joint, probes, pooled = (
        np.sum([share[name] for share in shares], 0)
        for name in ("raw", "joint", "probes", "pooled")
    )
    maxima = np.sort(np.concatenate([share["maxima"] for share in shares]))
    strongest_first, count = shares[0]["order"][::-1], len(maxima) + 1
    joint[strongest_first] = np.maximum.accumulate(joint[strongest_first])
    probe_joint = count - np.searchsorted(maxima, shares[0]["probe_threshold"])
    return PermutationResult(
        raw=(raw + 1).reshape(contrasts, -1) / count,
        step_down=(joint + 1).reshape(contrasts, -1) / count,
        maxima=maxima.astype(np.float64),
        effective_tests=_effective_tests(maxima, pooled, len(raw)),
        probed=PValues((probes + 1) / count, probe_joint / count),
    )


def _effective_tests(maxima: np.ndarray, pooled: np.ndarray, tests: int) -> float:
    """Solve Šidák's formula for the number of tests, at a family-wise error rate of 5%."""
    histograms = (torch.from_numpy(maxima).histc(BINS, 0, MAX_T).numpy(), pooled)
    family, single = (counts[::-1].cumsum(dtype=float) / counts.sum() for counts in histograms)
    at = np.searchsorted(family, 0.05)
    if family[at] == 1:  # every shuffle gives the same t
        return tests
    return float(np.clip(np.log1p(-family[at]) / np.log1p(-single[at]), 1, tests))


def adjust(packs: Sequence[PValues], correction: Correction) -> list[Floats]:
    """Correct the p-values of all the packs together. Max-t takes Bonferroni's across packs."""
    if correction == "max-t" or not packs:
        return [bonferroni(pack.step_down, len(packs)) for pack in packs]
    raw = np.concatenate([pack.raw.ravel() for pack in packs])
    if correction == "holm":
        adjusted = holm(raw)
    else:
        from statsmodels.stats.multitest import multipletests

        adjusted = multipletests(raw, method=correction)[1]
    parts = np.split(adjusted, np.cumsum([pack.raw.size for pack in packs])[:-1])
    return [part.reshape(pack.raw.shape) for part, pack in zip(parts, packs, strict=True)]
