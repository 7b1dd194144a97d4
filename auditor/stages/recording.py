"""Assembles an audit's record, and seals it."""

from auditor.config import hash_settings
from auditor.data import summaries
from auditor.models.devices import device_name
from auditor.progress import Progress
from auditor.record import Run, clock
from auditor.record.annex import Annex
from auditor.record.inputs import Reproduction
from auditor.report.audit_record import AuditRecord
from auditor.stages.extras import Extras
from auditor.stages.inputs import Inputs
from auditor.stages.judging import Judgement
from auditor.stages.provenance import Provenance, versions
from auditor.stages.sealing import seal
from auditor.stages.session import Session


def build_record(
    provenance: Provenance,
    inputs: Inputs,
    reproduction: Reproduction | None,
    judgement: Judgement,
    extras: Extras,
    session: Session,
    progress: Progress,
) -> AuditRecord:
    model, data, study = session.model, inputs.data, judgement.study
    outputs_sha256 = session.runner.outputs_sha256(inputs.audited, progress)
    record = AuditRecord(
        verdict=judgement.verdict,
        blockers=judgement.blockers,
        created=clock.now(),
        model=model.summary(provenance.model_name, outputs_sha256),
        reproduction=reproduction,
        declared=provenance.declared,
        policy=provenance.policy,
        method=study.method,
        packs=[
            summaries.summarise_pack(p, data).model_copy(update=study.packs[p.name])
            for p in inputs.packs
        ],
        data=summaries.summarise_images(data) if data else None,
        tcav=judgement.findings,
        overlaps=study.overlaps,
        outcomes=judgement.outcomes,
        outcome_overview=judgement.assessment.overview() if judgement.assessment else None,
        attribution=extras.attribution,
        columns=extras.columns,
        config=provenance.settings,
        config_sha256=hash_settings(provenance.settings),
        run=Run(
            seed=provenance.seed,
            device=device_name(model.device),
            precision=model.precision,
            precision_check=extras.precision_check,
            batch_size=model.batch_size,
            seconds=round(session.lap(), 1),
            versions=versions(),
        ),
        presentation=provenance.presentation,
        scores=extras.scores,
        sensitivities=extras.sensitivities,
        replicates=extras.replicates,
    )
    exclusions = [row for dataset in inputs.datasets for row in summaries.exclusions(dataset)]
    return seal(record, Annex(extras.samples, exclusions), provenance)
