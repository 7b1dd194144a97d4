"""The settings that every concept test shares."""

import zlib
from dataclasses import dataclass

import numpy as np
import torch

from auditor.distributed import SINGLE_PROCESS, ProcessGroup
from auditor.nouns import IMAGE, Noun
from auditor.record.policy import Policy
from auditor.tasks.base import DecisionRule, Task


@dataclass(frozen=True)
class ConceptSettings:
    """What the outputs mean, the policy that judges them, and how the tests are computed."""

    task: Task
    rule: DecisionRule
    policy: Policy
    permutations: int
    """The minimum number of permutations. A correction may need more."""
    seed: int
    device: torch.device
    noun: Noun = IMAGE
    """What reasons and blockers call the examples."""
    process_group: ProcessGroup = SINGLE_PROCESS
    """The ranks among which the permutations are divided."""

    def rng(self, *purpose: str) -> np.random.Generator:
        """Return a random stream that depends only on the seed and on `purpose`.

        Streams are keyed by name, so that adding or moving one pack leaves another's draws alone.
        """
        return np.random.default_rng([self.seed, *(zlib.crc32(text.encode()) for text in purpose)])
