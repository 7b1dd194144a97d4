"""Pairs each finding with the people and the decision on which it is explained."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from torch import Tensor

from auditor.explain.context import ExplainContext
from auditor.explain.decisions import ClassDecision, choose_decision
from auditor.explain.record import ExplainedFinding
from auditor.explain.sample import ExplainSample
from auditor.explain.splits import SplitContrast, all_indices
from auditor.report.formats import Scale
from auditor.tasks.base import DecisionRule, Task

CONSTANT = 1e-3  # scores with a smaller standard deviation differ only by rounding


@dataclass(frozen=True, eq=False)
class ExplainQuestion:
    """A finding to explain. Questions share a contrast or a decision wherever they can."""

    finding: ExplainedFinding
    sides: SplitContrast
    decision: ClassDecision


def testable_contrasts(
    sample: ExplainSample, findings: Sequence[ExplainedFinding]
) -> dict[ExplainedFinding, SplitContrast]:
    """Return each finding's contrast, leaving out findings with too few people in a split."""
    shared_contrast = cache(sample.contrast)
    contrasts = {f: shared_contrast(f.attribute, f.group, f.versus, f.within) for f in findings}
    return {finding: sides for finding, sides in contrasts.items() if sides.testable}


def fitting_logits(context: ExplainContext, contrasts: Sequence[SplitContrast]) -> Tensor:
    """Return the logits of every example in these contrasts' fitting splits."""
    return context.logits(all_indices(sides.fit for sides in contrasts))


def pose_questions(
    contrasts: Mapping[ExplainedFinding, SplitContrast],
    task: Task,
    rule: DecisionRule,
    logits: Tensor,
    scale: Scale,
) -> list[ExplainQuestion]:
    """Return a question for each finding. `logits` show whether a decision needs a stand-in."""
    decisions = {
        target: choose_decision(task, target, rule, logits, scale.name(target))
        for target in dict.fromkeys(finding.target for finding in contrasts)
    }
    return [
        ExplainQuestion(finding, sides, decisions[finding.target])
        for finding, sides in contrasts.items()
    ]


def distinct_decisions(questions: Sequence[ExplainQuestion]) -> list[ClassDecision]:
    """Return one decision for each class, in the order of the questions."""
    return list({question.decision.target: question.decision for question in questions}.values())


def scaled_tolerance(
    tolerance: float, questions: Sequence[ExplainQuestion], logits: Tensor
) -> float:
    """Shrink the tolerance for a model with small logits, for which a smaller change is large."""
    spread = min(float(decision.score(logits).std()) for decision in distinct_decisions(questions))
    return min(tolerance, spread / 4) if spread > CONSTANT else tolerance
