"""The table's columns of served scores and decisions, and which examples differ from them."""

import numpy as np
import pandas as pd
import torch

from auditor.config import DataConfig
from auditor.data.image_sets import ImageSet
from auditor.errors import InputError
from auditor.served.decisions import read_decisions
from auditor.served.results import TOP, AuditedResults
from auditor.served.scales import scale_of
from auditor.served.scores import best_fit, read_scores
from auditor.tasks.evaluation_set import EvaluationSet

MOST_OF_ALL = 0.01  # the share of all examples that may differ
FEWEST, FEWEST_OF_GROUP = 20, 10  # examples with a served result


class ServedResults:
    """The served model's results, from the table of evaluation examples.

    In each comparison, `results` are the audited model's for the table's `rows`.
    """

    def __init__(self, data: ImageSet, config: DataConfig, evaluation: EvaluationSet) -> None:
        self.data, self.task, self.rule = data, evaluation.task, evaluation.rule
        self.scale = scale_of(self.task)
        self.scores = read_scores(data, config.score, evaluation)
        self.decisions = read_decisions(data, config.decision, config.decisions, evaluation)
        scored = [k for column in self.scores for k in column.targets]
        decided = [self.rule.favourable, self.decisions.yes_class, *self.decisions.tags]
        self._classes = [k for k in {*scored, *decided, TOP} if k is not None]
        self._columns = [(column.name, column.values) for column in self.scores]
        if self.decisions.name:
            self._columns.append((self.decisions.name, self.decisions.values))

    @property
    def column_names(self) -> list[str]:
        return [name for name, _ in self._columns]

    def rows_with_results(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the rows that have a served score or decision to compare with."""
        return rows[np.any([values[rows.index].notna() for _, values in self._columns], 0)]

    def check_coverage(self, rows: pd.DataFrame) -> None:
        """Raise InputError if a column has too few values to prove anything, in all or by group."""
        for name, values in self._columns:
            filled = values[rows.index].notna()
            groups = filled.groupby(rows.group).agg(["sum", "size"])
            short = groups.index[groups["sum"] < (groups["size"] // 2).clip(upper=FEWEST_OF_GROUP)]
            if filled.sum() < min(FEWEST, len(rows)) or len(short):
                where = f', and too few of them in the group "{short[0]}"' if len(short) else ""
                raise InputError(
                    f'The column "{name}" has a value for {filled.sum():,} of {len(rows):,} rows'
                    f"{where}. Checking the model against it needs {FEWEST}, with "
                    f"{FEWEST_OF_GROUP} in each group. Fill it in, or remove it from [data]."
                )

    def audited_results(self, logits: torch.Tensor) -> AuditedResults:
        """Reduce the audited model's logits to what these columns are compared with."""
        return AuditedResults.from_logits(self.task, self.rule, logits, self._classes)

    def tolerance(self, results: AuditedResults, k: int) -> float:
        """Return how far a score for class `k` may be from the served one."""
        return self.scale.tolerance(results.scores[k])

    def differing(self, results: AuditedResults, rows: pd.Index) -> np.ndarray:
        """Return whether each example's score or decision differs from the served one."""
        return self.scores_differ(results, rows) | self.decisions_differ(results, rows)

    def scores_differ(self, results: AuditedResults, rows: pd.Index) -> np.ndarray:
        return self.score_errors(results, rows) > 1

    def score_errors(self, results: AuditedResults, rows: pd.Index) -> np.ndarray:
        """Return each example's largest distance from a served score, in tolerances."""
        errors = [
            best_fit(
                column.distances(results, k, rows, self.scale) / self.tolerance(results, k)
                for k in column.targets
            )
            for column in self.scores
        ]
        return np.max([np.zeros(len(rows)), *errors], 0)

    def decisions_differ(self, results: AuditedResults, rows: pd.Index) -> np.ndarray:
        """Return whether each example's decision differs. A borderline one may go either way."""
        decisions, k = self.decisions, self.decisions.yes_class
        served = decisions.values[rows].to_numpy(float)
        if decisions.tags:
            by_label = [
                self.crosses_threshold(results, label, given[rows].to_numpy(float))
                for label, given in decisions.tags.items()
            ]
            differs = np.any(by_label, 0)
        elif k is None or (
            self.task.by_top_class and self.task.threshold_for(k, self.rule) is None
        ):
            audited = results.top if k is None or decisions.holds_classes else results.selected[k]
            differs = (audited != served) & (results.top_margin > self.tolerance(results, TOP))
        else:
            differs = self.crosses_threshold(results, k, decisions.selected(rows))
        return differs & ~np.isnan(served)

    def crosses_threshold(self, results: AuditedResults, k: int, served: np.ndarray) -> np.ndarray:
        """Mark the examples that are clearly not on the served side of class `k`'s threshold."""
        distance = np.abs(results.scores[k] - self.task.score_at(self.rule.threshold))
        borderline = distance <= self.tolerance(results, k) / 2
        return (results.selected[k] != served) & ~borderline

    def decision_differences(self, results: AuditedResults, rows: pd.Index) -> pd.Series:
        """Return the served selection less the audited one, however borderline an example is.

        That is 1 if only the served model gives it `yes_class`, -1 if only the audited one does,
        and NaN where that is unknown.
        """
        if (k := self.decisions.yes_class) is None:
            return pd.Series(np.nan, rows)
        return pd.Series(self.decisions.selected(rows) - results.selected[k], rows)
