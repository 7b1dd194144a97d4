"""What would fix it? The protected direction is projected out, for people who did not define it."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from auditor.explain.context import ExplainContext
from auditor.explain.decisions import ClassDecision
from auditor.explain.questions import ExplainQuestion
from auditor.explain.record import BeforeAfter, Intervention, InterventionOutcome
from auditor.explain.splits import SplitContrast
from auditor.record import MIN_TESTED
from auditor.stats.contrasts import Contrast
from auditor.stats.corrections import bonferroni
from auditor.stats.ranks import percentiles
from auditor.surrogates import inference
from auditor.tasks.true_labels import TrueLabels

MIDWAY = 0.5  # the position along the CAV to which everyone is moved


def measure_interventions(
    context: ExplainContext,
    questions: Sequence[ExplainQuestion],
    projected_logits: dict[SplitContrast, Tensor],
    labels: TrueLabels,
) -> list[Intervention]:
    """Measure each finding's gap, and the model's quality, with and without its direction.

    `projected_logits` has the logits of every example in the sample, with each direction removed.
    """
    return [
        _measure(context, question, projected_logits[question.sides], labels, len(questions))
        for question in questions
    ]


def _measure(
    context: ExplainContext,
    question: ExplainQuestion,
    projected: Tensor,
    labels: TrueLabels,
    tests: int,
) -> Intervention:
    held, decision, task = question.sides.held, question.decision, context.model.task
    both = context.logits(held.indices), projected[held.indices]
    gap, p = _gap_change(held.contrast, *(decision.score(logits).numpy() for logits in both))
    rank_gap = None
    if not task.continuous:
        ranks = (percentiles(decision.margin(logits).numpy()[:, None])[:, 0] for logits in both)
        rank_gap, p = _gap_change(held.contrast, *ranks)
    p_adjusted = bonferroni(p, tests)
    selections = (decision.selected(logits).astype(float) for logits in both)

    indices = np.array(held.one_per_person().example)
    before = _predicted_labels(decision, context.logits(indices))
    after = _predicted_labels(decision, projected[indices])

    rows = context.sample.evaluation_rows
    rows = rows.assign(truth=labels.read(rows.label, decision.index))
    labelled = rows[rows.held & rows.truth.notna()].drop_duplicates("person")
    quality = None
    if len(labelled) >= MIN_TESTED:
        indices, truth = np.array(labelled.example), labelled.truth.to_numpy()
        quality = _quality_change(decision, context.logits(indices), projected[indices], truth)
    return Intervention(
        finding=question.finding.id,
        people=held.people,
        gap=gap,
        rank_gap=rank_gap,
        p_adjusted=p_adjusted,
        outcome=_outcome(rank_gap or gap) if p_adjusted <= context.alpha else "unclear",
        rate_gap=_gap_change(held.contrast, *selections)[0],
        unchanged=inference.share(before == after),
        metric="mae" if task.continuous else "accuracy",
        quality=quality,
        labelled=len(labelled),
    )


def _gap_change(
    contrast: Contrast, before: np.ndarray, after: np.ndarray
) -> tuple[BeforeAfter, float]:
    """Return the gap in each set of values, and the p-value of its change."""
    change, p = inference.gap(contrast, after - before)
    gap_before, gap_after = (inference.gap(contrast, values)[0] for values in (before, after))
    return BeforeAfter(before=gap_before, after=gap_after, change=change), p


def _outcome(gap: BeforeAfter) -> InterventionOutcome:
    """Name a significant change in a gap."""
    if gap.before.ci[0] <= 0 <= gap.before.ci[1]:
        return "shifts"
    changes_sign = max(np.multiply(gap.after.ci, np.sign(gap.before.value))) < 0
    if changes_sign and abs(gap.after.value) > abs(gap.before.value) / 2:
        return "reverses"
    return "narrows" if abs(gap.after.value) < abs(gap.before.value) else "widens"


def _predicted_labels(decision: ClassDecision, logits: Tensor) -> np.ndarray:
    """Return each example's class, or if classes are independent, 1 if it is selected, else 0."""
    real, task = decision.real, decision.task
    if task.by_top_class and (real.kind == "top class" or not task.two_sided):
        return logits.argmax(1).numpy()
    selected = real.selected(logits)
    if task.exclusive:
        return np.where(selected, real.index, 1 - real.index)
    return selected.astype(int)


def _quality_change(
    decision: ClassDecision, before: Tensor, after: Tensor, truth: np.ndarray
) -> BeforeAfter:
    """Compare a regression's mean absolute error, or a classifier's accuracy, on two logits."""
    if decision.task.continuous:
        values = [np.abs(decision.score(logits).numpy() - truth) for logits in (before, after)]
        measures = [inference.mean(errors)[0] for errors in values]
    else:
        correct = [_predicted_labels(decision, logits) == truth for logits in (before, after)]
        values = [hits.astype(float) for hits in correct]
        measures = [inference.share(hits) for hits in correct]
    change = inference.mean(values[1] - values[0])[0]
    return BeforeAfter(before=measures[0], after=measures[1], change=change)
