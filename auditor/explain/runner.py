"""The explanation, from top to bottom."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from auditor.config import AttributionConfig, AuditConfig, ExplainConfig, hash_settings
from auditor.data.packs import load_pack
from auditor.distributed import under_torchrun
from auditor.errors import InputError
from auditor.explain import answers
from auditor.explain.annex import ExplanationAnnex
from auditor.explain.context import ExplainContext
from auditor.explain.explanation import Explanation
from auditor.explain.layer_choice import candidate_layers, choose_layer
from auditor.explain.questions import (
    distinct_decisions,
    fitting_logits,
    pose_questions,
    scaled_tolerance,
    testable_contrasts,
)
from auditor.explain.record import DecisionSummary, ExplainedFinding, Influences
from auditor.explain.sample import ExplainSample, image_row
from auditor.explain.sections import LayerSections, influence_section, layer_sections
from auditor.explain.selection import choose_findings
from auditor.models.base import DifferentiableModel, differentiable
from auditor.models.loading import LiveModel
from auditor.nouns import ROW, TEXT
from auditor.policy.limits import Limits
from auditor.progress import Progress
from auditor.record import Record, clock
from auditor.report.formats import Scale
from auditor.report.summary import summarise
from auditor.runner import audit_with_inputs
from auditor.stages.session import open_session
from auditor.tasks.base import DecisionRule
from auditor.tasks.evaluation_set import favourable_class
from auditor.tasks.training_set import TrainingSet
from auditor.tasks.true_labels import TrueLabels


@dataclass(frozen=True)
class CheckedSettings:
    """What the config asks of an explanation, checked against the model."""

    target: str | None
    layer: str | None
    rule: DecisionRule
    evaluation_labels: TrueLabels
    training: TrainingSet | None


@dataclass(frozen=True)
class Investigation:
    """Everything that an explanation finds out."""

    findings: list[ExplainedFinding]
    decisions: list[DecisionSummary]
    people: tuple[int, int]
    at_layer: LayerSections
    influence: Influences

    @classmethod
    def skipped(cls, reason: str) -> "Investigation":
        influence = Influences(answer=reason, skipped=True)
        return cls([], [], (0, 0), LayerSections.skipped(reason), influence)


def run_explanation(
    config: AuditConfig, live_model: LiveModel | None, progress: Progress
) -> Explanation:
    """Audit the model, choose findings, and explain them."""
    started = time.monotonic()
    if under_torchrun():
        raise InputError("An explanation runs in one process. Start it without torchrun.")
    config.check_complete()
    config.explain.check_against(config.packs)
    seed, annex, investigation = config.run.seed, ExplanationAnnex(), None
    with open_session(config.model, config.run, live_model) as session:
        if session.model.modality.noun == TEXT:
            raise InputError(
                "An explanation looks for visual concepts, so it takes only image models. For a "
                "text model, the annex of `auditor run` shows how each word moves a score."
            )
        if session.model.modality.noun == ROW:
            raise InputError(
                "An explanation looks for visual concepts, so it takes only image models. For a "
                "tabular model, the report of `auditor run` already gives each column's share of "
                "a gap, partial dependence and surrogate rules."
            )
        # Everything that can be wrong with [explain] is found before the long pass.
        settings = _check_settings(config, differentiable(session.model), progress)
        audit, inputs = audit_with_inputs(_without_extras(config), session, progress)
        if findings := choose_findings(audit, config.explain.findings, settings.target):
            edited = [pack for pack in inputs.packs if pack.edits]
            annex.simulated = bool(edited)
            sample = ExplainSample(
                config.explain, config.packs, config.data, findings, seed, progress, edited
            )
            alpha, tolerance = audit.policy.alpha, audit.policy.tolerance
            context = ExplainContext(
                session.runner, sample, progress, seed, alpha, tolerance, annex
            )
            investigation = _investigate(context, findings, audit, settings)
    explanation = _build_explanation(
        investigation
        or Investigation.skipped(answers.FEW_PEOPLE if config.packs else answers.NO_PACK),
        audit,
        config_sha256=hash_settings(config.recorded(live=live_model is not None)),
        seed=seed,
        seconds=round(time.monotonic() - started, 1),
    )
    explanation._annex, explanation._templates = annex, config.report.templates
    return explanation


def _without_extras(config: AuditConfig) -> AuditConfig:
    """Turn off the slow parts of the audit that change no finding."""
    tcav = config.tcav.model_copy(update={"paper_runs": None})
    return config.model_copy(update={"attribution": AttributionConfig(samples=0), "tcav": tcav})


def _check_settings(
    config: AuditConfig, model: DifferentiableModel, progress: Progress
) -> CheckedSettings:
    settings, task, seed = config.explain, model.task, config.run.seed
    _check_inputs(settings, model, seed, progress)
    target = None if settings.target is None else task.classes[task.index(settings.target)]
    favourable = favourable_class(task, config.policy)
    training = None
    if settings.training:
        training_labels = TrueLabels(task, favourable, settings.training)
        training = TrainingSet(settings.training, training_labels, seed)
    return CheckedSettings(
        target=target,
        layer=settings.layer,
        rule=DecisionRule(favourable, config.policy.threshold),
        evaluation_labels=TrueLabels(task, favourable, config.data),
        training=training,
    )


def _check_inputs(
    settings: ExplainConfig, model: DifferentiableModel, seed: int, progress: Progress
) -> None:
    """Raise InputError if the named layer, image or concepts cannot be used."""
    if settings.layer and not model.choose_layers([settings.layer]):
        raise InputError("explain.layer takes a hidden layer. `auditor layers` lists them.")
    if settings.image:
        image_row(settings.image)
    for concept in settings.concepts:
        load_pack(concept, seed, progress)


def _investigate(
    context: ExplainContext,
    findings: Sequence[ExplainedFinding],
    audit: Record,
    settings: CheckedSettings,
) -> Investigation | None:
    """Run every method. Return None if no finding has enough people in both splits."""
    contrast_of = testable_contrasts(context.sample, findings)
    if not contrast_of:
        return None
    contrasts = list(dict.fromkeys(contrast_of.values()))
    named_layers = [settings.layer] if settings.layer else []
    layers = candidate_layers(context.model, [*audit.method.layers, *named_layers])
    choice = choose_layer(context, contrasts, layers, settings.layer) if layers else None

    task, scale, logits = context.model.task, Scale.of(audit), fitting_logits(context, contrasts)
    questions = pose_questions(contrast_of, task, settings.rule, logits, scale)
    if not Limits.of(audit.policy, task.continuous).tolerance_binds:
        context = replace(context, tolerance=scaled_tolerance(context.tolerance, questions, logits))
    findings = list(contrast_of)
    decisions = [decision.summary() for decision in distinct_decisions(questions)]
    wording = answers.Answers.of(findings, decisions, scale)

    at_layer = LayerSections.skipped(answers.NO_LAYER)
    if choice:
        at_layer = layer_sections(context, questions, choice, settings.evaluation_labels, wording)
    influence = influence_section(context, questions, settings.training, wording)
    return Investigation(findings, decisions, context.sample.split_sizes, at_layer, influence)


def _build_explanation(
    investigation: Investigation, audit: Record, config_sha256: str, seed: int, seconds: float
) -> Explanation:
    created, at_layer, scale = clock.now(), investigation.at_layer, Scale.of(audit)
    explained = {finding.id for finding in investigation.findings}
    flagged = dict.fromkeys(row.id for row in audit.deciding if row.verdict == "flagged")
    targets = [decision.target for decision in investigation.decisions]
    explanation = Explanation(
        created=created,
        model=audit.model,
        audit_verdict=audit.verdict,
        config_sha256=config_sha256,
        seed=seed,
        alpha=audit.policy.alpha,
        seconds=seconds,
        findings=investigation.findings,
        not_explained=[finding_id for finding_id in flagged if finding_id not in explained],
        people=investigation.people,
        decisions=investigation.decisions,
        counterfactuals=at_layer.counterfactuals,
        layers=at_layer.layers,
        concepts=at_layer.concepts,
        rules=at_layer.rules,
        interventions=at_layer.interventions,
        influence=investigation.influence,
        header=audit.header.model_copy(update={"created": created}),
        device=audit.run.device,
        short_names={name: scale.name(name) for name in targets if scale.name(name) != name},
        flagged_sentences={each.id: each.sentence for each in summarise(audit).flagged},
    )
    explanation.seal()
    return explanation
