"""Run the concept tests from start to end: the hidden layers, the output, and the checks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from auditor.concepts import checks, flagged_layers, passes, subgroups
from auditor.concepts.analysis import ClassSelection, OutputAnalysis
from auditor.concepts.edited import labelled_needed
from auditor.concepts.findings import PackResults, output_results
from auditor.concepts.observed import ObservedPack, OutputValues, canonical_order
from auditor.concepts.settings import ConceptSettings
from auditor.concepts.targets import (
    DEFAULT_TARGETS,
    TargetExamples,
    TargetPool,
    named_classes,
    traced_classes,
)
from auditor.concepts.tracing import TcavResults, run_tcav
from auditor.config import TcavConfig
from auditor.data.examples import examples_of
from auditor.data.image_sets import Pack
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
    """What to test. It is checked against the model before any example is read."""

    layers: list[Layer]
    config: TcavConfig
    keep_cavs: bool
    """Whether concept maps will need the CAVs themselves."""
    settings: ConceptSettings


@dataclass(frozen=True)
class Study:
    """The results of the concept tests, for all the packs."""

    findings: list[Finding] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    overlaps: list[Overlap] = field(default_factory=list)
    method: Method = field(default_factory=lambda: Method(permutations=0, layers=[], targets=[]))
    packs: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each pack, the fields that the study adds to its summary."""
    cavs: dict[tuple[str, str, str], torch.Tensor] = field(default_factory=dict)
    """The CAVs by pack, group and layer, where concept maps will need them. They stay out of the
    record, because a race CAV is a race classifier."""
    added: list[Pack] = field(default_factory=list)
    """The packs that were added because others do not cover the evaluation set."""


def run_study(
    design: StudyDesign,
    packs: Sequence[Pack],
    evaluation: EvaluationSet,
    runner: InferenceRunner,
    progress: Progress,
    fallback: Callable[[Pack], Pack | str] | None = None,
) -> Study:
    """Test every pack at the hidden layers and at the output, and check that it could clear.

    `fallback` is given each pack that does not cover the evaluation set. It returns another pack to
    test as well, or else a sentence on why there is none.
    """
    if not packs:
        return Study()
    settings, data = design.settings, evaluation.data
    pool = TargetPool(packs, data, design.config.target_images, settings.seed)
    classes = _select_classes(pool, design, runner, progress)
    tcav = _test_hidden_layers(design, packs, evaluation, pool, classes, runner, progress)

    # Coverage comes after that pass, which leaves the features that it needs.
    min_coverage = settings.policy.min_coverage
    coverages = {
        pack.name: checks.coverage(pack, data, runner, settings.seed, progress)
        for pack in packs
        if not pack.edits
    }
    fallbacks = {
        pack.name: fallback(pack)
        for pack in packs
        if fallback and (share := coverages.get(pack.name)) is not None and share < min_coverage
    }
    if added := [each for each in fallbacks.values() if isinstance(each, Pack)]:
        without_paper = replace(
            design, config=design.config.model_copy(update={"paper_runs": None})
        )
        tcav = tcav.joined(
            _test_hidden_layers(without_paper, added, evaluation, pool, classes, runner, progress)
        )
        packs = [*added, *packs]

    analyses = []
    for pack in packs:
        rows = canonical_order(pack.used)
        values = OutputValues(runner.outputs(examples_of(rows), progress), settings.rule)
        observed = ObservedPack.from_rows(pack, rows, values)
        attributes = subgroups.other_attributes(pack, packs, data, evaluation.attributes)
        comparisons = subgroups.list_comparisons(observed.observations, rows, pack, attributes)
        analyses.append(OutputAnalysis(observed, list(comparisons), classes, settings))
    output = output_results(analyses, settings, progress)

    by_pack = zip(packs, analyses, strict=True)
    needed = {pack.name: labelled_needed(analysis) for pack, analysis in by_pack if pack.edits}
    findings = []
    summaries: dict[str, dict[str, Any]] = {}
    pack_blockers: list[Blocker] = []
    for pack, results in zip(packs, output.packs, strict=True):
        analysis, coverage = results.analysis, coverages.get(pack.name)
        separation = _output_and_input_separations(pack, analysis, runner, progress)
        summaries[pack.name] = {"coverage": coverage, "subgroups": _subgroups_tested(results)}
        if pack.edits:
            summaries[pack.name]["edits"] = pack.edits.model_copy(
                update={"labelled_needed": needed[pack.name]}
            )
            most = max(needed.values())  # one sample is labelled for all the attributes
            pack_blockers.append(blockers.only_faces_changed(pack.name, most, pack.edits.people))
        else:
            pack_blockers += checks.check_needed_classes(analysis, data, runner, progress)
            unlike = checks.check_coverage(pack, coverage, min_coverage, settings.noun)
            pack_blockers += [_with_advice(each, fallbacks.get(pack.name)) for each in unlike]
        pack_blockers += checks.check_results(results)
        pack_blockers += checks.check_ungrouped(pack, analysis, runner, progress)
        # A face is too small a part of a scene to show whether its donor's label is right.
        if not pack.manifest and not pack.edits:
            everywhere = {
                group: [*separation[group], *tcav.separations.get((pack.name, group), [])]
                for group in separation
            }
            pack_blockers += checks.check_separation(analysis.pack, everywhere, settings.noun)
        merged = _merge_findings(results, tcav.findings, separation)
        findings += blockers.demote_to_leads(merged, coverage, min_coverage, settings.noun)

    examples = sorted({example for pack in packs for example in examples_of(pack.used)})
    untested = [k for k in classes.candidates if not any(a.is_tested(k) for a in analyses)]
    method = Method(
        permutations=output.permutations,
        layers=[*(layer.name for layer in design.layers), OUTPUT],
        targets=_describe_targets(findings, analyses, tcav, runner.outputs(examples, progress)),
        untested=[settings.task.classes[k] for k in untested],
        subgroup_tests=output.subgroup_tests,
        screen=design.config.all_targets,
        self_check=output.self_check,
        paper=tcav.paper,
    )
    flagged = any(finding.verdict == "flagged" for finding in findings)
    untraced = flagged_layers.untraced_classes(findings)
    cavs = tcav.build_cavs(progress) if untraced or (design.keep_cavs and flagged) else {}
    if untraced and cavs:
        findings = flagged_layers.with_layer_effects(
            findings,
            untraced,
            lambda k: _draw_targets(pool, evaluation, k).rows,
            cavs,
            design.layers,
            runner,
            progress,
        )
    return Study(findings, pack_blockers, tcav.overlaps, method, summaries, cavs, added)


def _with_advice(blocker: Blocker, fallback: Pack | str | None) -> Blocker:
    """Add to a blocker's step why no other pack could be tested."""
    if isinstance(fallback, str) and fallback:
        return blocker.model_copy(update={"step": f"{blocker.step} {fallback}"})
    return blocker


def _select_classes(
    pool: TargetPool, design: StudyDesign, runner: InferenceRunner, progress: Progress
) -> ClassSelection:
    task, config, favourable = runner.model.task, design.config, design.settings.policy.favourable
    named = named_classes(task, config, favourable)
    reported = traced_classes(task, config, favourable)
    if named:
        candidates = named
    elif reported and task.two_sided:
        candidates = reported
    else:
        candidates = list(range(len(task.classes)))
    if config.all_targets:
        reported = candidates
    elif reported is None:
        reported = _most_predicted_classes(pool, runner, progress)
    return ClassSelection(candidates, named is not None, reported)


def _most_predicted_classes(
    pool: TargetPool, runner: InferenceRunner, progress: Progress
) -> list[int]:
    """Return the few classes with the highest mean prediction over the target examples."""
    task = runner.model.task
    outputs = runner.outputs(examples_of(pool.draw().rows), progress, "Choosing targets")
    total = sum(
        task.predictions(runner.logits(chunk, progress)).sum(0)
        for chunk in chunks(outputs.examples, task.width)
    )
    return torch.as_tensor(total).argsort(descending=True, stable=True)[:DEFAULT_TARGETS].tolist()


def _test_hidden_layers(
    design: StudyDesign,
    packs: Sequence[Pack],
    evaluation: EvaluationSet,
    pool: TargetPool,
    classes: ClassSelection,
    runner: InferenceRunner,
    progress: Progress,
) -> TcavResults:
    """Draw each reported class's target examples, and run TCAV with them."""
    if not design.layers:
        return TcavResults()
    targets = {k: _draw_targets(pool, evaluation, k) for k in classes.always_reported}
    return run_tcav(
        packs,
        targets,
        pool.held_out([*targets.values()]),
        design.layers,
        runner,
        design.settings,
        progress,
        keep_cavs=design.keep_cavs or not set(classes.candidates) <= set(targets),
        paper_runs=design.config.paper_runs,
    )


def _draw_targets(pool: TargetPool, evaluation: EvaluationSet, k: int) -> TargetExamples:
    labels = [label for label, index in evaluation.labels.items() if index == k]
    return pool.draw(labels if evaluation.task.exclusive else None)


def _output_and_input_separations(
    pack: Pack, analysis: OutputAnalysis, runner: InferenceRunner, progress: Progress
) -> dict[str, list[Separation]]:
    """Return each group's separation at the output and, for a user's own pack, in the input."""
    examples, settings = examples_of(canonical_order(pack.used)), analysis.settings
    feature_sets = [passes.output_sketch(runner.outputs(examples, progress), settings.seed)]
    if not pack.manifest and examples:
        # A model that is blind to the attribute tells the groups apart at no layer.
        inputs = runner.features(examples, "raw_input", progress)
        feature_sets.append((inputs - inputs.mean(0)) / (inputs.std(0) + 1e-6))
    contrasts = analysis.pack.testable_contrasts
    by_features = [
        separations(contrasts, features, None, settings.rng(pack.name)) for features in feature_sets
    ]
    return {
        pack.groups[contrast.group]: [results[i] for results in by_features]
        for i, contrast in enumerate(contrasts)
    }


def _merge_findings(
    results: PackResults, hidden: list[Finding], separation: dict[str, list[Separation]]
) -> list[Finding]:
    """Return one pack's findings at every layer, with the fields that they borrow filled in.

    They are sorted by group, then by class with those that are always reported first, then by layer
    with the output last.
    """
    pack, classes = results.analysis.pack, results.analysis.classes
    at_output = {}
    for finding in results.findings:
        if finding.ci:
            finding = finding.model_copy(update={"cav_auc": separation[finding.group][0].auc})
        at_output[finding.id] = finding
    merged = []
    for finding in (finding for finding in hidden if finding.attribute == pack.name):
        if finding.ci:
            means = at_output[finding.id].model_dump(include={"mean_group", "mean_versus"})
            finding = finding.model_copy(update=means)
        merged.append(finding)
    merged += at_output.values()
    names = results.analysis.settings.task.classes
    position = {names[k]: i for i, k in enumerate(classes.in_report_order)}
    return sorted(merged, key=lambda f: (pack.groups.index(f.group), position[f.target]))


def _subgroups_tested(results: PackResults) -> dict[str, list[str]]:
    """Return the subgroups that were large enough to test, by attribute."""
    comparisons = (evidence.comparison for evidence in results.subgroups)
    tested = dict.fromkeys(c.within for c in comparisons if c.within and c.is_large)
    by_attribute: dict[str, list[str]] = {}
    for attribute, value in tested:
        by_attribute.setdefault(attribute, []).append(value)
    return by_attribute


def _describe_targets(
    findings: Sequence[Finding],
    analyses: Sequence[OutputAnalysis],
    tcav: TcavResults,
    outputs: Outputs,
) -> list[Target]:
    """Describe each class that has a finding. `outputs` covers the examples of all the packs."""
    classes, settings = analyses[0].classes, analyses[0].settings
    names, with_findings = settings.task.classes, {finding.target for finding in findings}
    listed = [k for k in classes.in_report_order if names[k] in with_findings]
    counts = np.zeros(len(listed), int)
    if listed and not settings.task.continuous:
        by_chunk = chunks(listed, len(outputs.examples))
        counts = np.concatenate([outputs.given(chunk, settings.rule).sum(0) for chunk in by_chunk])
    return [
        Target(
            name=names[k],
            index=k,
            images=len(tcav.targets[k].rows) if k in tcav.targets else 0,
            origin=tcav.targets[k].origin if k in tcav.targets else None,
            predicted=count,
            idle_in=[analysis.pack.name for analysis in analyses if analysis.is_rare(k)],
        )
        for k, count in zip(listed, counts.tolist(), strict=True)
    ]
