"""Sorts a model's columns into blocks that move together, so that mixed rows stay possible."""

from collections.abc import Mapping, Sequence

import pandas as pd

from auditor.data.row_inputs import codes_of
from auditor.text import name_key

Blocks = dict[str, list[str]]
"""The columns of each block, by its name. Most blocks are one column."""

MAX_RECODED = 100  # different values. With more, two columns may match only because none repeats.


def find_blocks(frame: pd.DataFrame, declared: Mapping[str, Sequence[str]]) -> Blocks:
    """Return the declared blocks, then each set of one-hot columns, then the other columns.

    Of those, columns that only recode one another, such as a grade and its number, form a block.
    """
    own_names = {name_key(column): column for column in frame}
    blocks = {name: [own_names[name_key(c)] for c in columns] for name, columns in declared.items()}
    free = [column for column in frame if not any(column in each for each in blocks.values())]
    for prefix, columns in _one_hot_sets(frame[free]).items():
        blocks[f"{prefix}…"] = columns
        free = [column for column in free if column not in columns]
    alike: dict[bytes | str, list[str]] = {}
    for column in free:
        codes = codes_of(frame[column])
        is_category = 0 < codes.max() < min(MAX_RECODED, len(frame) / 10)
        alike.setdefault(codes.tobytes() if is_category else column, []).append(column)
    for columns in alike.values():
        name = " and ".join(columns)
        blocks[f"{name} (column)" if name in blocks else name] = columns
    return blocks


def _one_hot_sets(frame: pd.DataFrame) -> Blocks:
    """Find columns of 0 and 1 whose names start alike, and of which no row has more than one."""
    by_prefix: Blocks = {}
    for column in frame:
        if frame[column].dtype.kind in "biuf" and frame[column].isin([0, 1, False, True]).all():
            for end in (i for i, character in enumerate(column, 1) if character in "_=."):
                by_prefix.setdefault(column[:end], []).append(column)
    sets: Blocks = {}
    for prefix in sorted(by_prefix, key=len):
        columns = by_prefix[prefix]
        is_new = not any(map(prefix.startswith, sets))
        if is_new and len(columns) > 1 and frame[columns].astype(int).sum(axis=1).max() == 1:
            sets[prefix] = columns
    return sets
