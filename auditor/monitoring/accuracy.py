"""Whether the model's accuracy fell between two audits, overall or for a class.

A record may hold accuracy only by group, so the groups are pooled. Only published figures are
used, and so nothing that was withheld can be worked out from the result.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from auditor.monitoring.differences import compare_estimates, compare_shares
from auditor.monitoring.measures import StandardErrors
from auditor.monitoring.shifts import correct_shifts
from auditor.record import MIN_TESTED, Outcome, Record
from auditor.record.changes import Drift, Shift
from auditor.report.formats import input_noun, listing
from auditor.tasks import recorded_task
from auditor.text import CROSS

OVERALL, ERROR = "overall accuracy", "mean absolute error"
# The published rows of one measure, by attribute and then by group.
Tables = dict[str, dict[str, Outcome]]


class Pooled(NamedTuple):
    """One measure over several groups, with each person weighing the same."""

    value: float
    people: int


def accuracy_between(old: Record, new: Record) -> Drift:
    """Test every measure of accuracy for a change for the worse, as one family of tests."""
    before, after, alpha = _measures(old), _measures(new), new.policy.alpha
    if not before or not after:
        return Drift(shifts=[], not_assessed=["Accuracy: both audits need true labels."])
    shifts, untested, notes = [], [], []
    if not _accuracy_means_the_same(old, new):
        before = {name: rows for name, rows in before.items() if name not in (OVERALL, ERROR)}
        notes.append("Overall accuracy: the two audits measure it for different outputs.")
    for subject, tables in before.items():
        old_rows, new_rows = _shared_groups(tables, after.get(subject, {}))
        if min(_people(old_rows), _people(new_rows)) < MIN_TESTED:
            untested.append(subject)
        elif subject == ERROR:
            shifts.append(_error_shift(old_rows, new_rows, old.policy.alpha, alpha))
        else:
            shifts.append(_accuracy_shift(subject, old_rows, new_rows, alpha))
    if untested:
        notes.append(
            f"The audits have no published figures in common for {MIN_TESTED} people or "
            f"more on {listing(untested, 4)}."
        )
    return correct_shifts(shifts, alpha, notes)


def _accuracy_means_the_same(old: Record, new: Record) -> bool:
    """Return whether overall accuracy is comparable, as it may be for the favourable output."""
    outputs = {r.outcome_overview.favourable for r in (old, new) if r.outcome_overview}
    return len(outputs) == 1 or all(recorded_task(r.model).exclusive for r in (old, new))


def _measures(record: Record) -> dict[str, Tables]:
    """Return the rows that measure accuracy, by the words for what they measure."""
    favourable = record.outcome_overview.favourable if record.outcome_overview else None
    with_recall = {row.target for row in record.outcomes if row.metric == "recall"}
    inputs = input_noun(record).plural
    measures: dict[str, Tables] = defaultdict(lambda: defaultdict(dict))
    for row in record.outcomes:
        if row.metric in ("accuracy", "mae"):
            subject = OVERALL if row.metric == "accuracy" else ERROR
        elif row.metric == "recall":
            subject = f"accuracy on {inputs} labelled “{row.target}”"
        # A model with one decision has its two classes' recalls under other names.
        elif row.metric == "tpr" and favourable not in with_recall:
            subject = f"accuracy on {inputs} labelled “{favourable}”"
        elif row.metric == "fpr" and not row.target and not with_recall:
            subject = f"accuracy on {inputs} not labelled “{favourable}”"
        else:
            continue
        table = measures[subject][row.attribute]
        if row.value is not None and row.ci:
            table[row.group] = row
    return measures


def _shared_groups(old: Tables, new: Tables) -> tuple[list[Outcome], list[Outcome]]:
    """Return both audits' rows for the groups that both publish, under the fullest attribute.

    If a group that one audit withholds counted in the other, its absence would look like a change.
    """
    candidates: list[tuple[list[Outcome], list[Outcome]]] = []
    for attribute in sorted(old.keys() & new.keys(), key=lambda name: (CROSS in name, name)):
        groups = [group for group in old[attribute] if group in new[attribute]]
        candidates.append(
            ([old[attribute][g] for g in groups], [new[attribute][g] for g in groups])
        )
    # Inputs are counted and not people, since one person can be in several groups.
    return max(candidates, key=lambda rows: sum(r.n for r in rows[0] + rows[1]), default=([], []))


def _people(rows: Iterable[Outcome]) -> int:
    return sum(row.subjects for row in rows)


def _pooled(rows: list[Outcome]) -> Pooled:
    values = [1 - (row.value or 0) if row.metric == "fpr" else row.value or 0 for row in rows]
    return Pooled(float(np.average(values, weights=[r.subjects for r in rows])), _people(rows))


def _accuracy_shift(subject: str, old: list[Outcome], new: list[Outcome], alpha: float) -> Shift:
    before, after = _pooled(old), _pooled(new)
    change = compare_shares(before.value, before.people, after.value, after.people, alpha)
    return Shift(
        kind="accuracy",
        subject=subject,
        unit="share",
        before=before.value,
        after=after.value,
        ci=change.ci,
        p=_one_sided(change.p, is_worse=change.value < 0),
    )


def _error_shift(old: list[Outcome], new: list[Outcome], old_alpha: float, alpha: float) -> Shift:
    before, after = _pooled(old).value, _pooled(new).value
    change = compare_estimates(
        before, _standard_errors(old, old_alpha), after, _standard_errors(new, alpha), alpha
    )
    return Shift(
        kind="accuracy",
        subject=ERROR,
        unit="units",
        before=before,
        after=after,
        ci=change.ci,
        p=_one_sided(change.p, is_worse=change.value > 0),
    )


def _standard_errors(rows: list[Outcome], alpha: float) -> StandardErrors:
    """Return the standard errors of a pooled mean, from the groups' own intervals."""
    mean, people = _pooled(rows)
    variances = np.zeros(2)
    for row in rows:
        assert row.value is not None
        assert row.ci
        own = StandardErrors.of(row.value, row.ci, alpha, row.subjects - 1)
        weight = row.subjects / people
        variances += (weight * np.array([own.down, own.up])) ** 2
        # The mix of groups also varies from sample to sample.
        variances += weight * (row.value - mean) ** 2 / people
    down, up = np.sqrt(variances).tolist()
    return StandardErrors(down, up, people - len(rows))


def _one_sided(p: float, is_worse: bool) -> float:
    return p / 2 if is_worse else 1 - p / 2
