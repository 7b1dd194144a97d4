"""Whether the model's accuracy fell between two audits, overall or for a class.

A record may hold accuracy only by group, so the groups are pooled. Only published figures are
used, and so nothing that was withheld can be worked out from the result.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np

from auditor.monitoring.comparability import share_people
from auditor.monitoring.differences import compare_estimates, compare_shares
from auditor.monitoring.measures import StandardErrors
from auditor.monitoring.shifts import correct_shifts
from auditor.policy.phrases import named
from auditor.record import MIN_TESTED, Outcome, Record
from auditor.record.accuracy import RowsByAttribute, accuracy_rows, fullest_attribute, pooled_id
from auditor.record.changes import Drift, Shift
from auditor.record.outcomes import EVERYONE
from auditor.record.replicates import decode
from auditor.report.formats import METRICS, input_noun, listing
from auditor.tasks import recorded_task

OVERALL, ERROR = "overall accuracy", "the average size of the errors"
# The smallest changes that are tested as paired. On the same people, a trivial one is significant.
LEAST_PAIRED_FALL = 0.02
LEAST_PAIRED_RISE = 0.05  # as a share of the earlier error
Replicates = tuple[tuple[float, ...], tuple[float, ...]]  # of the earlier and the later audit


class Pooled(NamedTuple):
    """One measure over several groups, with each person weighing the same."""

    value: float
    people: int


def accuracy_between(old: Record, new: Record) -> Drift:
    """Test every measure of accuracy for a change for the worse, as one family of tests."""
    if new.verification:
        return correct_shifts(list(_pair_error_shifts(old, new)), new.policy.alpha)
    before, after, alpha = _measures(old), _measures(new), new.policy.alpha
    if not before or not after:
        return Drift(
            shifts=[],
            not_assessed=["Accuracy can be compared only if both audits have true labels."],
        )
    shifts, untested, notes = [], [], []
    if not _accuracy_means_the_same(old, new):
        before = {name: rows for name, rows in before.items() if name not in (OVERALL, ERROR)}
        notes.append("The two audits measure overall accuracy for different outputs.")
    same_people = share_people(old, new, None)
    for subject, tables in before.items():
        old_rows, new_rows = _shared_groups(tables, after.get(subject, {}))
        if min(_people(old_rows), _people(new_rows)) < MIN_TESTED:
            untested.append(subject)
            continue
        replicates: Replicates = ((), ())
        if same_people:
            replicates = (
                _replicates(old, tables, old_rows),
                _replicates(new, after[subject], new_rows),
            )
        if subject == ERROR:
            shifts.append(_error_shift(old_rows, new_rows, replicates, old.policy.alpha, alpha))
        else:
            shifts.append(_accuracy_shift(subject, old_rows, new_rows, replicates, alpha))
    if untested:
        notes.append(
            f"Too few people, or figures withheld for privacy, prevent a comparison of "
            f"{listing(untested, 4)}."
        )
    return correct_shifts(shifts, alpha, notes)


def _pair_error_shifts(old: Record, new: Record) -> Iterator[Shift]:
    """Test everyone's rates of false matches and of false non-matches for a rise."""
    earlier = {row.id: row for row in old.outcomes if row.attribute == EVERYONE}
    for after in new.outcomes:
        before = earlier.get(after.id)
        if not (before and before.ci and after.ci) or before.value is None or after.value is None:
            continue
        change = compare_estimates(
            before.value,
            StandardErrors.of(before.value, before.ci, old.policy.alpha, inf),
            after.value,
            StandardErrors.of(after.value, after.ci, new.policy.alpha, inf),
            new.policy.alpha,
        )
        yield Shift(
            kind="accuracy",
            subject=f"the {METRICS[after.metric]} for everyone",
            unit="small rate",
            before=before.value,
            after=after.value,
            ci=change.ci,
            p=change.p if change.value > 0 else 1,
        )


def _accuracy_means_the_same(old: Record, new: Record) -> bool:
    """Return whether overall accuracy is comparable, as it may be for the favourable output."""
    outputs = {r.outcome_overview.favourable for r in (old, new) if r.outcome_overview}
    return len(outputs) == 1 or all(recorded_task(r.model).exclusive for r in (old, new))


def _measures(record: Record) -> dict[str, RowsByAttribute]:
    """Return the rows that measure accuracy, by the words for what they measure."""
    favourable = record.outcome_overview.favourable if record.outcome_overview else None
    inputs = input_noun(record).plural

    def subject(metric: str, target: str | None) -> str:
        name = named(str(target if metric == "recall" else favourable))
        return {
            "accuracy": OVERALL,
            "mae": ERROR,
            "recall": f"accuracy on {inputs} labelled {name}",
            "tpr": f"accuracy on {inputs} labelled {name}",
            "fpr": f"accuracy on {inputs} not labelled {name}",
        }[metric]

    return {subject(*key): rows for key, rows in accuracy_rows(record.outcomes, favourable).items()}


def _shared_groups(
    old: RowsByAttribute, new: RowsByAttribute
) -> tuple[list[Outcome], list[Outcome]]:
    """Return both audits' rows for the groups that both publish, under the fullest attribute.

    If a group that one audit withholds counted in the other, its absence would look like a change.
    """
    new_rows = fullest_attribute(
        [row for group, row in new[attribute].items() if group in old[attribute]]
        for attribute in old.keys() & new.keys()
    )
    return [old[row.attribute][row.group] for row in new_rows], new_rows


def _replicates(record: Record, tables: RowsByAttribute, rows: list[Outcome]) -> tuple[float, ...]:
    """Return the replicates of these rows when pooled, if the record has them for just these."""
    if len(rows) < len(tables[rows[0].attribute]):
        return ()
    return decode(record.replicates.get(pooled_id(rows[0]), {}).get("value", ""))


def _people(rows: Iterable[Outcome]) -> int:
    return sum(row.subjects for row in rows)


def _pooled(rows: list[Outcome]) -> Pooled:
    values = [1 - (row.value or 0) if row.metric == "fpr" else row.value or 0 for row in rows]
    return Pooled(float(np.average(values, weights=[r.subjects for r in rows])), _people(rows))


def _accuracy_shift(
    subject: str, old: list[Outcome], new: list[Outcome], replicates: Replicates, alpha: float
) -> Shift:
    before, after = _pooled(old), _pooled(new)
    if all(replicates) and abs(after.value - before.value) >= LEAST_PAIRED_FALL:
        old_se, new_se = map(_binomial_errors, (before, after), replicates)
        change = compare_estimates(before.value, old_se, after.value, new_se, alpha, pair_from=0)
    else:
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


def _binomial_errors(share: Pooled, replicates: tuple[float, ...]) -> StandardErrors:
    se = (share.value * (1 - share.value) / (share.people - 1)) ** 0.5
    return StandardErrors(se, se, inf, replicates=replicates)


def _error_shift(
    old: list[Outcome], new: list[Outcome], replicates: Replicates, old_alpha: float, alpha: float
) -> Shift:
    before, after = _pooled(old).value, _pooled(new).value
    old_se = replace(_standard_errors(old, old_alpha), replicates=replicates[0])
    new_se = replace(_standard_errors(new, alpha), replicates=replicates[1])
    pair_from = LEAST_PAIRED_RISE * before
    change = compare_estimates(before, old_se, after, new_se, alpha, pair_from=pair_from)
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
