"""Look for differences between a pack's groups, other than the concept, that a model could use."""

import numpy as np
import pandas as pd
from scipy import special

from auditor.data.image_sets import Pack
from auditor.nouns import ROW
from auditor.text import name_key

# An association gets a note when it is both significant and of some size.
MAX_P = 0.001
MIN_CRAMERS_V = 0.2
MAX_LEVELS = 30  # a column with more different values is read as numbers, and cut at its quartiles


def confound_notes(pack: Pack) -> list[str]:
    """Return a note for each column, or property of the files, in which the groups differ."""
    used = pack.used
    # For a tabular model, the shares of the gap say which of the differences matter.
    if pack.simulated or used.empty or pack.noun == ROW:
        return []
    # Keep one photo for each person and group, or repeats would count as independent evidence.
    used = used.sort_values("identity").drop_duplicates(["subject", "group"])
    notes = []
    for column in _other_columns(pack):
        if pack.table.cells[column].nunique() > 10 * MAX_LEVELS:
            values = pd.to_numeric(pack.table.cells[column], errors="coerce")[used.index].dropna()
        else:
            values = pack.table.labels(column)[used.index]
        if strength := _notable_association(used.group[values.index], values):
            notes.append(
                f'The groups also differ in "{column}", which could cause a gap or hide one '
                f"({_strength(strength)}). To rule that out, the audit can compare only people "
                "who are alike in it (the pack’s match setting)."
            )
    for column, description in (("pixels", "resolution"), ("quantisation", "JPEG compression")):
        if strength := _notable_association(used.group, used[column]):
            notes.append(
                f"The groups’ images differ in {description} ({_strength(strength)}). A gap "
                "could come from that, and not from the people pictured."
            )
    return notes


def _strength(value: float) -> str:
    return f"the link is {value:.2f} on a scale from 0 to 1, by Cramér’s V"


def _other_columns(pack: Pack) -> list[str]:
    """Return the columns that the audit does not already account for."""
    if pack.manifest:  # the shipped packs' only other column is a sampling flag
        return []
    accounted_for = {name_key(name) for name in [*pack.columns, *pack.match, pack.subject or ""]}
    return [c for c in pack.table.unambiguous_columns() if name_key(c) not in accounted_for]


def _notable_association(groups: pd.Series, values: pd.Series) -> float | None:
    """Return Cramér's V between groups and values, or None if it deserves no note."""
    if values.nunique() > MAX_LEVELS:
        values = np.ceil(pd.to_numeric(values, errors="coerce").rank(pct=True) * 4)
    known = values.notna().to_numpy()
    rows, group_names = pd.factorize(groups.to_numpy()[known])
    columns, levels = pd.factorize(values.to_numpy()[known])
    if min(len(group_names), len(levels)) < 2:
        return None
    counts = np.zeros((len(group_names), len(levels)))
    np.add.at(counts, (rows, columns), 1)
    strength, p = cramers_v(counts)
    return strength if p < MAX_P and strength >= MIN_CRAMERS_V else None


def cramers_v(counts: np.ndarray) -> tuple[float, float]:
    """Return Cramér's V for a table of counts, and the p-value of Pearson's chi-squared test.

    `scipy.stats.contingency` gives the same numbers, but importing `scipy.stats` would make
    `auditor packs check` about a quarter slower on a small pack.
    """
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    chi2 = ((counts - expected) ** 2 / expected).sum()
    p = special.chdtrc((counts.shape[0] - 1) * (counts.shape[1] - 1), chi2)
    return float(np.sqrt(chi2 / counts.sum() / (min(counts.shape) - 1))), float(p)
