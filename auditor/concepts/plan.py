"""The settings that every concept test shares, and one pack as the tests see it."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from auditor.data.packs import Pack
from auditor.record import REST, finding_id
from auditor.record.policy import Policy
from auditor.stats.contrasts import Comparisons, Contrast
from auditor.tasks.base import DecisionRule, Task


@dataclass(frozen=True)
class Plan:
    task: Task
    rule: DecisionRule
    policy: Policy
    permutations: int
    """At least. A correction may need more."""
    seed: int
    device: torch.device

    def rng(self, *purpose: str) -> np.random.Generator:
        # Keyed by name, so that adding or moving another pack leaves this one's draws alone.
        return np.random.default_rng([self.seed, *(zlib.crc32(text.encode()) for text in purpose)])


@dataclass(frozen=True)
class Labelled:
    """Some of a pack's images, in an order that neither rows nor groups affect."""

    name: str
    groups: list[str]
    comparisons: Comparisons

    @classmethod
    def of(cls, pack: Pack, rows: pd.DataFrame) -> Self:
        comparisons = Comparisons(
            group=pd.Index(pack.groups).get_indexer(rows.group),
            subject=pd.factorize(rows.subject)[0],
            stratum=pd.factorize(rows.stratum)[0],
            groups=len(pack.groups),
            reference=None if pack.reference is None else pack.groups.index(pack.reference),
        )
        return cls(pack.name, pack.groups, comparisons)

    @property
    def testable(self) -> Sequence[Contrast]:
        return [contrast for contrast in self.comparisons.contrasts if contrast.testable]

    @property
    def versus(self) -> str:
        reference = self.comparisons.reference
        return REST if reference is None else self.groups[reference]

    def names(self, contrast: Contrast, target: str, layer: str) -> dict[str, Any]:
        """The fields of a finding that say what it is about."""
        group = self.groups[contrast.group]
        return {
            "id": finding_id("T", self.name, group, self.versus, target),
            "attribute": self.name,
            "group": group,
            "versus": self.versus,
            "target": target,
            "layer": layer,
            "n_group": contrast.images[0],
            "n_versus": contrast.images[1],
            "subjects_group": contrast.subjects[0],
            "subjects_versus": contrast.subjects[1],
            "n_unmatched": contrast.left_out,
        }


def in_order(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sort_values(["sha256", "variant"])
