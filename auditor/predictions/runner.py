"""An audit of recorded results, from top to bottom."""

import hashlib
import time
from pathlib import Path

from auditor.config import AuditConfig, hash_settings
from auditor.errors import InputError
from auditor.nouns import ROW
from auditor.outcomes.assessment import assess
from auditor.outcomes.unlisted import check_unlisted
from auditor.policy import blockers
from auditor.policy.limits import Limits
from auditor.predictions.comparing import measure_replicates, summarise_scores
from auditor.predictions.results import Results
from auditor.predictions.table import read_results
from auditor.predictions.withheld import withheld_tables
from auditor.progress import Progress
from auditor.record import Blocker, Method, ModelSummary, Run, clock
from auditor.record.annex import Annex
from auditor.record.outcomes import Assessment
from auditor.record.policy import Policy
from auditor.report.audit_record import AuditRecord
from auditor.stages.provenance import Provenance, versions
from auditor.stages.sealing import seal

CONTRADICTED = 0.95  # the p-value of skill, from which results are worse than guessing


def audit_predictions(config: AuditConfig, progress: Progress) -> AuditRecord:
    """Audit the results that the config's [data] holds."""
    started = time.monotonic()
    progress.say("Reading the table")
    results = read_results(config)
    progress.say(results.description)
    provenance = Provenance.of(results.config, results.task, None)
    assessment, found = _judge(results, provenance.policy)
    outcomes = blockers.block_clears(assessment.outcomes, found, ROW)
    record = AuditRecord(
        verdict=blockers.audit_verdict(outcomes, found),
        blockers=found,
        created=clock.now(),
        model=_summarise_model(results),
        declared=provenance.declared,
        policy=provenance.policy,
        method=Method(permutations=0, layers=[], targets=[]),
        packs=[],
        data=results.data,
        tcav=[],
        overlaps=[],
        outcomes=outcomes,
        outcome_overview=assessment.overview().model_copy(
            update={"median_score": results.scores.median if results.scores else None}
        ),
        attribution=None,
        config=provenance.settings,
        config_sha256=hash_settings(provenance.settings),
        run=Run(
            seed=provenance.seed,
            device="cpu",
            precision="float64",
            batch_size=0,
            seconds=round(time.monotonic() - started, 1),
            versions=versions(),
        ),
        presentation=provenance.presentation,
        scores=summarise_scores(results, provenance.seed),
        replicates=measure_replicates(results, outcomes),
    )
    impact = withheld_tables(outcomes, results.arguments)
    return seal(record, Annex(exclusions=results.exclusions, impact=impact), provenance)


def _judge(results: Results, policy: Policy) -> tuple[Assessment, list[Blocker]]:
    """Assess the outcomes, and return them with all that stands in the way of a clear."""
    arguments, continuous = results.arguments, results.task.continuous
    rates, tolerance = Limits.of(policy, continuous).rates, results.config.policy.tolerance
    assessment = assess(**arguments, rates=rates, tolerance=tolerance, noun=ROW)
    skill, found = assessment.skill, [*results.blockers]
    opposed = assessment.class_order_doubted or (skill and skill.p > CONTRADICTED)
    if opposed and results.if_labels_contradict:
        raise InputError(results.if_labels_contradict)
    if skill and skill.p > policy.alpha and not found:
        shown = None if assessment.small_cells else skill
        found.append(blockers.no_skill(shown, continuous, ROW, predictions_only=True))
    found += assessment.blockers
    if arguments["predictions"].labels is not None:
        table = results.table
        found += check_unlisted(table, table.cells.index, arguments, rates, tolerance)
    return assessment, found


def _summarise_model(results: Results) -> ModelSummary:
    data = results.config.data
    from_file = data is not None and isinstance(data.path, Path)
    return ModelSummary(
        name=results.config.model.name or results.data.origin,
        input=ROW.kind,
        predictions_only=True,
        weights_sha256=_file_sha256(results.table.path) if from_file else results.sha256,
        outputs_sha256=results.sha256,
        code_sha256=None,
        untrained=False,
        parameters=0,
        task=results.task.name,
        classes=len(results.task.classes),
        input_shape=[],
        preprocessing=results.description,
        mean=[],
        std=[],
    )


def _file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
