"""Give each value of a column one spelling, however many it was typed in."""

import numpy as np
import pandas as pd

from auditor.text import label_key, strip_zero_decimals, tidy

TEXT = pd.StringDtype("pyarrow")  # which holds a million cells without a million Python objects
# "NA" and "none" are not here: they name real groups, such as North America or no glasses.
UNKNOWN_VALUES = {"", "unknown", "n/a", "#n/a", "nan", "null", "?", "-"}
MANY_VALUES = 1000
# Letters and digits with single marks between them, such as an id, which need no tidying.
PLAIN = r"[A-Za-z0-9]+(?:[-_@ ][A-Za-z0-9]+|\.[A-Za-z][A-Za-z0-9]*)*"


def unify(cells: pd.Series) -> pd.Categorical:
    """Return the cells with each value in its commonest spelling, and "" where it is unknown."""
    codes, distinct = pd.factorize(cells)
    doubtful = (
        np.arange(len(distinct)) if len(distinct) <= MANY_VALUES else _may_be_respelt(distinct)
    )
    counts, texts = np.bincount(codes)[doubtful], distinct[doubtful].tolist()
    spelling, respelt = dict.fromkeys(UNKNOWN_VALUES, ""), [*texts]
    for i in sorted(range(len(texts)), key=lambda i: (-counts[i], texts[i])):
        respelt[i] = spelling.setdefault(label_key(texts[i]), strip_zero_decimals(tidy(texts[i])))
    if respelt != texts:
        values = np.array(distinct, object)
        values[doubtful] = respelt
        merged, names = pd.factorize(values)
        codes, distinct = merged[codes], pd.Index(names, object)
    return pd.Categorical.from_codes(codes, distinct)


def _may_be_respelt(distinct: pd.Index) -> np.ndarray:
    """Return the indices of the values that are not plain, or are like another value.

    Among a million ids these are few, and only they need `label_key`, which is slow.
    """
    values = pd.Series(distinct, dtype=TEXT)
    odd = ~values.str.fullmatch(PLAIN).to_numpy(bool)
    others = pd.Series([*map(label_key, values[odd]), *UNKNOWN_VALUES], dtype=TEXT)
    keys = pd.concat([values[~odd], others]).str.lower()
    for mark in "-_":
        keys = keys.str.replace(mark, " ", regex=False)
    codes = pd.factorize(keys)[0]
    odd[~odd] = (np.bincount(codes)[codes] > 1)[: -len(others)]
    return np.flatnonzero(odd)
