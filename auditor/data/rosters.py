"""Tells whether two tables that use the same ids mean the same people by them.

Many tables number their people from 1. Taking one person for two is the worse mistake, since a fix
would be tested on someone who fitted it. So an id means one person unless the tables contradict it.
"""

import re
from collections.abc import Sequence
from typing import Self

import pandas as pd
from pydantic import Field

from auditor.data.confounds import cramers_v
from auditor.data.image_sets import ImageSet
from auditor.data.protected import WORD_BREAK, protected_columns
from auditor.record import MIN_CLEAR
from auditor.record.base import Entry
from auditor.text import name_key

# Traits that stay the same from one photo of a person to the next, unlike age or wearing glasses.
LASTING = {"sex": re.compile(r"\b(sex|gender)\b"), "race": re.compile(r"\b(race|ethnic\w*)\b")}
RELATED = 0.01  # the p-value under which two tables are taken to describe the same people


class Roster(Entry):
    """The ids of some people in one table."""

    ids: list[str]
    traits: dict[str, dict[str, int]] = Field(default_factory=dict)
    """For each lasting trait, a number for each id. People who are alike have the same number."""

    @classmethod
    def of(cls, image_set: ImageSet, rows: pd.DataFrame) -> Self:
        """Return the roster of these screened rows of a set."""
        traits: dict[str, dict[str, int]] = {}
        # A row with a borrowed face or name has the traits of another person.
        described = image_set.subject and "matched_set" not in rows
        for column in protected_columns(image_set.table) if described else []:
            words = name_key(WORD_BREAK.sub(" ", column))
            for trait in (name for name, pattern in LASTING.items() if pattern.search(words)):
                values = image_set.table.labels(column).reindex(rows.line).set_axis(rows.subject)
                people = values[values != ""].dropna().groupby(level=0)
                steady = people.first()[people.nunique() == 1]
                numbers = pd.factorize(steady)[0].tolist()
                traits.setdefault(trait, dict(zip(steady.index, numbers, strict=True)))
        return cls(ids=sorted(set(rows.subject)), traits=traits)

    def contradicts(self, other: Self) -> bool:
        """Return whether the ids that both use evidently stand for different people."""
        tests = [
            _p_unrelated(values, other.traits[trait])
            for trait, values in self.traits.items()
            if trait in other.traits
        ]
        known = [p for p in tests if p is not None]
        return bool(known) and min(known) > RELATED


def rows_with_distinct_ids(image_sets: Sequence[ImageSet]) -> pd.DataFrame:
    """Return the rows in use of all the sets, in which different people have different ids."""
    numberings: list[list[Roster]] = []
    parts = []
    for each in image_sets:
        rows = each.used
        roster = Roster.of(each, rows)
        agreeing = (
            i for i, others in enumerate(numberings) if not any(map(roster.contradicts, others))
        )
        if (i := next(agreeing, len(numberings))) == len(numberings):
            numberings.append([])
        numberings[i].append(roster)
        parts.append(rows.assign(subject=f"(numbering {i}) " + rows.subject) if i else rows)
    return pd.concat(parts, ignore_index=True)


def _p_unrelated(first: dict[str, int], second: dict[str, int]) -> float | None:
    """Return the chi-squared p-value of the shared ids' values, however each table codes them.

    It is None if too few of those people differ from the rest to show a relation.
    """
    shared = sorted(first.keys() & second.keys())
    values = [pd.Series([each[i] for i in shared]) for each in (first, second)]
    if not shared or any(len(shared) - each.value_counts().max() < MIN_CLEAR for each in values):
        return None
    return cramers_v(pd.crosstab(*values).to_numpy())[1]
