"""The audit, from top to bottom."""

import logging
from dataclasses import replace

from auditor.concepts import privacy
from auditor.concepts.study import run_study
from auditor.config import AuditConfig
from auditor.inference.runner import InferenceRunner
from auditor.models.base import LayersLostError
from auditor.policy.limits import Limits
from auditor.progress import Progress
from auditor.report.audit_record import AuditRecord
from auditor.served import reproduction
from auditor.stages.extras import measure_extras
from auditor.stages.inputs import Inputs, load_inputs
from auditor.stages.judging import judge
from auditor.stages.recording import build_record
from auditor.stages.session import Session
from auditor.stages.setup import set_up

log = logging.getLogger("auditor")


def run_audit(
    config: AuditConfig, session: Session, progress: Progress, sensitivities: bool = False
) -> AuditRecord:
    """Audit the session's model. `sensitivities` adds the pass that drift tests need."""
    try:
        return audit_with_inputs(config, session, progress, sensitivities)[0]
    except LayersLostError as error:
        runner = session.runner
        if runner.process_group.size > 1:  # the other ranks may have seen no difference
            raise
        log.warning(f"Only the model's output is audited, because {error.why}.")
        session.runner = InferenceRunner(error.output_only, runner.cache)
        return audit_with_inputs(config, session, progress, sensitivities)[0]


def audit_with_inputs(
    config: AuditConfig, session: Session, progress: Progress, sensitivities: bool = False
) -> tuple[AuditRecord, Inputs]:
    """Run an audit, and also return what it was run on, including any pack that it added."""
    # Everything that can be wrong with the input is found before the long pass.
    setup = set_up(config, session, progress)
    draws_maps = bool(setup.attributor and setup.attributor.samples)
    inputs = load_inputs(
        config.packs, config.data, config.policy, config.run.seed, session, progress, draws_maps
    )
    runner, policy, evaluation = session.runner, setup.provenance.policy, inputs.evaluation

    # Concept tests: the model's outputs between groups, and TCAV at hidden layers.
    design = setup.design
    if session.model.decisions_only:  # which is known only once a function has answered
        design = replace(design, settings=design.settings.for_decisions())
    study = run_study(design, inputs.packs, evaluation, runner, progress, inputs.fallback)
    inputs = replace(inputs, packs=[*study.added, *inputs.packs])
    published, shared = privacy.withhold_disclosures(
        study.findings, inputs.packs, inputs.data, evaluation.attributes
    )

    # Outcomes: decisions and errors by group, on the evaluation set.
    reproduced = reproduction.check(inputs.served, runner, progress) if inputs.served else None
    limits = Limits.of(policy, evaluation.task.continuous)
    assessment = inputs.outcomes.assess(runner, limits.rates, shared, progress)

    judgement = judge(study, published, assessment, inputs, policy, runner, progress)
    extras = measure_extras(
        setup,
        inputs,
        judgement,
        runner,
        progress,
        shares_people=bool(shared),
        sensitivities=sensitivities,
    )
    provenance = setup.provenance
    record = build_record(provenance, inputs, reproduced, judgement, extras, session, progress)
    return record, inputs
