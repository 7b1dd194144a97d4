"""Checks that the model works and is read as it is served. If not, no finding can be clear."""

from collections.abc import Iterator

import numpy as np

from auditor.inference.outputs import Outputs
from auditor.inference.rows import chunks
from auditor.models.base import Model
from auditor.nouns import Noun
from auditor.policy import blockers
from auditor.record import Blocker
from auditor.record.outcomes import Assessment
from auditor.record.policy import Policy
from auditor.stages.calls import check_unanswered
from auditor.stages.inputs import Inputs
from auditor.tasks.base import DecisionRule

PROVEN = 0.001  # the p-value at which labels outweigh weights that look random


def check_model(
    model: Model, outputs: Outputs, inputs: Inputs, assessment: Assessment | None, policy: Policy
) -> Iterator[Blocker]:
    """Yield what is wrong with the model itself. `outputs` cover every audited example."""
    skill, continuous = assessment and assessment.skill, model.task.continuous
    noun = model.modality.noun
    if model.untrained:
        yield blockers.random_weights()
    elif not (skill and skill.p <= PROVEN) and model.looks_untrained:
        yield blockers.untrained_head(noun)
    elif skill and skill.p > policy.alpha:
        yield blockers.no_skill(
            None if assessment and assessment.small_cells else skill, continuous, noun
        )
    elif not skill and outputs.examples:
        yield from _check_outputs_vary(
            outputs, inputs.evaluation.rule, inputs.outcomes.policy.tolerance, noun
        )
    if model.task_guessed:
        yield blockers.unknown_task(model.task.width)
    yield from check_unanswered(inputs.packs)
    scores_match = inputs.served is not None and bool(inputs.served.scores)
    yield from model.modality.blockers(inputs.datasets, inputs.data if scores_match else None)


def _check_outputs_vary(
    outputs: Outputs, rule: DecisionRule, tolerance: float | None, noun: Noun
) -> Iterator[Blocker]:
    """With no labels to go by, check that the scores and the decisions at least vary."""
    continuous, least = outputs.task.continuous, blockers.LEAST_SPREAD
    if continuous:  # whose units may be small
        least *= min(tolerance or 0, 1)
    varies, spread = continuous, 0.0
    for run in chunks(range(len(outputs.task.classes)), len(outputs.examples)):
        varies = varies or bool(np.ptp(outputs.given(run, rule).astype(int), axis=0).any())
        spread = max(spread, float(outputs.scores(run).std(0).max()))
        if varies and spread > least:
            return
    yield blockers.flat_scores(spread, noun) if varies else blockers.constant_decision(noun)
