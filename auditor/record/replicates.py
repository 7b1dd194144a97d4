"""How a record stores the bootstrap replicates by which two audits are compared as pairs."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import StringConstraints

from auditor.record.base import Measure, finding_id

REPLICATES = 16  # of one estimate
STEP = 0.5  # what they are rounded to, in standard errors
LETTERS = "abcdefghijklm"  # one for each step from -3 to 3 standard errors
ZERO = len(LETTERS) // 2

Code = Annotated[str, StringConstraints(pattern=f"^[{LETTERS}]{{{REPLICATES}}}$")]
ReplicatesByFinding = dict[str, dict[Measure, Code]]


def sample_id(pack: str | None) -> str:
    """Return the key of the replicates that stand for a pack's people, or for the evaluation set's.

    They hold no result, and show only whether two audits tested the same people.
    """
    return finding_id("O" if pack is None else "T", pack or "", "", "", "")


def encode(replicates: Iterable[float]) -> str:
    """Round replicates, given in standard errors, and write each as one letter."""
    # The inner rounding keeps the order of a sum from deciding an exact tie.
    steps = (round(round(value / STEP, 6)) for value in replicates)
    return "".join(LETTERS[ZERO + max(-ZERO, min(step, ZERO))] for step in steps)


def decode(code: str) -> tuple[float, ...]:
    return tuple((LETTERS.index(letter) - ZERO) * STEP for letter in code)
