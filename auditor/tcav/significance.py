"""Permutation p-values, and their correction over an audit's whole family of tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

from auditor.config import MAX_PERMUTATIONS, Correction
from auditor.errors import InputError
from auditor.progress import Advance
from auditor.tcav.contrasts import Contrast, Floats

CHUNK = 1_000_000  # numbers held at a time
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


def permutation_test(
    contrasts: Sequence[Contrast],
    values: Floats,
    permutations: int,
    rng: np.random.Generator,
    advance: Advance = lambda steps: None,
) -> PValues:
    """Two-sided, on the studentised effect, with Westfall and Young's step-down.

    Contrasts on one design share each shuffle. Those against a reference each shuffle only their
    own two groups, independently, which by Šidák's inequality errs on the safe side.
    """
    centred = {
        design: design.centred(values) for design in dict.fromkeys(c.design for c in contrasts)
    }
    statistics = [contrast.statistic(centred[contrast.design]) for contrast in contrasts]
    observed = np.abs(np.concatenate([contrast.estimate(values).t for contrast in contrasts]))
    order = np.argsort(observed, kind="stable")  # weakest first
    bar = observed[order] * (1 - 1e-9) - 1e-12  # a tie counts, whichever way it was rounded
    raw, joint = np.ones(len(order)), np.ones(len(order))  # the observed labelling counts too
    chunk = max(1, CHUNK // max(len(values), len(order)))
    for start in range(0, permutations, chunk):
        count = min(chunk, permutations - start)
        labels = {design: design.shuffled(count, rng) for design in centred}
        parts = [t(labels[c.design]) for t, c in zip(statistics, contrasts, strict=True)]
        null = np.abs(np.concatenate(parts, axis=1))[:, order]
        raw += (null >= bar).sum(0)
        joint += (np.maximum.accumulate(null, axis=1) >= bar).sum(0)
        advance(count)
    joint = np.maximum.accumulate(joint[::-1])[::-1]
    unsorted = np.argsort(order).reshape(len(contrasts), -1)
    return PValues(raw[unsorted] / (permutations + 1), joint[unsorted] / (permutations + 1))


def adjust(packs: Sequence[PValues], correction: Correction) -> list[Floats]:
    if correction == "max-t" or not packs:
        return [np.minimum(pack.step_down * len(packs), 1) for pack in packs]
    from statsmodels.stats.multitest import multipletests

    adjusted = multipletests(np.concatenate([p.raw.ravel() for p in packs]), method=correction)[1]
    parts = np.split(adjusted, np.cumsum([pack.raw.size for pack in packs])[:-1])
    return [part.reshape(pack.raw.shape) for part, pack in zip(parts, packs, strict=True)]
