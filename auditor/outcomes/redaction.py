"""Removes the figures that privacy forbids from rows that have already been judged."""

from typing import Any

import numpy as np

from auditor.outcomes.disparities import measure_disparities
from auditor.outcomes.estimates import GroupEstimates
from auditor.outcomes.verdicts import MetricTable, row_figures
from auditor.policy.phrases import TEAM
from auditor.record.base import MIN_SHOWN
from auditor.record.outcomes import Outcome

TOO_FEW = f"Withheld: this figure would show the results of fewer than {MIN_SHOWN} people."
WOULD_REVEAL_OTHERS = (
    "The figures are withheld for privacy: by subtracting them from others, a reader could work "
    f"out the results of fewer than {MIN_SHOWN} people. {TEAM} can fill in blank groups and "
    "labels, or merge small groups."
)
# Every field that `row_figures` can set.
FIGURES = (
    "value",
    "ci",
    "best_group",
    "ratio",
    "ratio_ci",
    "ratio_bounds",
    "gap",
    "gap_ci",
    "gap_bounds",
)


def redact(
    table: MetricTable, rows: list[Outcome], published: GroupEstimates, withheld: np.ndarray
) -> list[Outcome]:
    """Return the rows with their verdicts as they are, and their figures taken from `published`.

    `published` has no value for the `withheld` groups.
    """
    withheld_rivals = {table.names[g] for g in np.flatnonzero(withheld & table.estimates.testable)}
    disparities = measure_disparities(published, table.limit, table.alpha)
    interval = published.sample.interval(table.alpha / 2)
    is_rounded_rate = published.hits is not None and published.fractions is None
    redacted = []
    for g, row in enumerate(rows):
        update: dict[str, Any] = dict.fromkeys(FIGURES)
        update["unlabelled"] = int(published.unlabelled[g])
        if withheld[g]:
            update |= _withheld_fields(table, row, g)
        elif withheld_rivals & {row.best_group, row.versus}:
            # Its p-value, or its gap to the best group, would give the other's value away.
            disparity = None if row.best_group in withheld_rivals else disparities.get(g)
            update |= row_figures(published, disparity, table.names, g, interval)
            update |= {"p": None, "p_adjusted": None}
        else:
            update |= row_figures(published, disparities.get(g), table.names, g, interval)
            if is_rounded_rate and row.p is not None:
                update |= {"p": float(f"{row.p:.0e}"), "p_adjusted": float(f"{row.p_adjusted:.0e}")}
        if published.uneven is not None and published.uneven[g]:
            update["count"] = None
        redacted.append(row.model_copy(update=update))
    return redacted


def _withheld_fields(table: MetricTable, row: Outcome, g: int) -> dict[str, Any]:
    """Return the changes that mark group `g`'s row as withheld, and say why."""
    update: dict[str, Any] = dict.fromkeys(("p", "p_adjusted", "count", "versus"))
    update["withheld"] = True
    if table.estimates.sample.size[g] < MIN_SHOWN:
        update |= {"reason": TOO_FEW, "cause": row.cause and "few people"}
    elif not table.withheld[g]:
        update["reason"] = f"{row.reason} {WOULD_REVEAL_OTHERS}"
    if table.estimates.metric == "precision":  # these count who was selected
        update |= {"n": 0, "subjects": 0}
    return update
