"""Splits the people into those who fit a fix and those who test it. It looks at no output."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from auditor.concepts.targets import people_of
from auditor.data.fitting_people import FittingPeople, matched_sets
from auditor.data.image_sets import ImageSet
from auditor.data.ordering import draw_order

MOST_FITTING = 5000  # people from each set. Any more are of greater use in the test.
SMALL_STRATUM = 10  # people, who stay together so that each keeps those matched with them


def split_people(datasets: Sequence[ImageSet], seed: int) -> tuple[FittingPeople, FittingPeople]:
    """Return about half of the people of each group, stratum and label, and then the others.

    Someone who is in several sets is on the same side in all of them.
    """
    parts = [each.used.assign(dataset=i) for i, each in enumerate(datasets)]
    rows = pd.concat(parts, ignore_index=True)
    rows["person"] = people_of(rows)
    rows["order"] = draw_order(rows.groupby("person").identity.transform("min"), seed, "fix")
    cell = ["dataset", "stratum", "group", "label"]
    people = rows.sort_values([*cell, "order"]).drop_duplicates("person")
    fitting: list[int] = []
    for _, members in people.groupby("dataset"):
        together = members.groupby("stratum").person.transform("size") < SMALL_STRATUM
        unit = members.person.mask(together, members.groupby("stratum").person.transform("min"))
        units, share = unit.unique(), min(0.5, MOST_FITTING / len(members))
        # Taking every second unit in this order keeps each cell in proportion.
        chosen = units[np.diff(np.floor(np.arange(len(units) + 1) * share)) > 0]
        fitting += members.person[unit.isin(chosen)].tolist()
    fits = rows.person.isin(fitting)
    # A fix that is fitted on some names must be tested on others.
    sets = pd.Series(
        sorted({name for each in datasets for name in matched_sets(each)}), dtype=object
    )
    drawn = sets[draw_order(sets, seed, "fix").sort_values().index].tolist()
    return (
        FittingPeople.of(datasets, set(rows.subject[fits]), drawn[::2]),
        FittingPeople.of(datasets, set(rows.subject[~fits]), drawn[1::2]),
    )
