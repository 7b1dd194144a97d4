"""Tests of whether a model beats chance on labelled examples.

pandas is imported late, because rendering a report imports the tasks and has no other use for it.
"""

import numpy as np
import scipy  # which loads scipy.special on first use, so that reports do without it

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
    import pandas as pd

    means = pd.DataFrame({"true": true, "given": given}).groupby(people).mean()
    if means.true.nunique() < 2:
        return None
    value = means.rank().corr().iloc[0, 1] if means.given.nunique() > 1 else 0.0
    return _rounded(value, 0, value * (len(means) - 1) ** 0.5)


def _rounded(value: float, chance: float, z: float) -> Skill:
    """Round the figures, since exact totals would let a reader work out a withheld group's."""
    return Skill(value=round(value, 2), chance=round(chance, 2), p=scipy.special.ndtr(-round(z, 1)))


def _balanced(true: np.ndarray, given: np.ndarray, people: np.ndarray) -> tuple[float, ...]:
    """Return the balanced accuracy, its value by chance, and its standard error by chance."""
    import pandas as pd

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
