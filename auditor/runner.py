"""The audit, from top to bottom."""

import logging
import time
from collections.abc import Iterable

from torch import nn

from auditor.attribution.attributor import Attributor
from auditor.concepts import privacy, profiles
from auditor.concepts.plan import Plan
from auditor.concepts.study import Question, Study, run_study
from auditor.concepts.targets import traced_classes
from auditor.config import AuditConfig, Settings, digest
from auditor.data import checks
from auditor.data.packs import load_images
from auditor.data.scans import Scans
from auditor.data.screening import screen
from auditor.distributed import init_distributed
from auditor.errors import InputError
from auditor.inference.batches import examples_of
from auditor.inference.runner import InferenceRunner
from auditor.models.devices import device_name
from auditor.models.torch_model import open_model
from auditor.outcomes.evaluation import Evaluation
from auditor.policy import blockers, waivers
from auditor.policy.limits import Limits
from auditor.progress import Progress, Silent
from auditor.record import AuditRecord, Run, clock
from auditor.record.annex import Annex
from auditor.record.batch import Sensitivity
from auditor.served import reproduction
from auditor.served.columns import Served
from auditor.stages import model_checks, provenance
from auditor.store.cache import Cache

log = logging.getLogger("auditor")

UNTRAINED = "The model is built with random weights, so it cannot be cleared. Set model.weights."
UNCACHED = (
    "The cache is not used: the model's forward pass reads values out of its tensors, so no key "
    "could cover all that it computes."
)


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
        init_distributed() as process_group,
        open_model(model, live, run.device, run.batch_size, process_group.local_rank) as network,
    ):
        cache = Cache(run.cache, run.cache_gb)
        runner, scans = (
            InferenceRunner(network, cache, process_group, series=len(configs) > 1),
            Scans(cache),
        )
        for config in configs:
            records.append(_audit(config, live, runner, scans, progress, sensitivities, started))
            started = time.monotonic()
    return records


def _audit(
    config: AuditConfig,
    live: nn.Module | None,
    runner: InferenceRunner,
    scans: Scans,
    progress: Progress,
    sensitivities: bool,
    started: float,
) -> AuditRecord:
    network, process_group, run = runner.model, runner.process_group, config.run
    presentation, settings = provenance.presentation(config), config.recorded(live is not None)
    # Everything that can be wrong with the input is found before the long pass.
    task = network.task
    layers = network.choose_layers([] if config.tcav.screen else config.tcav.layers)
    policy, attributor = provenance.policy(config, task), Attributor(network, layers, config)
    traced_classes(config, task)
    if network.source.untrained:
        log.warning(UNTRAINED)
    if runner.uncacheable:
        progress.say(UNCACHED)
    packs, data = load_images(config, progress)
    evaluation = Evaluation(data, task, config)
    served = None
    if data and config.data and (config.data.score or config.data.decision):
        served = Served(data, config.data, evaluation)
    process_group.agree(
        "model and settings",
        (network.weights_sha256, settings, [p.rows.file.tolist() for p in packs]),
    )
    screen(packs, data, progress, process_group, scans)
    images = [*packs, *([data] if data else [])]
    privacy.leave_out_singled(packs)
    reproduction.check_bit_depth(images, network.preprocess)
    for note in (note for each in images for note in each.notes):
        log.warning(note)
    if data and served:
        reproduction.check_sample(served, data, runner, progress)

    study, assessment = Study(), None
    if packs:
        plan = Plan(
            task, evaluation.rule, policy, config.tcav.permutations, run.seed, network.device
        )
        question = Question(layers, evaluation.labels, plan)
        study = run_study(question, packs, data, runner, config, progress)
    findings, shared = privacy.published(study.findings, packs, data, evaluation.attributes)
    reproduced = reproduction.check(served, data, runner, progress) if data and served else None
    audited = [*packs, *([data] if data and evaluation.measurable else [])]
    if data and evaluation.measurable:
        outputs = runner.outputs(examples_of(data.used), progress)
        assessment = evaluation.assess(outputs, Limits.of(policy, task.continuous).rates, shared)
    outputs = runner.outputs(
        sorted({v for each in audited for v in examples_of(each.used)}), progress
    )
    found = [
        *model_checks.blockers(
            network, outputs, images, evaluation, assessment, config, bool(served and served.scores)
        ),
        *study.blockers,
        *(assessment.blockers if assessment else []),
    ]
    findings = blockers.applied(findings, found)
    outcomes = blockers.applied(assessment.outcomes if assessment else [], found)

    attribution, samples = attributor.run(packs, evaluation, outcomes, study, runner, progress)
    scores = None
    profile: list[Sensitivity] = []
    if data and (evaluation.attributes or sensitivities):
        guarded = bool(shared or (assessment and assessment.small_cells))
        scores = profiles.scores(data, runner, evaluation.favourable, run.seed, progress, guarded)
    if data and sensitivities:
        targets = [target.index for target in study.method.targets]
        [profile] = profiles.sensitivities(
            [data], packs, targets, layers, runner, run.seed, progress
        )
    name = config.model.name or settings.get("model", {}).get("source") or type(live).__name__

    record = AuditRecord(
        verdict=blockers.verdict([*findings, *outcomes], found),
        blockers=found,
        created=clock.now(),
        model=network.summary(name, runner.outputs_sha256(outputs.examples, progress)),
        reproduction=reproduced,
        declared=provenance.declared(config),
        policy=policy,
        method=study.method,
        packs=[checks.check(p, data).model_copy(update=study.packs[p.name]) for p in packs],
        data=checks.summarise(data) if data else None,
        tcav=findings,
        overlaps=study.overlaps,
        outcomes=outcomes,
        outcome_overview=assessment.overview() if assessment else None,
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
    record._annex = Annex(samples, [row for each in images for row in checks.exclusions(each)])
    record._templates = config.report.templates
    record.seal()
    return record
