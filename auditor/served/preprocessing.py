"""Searches for the preprocessing settings that would reproduce the served results."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import tomli_w
import torch

from auditor.data.examples import examples_of
from auditor.errors import InputError
from auditor.inference.batches import load
from auditor.modalities.base import Keys, Modality
from auditor.models.base import Model
from auditor.served.columns import MOST_OF_ALL, ServedResults
from auditor.served.results import AuditedResults

TRIED_ON = 16  # examples
MOST_CHANGES = 4


def explain_by_preprocessing(
    served: ServedResults, rows: pd.DataFrame, differing: np.ndarray, model: Model
) -> str:
    """Search for preprocessing that reproduces the served results, and say what was found."""
    best = _search(model.modality, _SettingsTester(served, rows, differing, model).error)
    if not best:
        return (
            "The likely cause is other weights, other preprocessing, or rows that belong to other "
            "photos. Check model.weights and weights_key, and give the served transform as "
            "`function` under [model.preprocess]."
        )
    caution = (
        ""
        if served.scores
        else "Only decisions were compared, so confirm this in your serving code. "
    )
    return (
        f"The likely cause is the preprocessing. {caution}Under [model.preprocess], these fit:"
        f"{_as_toml(best)}"
    )


class _SettingsTester:
    """Measures how well candidate settings reproduce the served results.

    Each candidate runs on a few `tried` rows. One that fits them all must also fit the larger set
    of `confirming` rows, and some of those that it fails on are tried from then on.
    """

    def __init__(
        self, served: ServedResults, rows: pd.DataFrame, differing: np.ndarray, model: Model
    ) -> None:
        self.served, self.model = served, model
        wrong, right = rows[differing], rows[~differing]
        # Mostly examples that differ, and a few that do not, which a change must not spoil.
        self.tried = pd.concat([wrong.head(TRIED_ON), right.head(TRIED_ON // 4)])
        self.confirming = pd.concat([wrong.head(8 * TRIED_ON), right.head(8 * TRIED_ON)])

    def error(self, changes: Keys) -> float:
        """Return how badly these settings fit. It is 0 only if they fit both sets of rows."""
        try:
            results = self._run_model(changes, self.tried)
            if not self._differing(results, self.tried).any():
                wrong = self._differing(self._run_model(changes, self.confirming), self.confirming)
                if wrong.mean() <= MOST_OF_ALL:
                    return 0.0
                self.tried = pd.concat([self.tried, self.confirming[wrong].head(TRIED_ON // 4)])
                results = self._run_model(changes, self.tried)
        except InputError:  # a size or a setting that the model cannot take
            return np.inf
        if self.served.scores:
            errors = np.log1p(self.served.score_errors(results, self.tried.index))
        else:
            errors = self.served.decisions_differ(results, self.tried.index)
        return float(errors.mean()) + 1e-9

    def _run_model(self, changes: Keys, rows: pd.DataFrame) -> AuditedResults:
        modality, size = self.model.modality.amended(changes), self.model.batch_size
        batches = (examples_of(rows[start : start + size]) for start in range(0, len(rows), size))
        with torch.no_grad():
            logits = [self.model.predict(load(modality, batch)) for batch in batches]
        return self.served.audited_results(torch.cat(logits).cpu().double())

    def _differing(self, results: AuditedResults, rows: pd.DataFrame) -> np.ndarray:
        """Compare the scores where there are any, since the threshold may be wrong as well."""
        if self.served.scores:
            return self.served.scores_differ(results, rows.index)
        return self.served.decisions_differ(results, rows.index)


def _search(modality: Modality, error_of: Callable[[Keys], float]) -> Keys | None:
    """Try one change at a time, and keep each that brings the results closer."""
    for best in modality.starting_points():
        least_error = error_of(best)
        for _ in range(MOST_CHANGES):
            start = best
            for change in modality.variations(start):
                if least_error and (error := error_of(start | change)) < 0.95 * least_error:
                    best, least_error = start | change, error
            if not least_error:
                return best
            if best is start:
                break
    return None


def _as_toml(settings: Keys) -> str:
    """Format each setting on a new, indented line, with any list kept on that line."""
    lines = tomli_w.dumps(settings).replace("\n    ", "").replace(",\n]", "]").strip().splitlines()
    return "".join(f"\n  {line.replace(',', ', ')}" for line in lines)
