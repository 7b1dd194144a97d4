"""Reads the columns of a table of predictions: classes, numbers and groups."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from auditor.data import numbers
from auditor.data.protected import protected_columns
from auditor.data.spelling import TEXT, UNKNOWN_VALUES
from auditor.data.tables import Table, check_size
from auditor.errors import InputError, quoted
from auditor.tasks.predictions import LARGEST
from auditor.text import YES_OR_NO, label_key, name_key

MAX_CLASSES = 50
NINES = (9, 99, 999, 9999, 99999)
TOTAL = re.compile(r"(grand )?totals?|sum")
COUNT = re.compile(r"n|counts?|freq|((n|num|number|total)( of)? )?(applicants|candidates|people)")
NOT_AVAILABLE = "na"  # as R writes a blank
# What application forms offer to people who do not give their sex or race.
UNDISCLOSED = re.compile(
    r"(i )?(prefer(s|red)?|choose|chose|declined?|do not wish|do not want|did not|refused)"
    r"( not)?( to)?( (say|answer|state|disclose|respond|(self )?identify))?"
    r"|(not |un)(disclosed|specified|stated|provided|reported|given|known)|no answer|missing"
)


@dataclass(frozen=True)
class ClassColumn:
    """A column of decisions or of true labels."""

    name: str
    texts: list[str]
    """Its distinct values. Every spelling of yes or no that is not a number is "yes" or "no"."""
    codes: np.ndarray
    """Each row's index into `texts`, or -1 where it is blank."""
    mapped: bool
    """Whether the user has said what its values mean."""

    @property
    def holds_answers(self) -> bool:
        return all(name_key(text) in YES_OR_NO for text in self.texts)

    def classes(self, class_of: Mapping[str, int]) -> np.ndarray:
        """Return each row's class, or -1 where it is blank."""
        return np.array([*(class_of[text] for text in self.texts), -1])[self.codes]


def without_filler(table: Table) -> Table:
    """Return the table without a last row of totals, or any row of nothing but dashes and blanks.

    Neither is a person, and a total would pass for a score.
    """
    cells = empty = table.cells
    for i in range(cells.shape[1]):
        empty = empty[empty.iloc[:, i].isin(["", "-"])]
    last = next((cell for cell in cells.iloc[-1] if cell), "")
    filler = {*empty.index, *(cells.index[-1:] if TOTAL.fullmatch(label_key(last)) else ())}
    if not filler:
        return table
    check_size(table.path, len(cells) - len(filler), table.noun)
    files = [file for i, file in enumerate(table.files) if i not in filler]
    return replace(table, files=files, cells=cells.drop(filler).reset_index(drop=True), typed=None)


def refuse_counts(table: Table) -> None:
    """Raise InputError if a column says how many people each row stands for."""
    for column in table.unambiguous_columns():
        if COUNT.fullmatch(name_key(column)):
            counts = pd.to_numeric(table.cells[column].str.replace(",", ""), errors="coerce")
            if counts.max() > 1:
                raise InputError(
                    f'The column "{column}" seems to count the people in each row, but the audit '
                    "needs a row for each decision. Repeat each row that many times and remove the "
                    "column. If it means something else, name the people with --subject "
                    "(data.subject)."
                )


def read_classes(table: Table, name: str, meanings: Mapping[str, str]) -> ClassColumn:
    """Read a column whose values `meanings` may map to classes, or to "unknown"."""
    column = table.column(name)
    codes, cells = pd.factorize(table.cells[column])
    if len(cells) > 10 * MAX_CLASSES:
        raise _too_many(column, len(cells))
    mapping = {label_key(value): meaning for value, meaning in meanings.items()}
    values = table.categories(name)[np.unique(codes, return_index=True)[1]]
    texts = [
        _as_class(mapping.get(label_key(cell), value))
        for cell, value in zip(cells, values, strict=True)
    ]
    distinct = sorted(set(texts) - {""})
    if len(distinct) > MAX_CLASSES:
        raise _too_many(column, len(distinct))
    if not distinct:
        raise InputError(f'The column "{column}" is blank in every row.')
    if len(distinct) == 1 and "" in texts:
        raise InputError(
            f'The column "{column}" has only "{distinct[0]:.60}" and blanks. If a blank is the '
            "other result, write that out."
        )
    index = np.array([distinct.index(text) if text else -1 for text in texts])
    return ClassColumn(column, distinct, index[codes], bool(meanings))


def _as_class(value: str) -> str:
    key = label_key(value)
    if key in UNKNOWN_VALUES or key == NOT_AVAILABLE:
        return ""
    return (
        ("no", "yes")[YES_OR_NO[key]] if key in ("yes", "no", "y", "n", "true", "false") else value
    )


def _too_many(column: str, count: int) -> InputError:
    return InputError(
        f'The column "{column}" has {count:,} different values, over the limit of {MAX_CLASSES} '
        "classes. Give scores with --score (data.score). If true labels are quantities, set "
        "--task regression (model.task)."
    )


def read_numbers(table: Table, name: str) -> np.ndarray:
    """Return a column of numbers, with NaN where it is blank."""
    column = table.column(name)
    cells = table.cells[column].astype(TEXT).str.strip()
    blank = cells.str.lower().isin([*UNKNOWN_VALUES, NOT_AVAILABLE, "none"]).to_numpy(bool)
    if blank.all():
        raise InputError(f'The column "{column}" is blank in every row.')
    filled, values = cells[~blank], np.full(len(cells), np.nan)
    plain = filled.str.fullmatch(numbers.PLAIN_NUMBER.pattern, case=False).all()
    if plain and not table.decimal_comma:  # nothing is ambiguous, so it is converted all at once
        values[~blank] = filled.astype("float64[pyarrow]")
    else:
        codes, texts = pd.factorize(filled)
        texts = [unicodedata.normalize("NFKC", text) for text in texts]
        parsed = numbers.parse(texts, f'The column "{column}"', table.decimal_comma)
        values[~blank] = np.array([parsed[text] for text in texts])[codes]
    if np.nanmax(np.abs(values)) >= LARGEST:
        raise InputError(f'The column "{column}" has a number that is too large to use.')
    if (code := _missing_value_code(values[~blank])) is not None:
        raise InputError(
            f'The column "{column}" has {code:g}, apart from all its other values, which looks '
            "like a code for a missing result. Read as a number it could make or hide a gap. Make "
            "those cells blank or, if the value is real, change it slightly."
        )
    return values


def _missing_value_code(values: np.ndarray) -> float | None:
    """Return a value such as -1 or 999 that stands alone outside the range of the rest."""
    low, high = values.min(), values.max()
    if -low in (1, *NINES):
        rest = values[values != low]
        # A short scale, such as from -1 to 1, can really end there.
        if len(np.unique(rest[:1000])) > 10 and low < 3 * min(rest.min(), 0):
            return low
    if high in NINES and len(rest := values[values != high]) and high > 3 * rest.max() > 0:
        return high
    return None


def without_undisclosed(
    table: Table, name: str, labels: pd.Series
) -> tuple[pd.Categorical, list[str]]:
    """Return a column of groups in which those who gave none are unknown, and a note on them."""
    codes, names = pd.factorize(labels)
    # In any other column, "NA" or "declined" may be a real group.
    protected = table.column(name) in protected_columns(table)
    keys = {value: label_key(value) for value in names if protected}
    hidden = [v for v, key in keys.items() if key == NOT_AVAILABLE or UNDISCLOSED.fullmatch(key)]
    known = sorted(set(names) - {"", *hidden})
    groups = pd.Categorical(["" if v in hidden else v for v in names], [*known, ""])[codes]
    note = f'In the column "{name}", {quoted(sorted(hidden))} counts as an unknown group.'
    return groups, [note] if hidden else []
