"""Gives a table's columns the values, types and missing values that a model was trained on.

A file has only text. Left to itself, pandas reads the code "01" as a number and the category
"None" as missing, and an encoder that ignores unknown values would then lose the column silently.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

MISSING_MARKS = ("", "?", ".", "-", "na", "n/a", "nan", "null", "none", "<na>", "#n/a")


@dataclass(frozen=True)
class TrainedValues:
    """The categories that a fitted encoder knows for one column."""

    values: tuple[Any, ...]
    missing: tuple[Any, ...] = ()
    """What stands for a missing value, such as NaN, None or "?". Empty if it never met one."""

    def are_known(self, column: pd.Series) -> pd.Series:
        return column.astype(object).isin(self.values) | (column.isna() & bool(self.missing))


def as_trained(column: pd.Series, texts: pd.Series, trained: TrainedValues) -> pd.Series:
    """Return a column in the encoder's own values. `texts` has its cells as the table has them."""
    present = column.notna()
    if present.all() and trained.are_known(column).all() and _same_kind(column, trained.values):
        return column
    exact = {str(value): value for value in trained.values}
    alike = {_key(value): value for value in trained.values}
    missing = trained.missing[0] if trained.missing else np.nan
    codes, distinct = pd.factorize(texts)
    values = np.empty(len(distinct), object)
    for i, (text, row) in enumerate(
        zip(distinct, np.unique(codes, return_index=True)[1], strict=True)
    ):
        unknown = missing if text.strip().lower() in MISSING_MARKS else column.iloc[row]
        values[i] = exact.get(text, alike.get(_key(text), unknown))
        if values[i] is unknown and unknown is not missing and _are_texts(trained.values):
            values[i] = text
    result = pd.Series(values[codes], column.index, dtype=object)
    if isinstance(column.dtype, pd.CategoricalDtype) and missing is not None:
        unchanged = (result == column.astype(object)) | (result.isna() & ~present)
        return column if unchanged.all() else result.astype("category")
    return result if _are_texts(trained.values) else result.infer_objects()


def with_missing_numbers(column: pd.Series) -> pd.Series:
    """Return a column as numbers, if marks such as "?" are all that kept it from being read so."""
    if column.dtype.kind in "iufb":
        return column
    is_missing = column.isna() | column.astype(str).str.strip().str.lower().isin(MISSING_MARKS)
    if is_missing.all() or not isinstance(column[~is_missing].iloc[0], str):
        return column
    try:
        return pd.to_numeric(column.astype(object).mask(is_missing))
    except ValueError:
        return column


def _are_texts(values: Collection[Any]) -> bool:
    return any(isinstance(value, str) for value in values)


def _same_kind(column: pd.Series, values: Collection[Any]) -> bool:
    """Tell True and False from 1 and 0, which Python takes as equal."""
    return (column.dtype.kind == "b") == all(isinstance(value, bool) for value in values)


def _key(value: Any) -> str | float:
    """Return what two spellings of a value share, such as " a" and "a", or "1.0" and "1"."""
    text = str(value).strip()
    if text.lower() in ("true", "false"):
        return float(text.lower() == "true")
    try:
        number = float(text)
    except ValueError:
        return text
    return number if abs(number) < 2**53 else text
