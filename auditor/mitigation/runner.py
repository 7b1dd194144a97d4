"""A fix, from top to bottom."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from auditor.concepts.settings import ConceptSettings
from auditor.config import AuditConfig
from auditor.distributed import under_torchrun
from auditor.errors import InputError
from auditor.inference.runner import InferenceRunner
from auditor.mitigation import results
from auditor.mitigation.fitting import Fitting, fit, without_warnings
from auditor.mitigation.fix import Fix
from auditor.mitigation.gaps import LogitValues
from auditor.mitigation.head import FixedModel, Head, refuse_source
from auditor.mitigation.sample import Sample
from auditor.mitigation.search import Search
from auditor.models.loading import LiveModel
from auditor.progress import Progress
from auditor.record import MIN_CLEAR, clock
from auditor.record.fix import Accuracy, Result
from auditor.report.audit_record import AuditRecord
from auditor.runner import audit_with_inputs, run_audit
from auditor.stages.fixed_models import FittedOn
from auditor.stages.session import open_session
from auditor.stages.setup import set_up
from auditor.store.names import FIXED_WEIGHTS
from auditor.tasks.true_labels import TrueLabels


@dataclass(frozen=True)
class Cost:
    """What the chosen remedy costs the held-out people."""

    accuracy: list[Accuracy]
    withheld: int
    changed: float | None
    past_limit: bool
    """Whether some class or group loses more than the limit, by more than chance."""


def run_fix(config: AuditConfig, live_model: LiveModel | None, progress: Progress) -> Fix:
    """Split the people, fit a remedy on one side, and audit both models on the other."""
    started = time.monotonic()
    if under_torchrun():
        raise InputError("A fix runs in one process. Start it without torchrun.")
    config.check_complete()
    refuse_source(config.model, live_model)
    with open_session(config.model, config.run, live_model) as session:
        head = Head(session.model, config.model)
        settings = set_up(config, session, progress).design.settings
        fitting = fit(config, head, settings, session, progress)

        session = replace(session, fitted_on=FittedOn(fitting.people))
        progress.say("Auditing the original model on the held-out people")
        before, inputs = audit_with_inputs(config, session, progress)
        held_out = Sample(inputs.packs, inputs.data, inputs.evaluation.attributes)
        fixed, after, cost = None, None, Cost([], 0, None, False)
        if fitting.search.change:
            fixed = head.edited(*fitting.search.change)
            runner = InferenceRunner(fixed.model, session.runner.cache)
            progress.say("Auditing the fixed model on the held-out people")
            with without_warnings():  # they would repeat the first audit's
                after_config = _of_fixed(config, before, fixed)
                after = run_audit(after_config, replace(session, runner=runner), progress)
            runners, audits = (session.runner, runner), (before, after)
            cost = _test_cost(config, held_out, fitting, runners, audits, settings, progress)

    if cost.past_limit:
        fixed = None
    created = clock.now()
    fix = Fix(
        header=before.header.model_copy(update={"created": created}),
        created=created,
        seconds=round(time.monotonic() - started, 1),
        result=_result(fitting.search, cost),
        model_file=fixed.name if fixed else None,
        fitting_people=fitting.count,
        held_out_people=held_out.count_people(),
        flagged_attributes=fitting.flagged_attributes,
        unlike_inputs=fitting.unlike_inputs,
        favourable=_favourable(settings),
        labelled=fitting.labelled,
        limit=fitting.limit,
        trials=fitting.search.trials,
        before=results.reference(before),
        after=results.reference(after) if after and fixed else None,
        gaps=results.gap_changes(before, after),
        outcomes=results.outcome_changes(before, after),
        accuracy=cost.accuracy,
        accuracy_withheld=cost.withheld,
        changed=cost.changed,
        changed_in_packs=inputs.data is None,
    )
    fix._audits = {"before": before, "after": after} if after and fixed else {"before": before}
    fix._model, fix._people, fix._config = fixed, fitting.people, config
    return fix


def _favourable(settings: ConceptSettings) -> str | None:
    task, declared = settings.task, settings.policy.favourable
    return None if declared is None else task.classes[task.index(declared)]


def _of_fixed(config: AuditConfig, before: AuditRecord, fixed: FixedModel) -> AuditConfig:
    """Return the config that names the fixed model. The served results are the original's."""
    model: dict[str, object] = {"name": f"{before.model.name} (fixed)", "weights_key": None}
    if fixed.name != FIXED_WEIGHTS:
        model |= {"source": f"hf:{fixed.name}", "weights": None}
    else:
        model["weights"] = Path(fixed.name)
    unserved: dict[str, object] = {"score": None, "decision": None, "decisions": {}}
    data = config.data and config.data.model_copy(update=unserved)
    return config.model_copy(update={"model": config.model.model_copy(update=model), "data": data})


def _test_cost(
    config: AuditConfig,
    sample: Sample,
    fitting: Fitting,
    runners: Sequence[InferenceRunner],
    audits: Sequence[AuditRecord],
    settings: ConceptSettings,
    progress: Progress,
) -> Cost:
    """Measure the cost from both models' real outputs."""
    before, after = (
        LogitValues(runner.logits(sample.examples, progress).numpy(), settings.task, settings.rule)
        for runner in runners
    )
    reader = TrueLabels(settings.task, settings.rule.favourable, config.data)
    labels = sample.labels(sample.data, reader) if fitting.labelled else None
    if fitting.labelled and not labels:
        raise InputError(
            f"Fewer than {MIN_CLEAR} of the held-out people have a true label, so the cost cannot "
            "be tested. Label more, or set label = false under [data]."
        )
    costs = sample.costs(before, labels)
    measured = costs.measure(after)
    shown = results.publishable(costs, sample, labels, audits)
    kept, _ = sample.costs(before, None).losses(after)
    return Cost(
        accuracy=[each for each, is_shown in zip(measured, shown, strict=True) if is_shown],
        withheld=shown.count(False),
        changed=1 - kept,
        past_limit=any(each.ci[1] < -fitting.limit for each in measured),
    )


def _result(found: Search, cost: Cost) -> Result:
    if not found.trials:
        return "no gap"
    if not found.change:
        return "too costly" if any(trial.closes for trial in found.trials) else "no remedy"
    return "failed test" if cost.past_limit else "fixed"
