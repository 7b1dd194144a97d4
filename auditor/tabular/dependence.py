"""Partial dependence: the mean prediction when every row is given the same value of a column."""

import numpy as np
import pandas as pd

from auditor.data.row_inputs import mix
from auditor.record.columns import Dependence
from auditor.tabular import values
from auditor.tabular.shares import Score

MOST_VALUES = 8


def partial_dependence(
    people: pd.DataFrame, name: str, columns: list[str], count: int, predict: Score
) -> Dependence | None:
    """Sweep a block over the first `count` people. It is None with under two values to show."""
    graded = len(columns) == 1 and values.is_graded(people[columns[0]])
    numbers = values.round_quantiles(people[columns[0]], MOST_VALUES) if graded else np.zeros(0)
    common = [] if graded else values.common_values(people[columns], MOST_VALUES)
    labels = [*map(values.number_text, numbers), *(label for label, _ in common)]
    if len(labels) < 2:
        return None
    own = np.tile(np.arange(count), len(labels))
    donors = np.repeat([rows[0] for _, rows in common], count) if common else own
    swept = mix(people, {column: donors if column in columns else own for column in people})
    if graded:
        swept[columns[0]] = pd.Series(numbers.repeat(count)).astype(people[columns[0]].dtype)
    means = list(zip(labels, predict(swept).reshape(-1, count).mean(1).tolist(), strict=True))
    ordered = means if graded else sorted(means, key=lambda each: -each[1])
    return Dependence(name=name, ordered=graded, means=ordered)
