"""The audit must see the pixels that the served model saw, and give its results, or stop."""

import numpy as np
import pandas as pd

from auditor.data.examples import examples_of
from auditor.data.packs import draw_order
from auditor.errors import InputError, quoted
from auditor.inference.rows import chunks
from auditor.inference.runner import InferenceRunner
from auditor.progress import Progress
from auditor.record.inputs import Reproduction
from auditor.served import causes
from auditor.served.columns import MOST_OF_ALL, Served
from auditor.served.results import Results
from auditor.text import CROSS

STAGE = "Checking against the served model"
FIRST_LOOK, DIAGNOSED = 64, 1000  # images
# The share of images that may differ: in the first sample, and in one group.
MOST_AT_FIRST, MOST_OF_GROUP = 0.2, 0.05


def check_sample(served: Served, runner: InferenceRunner, progress: Progress) -> None:
    """Check a few images first, so that a plain mismatch stops the audit before its long pass."""
    served.check_coverage(served.data.used)
    rows = _shuffled(served.known(served.data.used))
    first = rows.head(FIRST_LOOK)
    differing = served.differing(_results(served, first, runner, progress), first.index)
    if differing.mean() > MOST_AT_FIRST:
        raise _mismatch(served, rows.head(4 * FIRST_LOOK), runner, progress)


def check(served: Served, runner: InferenceRunner, progress: Progress) -> Reproduction:
    """Check every image that has a served result, and raise InputError if too many differ."""
    rows = served.known(served.data.used)
    results = _results(served, rows, runner, progress)
    differing = pd.Series(served.differing(results, rows.index), rows.index)
    groups = differing.groupby(rows.group).agg(["sum", "mean"])
    uneven = ((groups["sum"] > 1) & (groups["mean"] > MOST_OF_GROUP)).any()
    if differing.mean() > MOST_OF_ALL or uneven:
        sample = pd.concat(
            [_shuffled(rows[w]).head(DIAGNOSED // 2) for w in (differing, ~differing)]
        )
        raise _mismatch(served, sample, runner, progress, (int(differing.sum()), len(rows)))
    _refuse_group_shift(served.decision_differences(results, rows.index), rows.group, served)
    return Reproduction(
        columns=served.columns,
        decisions=bool(served.decision),
        images=len(rows),
        differing=int(differing.sum()),
    )


def _refuse_group_shift(decision_differences: pd.Series, groups: pd.Series, served: Served) -> None:
    """Decisions on the very edge may differ, but not so as to favour one group."""
    decision_differences = decision_differences.dropna()
    cells = (
        groups[decision_differences.index].str.split(CROSS, expand=True)
        if len(decision_differences)
        else pd.DataFrame()
    )
    for _, names in cells.items():
        for group in names.unique():
            own, rest = decision_differences[names == group], decision_differences[names != group]
            gap, se = own.mean() - rest.mean(), np.hypot(own.sem(), rest.sem())
            if abs(gap) > max(MOST_OF_ALL, 4 * se) and se > 0:
                raise InputError(
                    f'The decisions in "{served.decision}" differ from the model\'s in a way that '
                    f'moves the rate of "{group}" by {100 * gap:+.1f} points against the rest, as '
                    "a threshold for each group would. An audit of the model says nothing of those "
                    "decisions. To audit the model alone, remove data.decision."
                )


def _shuffled(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.loc[draw_order(rows.identity, 0, "served").sort_values().index]


def _results(
    served: Served, rows: pd.DataFrame, runner: InferenceRunner, progress: Progress
) -> Results:
    examples = runner.outputs(examples_of(rows), progress, STAGE).examples
    runs = (runner.logits(run, progress) for run in chunks(examples, served.task.width))
    return Results.joined([Results.of(served.task, logits, served.classes) for logits in runs])


def _mismatch(
    served: Served,
    rows: pd.DataFrame,
    runner: InferenceRunner,
    progress: Progress,
    counts: tuple[int, int] | None = None,
) -> InputError:
    progress.say("The served results differ. Looking for the cause")
    logits = runner.logits(examples_of(rows), progress, STAGE)
    results = Results.of(served.task, logits, served.classes)
    differing = served.differing(results, rows.index)
    wrong, compared = counts or (int(differing.sum()), len(rows))
    cause = next(causes.explain_by_outputs(served, results, logits, rows.index), None)
    cause = cause or causes.explain_by_preprocessing(served, rows, differing, runner.model)
    return InputError(
        f"The model does not reproduce {quoted(served.columns)} on {wrong:,} of {compared:,} "
        f"images, such as {rows.file[differing].iloc[0]}, so it is not audited as it is served. "
        f"{cause}"
    )
