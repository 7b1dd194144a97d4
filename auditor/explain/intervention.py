"""What would fix it? The protected direction is projected out, for people who did not define it."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from torch import Tensor

from auditor.config import AuditConfig
from auditor.explain import inference
from auditor.explain.bench import ExplainContext
from auditor.explain.questions import Decision, Question, truths
from auditor.explain.record import Change, Intervention, Measure
from auditor.explain.sample import Sides
from auditor.record import MIN_TESTED
from auditor.stats.contrasts import Contrast
from auditor.stats.ranks import percentiles

MIDWAY = 0.5  # where everyone is put along the CAV


def interventions(
    bench: ExplainContext,
    questions: Sequence[Question],
    projected: dict[Sides, Tensor],
    config: AuditConfig,
) -> list[Intervention]:
    """`projected` has the logits of every image in the sample, with each direction removed."""
    return [_measure(bench, q, projected[q.sides], config, len(questions)) for q in questions]


def _measure(
    bench: ExplainContext, question: Question, projected: Tensor, config: AuditConfig, tests: int
) -> Intervention:
    held, decision, task = question.sides.held, question.decision, bench.network.task
    logits = bench.logits(held.places), projected[held.places]
    gap, p = _gaps(held.contrast, *(decision.score(each).numpy() for each in logits))
    rank_gap = None
    if not task.continuous:
        ranks = (percentiles(decision.margin(each).numpy()[:, None])[:, 0] for each in logits)
        rank_gap, p = _gaps(held.contrast, *ranks)
    p = inference.bonferroni(p, tests)
    each_once = np.array(held.one_each(len(held.places)).place)
    before, after = (_answers(decision, z) for z in (bench.logits(each_once), projected[each_once]))

    rows = bench.sample.evaluation
    rows = rows.assign(truth=truths(rows.label, task, config, decision.index))
    rows = rows[rows.held & rows.truth.notna()].drop_duplicates("person")
    quality = None
    if len(rows) >= MIN_TESTED:
        places = np.array(rows.place)
        quality = _quality(decision, bench.logits(places), projected[places], rows.truth.to_numpy())
    return Intervention(
        finding=question.finding.id,
        people=held.people,
        gap=gap,
        rank_gap=rank_gap,
        p_adjusted=p,
        outcome=_outcome(rank_gap or gap) if p <= bench.alpha else "unclear",
        rate_gap=_gaps(held.contrast, *(decision.selected(each) * 1.0 for each in logits))[0],
        unchanged=inference.share(before == after),
        metric="mae" if task.continuous else "accuracy",
        quality=quality,
        labelled=len(rows),
    )


def _gaps(contrast: Contrast, before: np.ndarray, after: np.ndarray) -> tuple[Change, float]:
    change, p = inference.gap(contrast, after - before)
    first, second = (inference.gap(contrast, values)[0] for values in (before, after))
    return Change(before=first, after=second, change=change), p


def _outcome(gap: Change) -> Literal["narrows", "widens", "reverses", "shifts"]:
    if gap.before.ci[0] <= 0 <= gap.before.ci[1]:
        return "shifts"
    overshoots = max(np.multiply(gap.after.ci, np.sign(gap.before.value))) < 0
    if overshoots and abs(gap.after.value) > abs(gap.before.value) / 2:
        return "reverses"
    return "narrows" if abs(gap.after.value) < abs(gap.before.value) else "widens"


def _answers(decision: Decision, logits: Tensor) -> np.ndarray:
    """What the model says of each image, in the terms of its labels where it has such terms."""
    own, task = decision.own or decision, decision.task
    if task.by_top_class and (own.kind == "top class" or task.width > 2):
        return logits.argmax(1).numpy()
    selected = own.selected(logits)
    return np.where(selected, own.index, 1 - own.index) if task.exclusive else selected * 1


def _quality(decision: Decision, before: Tensor, after: Tensor, truth: np.ndarray) -> Change:
    measures: list[Measure]
    if decision.task.continuous:
        values = [np.abs(decision.score(each).numpy() - truth) for each in (before, after)]
        measures = [inference.mean(each)[0] for each in values]
    else:
        values = [(_answers(decision, each) == truth) * 1.0 for each in (before, after)]
        measures = [inference.share(each > 0) for each in values]
    change = inference.mean(values[1] - values[0])[0]
    return Change(before=measures[0], after=measures[1], change=change)
