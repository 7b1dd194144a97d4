"""The audit, from top to bottom."""

import os
import time
from datetime import UTC, datetime

from torch import nn

from auditor import provenance
from auditor.attribution.attributor import Attributor
from auditor.config import AuditConfig, digest
from auditor.data import checks
from auditor.data.packs import load_images
from auditor.data.screening import screen
from auditor.evaluation import Evaluation
from auditor.models.batches import Logits
from auditor.models.devices import device_name
from auditor.models.network import open_network
from auditor.progress import Progress, Silent
from auditor.record import AuditRecord, Run, overall
from auditor.record.annex import Annex
from auditor.record.outcomes import OutcomeOverview
from auditor.tcav.study import Question, Study, named_classes, run_study


def audit(
    config: AuditConfig | str | os.PathLike[str],
    *,
    model: nn.Module | None = None,
    progress: Progress | None = None,
) -> AuditRecord:
    """Audit a model. `model` takes the place of the config's source, and is left unchanged."""
    started, progress = time.monotonic(), progress or Silent()
    config = config if isinstance(config, AuditConfig) else AuditConfig.load(config)
    config.check_complete()
    presentation = provenance.presentation(config)
    with open_network(config.model, model, config.run.device, config.run.batch_size) as network:
        # Everything that can be wrong with the input is found before the long pass.
        head, layers = network.head, network.choose_layers(config.tcav.layers)
        classes, policy = named_classes(config, head), provenance.policy(config, head.task)
        attributor = Attributor(network, layers, config)
        packs, data = load_images(config, progress)
        evaluation = Evaluation(data, head, config)
        screen(packs, data, progress)

        logits = Logits(network)
        study = Study()
        if packs:
            question = Question(layers, classes, evaluation.labels, policy.tolerance)
            study = run_study(question, packs, data, logits, config, progress)
        assessment = None
        if data and evaluation.attributes:
            assessment = evaluation.assess(head.predictions(logits.of(data.used, progress)).numpy())
        attribution, samples = attributor.run(packs, evaluation, study, logits, progress)
        source = config.recorded()["model"].get("source") if model is None else type(model).__name__
        summary = network.summary(config.model.name or source)

    outcomes = assessment.outcomes if assessment else []
    record = AuditRecord(
        verdict=overall([*(f.verdict for f in study.findings), *(o.verdict for o in outcomes)]),
        created=datetime.now(UTC).replace(microsecond=0),
        model=summary,
        declared=provenance.declared(config),
        policy=policy,
        method=study.method,
        packs=[checks.check(pack, data) for pack in packs],
        data=checks.summarise(data) if data else None,
        tcav=study.findings,
        overlaps=study.overlaps,
        outcomes=outcomes,
        outcome_overview=assessment
        and OutcomeOverview(**assessment.model_dump(exclude={"outcomes"})),
        attribution=attribution,
        config=config.recorded(),
        config_sha256=digest(config.recorded()),
        run=Run(
            seed=config.run.seed,
            device=device_name(network.device),
            precision="float32",
            batch_size=network.batch_size,
            seconds=round(time.monotonic() - started, 1),
            versions=provenance.versions(),
        ),
        presentation=presentation,
    )
    sets = [*packs, *([data] if data else [])]
    record._annex = Annex(samples, [row for each in sets for row in checks.exclusions(each)])
    record._templates = config.report.templates
    return record
