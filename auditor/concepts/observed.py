"""Turn a pack's rows and the model's outputs into the `Observations` that the statistics take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from auditor.data.image_sets import Pack
from auditor.inference.outputs import Outputs
from auditor.record import MIN_TESTED, REST, finding_id
from auditor.stats.contrasts import Contrast, Floats
from auditor.stats.observations import Observations, ValueSource
from auditor.tasks.base import DecisionRule

TOO_FEW = f"Not tested: a group in this comparison has fewer than {MIN_TESTED} people."


@dataclass(frozen=True)
class OutputValues:
    """A model's stored outputs under one decision rule, as a `ValueSource`."""

    outputs: Outputs
    rule: DecisionRule

    def scores(self, classes: Sequence[int]) -> Floats:
        return self.outputs.scores(classes)

    def margins(self, classes: Sequence[int]) -> Floats:
        return self.outputs.margins(classes)

    def decisions(self, classes: Sequence[int]) -> NDArray[np.bool_]:
        return self.outputs.given(classes, self.rule)

    @property
    def logit_spread(self) -> Floats | None:
        return self.outputs.confidence


@dataclass(frozen=True)
class ObservedPack:
    """A pack's observations, with the names that findings give to the pack and its groups."""

    name: str
    groups: list[str]
    observations: Observations

    @classmethod
    def from_rows(cls, pack: Pack, rows: pd.DataFrame, values: ValueSource | None = None) -> Self:
        """Encode some of a pack's rows, which should be in `canonical_order`."""
        observations = Observations(
            group=pd.Index(pack.groups).get_indexer(rows.group),
            person=pd.factorize(rows.subject)[0],
            stratum=pd.factorize(rows.stratum)[0],
            n_groups=len(pack.groups),
            reference=None if pack.reference is None else pack.groups.index(pack.reference),
            source=values,
            matched_set=pd.factorize(rows.matched_set)[0] if pack.crossed else None,
        )
        return cls(pack.name, pack.groups, observations)

    @property
    def testable_contrasts(self) -> list[Contrast]:
        return self.observations.testable_contrasts

    @property
    def untestable_contrasts(self) -> list[Contrast]:
        """The contrasts with too few people on a side.

        Their findings carry no numbers, which would come close to an individual's result.
        """
        return [contrast for contrast in self.observations.contrasts if not contrast.testable]

    @property
    def versus(self) -> str:
        """The name of the side that each group is compared with."""
        baseline = self.observations.baseline
        return REST if baseline is None else self.groups[baseline]

    def finding_fields(self, contrast: Contrast, target: str, layer: str) -> dict[str, Any]:
        """Return the fields of a finding that say what it is about."""
        group = self.groups[contrast.group]
        return {
            "id": finding_id("T", self.name, group, self.versus, target),
            "attribute": self.name,
            "group": group,
            "versus": self.versus,
            "target": target,
            "layer": layer,
            "n_group": contrast.n_examples[0],
            "n_versus": contrast.n_examples[1],
            "subjects_group": contrast.n_people[0],
            "subjects_versus": contrast.n_people[1],
            "n_unmatched": contrast.n_unmatched,
        }


def canonical_order(rows: pd.DataFrame) -> pd.DataFrame:
    """Sort rows by content, so that neither the table's order nor its groups affect any draw."""
    return rows.sort_values(["sha256", "variant"])
