"""A contrast's examples, split by person into one half for fitting and one for testing."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import pandas as pd

from auditor.stats.contrasts import Ints
from auditor.stats.observations import Observations
from auditor.surrogates.inference import Bools


def is_crossed(rows: pd.DataFrame) -> bool:
    """Return whether the rows, of any sets, all took a face or a name from a matched set."""
    return "matched_set" in rows and bool(rows.matched_set.notna().all())


class Split:
    """One half of a contrast. `rows` needs the columns example, side, person and stratum."""

    def __init__(self, rows: pd.DataFrame) -> None:
        self.rows = rows
        self.indices: Ints = np.array(rows.example, np.intp)
        """Each row's position in the sample's examples."""
        self.side: Bools = rows.side.to_numpy(bool)
        """True for the group, and False for the other side."""
        person, stratum = (pd.factorize(rows[column])[0] for column in ("person", "stratum"))
        sets = pd.factorize(rows.matched_set)[0] if is_crossed(rows) else None
        observations = Observations(self.side.astype(np.intp), person, stratum, 2, matched_set=sets)
        self.contrast = observations.contrast(1, [0])

    @property
    def people(self) -> int:
        return self.rows.person.nunique()

    def one_per_person(self, limit: int | None = None) -> pd.DataFrame:
        """Return one row for each person, up to `limit`, with the two sides taking turns."""
        rows = self.rows.drop_duplicates("person")
        return rows.iloc[np.argsort(rows.groupby("side").cumcount(), kind="stable")[:limit]]


class ContrastNames(TypedDict):
    """The fields by which an entry of the record names a contrast."""

    attribute: str
    group: str
    versus: str
    within: tuple[str, str] | None


@dataclass(frozen=True, eq=False)
class SplitContrast:
    """One group against another, or against the rest, with a fitting and a held-out split."""

    attribute: str
    group: str
    versus: str
    fit: Split
    held: Split
    within: tuple[str, str] | None = None

    @property
    def testable(self) -> bool:
        return self.fit.contrast.testable and self.held.contrast.testable

    @property
    def names(self) -> ContrastNames:
        return ContrastNames(
            attribute=self.attribute, group=self.group, versus=self.versus, within=self.within
        )


def all_indices(splits: Iterable[Split]) -> Ints:
    """Return the sorted indices of the examples that are in any of these splits."""
    return np.unique(np.concatenate([split.indices for split in splits]))
