"""Drift between two batches of examples, from the summaries that their records keep."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal

import numpy as np

from auditor.monitoring.differences import compare_estimates, compare_shares
from auditor.monitoring.measures import StandardErrors
from auditor.policy.phrases import named
from auditor.record.batch import Moments, Scores, Sensitivity
from auditor.record.changes import Drift, Shift
from auditor.record.outcomes import AttributeSummary
from auditor.report.audit_record import AuditRecord
from auditor.report.formats import input_noun, plain_name
from auditor.stats.corrections import holm
from auditor.stats.means import floor_at_pooled
from auditor.text import CROSS


def drift_between(old: AuditRecord, new: AuditRecord, changed: Collection[str]) -> Drift:
    """Test for drift in the mix of groups, in the scores and in the concept sensitivities.

    `changed` names the parts of the audit that differ, such as "model" or "packs".
    """
    if not old.data or not new.data:
        why = f"Drift can be tested only if both audits have evaluation {input_noun(new).plural}."
        return Drift(shifts=[], not_assessed=[why])
    alpha, not_assessed = new.policy.alpha, []
    shifts = list(_group_mix_shifts(old, new, alpha))
    if not shifts:
        not_assessed.append("The mix of groups is not compared, as the audits share no attribute.")
    if not old.scores or not new.scores:
        not_assessed.append("The scores are not compared, as one audit has no summary of them.")
    elif (old.scores.target, len(old.scores.bands)) != (new.scores.target, len(new.scores.bands)):
        not_assessed.append("The scores are not compared, as they are for different classes.")
    else:
        shifts += _score_shifts(old.scores, new.scores, alpha)
    # A model of rows has no hidden layers, so no command could measure its sensitivities.
    if old.model.predictions_only or new.model.predictions_only or new.model.input == "table":
        return correct_shifts(shifts, alpha, not_assessed)
    images = new.model.input == "image"  # `auditor drift` refuses texts
    if "model" in changed or "packs" in changed:
        advice = " The command “auditor drift” tests one model on both sets of data."
        not_assessed.append(
            "The model’s sensitivity to the groups’ features is not compared, as the model or the "
            f"packs changed too.{advice if images else ''}"
        )
    elif sensitivities := sensitivity_shifts(old.sensitivities, new.sensitivities, alpha):
        shifts += sensitivities
    else:
        not_assessed.append(
            "The model’s sensitivity to the groups’ features is not compared. Only reviews "
            f"{'and “auditor drift” ' if images else ''}measure it, and they need a pack and the "
            "model’s inner layers."
        )
    return correct_shifts(shifts, alpha, not_assessed)


def correct_shifts(
    shifts: Sequence[Shift], alpha: float, not_assessed: Sequence[str] = ()
) -> Drift:
    """Apply Holm's correction to the shifts as one family, and mark the significant ones."""
    adjusted = holm([shift.p for shift in shifts])
    return Drift(
        shifts=[
            shift.model_copy(update={"p_adjusted": p, "shifted": bool(p <= alpha)})
            for shift, p in zip(shifts, adjusted, strict=True)
        ],
        not_assessed=list(not_assessed),
    )


def sensitivity_shifts(
    old: Sequence[Sensitivity], new: Sequence[Sensitivity], alpha: float
) -> list[Shift]:
    """Test the mean and the size of every concept sensitivity that both batches have."""
    earlier = {_sensitivity_name(row): row for row in old}
    shifts = []
    for after in new:
        name = _sensitivity_name(after)
        if before := earlier.get(name):
            shifts += [
                _mean_shift(
                    "concept sensitivity", f"Average {name}", before.signed, after.signed, alpha
                ),
                _mean_shift(
                    "concept sensitivity", f"Strength of the {name}", before.size, after.size, alpha
                ),
            ]
    return shifts


def _sensitivity_name(row: Sensitivity) -> str:
    group = f"{named(row.group)} ({plain_name(row.attribute)})"
    return f"effect on {named(row.target)} of the features of {group}, in the layer {row.layer}"


def _group_mix_shifts(old: AuditRecord, new: AuditRecord, alpha: float) -> Iterator[Shift]:
    """Test each group's share, and the share of unknown groups, for attributes in both audits."""
    earlier, later = _summaries(old), _summaries(new)
    old_weight, new_weight = _people_per_example(old), _people_per_example(new)
    for attribute, after in later.items():
        if attribute not in earlier or CROSS in attribute:
            continue
        before = earlier[attribute]
        old_known, new_known = sum(before.sizes.values()), sum(after.sizes.values())
        if old_known and new_known:
            people = old_known * old_weight, new_known * new_weight
            for group in after.sizes | before.sizes:
                shares = (
                    before.sizes.get(group, 0) / old_known,
                    after.sizes.get(group, 0) / new_known,
                )
                title = f"Share of people whose {plain_name(attribute)} is {named(group)}"
                yield _share_shift("group mix", title, shares, people, alpha)
        old_total, new_total = old_known + before.unknown, new_known + after.unknown
        if old_total and new_total:
            shares = before.unknown / old_total, after.unknown / new_total
            people = old_total * old_weight, new_total * new_weight
            title = f"Share of people whose {plain_name(attribute)} is unknown"
            yield _share_shift("unknown share", title, shares, people, alpha)


def _summaries(record: AuditRecord) -> dict[str, AttributeSummary]:
    summaries = record.outcome_overview.summaries if record.outcome_overview else []
    return {summary.attribute: summary for summary in summaries}


def _people_per_example(record: AuditRecord) -> float:
    """Return how much one example counts for in a test, since a person may have several."""
    assert record.data
    examples = sum(group.used for group in record.data.groups)
    people = sum(group.subjects for group in record.data.groups)
    return (record.scores.effective_images if record.scores else people) / max(examples, 1)


def _score_shifts(old: Scores, new: Scores, alpha: float) -> Iterator[Shift]:
    """Test the mean score, and the share of people in each band of probability."""
    target = named(new.target) if new.target else "its top answer"
    title = f"The model’s average {'score for' if new.bands else 'prediction of'} {target}"
    yield _mean_shift("scores", title, old.moments, new.moments, alpha)
    people, width = (old.moments.people, new.moments.people), 1 / max(len(new.bands), 1)
    for i, (before, after) in enumerate(zip(old.bands, new.bands, strict=True)):
        band = f"{i * width:.0%} to {(i + 1) * width:.0%}"
        title = f"Share of people for whom the model is {band} sure of {target}"
        yield _share_shift("scores", title, (before / people[0], after / people[1]), people, alpha)


def _mean_shift(
    kind: Literal["scores", "concept sensitivity"],
    title: str,
    old: Moments,
    new: Moments,
    alpha: float,
) -> Shift:
    people = np.array([old.people, new.people], float)
    variances = floor_at_pooled(np.array([old.sd, new.sd]) ** 2, people)
    old_se, new_se = np.sqrt(variances / people).tolist()
    old_noise, new_noise = (
        StandardErrors(old_se, old_se, old.people - 1),
        StandardErrors(new_se, new_se, new.people - 1),
    )
    change = compare_estimates(old.mean, old_noise, new.mean, new_noise, alpha)
    return Shift(
        kind=kind,
        subject=title,
        unit="units",
        before=old.mean,
        after=new.mean,
        ci=change.ci,
        p=change.p,
    )


def _share_shift(
    kind: Literal["group mix", "unknown share", "scores"],
    title: str,
    shares: tuple[float, float],
    people: tuple[float, float],
    alpha: float,
) -> Shift:
    """Test a change in a share. `shares` and `people` hold the old value and then the new."""
    before, after = shares
    change = compare_shares(before, people[0], after, people[1], alpha)
    return Shift(
        kind=kind, subject=title, unit="share", before=before, after=after, ci=change.ci, p=change.p
    )
