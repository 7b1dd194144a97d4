"""Read a table's columns of labels and groups as the config describes them, and check them."""

import difflib
from collections.abc import Collection, Mapping, Sequence

import pandas as pd

from auditor.config.inputs import LabelledConfig
from auditor.data import numbers
from auditor.data.tables import Table
from auditor.errors import InputError, quoted
from auditor.text import CROSS, MAX_NAME_LENGTH, NO_LABEL, YES_OR_NO, label_key, name_key

MAX_GROUPS = 100
MAX_UNBANDED = 20  # different numbers in a column of ages or measurements that has no bands


def true_labels(table: Table, config: LabelledConfig) -> pd.Series | str:
    """Return each row's true class, or its classes joined by ";", or "" if it is unknown."""
    if isinstance(config.label, list):
        return _labels_from_yes_no_columns(table, config.label, config.labels)
    column = table.find("label") if config.label is None else config.label
    if config.labels and not column:
        raise InputError("`labels` maps the values of a column. Set `label` to that column.")
    return map_labels(table, column, config.labels) if column else ""


def map_labels(table: Table, column: str, mapping: Mapping[str, str]) -> pd.Series:
    """Return a column's labels, with the values that `mapping` lists replaced by their classes."""
    labels = table.labels(column)
    if not mapping:
        return labels
    classes = {}
    for value, name in mapping.items():
        # "unknown" is a class only where the column itself spells it so.
        is_unknown = name_key(name) == "unknown" and name_key(value) != "unknown"
        classes[label_key(value)] = "" if is_unknown else name
    cells = table.cells[table.column(column)]
    replaced = cells.map({cell: classes.get(label_key(cell)) for cell in set(cells)})
    return replaced.where(replaced.notna(), labels).astype(object)


def _labels_from_yes_no_columns(
    table: Table, columns: Sequence[str], mapping: Mapping[str, str]
) -> pd.Series:
    """Return the names of the columns that say yes in each row, or "" if any of them is blank."""
    answers = [map_labels(table, column, mapping) for column in columns]
    for column, values in zip(columns, answers, strict=True):
        if invalid := sorted(v for v in set(values) if v and name_key(v) not in YES_OR_NO):
            raise InputError(
                f'The column "{column}" has "{invalid[0]:.60}", which is not yes or no. Say what '
                f'it means, as in labels = {{ "{invalid[0]:.60}" = "no" }}, or "unknown".'
            )

    def label_of(row: Sequence[int | None]) -> str:
        if any(map(pd.isna, row)):
            return ""
        return ";".join(name for name, yes in zip(columns, row, strict=True) if yes) or NO_LABEL

    flags = [values.map({v: YES_OR_NO.get(name_key(v)) for v in set(values)}) for values in answers]
    labels = [label_of(row) for row in zip(*flags, strict=True)]
    return pd.Series(labels, table.cells.index, dtype=object)


def cross(columns: Sequence[pd.Series], unknown: str = "") -> pd.Series | str:
    """Return each row's intersection of the columns, such as "female × old".

    A blank in any column makes the result blank, unless `unknown` gives a name to use for it.
    """
    if not columns:
        return ""
    filled = [column.replace("", unknown) for column in columns]
    names = [CROSS.join(values) if all(values) else "" for values in zip(*filled, strict=True)]
    return pd.Series(names, index=columns[0].index, dtype=object)


def apply_bands(table: Table, bands: Mapping[str, Mapping[str, Sequence[str]]]) -> None:
    """Replace the values of each column in `bands` with the names of their bands, in place."""
    for name, groups in bands.items():
        values, setting = table.labels(name), f"data.bands.{name}"
        band_of = numbers.assign_groups(set(values) - {""}, groups, setting)
        unassigned = sorted(set(values) - {"", *band_of})
        entries = (entry for group in groups.values() for entry in group)
        if unassigned and any(map(numbers.is_interval, entries)):
            raise InputError(
                f"{setting} has no band for {quoted(unassigned[:5])}. Widen a range, or list them "
                'in a band; one named "unknown" sets them aside.'
            )
        table.cells[table.column(name)] = values.map(lambda v, band_of=band_of: band_of.get(v, v))


def check_groups(what: str, groups: Collection[str], photos: int, bands_setting: str) -> None:
    """Raise InputError if the groups look like dates, ids or numbers that need bands.

    `what` names the column or pack in the message. `bands_setting` is the setting that would put
    the numbers into groups, up to its opening brace.
    """
    numbers.refuse_dates(groups, what)
    if too_long := [name for name in groups if len(name) > MAX_NAME_LENGTH]:
        raise InputError(
            f'{what} has a group name of {len(too_long[0]):,} characters, "{too_long[0]:.30}…". '
            f"The limit is {MAX_NAME_LENGTH}. Shorten it."
        )
    # With nearly a group for each photo, the column holds names or ids, which no report may show.
    too_many = len(groups) > min(MAX_GROUPS, max(10, photos // 3))
    values = sorted(value for value in map(numbers.as_number, groups) if value is not None)
    numeric = len(values) > 0.9 * len(groups)
    small_groups = photos < 20 * len(groups)
    is_age = "age" in name_key(what).replace('"', " ").split()
    needs_bands = len(values) > MAX_UNBANDED and (small_groups or is_age)
    if numeric and (too_many or needs_bands):
        median = f"{values[len(values) // 2]:g}"
        braces = " }" * bands_setting.count("{")
        raise InputError(
            f"{what} has {len(groups):,} different numbers, and each would be a group. Put them "
            f'into bands, such as: {bands_setting} low = "<{median}", high = "{median}+"{braces}'
        )
    if too_many:
        raise InputError(
            f"{what} has {len(groups):,} groups among {photos:,} photos. The limit is "
            f"{MAX_GROUPS} groups, and they must average at least three photos each. Check that "
            "this is the right column, or merge its values."
        )


def similar_group_notes(values: pd.Series) -> list[str]:
    """Return a note on each group that may be a larger one, misspelt or abbreviated."""
    sizes = values.value_counts().drop("", errors="ignore")
    keys = {name: label_key(name).replace(" ", "") for name in sizes.index}
    notes = []
    for i, name in enumerate(sizes.index):
        for larger in sizes.index[:i]:
            short, long = sorted((keys[name], keys[larger]), key=len)
            is_initial = len(short) == 1 and len(long) > 3 and long.startswith(short)
            is_typo = (
                5 * sizes[name] < sizes[larger]
                and difflib.SequenceMatcher(None, short, long).ratio() > 0.82
            )
            if (short + long).isalpha() and (short == long or is_initial or is_typo):
                notes.append(
                    f'"{name}" and "{larger}" are audited as two groups. If they mean the same, '
                    "the model’s team should merge them and repeat the audit."
                )
                break
    return notes
