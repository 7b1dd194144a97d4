"""The settings that every concept test shares."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
import torch

from auditor.distributed import SINGLE_PROCESS, ProcessGroup
from auditor.errors import InputError
from auditor.nouns import IMAGE, Noun
from auditor.policy.limits import Limits
from auditor.record.policy import Policy
from auditor.tasks.base import DecisionRule, Task

NO_RANK_LIMIT = 1000  # points, which no rank gap or interval can reach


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

    def for_decisions(self) -> "ConceptSettings":
        """Return the settings for a model that gives no scores, which only its rates can judge."""
        if Limits.of(self.policy, continuous=False).tolerance_binds:
            raise InputError(
                "The function returns only decisions, which have no log-odds. Remove "
                "policy.tolerance."
            )
        lifted = dict.fromkeys(("max_rank_gap", "max_paired_rank_gap"), NO_RANK_LIMIT)
        return replace(self, policy=self.policy.model_copy(update=lifted))

    def rng(self, *purpose: str) -> np.random.Generator:
        """Return a random stream that depends only on the seed and on `purpose`.

        Streams are keyed by name, so that adding or moving one pack leaves another's draws alone.
        """
        return np.random.default_rng([self.seed, *(zlib.crc32(text.encode()) for text in purpose)])
