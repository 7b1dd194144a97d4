"""The explanation, from top to bottom."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from auditor.attribution.grids import Grid
from auditor.config import AttributionConfig, AuditConfig, digest
from auditor.data.packs import load_pack
from auditor.distributed import under_torchrun
from auditor.errors import InputError
from auditor.explain import answers, counterfactuals, depth, questions, readings, sorting, training
from auditor.explain.answers import Answers
from auditor.explain.bench import ExplainContext
from auditor.explain.concepts import Vocabulary, vocabulary
from auditor.explain.discovery import Discovery, discover
from auditor.explain.intervention import interventions
from auditor.explain.questions import Question
from auditor.explain.record import (
    Annex,
    Concepts,
    Counterfactuals,
    Explained,
    Explanation,
    Influences,
    Interventions,
    Layers,
    Rules,
)
from auditor.explain.rulebook import rulesets
from auditor.explain.sample import Sample, one_image
from auditor.explain.tail import Tail
from auditor.explain.training import Training
from auditor.models.base import DifferentiableModel, differentiable
from auditor.policy.limits import Limits
from auditor.progress import Progress, Silent
from auditor.record import clock
from auditor.report.audit_record import AuditRecord
from auditor.report.formats import Scale
from auditor.runner import run_audit
from auditor.stages.session import open_session
from auditor.tasks import recorded_task

AT_A_LAYER = ("counterfactuals", "layers", "concepts", "rules", "interventions")
CONSTANT = 1e-3  # scores with a smaller standard deviation differ only by rounding
TRIAL = 6  # images, on which to find out how the model is built


def explain(
    config: AuditConfig | str | os.PathLike[str],
    *,
    model: nn.Module | None = None,
    progress: Progress | None = None,
) -> Explanation:
    """Audit a model, from the cache where it can, and explain the findings."""
    started, progress = time.monotonic(), progress or Silent()
    config = AuditConfig.of(config)
    if under_torchrun():
        raise InputError("An explanation runs in one process. Start it without torchrun.")
    config.check_complete()
    config.explain.check_against(config.packs)
    run, annex = config.run, Annex()
    tcav = config.tcav.model_copy(update={"paper_runs": None})
    bare = config.model_copy(update={"attribution": AttributionConfig(samples=0), "tcav": tcav})
    reason = answers.FEW_PEOPLE if config.packs else answers.NO_PACK
    found: dict[str, Any] = _skipped([*AT_A_LAYER, "influence"], reason)
    found |= {"findings": [], "decisions": [], "people": (0, 0)}
    with open_session(config.model, run, model) as session:
        target, trained_on = _check(config, differentiable(session.model), progress)
        record = run_audit(bare, session, progress)
        findings = [
            *map(questions.explained, questions.choose(record, config.explain.findings, target))
        ]
        if findings:
            sample, policy = Sample(config, findings, progress), record.policy
            bench = ExplainContext(
                session.runner, sample, progress, run.seed, policy.alpha, policy.tolerance, annex
            )
            found |= _investigate(bench, findings, record, config, trained_on)
    flagged = dict.fromkeys(row.id for row in record.deciding if row.verdict == "flagged")
    explanation = Explanation(
        created=clock.now(),
        model=record.model,
        audit_verdict=record.verdict,
        config_sha256=digest(config.recorded(live=model is not None)),
        seed=run.seed,
        alpha=record.policy.alpha,
        seconds=round(time.monotonic() - started, 1),
        not_explained=[each for each in flagged if each not in {f.id for f in found["findings"]}],
        **found,
    )
    explanation._audit, explanation._annex = record, annex
    return explanation


def _check(
    config: AuditConfig, network: DifferentiableModel, progress: Progress
) -> tuple[str | None, Training | None]:
    """Everything that can be wrong with [explain] is found before the long pass."""
    settings, task = config.explain, network.task
    if settings.layer and not network.choose_layers([settings.layer]):
        raise InputError("explain.layer takes a hidden layer. `auditor layers` lists them.")
    if settings.image:
        one_image(settings.image)
    for concept in settings.concepts:
        load_pack(concept, config.run.seed, progress)
    target = None if settings.target is None else task.classes[task.index(settings.target)]
    return target, Training(config, task) if settings.training else None


def _skipped(sections: Sequence[str], reason: str) -> dict[str, Any]:
    return {name: {"answer": reason, "skipped": True} for name in sections}


def _investigate(
    bench: ExplainContext,
    findings: Sequence[Explained],
    record: AuditRecord,
    config: AuditConfig,
    trained_on: Training | None,
) -> dict[str, Any]:
    sample, scale, wanted = bench.sample, Scale.of(record), config.explain.layer
    keys = {
        finding: (finding.attribute, finding.group, finding.versus, finding.within)
        for finding in findings
    }
    sides = {key: each for key in keys.values() if (each := sample.sides(*key)).testable}
    findings = [finding for finding in findings if keys[finding] in sides]
    if not findings:
        return {}
    layers = depth.candidates(bench.network, [*record.method.layers, *filter(None, [wanted])])
    survey = depth.survey(bench, [*sides.values()], layers, wanted) if layers else None

    logits = bench.logits(np.unique(np.concatenate([each.fit.places for each in sides.values()])))
    decisions = {
        name: questions.decision(bench.network.task, name, config, logits, scale.name(name))
        for name in dict.fromkeys(finding.target for finding in findings)
    }
    if not Limits.of(record.policy, recorded_task(record.model).continuous).tolerance_binds:
        # What counts as a large change in a score must shrink with the logits.
        spread = min(float(each.score(logits).std()) for each in decisions.values())
        if spread > CONSTANT:
            bench = replace(bench, tolerance=min(bench.tolerance, spread / 4))
    asked = [Question(f, sides[keys[f]], decisions[f.target]) for f in findings]
    rules = {name: decision.rule() for name, decision in decisions.items()}
    say = Answers({finding.id: finding for finding in findings}, rules, scale)
    people = sample.rows.drop_duplicates("person").held
    found = _skipped(AT_A_LAYER, answers.NO_LAYER)
    if survey:
        found = _at_layer(bench, asked, survey, say, config)
    return found | {
        "findings": findings,
        "decisions": [*rules.values()],
        "people": ((~people).sum(), people.sum()),
        "influence": _influence(bench, asked, trained_on, say),
    }


def _at_layer(
    bench: ExplainContext,
    asked: Sequence[Question],
    survey: depth.Survey,
    say: Answers,
    config: AuditConfig,
) -> dict[str, Any]:
    x, layer = bench.load(bench.sample.examples[:TRIAL]), survey.layer
    tail, grid = Tail(bench.network, layer, x), Grid.of(layer, x.shape[-2:])
    moved = counterfactuals.counterfactuals(bench, asked, survey.directions, tail)
    discovery = discover(bench, [*survey.directions], grid, x.shape[-2:]) if grid else None
    read = readings.read(bench, survey, tail, grid, discovery)
    words = vocabulary(bench, asked, discovery, read)
    rules = rulesets(bench, asked, words.distinct, read)
    no_rules = (
        answers.NO_VARIETY if words.distinct or bench.sample.protected else answers.NO_CONCEPTS
    )
    fixes = interventions(bench, asked, read.projected, config)
    return {
        "counterfactuals": Counterfactuals(
            answer=say.counterfactuals(moved),
            steps=counterfactuals.STEPS,
            positions=counterfactuals.POSITIONS,
            results=moved,
        ),
        "layers": Layers(
            answer=say.layers(survey.results, survey.names, layer.name),
            layers=survey.names,
            chosen=layer.name,
            results=survey.results,
        ),
        "concepts": _concepts(bench, asked[0], discovery, words, say),
        "rules": Rules(
            answer=say.rules(rules) if rules else no_rules, skipped=not rules, results=rules
        ),
        "interventions": Interventions(answer=say.interventions(fixes, layer.name), results=fixes),
    }


def _concepts(
    bench: ExplainContext,
    lead: Question,
    discovery: Discovery | None,
    words: Vocabulary,
    say: Answers,
) -> Concepts:
    free = [concept for concept in words.distinct if not concept.follows_group]
    clusters = sorting.arrange(bench, lead, free[: sorting.MOST_CONCEPTS])
    return Concepts(
        answer=say.concepts(words.discovered) if discovery else answers.NO_LAYOUT,
        skipped=not discovery,
        clusters_tried=len(discovery.detector.centres) if discovery else 0,
        images=(len(discovery.fit.places), len(discovery.held.places)) if discovery else (0, 0),
        discovered=words.discovered,
        named=words.named,
        withheld=[concept.name for concept in words.concepts if concept.follows_group],
        sorted_by=[*bench.annex.sortings],
        clusters=clusters,
    )


def _influence(
    bench: ExplainContext, asked: Sequence[Question], trained_on: Training | None, say: Answers
) -> Influences:
    if not trained_on:
        return Influences(answer=answers.NO_TRAINING, skipped=True)
    layer = training.last_layer(bench.network, bench.load(bench.sample.examples[:TRIAL]))
    if not layer:
        return Influences(answer=answers.NO_LAST_LAYER, skipped=True)
    results = training.influences(bench, asked, trained_on, layer)
    answer = say.influence(results) if results else answers.NO_LABELS
    return Influences(answer=answer, skipped=not results, listed=trained_on.listed, results=results)
