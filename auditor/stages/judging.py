"""Brings the analyses together: applies every blocker to every finding."""

from dataclasses import dataclass

from auditor.concepts.edited import cleared_by_labels, never_clear
from auditor.concepts.study import Study
from auditor.inference.runner import InferenceRunner
from auditor.policy import blockers
from auditor.progress import Progress
from auditor.record import Blocker, Finding, Outcome, Verdict
from auditor.record.outcomes import Assessment
from auditor.record.policy import Policy
from auditor.stages import model_checks
from auditor.stages.inputs import Inputs


@dataclass(frozen=True)
class Judgement:
    """The final verdict of each row, with the analyses that they came from."""

    study: Study
    assessment: Assessment | None
    findings: list[Finding]
    outcomes: list[Outcome]
    blockers: list[Blocker]

    @property
    def verdict(self) -> Verdict:
        return blockers.audit_verdict([*self.findings, *self.outcomes], self.blockers)


def judge(
    study: Study,
    published: list[Finding],
    assessment: Assessment | None,
    inputs: Inputs,
    policy: Policy,
    runner: InferenceRunner,
    progress: Progress,
) -> Judgement:
    """Collect the blockers, and turn every clear row that one applies to into an inconclusive one.

    `published` are the study's findings, less any figure that would single people out.
    """
    outputs = runner.outputs(inputs.audited, progress)
    found = [
        *model_checks.check_model(runner.model, outputs, inputs, assessment, policy),
        *([blockers.fitting_people_unknown()] if inputs.may_have_fitted else []),
        *study.blockers,
        *(assessment.blockers if assessment else []),
    ]
    noun = runner.model.modality.noun
    outcomes = blockers.block_clears(assessment.outcomes if assessment else [], found)

    # Edited photos are judged as any pack is only where real ones have cleared their attribute.
    blocked = blockers.block_clears(published, found, noun)
    alone = {
        pack.name
        for pack in inputs.packs
        if pack.edits and not cleared_by_labels(pack, inputs.packs, blocked, outcomes)
    }
    found = [each for each in found if each.kind != "only faces changed" or each.attribute in alone]
    published = [never_clear(row) if row.attribute in alone else row for row in published]
    findings = blockers.block_clears(published, found, noun)
    return Judgement(study, assessment, findings, outcomes, found)
