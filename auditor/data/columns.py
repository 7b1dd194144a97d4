"""The columns of labels and groups, as the config says to read them."""

import difflib
from collections.abc import Collection, Mapping, Sequence

import pandas as pd

from auditor.config.inputs import LabelledConfig
from auditor.data import numbers
from auditor.data.tables import Table
from auditor.errors import InputError, quoted
from auditor.text import LONGEST_NAME, label_key, name_key

MAX_GROUPS = 100
MOST_NUMBERS = 20  # different ones, in a column of ages or measurements that has no bands
NO_LABEL = "none"  # a blank cell means that the labels are unknown
YES_OR_NO = dict.fromkeys(("1", "true", "yes", "y", "t"), 1) | dict.fromkeys(
    ("0", "false", "no", "n", "f"), 0
)


def true_labels(table: Table, config: LabelledConfig) -> pd.Series | str:
    """Each row's true class, or its classes joined by ";". "" is unknown."""
    if isinstance(config.label, list):
        return _from_answers(table, config.label, config.labels)
    column = config.label or (table.find("label") if config.label is None else None)
    if config.labels and not column:
        raise InputError("`labels` maps the values of a column. Set `label` to that column.")
    return mapped(table, column, config.labels) if column else ""


def mapped(table: Table, column: str, mapping: Mapping[str, str]) -> pd.Series:
    found = table.labels(column)
    if not mapping:
        return found
    # "unknown" is a class only where the column itself spells it so.
    meant = {
        label_key(k): "" if name_key(v) == "unknown" != name_key(k) else v
        for k, v in mapping.items()
    }
    cells = table.cells[table.column(column)]
    stated = cells.map({cell: meant.get(label_key(cell)) for cell in set(cells)})
    return stated.where(stated.notna(), found).astype(object)


def _from_answers(table: Table, columns: Sequence[str], mapping: Mapping[str, str]) -> pd.Series:
    answers = [mapped(table, column, mapping) for column in columns]
    for column, values in zip(columns, answers, strict=True):
        if other := sorted(v for v in set(values) if v and name_key(v) not in YES_OR_NO):
            raise InputError(
                f'The column "{column}" has "{other[0]:.60}", which is not yes or no. Say what it '
                f'means, as in labels = {{ "{other[0]:.60}" = "no" }}, or "unknown".'
            )
    yes = [values.map({v: YES_OR_NO.get(name_key(v)) for v in set(values)}) for values in answers]
    rows = [
        ""
        if any(map(pd.isna, row))
        else ";".join(c for c, y in zip(columns, row, strict=True) if y) or NO_LABEL
        for row in zip(*yes, strict=True)
    ]
    return pd.Series(rows, table.cells.index, dtype=object)


def apply_bands(table: Table, bands: Mapping[str, Mapping[str, Sequence[str]]]) -> None:
    for name, groups in bands.items():
        values, what = table.labels(name), f"data.bands.{name}"
        merged = numbers.merged(set(values) - {""}, groups, what)
        ranges = (numbers.as_range(typed) for wanted in groups.values() for typed in wanted)
        left = sorted(set(values) - {"", *merged})
        if left and any(each and each[0] < each[1] for each in ranges):
            raise InputError(
                f"{what} has no band for {quoted(left[:5])}. Widen a range, or list them in a "
                'band; one named "unknown" sets them aside.'
            )
        table.cells[table.column(name)] = values.map(lambda v, to=merged: to.get(v, v))


def check_groups(what: str, groups: Collection[str], photos: int, bands: str) -> None:
    """`bands` is the setting that would put numbers into groups, up to its opening brace."""
    numbers.refuse_dates(groups, what)
    if long := [name for name in groups if len(name) > LONGEST_NAME]:
        raise InputError(
            f'{what} has a group name of {len(long[0]):,} characters, "{long[0]:.30}…". The '
            f"limit is {LONGEST_NAME}. Shorten it."
        )
    # Near one group a photo, the column holds names or ids, which must stay out of the report.
    too_many = len(groups) > min(MAX_GROUPS, max(10, photos // 3))
    values = sorted(r[0] for r in map(numbers.as_range, groups) if r and r[0] == r[1])
    thin = photos < 20 * len(groups) or "age" in name_key(what).replace('"', " ").split()
    if len(values) > 0.9 * len(groups) and (too_many or (len(values) > MOST_NUMBERS and thin)):
        middle = f"{values[len(values) // 2]:g}"
        example = f'low = "<{middle}", high = "{middle}+" }}' + " }" * (bands.count("{") - 1)
        raise InputError(
            f"{what} has {len(groups):,} different numbers, and each would be a group. Put them "
            f"into bands, such as: {bands} {example}"
        )
    if too_many:
        raise InputError(
            f"{what} has {len(groups):,} groups among {photos:,} photos. The limit is "
            f"{MAX_GROUPS}, with three photos each on average. Check the column, or merge "
            "its values."
        )


def lookalikes(values: pd.Series) -> list[str]:
    """A note on each group that may be another one, misspelt or abbreviated."""
    sizes, notes = values[values != ""].value_counts(), []
    keys = {name: label_key(name).replace(" ", "") for name in sizes.index}
    for i, name in enumerate(sizes.index):
        for larger in sizes.index[:i]:
            short, long = sorted((keys[name], keys[larger]), key=len)
            initial = len(short) == 1 and len(long) > 3 and long.startswith(short)
            typo = (
                5 * sizes[name] < sizes[larger]
                and difflib.SequenceMatcher(None, short, long).ratio() > 0.82
            )
            if (short + long).isalpha() and (short == long or initial or typo):
                notes.append(
                    f'"{name}" and "{larger}" are audited as two groups. Merge any that are one.'
                )
                break
    return notes
