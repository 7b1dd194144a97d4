"""Find the columns that hold protected attributes, whether or not the config names them."""

import re

import pandas as pd

from auditor.data.numbers import as_number
from auditor.data.tables import Table
from auditor.text import name_key

PROTECTED = re.compile(r"\b(gender|sex|race|ethnic\w*|skin|fitzpatrick|age|religion|disability)\b")
WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|\d")  # as in PatientAge, or race1
MAX_UNBANDED = 12  # different numbers in a column that is left as it is


def protected_columns(table: Table) -> list[str]:
    """Return the columns whose names suggest a protected attribute."""
    return [
        column
        for column in table.unambiguous_columns()
        if PROTECTED.search(name_key(WORD_BREAK.sub(" ", column)))
    ]


def band_by_quartile(labels: pd.Series) -> pd.Series:
    """Replace numbers such as ages with their quartile, since too few people share each value.

    Any other label, such as "90+", stays as it is.
    """
    parsed = {label: value for label in set(labels) if (value := as_number(label)) is not None}
    numbers = labels.map(parsed).dropna()
    if numbers.nunique() <= MAX_UNBANDED:
        return labels
    bands = (numbers.rank() - 0.5) * 4 // len(numbers)  # by mid-ranks, so that ties stay together
    names = numbers.groupby(bands).agg(lambda band: f"{band.min():g} to {band.max():g}")
    return bands.map(names).astype(object).reindex(labels.index).fillna(labels)
