"""Chooses values of a column that a report may show: round numbers, and what many people share."""

import numpy as np
import pandas as pd

from auditor.data.row_inputs import codes_of
from auditor.record import MIN_CLEAR
from auditor.report.formats import MINUS
from auditor.stats.contrasts import Floats, Ints

LONGEST_VALUE = 60  # characters
FEW_NUMBERS = 6  # different values, up to which a column of numbers is treated as categories


def is_graded(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" and column.nunique() > FEW_NUMBERS


def as_floats(column: pd.Series) -> Floats:
    return column.to_numpy(float, na_value=np.nan)


def round_quantiles(column: pd.Series, count: int) -> Floats:
    """Return up to `count` different quantiles, rounded, and away from the few extreme people."""
    numbers = as_floats(column)
    numbers = numbers[np.isfinite(numbers)]
    if len(numbers) < 2 * MIN_CLEAR:
        return np.zeros(0)
    tail = max(0.02, MIN_CLEAR / len(numbers))
    values = np.quantile(numbers, np.linspace(tail, 1 - tail, count), method="nearest")
    if not (spread := np.ptp(values)):
        return values[:1]
    return np.unique(values.round(1 - int(np.floor(np.log10(spread)))))


def common_values(frame: pd.DataFrame, most: int) -> list[tuple[str, Ints]]:
    """Return the commonest values of some columns together, each with the rows that have it."""
    codes = np.unique([codes_of(frame[c]) for c in frame], axis=1, return_inverse=True)[1].ravel()
    counts = np.bincount(codes)
    common = [
        code for code in np.argsort(-counts, kind="stable")[:most] if counts[code] >= MIN_CLEAR
    ]
    rows = [np.flatnonzero(codes == code) for code in common]
    return [(_name(frame, each[0]), each) for each in rows]


def number_text(value: float) -> str:
    return f"{value + 0:,.10g}".replace("-", MINUS)


def _name(frame: pd.DataFrame, row: int) -> str:
    values = {column: frame[column].iloc[row] for column in frame}
    if len(values) > 1 and frame.isin([0, 1, False, True]).all(axis=None):  # one-hot columns
        return ", ".join(column for column, value in values.items() if value) or "none of them"
    texts = (
        "missing"
        if pd.isna(v) is True
        else number_text(float(v))
        if isinstance(v, float | np.floating)
        else str(v)
        for v in values.values()
    )
    return ", ".join(texts)[:LONGEST_VALUE]
