"""Stops the audit unless the model reproduces the results that it gave when it was served."""

import numpy as np
import pandas as pd

from auditor.data.examples import examples_of
from auditor.data.ordering import draw_order
from auditor.errors import InputError, quoted
from auditor.inference.rows import chunks
from auditor.inference.runner import InferenceRunner
from auditor.progress import Progress
from auditor.record.inputs import Reproduction
from auditor.served import causes, preprocessing
from auditor.served.columns import MOST_OF_ALL, ServedResults
from auditor.served.results import AuditedResults
from auditor.text import CROSS

STAGE = "Checking against the served model"
FIRST_SAMPLE, MOST_DIAGNOSED = 64, 1000  # examples
# The share of examples that may differ: in the first sample, and in one group.
MOST_AT_FIRST, MOST_OF_GROUP = 0.2, 0.05


def check_sample(served: ServedResults, runner: InferenceRunner, progress: Progress) -> None:
    """Check a few examples first, so that a plain mismatch stops the audit before its long pass."""
    served.check_coverage(served.data.used)
    rows = _shuffled(served.rows_with_results(served.data.used))
    first = rows.head(FIRST_SAMPLE)
    differing = served.differing(_run_model(served, first, runner, progress), first.index)
    if differing.mean() > MOST_AT_FIRST:
        raise _mismatch_error(served, rows.head(4 * FIRST_SAMPLE), runner, progress)


def check(served: ServedResults, runner: InferenceRunner, progress: Progress) -> Reproduction:
    """Check every example that has a served result, and raise InputError if too many differ."""
    rows = served.rows_with_results(served.data.used)
    results = _run_model(served, rows, runner, progress)
    differing = pd.Series(served.differing(results, rows.index), rows.index)
    groups = differing.groupby(rows.group).agg(["sum", "mean"])
    too_many_in_a_group = ((groups["sum"] > 1) & (groups["mean"] > MOST_OF_GROUP)).any()
    if differing.mean() > MOST_OF_ALL or too_many_in_a_group:
        sample = pd.concat(
            [_shuffled(rows[mask]).head(MOST_DIAGNOSED // 2) for mask in (differing, ~differing)]
        )
        raise _mismatch_error(served, sample, runner, progress, (int(differing.sum()), len(rows)))
    _refuse_group_shift(
        served.decision_differences(results, rows.index), rows.group, served.decisions.name
    )
    return Reproduction(
        columns=served.column_names,
        decisions=bool(served.decisions.name),
        images=len(rows),
        differing=int(differing.sum()),
    )


def _refuse_group_shift(differences: pd.Series, groups: pd.Series, column: str | None) -> None:
    """Raise InputError if borderline decisions, which may differ, do so in one group's favour."""
    differences = differences.dropna()
    if differences.empty:
        return
    by_attribute = groups[differences.index].str.split(CROSS, expand=True)
    for _, names in by_attribute.items():
        for group in names.unique():
            inside, rest = differences[names == group], differences[names != group]
            gap, se = inside.mean() - rest.mean(), np.hypot(inside.sem(), rest.sem())
            if abs(gap) > max(MOST_OF_ALL, 4 * se) and se > 0:
                raise InputError(
                    f'The decisions in "{column}" differ from the model\'s in a way that '
                    f'moves the rate of "{group}" by {100 * gap:+.1f} points against the rest, as '
                    "a threshold for each group would. An audit of the model says nothing of those "
                    "decisions. To audit the model alone, remove data.decision."
                )


def _shuffled(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.loc[draw_order(rows.identity, 0, "served").sort_values().index]


def _run_model(
    served: ServedResults, rows: pd.DataFrame, runner: InferenceRunner, progress: Progress
) -> AuditedResults:
    examples = runner.outputs(examples_of(rows), progress, STAGE).examples
    logits = (runner.logits(chunk, progress) for chunk in chunks(examples, served.task.width))
    return AuditedResults.concatenate([served.audited_results(chunk) for chunk in logits])


def _mismatch_error(
    served: ServedResults,
    rows: pd.DataFrame,
    runner: InferenceRunner,
    progress: Progress,
    counts: tuple[int, int] | None = None,
) -> InputError:
    """Look for the cause of a mismatch in these rows, and return the error that reports it.

    `counts` has the numbers of examples that differ and that were compared, if not just these.
    """
    progress.say("The served results differ. Looking for the cause")
    logits = runner.logits(examples_of(rows), progress, STAGE)
    results = served.audited_results(logits)
    differing = served.differing(results, rows.index)
    wrong, compared = counts or (int(differing.sum()), len(rows))
    cause = next(causes.explain_by_outputs(served, results, logits, rows.index), None)
    cause = cause or preprocessing.explain_by_preprocessing(served, rows, differing, runner.model)
    return InputError(
        f"The model does not reproduce {quoted(served.column_names)} on {wrong:,} of {compared:,} "
        f"{runner.model.modality.noun.plural}, such as {rows.file[differing].iloc[0]}, so it is "
        f"not audited as it is served. {cause}"
    )
