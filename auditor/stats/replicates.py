"""Wild-bootstrap replicates, which show how much sampling error two estimates have in common.

An estimate's error is a sum of one *contribution* from each person. A replicate is that sum with
each contribution multiplied by a sign, +1 or -1, that comes from a hash of the person. Two audits
give a shared person the same signs, so their replicates correlate as their errors do, whatever the
overlap. Replicates are in standard errors: over the choice of signs, their variance is 1.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from auditor.record.base import Measure
from auditor.record.replicates import REPLICATES, STEP, encode
from auditor.stats.contrasts import Floats, Ints

MIN_PEOPLE = 100  # in a group, for it to have replicates
# The largest share of the variance that one person may carry, in any combination of replicates.
MAX_LEVERAGE = 1 / 25
ROUNDING_VARIANCE = STEP**2 / 12
# Rounded replicates cannot tell a higher correlation from this one.
MAX_CORRELATION = 0.95
# The overlap that two samples of different people seem to have, once in twenty times.
MIN_OVERLAP = 1 - special.chdtri(REPLICATES, 0.95) / REPLICATES


class Contributions(NamedTuple):
    """What each person adds to the error of one estimate, up to a common factor."""

    finding: str
    measure: Measure
    people: Ints
    """The person behind each value. A person may have several values."""
    values: Floats


def person_signs(keys: Sequence[str]) -> Floats:
    """Return each person's signs, as (people, replicates). They depend on the key alone."""
    digests = b"".join(hashlib.sha256(key.encode()).digest() for key in keys)
    bits = np.unpackbits(np.frombuffer(digests, np.uint8).reshape(-1, 32), 1, REPLICATES)
    return 2.0 * bits - 1


class ReplicateGuard:
    """Gives out the replicates of related estimates, for as long as no person stands out in them.

    This guards against a reader who has learnt the signs, and subtracts one estimate's replicates
    from another's. A person's leverage is the largest share of the variance that they carry in any
    such combination. It is high in a small group, for a rare decision or an outlier, and for the
    few people by whom two groups differ.
    """

    def __init__(self, signs: Floats) -> None:
        self._signs, self._leverage = signs, np.zeros(len(signs))
        # The contributions given out so far, orthogonalised as in a Cholesky factorisation.
        self._basis: list[Floats] = []

    def publish(self, contributions: Contributions) -> str | None:
        """Return an estimate's encoded replicates, or None if they would expose someone."""
        by_person = np.bincount(contributions.people, contributions.values, len(self._signs))
        norm = np.linalg.norm(by_person)
        if not norm > 1e-9:  # everyone has the same result, but for rounding
            return None
        unit = by_person / norm
        overlaps = [row @ unit for row in self._basis]
        rest = unit - sum(o * row for o, row in zip(overlaps, self._basis, strict=True))
        rest /= np.sqrt(1 + ROUNDING_VARIANCE - np.square(overlaps).sum())
        leverage = self._leverage + rest**2
        if leverage.max() > MAX_LEVERAGE:
            return None
        self._basis.append(rest)
        self._leverage = leverage
        return encode((unit @ self._signs).tolist())


def sample_replicates(signs: Floats) -> str:
    """Return the encoded replicates to which each of these people contributes the same."""
    return encode((signs.sum(0) / np.sqrt(len(signs))).tolist())


def shared_correlation(first: Sequence[float], second: Sequence[float]) -> float:
    """Estimate the correlation of two estimates' errors from their replicates.

    The mean squared difference of the replicates estimates 2 (1 - correlation), with one degree of
    freedom for each replicate. Rounding adds to it, which errs on the side of independence. The
    estimate has no floor, since a t-test that ignored the low ones would reject too often.
    """
    return min(1 - float(np.mean(np.subtract(first, second) ** 2)) / 2, MAX_CORRELATION)


def samples_overlap(first: Sequence[float], second: Sequence[float]) -> bool:
    """Return whether two samples' own replicates show that they have most people in common."""
    return bool(first and second) and shared_correlation(first, second) >= MIN_OVERLAP


def replicates_of_difference(
    first: Sequence[float], first_se: float, second: Sequence[float], second_se: float
) -> tuple[float, ...]:
    """Return the replicates of one estimate minus an independent one, if both have any."""
    se = np.hypot(first_se, second_se)
    if not first or not second or not se:
        return ()
    return tuple((np.multiply(first, first_se) - np.multiply(second, second_se)) / se)
