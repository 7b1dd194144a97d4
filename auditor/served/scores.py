"""Reads the columns of served scores, and measures how far the audited scores are from them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from auditor.data import numbers
from auditor.data.image_sets import ImageSet
from auditor.errors import InputError
from auditor.served.results import TOP, AuditedResults
from auditor.served.scales import LoggedValues, ScoreScale
from auditor.tasks.evaluation_set import EvaluationSet


@dataclass(frozen=True)
class ScoreColumn:
    """One column of scores that the served model logged."""

    name: str
    targets: tuple[int, ...]
    """The classes that it may be for, the likeliest first."""
    values: pd.Series
    """NaN where blank."""
    rounding: float
    """How far a value may be off for the digits to which it is written."""

    def distances(
        self, results: AuditedResults, k: int, rows: pd.Index, scale: ScoreScale
    ) -> np.ndarray:
        """Return how far each score for class `k` is from the served one, read as fits best."""
        logged = LoggedValues(self.values[rows].to_numpy(), self.rounding, self.values)
        interpretations = scale.interpretations(logged, results.scores[k], results.logits[k])
        return best_fit(
            np.nan_to_num(np.maximum(low - audited, audited - high).clip(min=0))
            for audited, low, high in interpretations
        )


def best_fit(distances: Iterable[np.ndarray]) -> np.ndarray:
    """Return the array of distances with the smallest mean. An infinite one counts as large."""
    return min(distances, key=lambda candidate: candidate.clip(max=1e6).mean())


def read_scores(
    data: ImageSet, setting: str | dict[str, str] | None, evaluation: EvaluationSet
) -> list[ScoreColumn]:
    """Read the columns that `data.score` names: one column, or one for each of several classes."""
    if isinstance(setting, str):
        return [_read_column(data, setting, _possible_targets(setting, evaluation))]
    by_class = setting or {}
    return [_read_column(data, name, (evaluation.task.index(k),)) for k, name in by_class.items()]


def _possible_targets(column: str, evaluation: EvaluationSet) -> tuple[int, ...]:
    """Return the classes that a column may be for, where the config does not say."""
    task, favourable = evaluation.task, evaluation.favourable
    if (named := replace(evaluation.reader, column=column).named_class) is not None:
        return (named,)
    if task.exclusive:
        return (TOP,) if favourable is None else (favourable, TOP)
    if favourable is None:
        example = f'{{ "{task.classes[0]}" = "{column}" }}'
        raise InputError(f"Say which output data.score is for, as in score = {example}.")
    return (favourable,)


def _read_column(data: ImageSet, name: str, targets: tuple[int, ...]) -> ScoreColumn:
    texts = data.table.labels(name)
    parsed = numbers.parse(set(texts) - {""}, f'The column "{name}"', data.table.decimal_comma)
    values = texts.map(parsed).astype(float)
    if parsed and set(parsed.values()) <= {0, 1}:
        raise InputError(f'"{name}" has only 0 and 1. Give it as data.decision, not as a score.')
    # Values may have been truncated and not rounded, so allow a whole step. On a coarse grid that
    # would prove too little, so allow half.
    step = _grid_step(values)
    return ScoreColumn(name, targets, values, step if step < values.std() / 5 else step / 2)


def _grid_step(values: pd.Series) -> float:
    """Return the coarsest grid that the values lie on: so many decimals, or half precision's."""
    known = values.dropna().to_numpy()
    steps = sorted([2.0**-8, 2.0**-11, *(10.0**-decimals for decimals in range(7))], reverse=True)
    on_grid = (s for s in steps if np.allclose(known, (known / s).round() * s, 1e-7, 1e-12))
    return next(on_grid, 1e-7)
