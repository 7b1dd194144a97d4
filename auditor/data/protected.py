"""The columns of a table that hold protected attributes, whether or not the config names them."""

import re

import pandas as pd

from auditor.data.numbers import as_range
from auditor.data.tables import Table
from auditor.text import name_key

PROTECTED = re.compile(r"\b(gender|sex|race|ethnic\w*|skin|fitzpatrick|age|religion|disability)\b")
WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|\d")  # as in PatientAge, or race1
MOST_NUMBERS = 12  # different ones, in a column that is not put into bands


def protected_columns(table: Table) -> list[str]:
    names = [*map(name_key, table.cells)]
    return [
        column
        for column, name in zip(table.cells, names, strict=True)
        if PROTECTED.search(name_key(WORD_BREAK.sub(" ", column))) and names.count(name) == 1
    ]


def banded(labels: pd.Series) -> pd.Series:
    """Numbers such as ages, as quartiles. Too few people share any one of them to be compared.

    Any other label, such as "90+", stays as it is.
    """
    ranges = {value: as_range(value) for value in set(labels)}
    numbers = labels.map({v: r[0] for v, r in ranges.items() if r and r[0] == r[1]}).dropna()
    if numbers.nunique() <= MOST_NUMBERS:
        return labels
    bands = (numbers.rank() - 0.5) * 4 // len(numbers)  # by mid-ranks, so that ties stay together
    names = numbers.groupby(bands).agg(lambda each: f"{each.min():g} to {each.max():g}")
    return bands.map(names).astype(object).reindex(labels.index).fillna(labels)
