"""From the packs' measures at the output to one finding for each comparison and class."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from auditor.concepts import families
from auditor.concepts.analysis import Analysis
from auditor.concepts.hidden import TOO_FEW
from auditor.concepts.plan import Plan
from auditor.concepts.verdicts import Case, Evidence
from auditor.models.layers import OUTPUT
from auditor.policy.limits import likely_tail
from auditor.progress import Progress
from auditor.record import Finding, Subgroup
from auditor.record.tcav import SelfCheck, SubgroupGaps
from auditor.stats.contrasts import Contrast, Floats
from auditor.stats.planning import Z_POWER_80

MOST_IDLE_ROWS = 20  # classes of a pack whose likely gaps get their rows
IDLE = "Not tested: under 10 people in the pack get this class, or under 10 do not."
JUDGED = {(True, False): "given", (False, True): "withheld", (True, True): "both"}


@dataclass(frozen=True)
class PackResults:
    analysis: Analysis
    own: list[Evidence]
    """For each of the pack's own comparisons. Empty if no class was tested."""
    subgroups: list[Evidence]
    rows: list[Finding]


@dataclass(frozen=True)
class OutputResults:
    packs: list[PackResults]
    permutations: int
    subgroup_tests: int
    self_check: SelfCheck | None


def output_results(analyses: Sequence[Analysis], plan: Plan, progress: Progress) -> OutputResults:
    """Subgroups share alpha with the packs' own comparisons, half and half. They can number
    thousands, and would otherwise cost a plain gap most of its power."""
    alpha, family = plan.policy.alpha, [each for each in analyses if each.tests]
    inner = [(each, c) for each in family for c in each.subgroups if c.large]
    share = 0.5 if inner else 1
    whole = families.corrected([each.tests for each in family if each.tests], plan, progress, share)
    p = [analysis[comparison].disparity.p for analysis, comparison in inner]
    adjusted = families.unpermuted(p, plan.policy.correction, share) if inner else []
    inner_p = dict(zip((id(comparison) for _, comparison in inner), adjusted, strict=True))
    tests = sum(each.size for each in p)
    z = -special.ndtri(alpha * share / max(tests, 1) / 2)
    tail = likely_tail(sum(len(each.tested) for each in family for c in each.subgroups if c.within))

    packs = []
    for analysis in analyses:
        own, subgroups, raw = [], [], np.empty((0, 0))
        if analysis in family:
            n = family.index(analysis)
            raw, shape = whole.p[n], (-1, len(analysis.tested))
            own = [
                Evidence(c, analysis[c], each.reshape(shape), alpha, whole.critical[n].z)
                for c, each in zip(analysis.own, whole.adjusted[n], strict=True)
            ]
            untested = np.ones_like(own[0].p_adjusted)
            subgroups = [
                Evidence(c, analysis[c], inner_p.get(id(c), untested), alpha, z, tail)
                for c in analysis.subgroups
            ]
        rows = [*_findings(analysis, own, subgroups, raw), *_without_verdicts(analysis)]
        packs.append(PackResults(analysis, own, subgroups, rows))
    return OutputResults(packs, whole.permutations, tests, whole.self_check)


def _findings(
    analysis: Analysis, own: list[Evidence], subgroups: list[Evidence], raw: Floats
) -> Iterator[Finding]:
    pack, classes = analysis.pack, analysis.tested
    names = [analysis.plan.task.classes[k] for k in classes]
    for contrast in (c for c in pack.comparisons.contrasts if not c.testable):
        # No numbers either: in so small a group they would come close to an individual's result.
        unsettled: dict[str, Any] = {"verdict": "inconclusive", "cause": "few people"}
        for name in names:
            yield Finding(**pack.names(contrast, name, OUTPUT), **unsettled, reason=TOO_FEW)
    flagged = {pack.groups[each.comparison.contrast.group]: each.flagged for each in own}
    drivers = _drivers(analysis, own)
    described = _descriptions(analysis, [each.comparison.contrast for each in own], classes)
    for evidence, p, plain in zip(own, raw, described, strict=True):
        contrast, judged = evidence.comparison.contrast, evidence.judged
        case = _case(analysis, evidence, subgroups, flagged)
        effect, smallest_p = judged.disparity.effect, p.reshape(-1, len(classes)).min(0)
        detectable = judged.smallest_flagged(evidence.flag_z) + Z_POWER_80 * effect.se
        for i, k in enumerate(classes):
            decision = case.decide(i, analysis.fewest[k])
            yield Finding(
                **pack.names(contrast, names[i], OUTPUT),
                **evidence.numbers(i),
                **vars(decision),
                **plain[i],
                subgroup_gaps=[] if decision.verdict == "inconclusive" else [*_gaps(case, i)],
                subgroups=_notable(case, i, pack.versus),
                driven_by=drivers.get((contrast.group, k)),
                se=effect.se[i],
                target_se=0,
                p=smallest_p[i],
                score=effect.score[i],
                detectable=detectable[i],
            )


def _case(
    analysis: Analysis, own: Evidence, subgroups: list[Evidence], flagged: dict[str, np.ndarray]
) -> Case:
    pack, group = analysis.pack, own.comparison.contrast.group
    others = [g for g in pack.comparisons.groups if g not in (group, pack.comparisons.reference)]
    pairs: dict[str, Evidence | None] = dict.fromkeys(pack.groups[g] for g in others)
    within = []
    for each in subgroups:
        first, second = each.comparison.contrast.group, each.comparison.other
        if second is None and first == group:
            within.append(each)
        elif second is not None and group in (first, second):
            pairs[pack.groups[second if first == group else first]] = each
    return Case(own, within, pairs, flagged)


def _notable(case: Case, i: int, versus: str) -> list[Subgroup]:
    """The subgroups with a flag or a likely gap, signed from the finding's own group."""
    group, found = case.own.comparison.contrast.group, []
    pairs = [(name, pair) for name, pair in case.pairs.items() if pair and pair.flagged[i]]
    for name, each in [*((versus, each) for each in case.within if each.likely[i]), *pairs]:
        contrast = each.comparison.contrast
        subgroup = Subgroup(
            within=each.comparison.within,
            versus=name,
            subjects_group=contrast.subjects[0],
            subjects_versus=contrast.subjects[1],
            **each.numbers(i),
        )
        found.append(subgroup if contrast.group == group else _reversed(subgroup))
    return sorted(found, key=lambda each: (not each.flagged_by, each.p_adjusted))


def _gaps(case: Case, i: int) -> Iterator[SubgroupGaps]:
    for each in case.within:
        if each.comparison.within and each.comparison.large:
            people = min(each.comparison.contrast.subjects)
            yield SubgroupGaps(
                within=each.comparison.within, subjects=people, gaps=each.judged.gaps(i)
            )


def _reversed(subgroup: Subgroup) -> Subgroup:
    old = dict(subgroup)
    swaps = [("subjects_group", "subjects_versus"), ("rate_group", "rate_versus")]
    new = {a: old[b] for pair in swaps for a, b in (pair, pair[::-1])}
    new |= {name: -old[name] for name in ("effect", "rank_gap") if old[name] is not None}
    new["lost"] = old["lost"][::-1]
    new |= {n: (-old[n][1], -old[n][0]) for n in ("ci", "rate_ci", "rank_ci") if old[n]}
    return subgroup.model_copy(update=new)


def _without_verdicts(analysis: Analysis) -> Iterator[Finding]:
    """Idle classes that the reader will look for, or in which a gap is likely."""
    wanted = {*analysis.classes.shown, *analysis.likely_idle[:MOST_IDLE_ROWS]} - {*analysis.tested}
    classes, pack = sorted(wanted), analysis.pack
    names = [analysis.plan.task.classes[k] for k in classes]
    for contrast in (c for c in pack.comparisons.contrasts if not c.testable):
        for name in names:
            yield Finding(**pack.names(contrast, name, OUTPUT), verdict=None, reason=TOO_FEW)
    contrasts = pack.testable if classes else []
    measured = analysis.judge(contrasts, classes), _descriptions(analysis, contrasts, classes)
    for contrast, judged, plain in zip(contrasts, *measured, strict=True):
        for i, name in enumerate(names):
            yield Finding(
                **pack.names(contrast, name, OUTPUT),
                **judged.numbers(i),
                **plain[i],
                se=judged.disparity.effect.se[i],
                score=judged.disparity.effect.score[i],
                verdict=None,
                reason=IDLE,
            )


def _descriptions(
    analysis: Analysis, contrasts: Sequence[Contrast], classes: Sequence[int]
) -> list[list[dict[str, Any]]]:
    """For each contrast and class, the fields that describe the two sides and decide nothing."""
    found: list[list[dict[str, Any]]] = [[] for _ in contrasts]
    weights = [contrast.image_weights() for contrast in contrasts]
    for run in analysis.runs(classes) if contrasts else []:
        scores, rule = analysis.outputs.scores(run), analysis.rule
        predictions = special.expit(scores) if rule else scores
        given = analysis.outputs.given(run, rule).astype(float) if rule else None
        for rows, contrast, signed in zip(found, contrasts, weights, strict=True):
            sides = np.stack([signed.clip(min=0), -signed.clip(max=0)])
            columns = dict(
                zip(("mean_group", "mean_versus"), (sides @ predictions).tolist(), strict=True)
            )
            if given is not None:
                counts = ((sides > 0) @ given).round().astype(int).tolist()
                columns |= dict(zip(("count_group", "count_versus"), counts, strict=True))
                columns["judged"] = [JUDGED[a, b] for a, b in analysis.sides(run).T.tolist()]
                if contrast.paired:
                    columns["changed"] = _changed(contrast, given).tolist()
            rows += [
                dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
            ]
    return found


def _changed(contrast: Contrast, given: Floats) -> Floats:
    """For each class, the share of people whose decision differs between the two sides."""
    design = contrast.design
    weights = contrast.side_weights[0] * design.paired
    to_others = design.block_size / np.maximum(design.block_size - 1, 1)
    return weights * to_others @ np.abs(design.centred(given)) / weights.sum()


def _drivers(analysis: Analysis, own: list[Evidence]) -> dict[tuple[int, int], str]:
    """One outlying group shifts everyone else's "rest". By group and class, where that alone
    explains a flag."""
    comparisons = analysis.pack.comparisons
    found: dict[tuple[int, int], str] = {}
    if comparisons.reference is not None or not own:
        return found
    gaps = np.array([_direction(each) * each.flagged for each in own])
    suspects = defaultdict(list)
    for i, driver in enumerate(np.abs(gaps).argmax(0).tolist()):
        for row in np.flatnonzero(gaps[:, i] * gaps[driver, i] < 0).tolist():
            groups = (own[each].comparison.contrast.group for each in (row, driver))
            suspects[tuple(groups)].append(analysis.tested[i])
    for (group, driver), classes in suspects.items():
        without = comparisons.between(
            group, [g for g in comparisons.groups if g not in (group, driver)]
        )
        for judged in analysis.judge([without] if without.testable else [], classes):
            significant = judged.disparity.p <= 2 * special.ndtr(-own[0].flag_z)
            explained = np.array(classes)[~(judged.past & significant).any(0)].tolist()
            found |= {(group, k): analysis.pack.groups[driver] for k in explained}
    return found


def _direction(evidence: Evidence) -> Floats:
    """A signed size: the rank gap and the gap in rates, in points; or a regression's effect."""
    disparity = evidence.judged.disparity
    if disparity.rank is None or disparity.rates is None:
        return disparity.effect.effect
    return disparity.rank.effect + 100 * disparity.rates.gap
