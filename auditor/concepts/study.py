"""The concept tests from start to end: the hidden layers' pass, the output, and the checks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from auditor.concepts import checks, passes, subgroups
from auditor.concepts.analysis import Analysis, Classes
from auditor.concepts.findings import PackResults, output_results
from auditor.concepts.plan import Labelled, Plan, in_order
from auditor.concepts.targets import DEFAULT_TARGETS, TargetPool, named_classes, traced_classes
from auditor.concepts.tracing import Traced, trace
from auditor.config import TcavConfig
from auditor.data.examples import examples_of
from auditor.data.packs import Pack
from auditor.inference.outputs import Outputs
from auditor.inference.rows import chunks
from auditor.inference.runner import InferenceRunner
from auditor.models.layers import OUTPUT, Layer
from auditor.policy import blockers
from auditor.progress import Progress
from auditor.record import Blocker, Finding, Method, Overlap, Target
from auditor.stats.separation import Separation, separations
from auditor.tasks.evaluation_set import EvaluationSet


@dataclass(frozen=True)
class StudyDesign:
    """What to test, checked against the model before any photo is read."""

    layers: list[Layer]
    config: TcavConfig
    keep_cavs: bool
    """Whether concept maps will need the CAVs themselves."""
    plan: Plan


@dataclass(frozen=True)
class Study:
    findings: list[Finding] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    overlaps: list[Overlap] = field(default_factory=list)
    method: Method = field(default_factory=lambda: Method(permutations=0, layers=[], targets=[]))
    packs: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each pack, the fields that the study adds to its summary."""
    cavs: dict[tuple[str, str, str], torch.Tensor] = field(default_factory=dict)
    """By pack, group and layer, where concept maps will need them. They stay out of the record:
    a race CAV is a race classifier."""


def run_study(
    design: StudyDesign,
    packs: Sequence[Pack],
    evaluation: EvaluationSet,
    runner: InferenceRunner,
    progress: Progress,
) -> Study:
    if not packs:
        return Study()
    plan, layers, config, data = design.plan, design.layers, design.config, evaluation.data
    pool = TargetPool(packs, data, config.target_images, plan.seed)
    classes = _classes(pool, runner, design, progress)
    traced = Traced()
    if layers:
        labels = {k: [t for t, c in evaluation.labels.items() if c == k] for k in classes.shown}
        drawn = {k: pool.draw(labels[k] if plan.task.exclusive else None) for k in classes.shown}
        held_out = pool.held_out([*drawn.values()])
        traced = trace(
            packs,
            drawn,
            held_out,
            layers,
            runner,
            plan,
            progress,
            keep_cavs=design.keep_cavs,
            paper_runs=config.paper_runs,
        )

    analyses = []
    for pack in packs:
        rows = in_order(pack.used)
        labelled, outputs = Labelled.of(pack, rows), runner.outputs(examples_of(rows), progress)
        others = subgroups.other_attributes(pack, packs, data, evaluation.attributes)
        comparisons = list(subgroups.comparisons(labelled, rows, pack, others))
        analyses.append(Analysis(labelled, comparisons, outputs, classes, plan))
    results = output_results(analyses, plan, progress)

    findings, summaries = [], {}
    found: list[Blocker] = []
    for pack, each in zip(packs, results.packs, strict=True):
        apart = _separations(pack, each.analysis, runner, progress)
        share = checks.coverage(pack, data, runner, plan.seed, progress)
        found += checks.idle_but_needed(each.analysis, data, runner, progress)
        found += _blockers(pack, each, share, apart, traced, runner, progress)
        rows = _merged(each, [r for r in traced.rows if r.attribute == pack.name], apart)
        findings += blockers.as_leads(rows, share, plan.policy.min_coverage)
        summaries[pack.name] = {"coverage": share, "subgroups": _subgroups_tested(each)}

    named = {finding.target for finding in findings}
    method = Method(
        permutations=results.permutations,
        layers=[*(layer.name for layer in layers), OUTPUT],
        targets=_targets(
            named, classes, analyses, traced, _everyone(packs, runner, progress), plan
        ),
        untested=[plan.task.classes[k] for k in classes.candidates if _untested(k, analyses)],
        subgroup_tests=results.subgroup_tests,
        screen=config.screen,
        self_check=results.self_check,
        paper=traced.paper,
    )
    flagged = any(finding.verdict == "flagged" for finding in findings)
    cavs = traced.cavs(progress) if design.keep_cavs and flagged else {}
    return Study(findings, found, traced.overlaps, method, summaries, cavs)


def _classes(
    pool: TargetPool, runner: InferenceRunner, design: StudyDesign, progress: Progress
) -> Classes:
    task = runner.model.task
    config, favourable = design.config, design.plan.policy.favourable
    named, shown = named_classes(task, config, favourable), traced_classes(task, config, favourable)
    candidates = named or (shown if shown and task.two_sided else list(range(len(task.classes))))
    if config.screen:
        shown = candidates
    elif shown is None:
        examples = runner.outputs(
            examples_of(pool.draw().rows), progress, "Choosing targets"
        ).examples
        total = sum(
            task.predictions(runner.logits(run, progress)).sum(0)
            for run in chunks(examples, task.width)
        )
        shown = (
            torch.as_tensor(total).argsort(descending=True, stable=True)[:DEFAULT_TARGETS].tolist()
        )
    return Classes(candidates, named is not None, shown)


def _separations(
    pack: Pack, analysis: Analysis, runner: InferenceRunner, progress: Progress
) -> dict[str, list[Separation]]:
    """For each group: at the output and then, unless the pack is a shipped one, in the pixels."""
    examples, plan = examples_of(in_order(pack.used)), analysis.plan
    features = [passes.output_sketch(runner.outputs(examples, progress), plan.seed)]
    if not pack.manifest and examples:
        # A model that is blind to the attribute tells the groups apart at no layer.
        pixels = runner.features(examples, "raw_input", progress)
        features.append((pixels - pixels.mean(0)) / (pixels.std(0) + 1e-6))
    contrasts = analysis.pack.testable
    found = [separations(contrasts, each, None, plan.rng(pack.name)) for each in features]
    return {pack.groups[c.group]: [each[i] for each in found] for i, c in enumerate(contrasts)}


def _blockers(
    pack: Pack,
    results: PackResults,
    share: float | None,
    apart: dict[str, list[Separation]],
    traced: Traced,
    runner: InferenceRunner,
    progress: Progress,
) -> list[Blocker]:
    analysis, least = results.analysis, results.analysis.plan.policy.min_coverage
    found = []
    if share is not None and share < least:
        found.append(blockers.out_of_range(pack.name, share, least))
    elif share is None and pack.manifest and not pack.representative:
        found.append(blockers.range_unknown(pack.name))
    found += [*checks.in_results(results), *checks.ungrouped(pack, analysis, runner, progress)]
    if not pack.manifest:
        everywhere = {
            g: [*own, *traced.separations.get((pack.name, g), [])] for g, own in apart.items()
        }
        found += checks.scrambled(analysis.pack, everywhere)
    return found


def _merged(
    results: PackResults, hidden: list[Finding], apart: dict[str, list[Separation]]
) -> list[Finding]:
    """By group, then class with the traced ones first, then layer with the output last."""
    analysis = results.analysis
    names = analysis.plan.task.classes
    order = dict.fromkeys([*analysis.classes.shown, *analysis.classes.candidates])
    place = {names[k]: i for i, k in enumerate(order)}
    outputs = {
        row.id: row.model_copy(update={"cav_auc": apart[row.group][0].auc}) if row.ci else row
        for row in results.rows
    }
    means = {"mean_group", "mean_versus"}
    hidden = [
        r.model_copy(update=outputs[r.id].model_dump(include=means)) if r.ci else r for r in hidden
    ]
    groups = analysis.pack.groups
    return sorted(
        [*hidden, *outputs.values()], key=lambda r: (groups.index(r.group), place[r.target])
    )


def _subgroups_tested(results: PackResults) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, value in dict.fromkeys(
        filter(None, (e.comparison.within for e in results.subgroups if e.comparison.large))
    ):
        found.setdefault(name, []).append(value)
    return found


def _untested(k: int, analyses: Sequence[Analysis]) -> bool:
    return not any(analysis.tests_class(k) for analysis in analyses)


def _everyone(packs: Sequence[Pack], runner: InferenceRunner, progress: Progress) -> Outputs:
    return runner.outputs(sorted({v for pack in packs for v in examples_of(pack.used)}), progress)


def _targets(
    named: set[str],
    classes: Classes,
    analyses: Sequence[Analysis],
    traced: Traced,
    outputs: Outputs,
    plan: Plan,
) -> list[Target]:
    names = plan.task.classes
    listed = [k for k in dict.fromkeys([*classes.shown, *classes.candidates]) if names[k] in named]
    counts = np.zeros(len(listed), int)
    if listed and not plan.task.continuous:
        runs = chunks(listed, len(outputs.examples))
        counts = np.concatenate([outputs.given(run, plan.rule).sum(0) for run in runs])
    return [
        Target(
            name=names[k],
            index=k,
            images=len(traced.drawn[k].rows) if k in traced.drawn else 0,
            origin=traced.drawn[k].origin if k in traced.drawn else None,
            predicted=count,
            idle_in=[each.pack.name for each in analyses if each.is_idle(k)],
        )
        for k, count in zip(listed, counts.tolist(), strict=True)
    ]
