"""The audit, from top to bottom."""

import logging
import time
from collections.abc import Iterable
from typing import TypeVar

from torch import nn

from auditor import provenance
from auditor.attribution.attributor import Attributor
from auditor.concepts.study import Question, Study, run_study
from auditor.concepts.targets import named_classes
from auditor.config import AuditConfig, Location, digest
from auditor.data import checks
from auditor.data.packs import load_images
from auditor.data.scans import Scans
from auditor.data.screening import screen
from auditor.errors import InputError
from auditor.evaluation import Evaluation
from auditor.inference.batches import views_of
from auditor.inference.cache import Cache
from auditor.inference.sweeps import Sweeper
from auditor.models.devices import device_name
from auditor.models.network import open_network
from auditor.policy import waivers
from auditor.progress import Progress, Silent
from auditor.record import AuditRecord, Finding, Outcome, Run, clock, overall
from auditor.record.annex import Annex
from auditor.record.batch import Sensitivity
from auditor.record.outcomes import OutcomeOverview
from auditor.review import batches
from auditor.team import joined

log = logging.getLogger("auditor")

UNTRAINED = "The model is built with random weights, so it cannot be cleared. Set model.weights."
Settings = AuditConfig | Location
Row = TypeVar("Row", Finding, Outcome)


def audit(
    config: Settings,
    *,
    model: nn.Module | None = None,
    progress: Progress | None = None,
    sensitivities: bool = False,
) -> AuditRecord:
    """Audit a model. `model` takes the place of the config's source, and is left unchanged.

    `sensitivities` adds the pass that lets a comparison test them for drift.
    """
    return _series([config], model, progress or Silent(), sensitivities)[0]


def audit_each(
    configs: Iterable[Settings], *, model: nn.Module | None = None, progress: Progress | None = None
) -> list[AuditRecord]:
    """Many audits of one model, which is loaded once. Each gives what `audit` would."""
    return _series(list(configs), model, progress or Silent(), sensitivities=False)


def _series(
    given: list[Settings], live: nn.Module | None, progress: Progress, sensitivities: bool
) -> list[AuditRecord]:
    started, records = time.monotonic(), []
    configs = [AuditConfig.of(each) for each in given]
    if not configs:
        return []
    model, run = configs[0].model, configs[0].run
    for config in configs:
        config.check_complete()
        if dict(config.model) != dict(model) or dict(config.run) | {"seed": run.seed} != dict(run):
            raise InputError("Audits in one call must share [model], and [run] but for its seed.")
    with (
        joined() as team,
        open_network(model, live, run.device, run.batch_size, team.local_rank) as network,
    ):
        cache = Cache(run.cache, run.cache_gb)
        sweeper, scans = Sweeper(network, cache, team, series=len(configs) > 1), Scans(cache)
        for config in configs:
            records.append(_audit(config, live, sweeper, scans, progress, sensitivities, started))
            started = time.monotonic()
    return records


def _audit(
    config: AuditConfig,
    live: nn.Module | None,
    sweeper: Sweeper,
    scans: Scans,
    progress: Progress,
    sensitivities: bool,
    started: float,
) -> AuditRecord:
    network, team, run = sweeper.network, sweeper.team, config.run
    presentation, settings = provenance.presentation(config), config.recorded(live is not None)
    # Everything that can be wrong with the input is found before the long pass.
    head = network.head
    layers = network.choose_layers([] if config.tcav.screen else config.tcav.layers)
    classes, policy = named_classes(config, head), provenance.policy(config, head.task)
    attributor = Attributor(network, layers, config)
    if network.source.untrained:
        log.warning(UNTRAINED)
    packs, data = load_images(config, progress)
    evaluation = Evaluation(data, head, config)
    team.agree(
        "model and settings",
        (network.weights_sha256, settings, [p.rows.file.tolist() for p in packs]),
    )
    screen(packs, data, progress, team, scans)

    study = Study()
    if packs:
        question = Question(layers, classes, evaluation.labels, policy.tolerance)
        study = run_study(question, packs, data, sweeper, config, progress)
    assessment = None
    if data and evaluation.attributes:
        logits = sweeper.logits(views_of(data.used), progress)
        assessment = evaluation.assess(head.predictions(logits).numpy())
    attribution, samples = attributor.run(packs, evaluation, study, sweeper, progress)
    scores = None
    profile: list[Sensitivity] = []
    if data and (assessment or sensitivities):
        scores = batches.scores(data, sweeper, evaluation.favourable, run.seed, progress)
    if data and sensitivities:
        targets = [target.index for target in study.method.targets]
        [profile] = batches.sensitivities(
            [data], packs, targets, layers, sweeper, run.seed, progress
        )
    summary = network.summary(
        config.model.name or settings.get("model", {}).get("source") or type(live).__name__
    )

    findings, outcomes = study.findings, assessment.outcomes if assessment else []
    if summary.untrained:
        findings, outcomes = _never_clear(findings), _never_clear(outcomes)
    record = AuditRecord(
        verdict=overall(
            [
                *(f.verdict for f in study.method.deciding(findings)),
                *(o.verdict for o in outcomes),
            ]
        ),
        created=clock.now(),
        model=summary,
        declared=provenance.declared(config),
        policy=policy,
        method=study.method,
        packs=[checks.check(pack, data) for pack in packs],
        data=checks.summarise(data) if data else None,
        tcav=findings,
        overlaps=study.overlaps,
        outcomes=outcomes,
        outcome_overview=assessment
        and OutcomeOverview(**assessment.model_dump(exclude={"outcomes"})),
        attribution=attribution,
        config=settings,
        config_sha256=digest(settings),
        run=Run(
            seed=run.seed,
            device=device_name(network.device),
            precision="float32",
            batch_size=network.batch_size,
            seconds=round(time.monotonic() - started, 1),
            versions=provenance.versions(),
        ),
        presentation=presentation,
        scores=scores,
        sensitivities=profile,
    )
    record = waivers.applied(record)
    for waiver in record.waivers:
        if waiver.state == "unmatched" or waiver.reopened:
            log.warning(f"Waiver for {waiver.finding}: {waiver.note}")
    sets = [*packs, *([data] if data else [])]
    record._annex = Annex(samples, [row for each in sets for row in checks.exclusions(each)])
    record._templates = config.report.templates
    return record


def _never_clear(rows: list[Row]) -> list[Row]:
    # A random network treats every group alike, so a forgotten checkpoint would pass.
    unsettled = {"verdict": "inconclusive", "reason": UNTRAINED}
    return [row.model_copy(update=unsettled) if row.verdict == "clear" else row for row in rows]
