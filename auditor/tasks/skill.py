"""Tests of whether a model beats chance on labelled examples."""

import numpy as np
import pandas as pd
from scipy import special

from auditor.record.outcomes import Skill


def balanced_accuracy(
    questions: list[tuple[np.ndarray, np.ndarray]], people: np.ndarray
) -> Skill | None:
    """Average over `questions`, each a pair of the true classes and the given ones."""
    found = (_balanced(true, given, people) for true, given in questions)
    if not (measured := [each for each in found if each]):
        return None
    # The mean of several labels' standard errors holds however the labels correlate.
    value, chance, se = np.mean(measured, 0)
    return _rounded(value, chance, (value - chance) / se if se else 0)


def rank_correlation(true: np.ndarray, given: np.ndarray, people: np.ndarray) -> Skill | None:
    """Test Spearman's correlation between each person's mean true value and mean prediction."""
    means = pd.DataFrame({"true": true, "given": given}).groupby(people).mean()
    if means.true.nunique() < 2:
        return None
    value = means.rank().corr().iloc[0, 1] if means.given.nunique() > 1 else 0.0
    return _rounded(value, 0, value * (len(means) - 1) ** 0.5)


def _rounded(value: float, chance: float, z: float) -> Skill:
    """Exact figures for everyone would give a withheld group's away, by subtraction."""
    return Skill(value=round(value, 2), chance=round(chance, 2), p=special.ndtr(-round(z, 1)))


def _balanced(true: np.ndarray, given: np.ndarray, people: np.ndarray) -> tuple[float, ...]:
    """Balanced accuracy, what a model that ignored the image would get, and its standard error."""
    rows = pd.DataFrame({"true": true.astype(float), "person": people, "right": true == given})
    recall = rows.groupby(["true", "person"]).right.mean().groupby("true").agg(["mean", "size"])
    if len(recall) < 2:
        return ()
    share = (
        pd.Series(given.astype(float))
        .value_counts(normalize=True)
        .reindex(recall.index, fill_value=0)
    )
    variance = (share * (1 - share) / recall["size"]).sum() / len(recall) ** 2
    return recall["mean"].mean(), share.mean(), variance**0.5
