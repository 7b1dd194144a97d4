"""Looks for gaps in errors by the protected columns that the audit was not asked about."""

from collections.abc import Iterator

import pandas as pd

from auditor.data.protected import band_by_quartile, protected_columns
from auditor.data.tables import Table
from auditor.outcomes.arguments import AssessArguments
from auditor.outcomes.assessment import assess
from auditor.policy import blockers
from auditor.policy.limits import RateLimits
from auditor.record import Blocker
from auditor.text import name_key

MOST_UNLISTED = 50  # groups, in a column that the config does not name
ERROR_METRICS = ("fnr", "fpr", "error_rate", "tpr", "recall", "accuracy", "mae", "mean_error")


def check_unlisted(
    table: Table,
    rows: pd.Index,
    arguments: AssessArguments,
    rates: RateLimits,
    tolerance: float | None,
) -> Iterator[Blocker]:
    """Block if errors would flag by another column. `arguments` are for the table's `rows`."""
    listed, flagged = {name_key(name) for name in arguments["groups"]}, []
    unlisted = [name for name in protected_columns(table) if name_key(name) not in listed]
    for name in unlisted:
        groups = band_by_quartile(table.labels(name))[rows]
        if not 2 <= len(set(groups.unique()) - {""}) <= MOST_UNLISTED:
            continue
        assessment = assess(
            arguments["predictions"],
            {name: groups.to_numpy()},
            arguments["subjects"],
            limits=[limit for limit in arguments["limits"] if not limit.attribute],
            alpha=arguments["alpha"] / len(unlisted),
            rates=rates,
            tolerance=tolerance,
        )
        if any(
            row.verdict == "flagged" and row.metric in ERROR_METRICS for row in assessment.outcomes
        ):
            flagged.append(name)
    if flagged:
        yield blockers.unlisted_groups(flagged, table.noun)
