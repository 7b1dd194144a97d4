"""Turn the packs' analyses at the output into one finding for each comparison and class."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from auditor.concepts.analysis import OutputAnalysis
from auditor.concepts.families import correct_family, correct_without_permutations
from auditor.concepts.observed import TOO_FEW
from auditor.concepts.settings import ConceptSettings
from auditor.concepts.verdicts import Evidence, GroupEvidence
from auditor.models.layers import OUTPUT
from auditor.policy.limits import likely_tail
from auditor.progress import Progress
from auditor.record import Finding, Subgroup
from auditor.record.tcav import SelfCheck, SubgroupGaps
from auditor.stats.contrasts import Contrast, Floats
from auditor.stats.planning import Z_POWER_80

MAX_RARE_REPORTED = 20  # rare classes of a pack that get findings because a gap is likely
RARE_CLASS = "Not tested: fewer than 10 people in the pack get this class, or fewer than 10 do not."
# The record's `judged`, by whether limits apply to getting the class and to not getting it.
JUDGED = {(True, False): "given", (False, True): "withheld", (True, True): "both"}


@dataclass(frozen=True)
class PackResults:
    """One pack's evidence at the output, and the findings that follow from it."""

    analysis: OutputAnalysis
    overall: list[Evidence]
    """An entry for each overall comparison. It is empty if no class was tested."""
    subgroups: list[Evidence]
    findings: list[Finding]


@dataclass(frozen=True)
class OutputResults:
    """Every pack's results at the output, and how the family of tests was run."""

    packs: list[PackResults]
    permutations: int
    subgroup_tests: int
    self_check: SelfCheck | None


def output_results(
    analyses: Sequence[OutputAnalysis], settings: ConceptSettings, progress: Progress
) -> OutputResults:
    """Correct all the packs' tests together, and return their findings.

    The subgroups get one half of alpha and the overall comparisons the other. Subgroups can number
    thousands, and in one family they would cost an overall gap most of its power.
    """
    alpha = settings.policy.alpha
    tests = {analysis: analysis.tests for analysis in analyses if analysis.tests}
    subgroup_p = {
        comparison: analysis[comparison].disparity.p
        for analysis in tests
        for comparison in analysis.subgroups
        if comparison.is_large
    }
    alpha_share = 0.5 if subgroup_p else 1
    family = correct_family([*tests.values()], settings, progress, alpha_share)

    correction = settings.policy.correction
    adjusted = correct_without_permutations([*subgroup_p.values()], correction, alpha_share)
    subgroup_adjusted = dict(zip(subgroup_p, adjusted, strict=True))
    n_subgroup_tests = sum(p.size for p in subgroup_p.values())
    subgroup_z = -special.ndtri(alpha * alpha_share / max(n_subgroup_tests, 1) / 2)
    n_intervals = sum(len(a.tested_classes) for a in tests for c in a.subgroups if c.within)
    tail = likely_tail(n_intervals)

    packs = []
    for analysis in analyses:
        overall, subgroups, raw_p = [], [], np.empty((0, 0))
        if analysis in tests:
            n = [*tests].index(analysis)
            raw_p, shape = family.p[n], (-1, len(analysis.tested_classes))
            overall = [
                Evidence(c, analysis[c], p.reshape(shape), alpha, family.critical[n].z)
                for c, p in zip(analysis.overall, family.adjusted[n], strict=True)
            ]
            ones = np.ones_like(overall[0].p_adjusted)
            subgroups = [
                Evidence(c, analysis[c], subgroup_adjusted.get(c, ones), alpha, subgroup_z, tail)
                for c in analysis.subgroups
            ]
        findings = [
            *_tested_class_findings(analysis, overall, subgroups, raw_p),
            *_rare_class_findings(analysis),
        ]
        packs.append(PackResults(analysis, overall, subgroups, findings))
    return OutputResults(packs, family.permutations, n_subgroup_tests, family.self_check)


def _tested_class_findings(
    analysis: OutputAnalysis, overall: list[Evidence], subgroups: list[Evidence], raw_p: Floats
) -> Iterator[Finding]:
    """Yield a finding with a verdict for each group and tested class."""
    pack, classes = analysis.pack, analysis.tested_classes
    names = [analysis.settings.task.classes[k] for k in classes]
    for contrast in pack.untestable_contrasts:
        for name in names:
            fields = pack.finding_fields(contrast, name, OUTPUT)
            yield Finding(**fields, verdict="inconclusive", cause="few people", reason=TOO_FEW)
    contrasts = [evidence.comparison.contrast for evidence in overall]
    flagged = {pack.groups[e.comparison.contrast.group]: e.flagged for e in overall}
    drivers = _driving_groups(analysis, overall)
    descriptions = _descriptive_fields(analysis, contrasts, classes)
    for evidence, p, description in zip(overall, raw_p, descriptions, strict=True):
        contrast, check = evidence.comparison.contrast, evidence.check
        group = _group_evidence(analysis, evidence, subgroups, flagged)
        effect, smallest_p = check.disparity.effect, p.reshape(-1, len(classes)).min(0)
        detectable = check.smallest_flagged(evidence.flag_z) + Z_POWER_80 * effect.se
        for i, k in enumerate(classes):
            decided = group.decide(i, analysis.minority_count[k])
            yield Finding(
                **pack.finding_fields(contrast, names[i], OUTPUT),
                **evidence.record_fields(i),
                **vars(decided),
                **description[i],
                subgroup_gaps=[] if decided.verdict == "inconclusive" else _subgroup_gaps(group, i),
                subgroups=_notable_subgroups(group, i, pack.versus),
                driven_by=drivers.get((contrast.group, k)),
                se=effect.se[i],
                target_se=0,
                p=smallest_p[i],
                score=effect.tcav_score[i],
                detectable=detectable[i],
            )


def _group_evidence(
    analysis: OutputAnalysis,
    overall: Evidence,
    subgroups: list[Evidence],
    flagged_groups: dict[str, np.ndarray],
) -> GroupEvidence:
    """Collect the subgroups and pairs that bear on the group of one overall comparison."""
    pack, group = analysis.pack, overall.comparison.contrast.group
    others = [g for g in pack.observations.groups if g not in (group, pack.observations.baseline)]
    pairs: dict[str, Evidence | None] = dict.fromkeys(pack.groups[g] for g in others)
    within = []
    for evidence in subgroups:
        first, second = evidence.comparison.contrast.group, evidence.comparison.other_group
        if second is None and first == group:
            within.append(evidence)
        elif second is not None and group in (first, second):
            pairs[pack.groups[second if first == group else first]] = evidence
    return GroupEvidence(overall, within, pairs, flagged_groups, analysis.settings.noun)


def _notable_subgroups(group: GroupEvidence, i: int, versus: str) -> list[Subgroup]:
    """Return the subgroups with a flag or a likely gap, signed from the finding's own group."""
    within = [(versus, evidence) for evidence in group.within if evidence.gap_likely[i]]
    pairs = [(name, pair) for name, pair in group.pairs.items() if pair and pair.flagged[i]]
    notable = []
    for name, evidence in [*within, *pairs]:
        contrast = evidence.comparison.contrast
        subgroup = Subgroup(
            within=evidence.comparison.within,
            versus=name,
            subjects_group=contrast.n_people[0],
            subjects_versus=contrast.n_people[1],
            **evidence.record_fields(i),
        )
        same_direction = contrast.group == group.overall.comparison.contrast.group
        notable.append(subgroup if same_direction else _swap_sides(subgroup))
    return sorted(notable, key=lambda subgroup: (not subgroup.flagged_by, subgroup.p_adjusted))


def _subgroup_gaps(group: GroupEvidence, i: int) -> list[SubgroupGaps]:
    """Return the gaps within every subgroup that is large enough to flag."""
    return [
        SubgroupGaps(
            within=evidence.comparison.within,
            subjects=min(evidence.comparison.contrast.n_people),
            gaps=evidence.check.gaps(i),
        )
        for evidence in group.within
        if evidence.comparison.within and evidence.comparison.is_large
    ]


def _swap_sides(subgroup: Subgroup) -> Subgroup:
    old = dict(subgroup)
    new = {"lost": old["lost"][::-1]}
    for group, versus in (("subjects_group", "subjects_versus"), ("rate_group", "rate_versus")):
        new |= {group: old[versus], versus: old[group]}
    new |= {name: -old[name] for name in ("effect", "rank_gap") if old[name] is not None}
    for name in ("ci", "rate_ci", "rank_ci"):
        if old[name]:
            low, high = old[name]
            new[name] = -high, -low
    return subgroup.model_copy(update=new)


def _rare_class_findings(analysis: OutputAnalysis) -> Iterator[Finding]:
    """Yield findings without verdicts, for rare classes that are expected or have a likely gap."""
    wanted = {*analysis.classes.always_reported, *analysis.rare_with_likely_gap[:MAX_RARE_REPORTED]}
    classes, pack = sorted(wanted - {*analysis.tested_classes}), analysis.pack
    if not classes:
        return
    names = [analysis.settings.task.classes[k] for k in classes]
    for contrast in pack.untestable_contrasts:
        for name in names:
            fields = pack.finding_fields(contrast, name, OUTPUT)
            yield Finding(**fields, verdict=None, reason=TOO_FEW)
    contrasts = pack.testable_contrasts
    checks = analysis.measure(contrasts, classes)
    descriptions = _descriptive_fields(analysis, contrasts, classes)
    for contrast, check, description in zip(contrasts, checks, descriptions, strict=True):
        for i, name in enumerate(names):
            yield Finding(
                **pack.finding_fields(contrast, name, OUTPUT),
                **check.record_fields(i),
                **description[i],
                se=check.disparity.effect.se[i],
                score=check.disparity.effect.tcav_score[i],
                verdict=None,
                reason=RARE_CLASS,
            )


def _descriptive_fields(
    analysis: OutputAnalysis, contrasts: Sequence[Contrast], classes: Sequence[int]
) -> list[list[dict[str, Any]]]:
    """Return the fields that describe the two sides and decide nothing, by contrast and class."""
    if not contrasts:
        return []
    fields: list[list[dict[str, Any]]] = [[] for _ in contrasts]
    weights = [contrast.example_weights() for contrast in contrasts]
    for chunk in analysis.class_chunks(classes):
        predictions, decisions = analysis.values.scores(chunk), None
        if not analysis.settings.task.continuous:
            predictions = special.expit(predictions)
            decisions = analysis.values.decisions(chunk).astype(float)
        for by_class, contrast, signed in zip(fields, contrasts, weights, strict=True):
            sides = np.stack([signed.clip(min=0), -signed.clip(max=0)])
            columns = {}
            columns["mean_group"], columns["mean_versus"] = (sides @ predictions).tolist()
            if decisions is not None:
                counts = ((sides > 0) @ decisions).round().astype(int)
                columns["count_group"], columns["count_versus"] = counts.tolist()
                limited = analysis.limited_rates(chunk).T.tolist()
                columns["judged"] = [JUDGED[given, withheld] for given, withheld in limited]
                if contrast.paired:
                    columns["changed"] = _share_changed(contrast, decisions).tolist()
            rows = zip(*columns.values(), strict=True)
            by_class += [dict(zip(columns, row, strict=True)) for row in rows]
    return fields


def _share_changed(contrast: Contrast, decisions: Floats) -> Floats:
    """Return, for each class, the share of paired people whose decision differs between sides."""
    design = contrast.design
    weights = np.where(design.paired, contrast.side_weights[0], 0)
    # This turns a unit's distance from its block's mean into its distance from the others' mean.
    to_others = design.block_size / np.maximum(design.block_size - 1, 1)
    return weights * to_others @ np.abs(design.centred_units(decisions)) / weights.sum()


def _driving_groups(
    analysis: OutputAnalysis, overall: list[Evidence]
) -> dict[tuple[int, int], str]:
    """Return the name of the other group that explains a flag, by flagged group and class.

    One outlying group shifts everyone else's "rest". It explains a flag in the opposite direction
    if the flag goes away once the outlier is left out.
    """
    observations = analysis.pack.observations
    if observations.baseline is not None or not overall:
        return {}
    groups = [evidence.comparison.contrast.group for evidence in overall]
    gaps = np.array([np.where(e.flagged, _signed_size(e), 0) for e in overall])
    suspected = defaultdict(list)
    for i, outlier in enumerate(np.abs(gaps).argmax(0).tolist()):
        for row in np.flatnonzero(gaps[:, i] * gaps[outlier, i] < 0).tolist():
            suspected[groups[row], groups[outlier]].append(analysis.tested_classes[i])

    drivers = {}
    for (group, driver), classes in suspected.items():
        rest = [g for g in observations.groups if g not in (group, driver)]
        without_driver = observations.contrast(group, rest)
        if not without_driver.testable:
            continue
        [check] = analysis.measure([without_driver], classes)
        significant = check.disparity.p <= 2 * special.ndtr(-overall[0].flag_z)
        still_flagged = (check.past_limit & significant).any(0)
        for k in np.array(classes)[~still_flagged].tolist():
            drivers[group, k] = analysis.pack.groups[driver]
    return drivers


def _signed_size(evidence: Evidence) -> Floats:
    """Return the rank gap plus the gap in rates, in points, or else a regression's effect."""
    disparity = evidence.check.disparity
    if disparity.rank is None or disparity.rates is None:
        return disparity.effect.effect
    return disparity.rank.effect + 100 * disparity.rates.gap
