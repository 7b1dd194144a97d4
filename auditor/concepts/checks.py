"""Find the blockers that stop a pack from clearing the model, whatever its intervals say."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from auditor.concepts.analysis import OutputAnalysis
from auditor.concepts.findings import PackResults
from auditor.concepts.measures import two_rates
from auditor.concepts.observed import ObservedPack, OutputValues
from auditor.concepts.subgroups import GroupComparison
from auditor.concepts.targets import people_of
from auditor.data.examples import examples_of
from auditor.data.image_sets import ImageSet, Pack
from auditor.data.ordering import draw_order
from auditor.inference.runner import InferenceRunner
from auditor.nouns import IMAGE, ROW, Noun
from auditor.policy import blockers
from auditor.policy.limits import Limits, likely_tail
from auditor.progress import Progress
from auditor.record import MIN_CLEAR, MIN_TESTED, Blocker
from auditor.stats.neighbours import share_within
from auditor.stats.observations import Observations
from auditor.stats.separation import SEPARATION_ALPHA, Separation

MAX_PACK_SAMPLE, MAX_EVALUATION_SAMPLE = 5000, 400  # examples
COMMON_SHARE = 0.05  # of the evaluation set, for a class that a pack must be able to test


def coverage(
    pack: Pack, data: ImageSet | None, runner: InferenceRunner, seed: int, progress: Progress
) -> float | None:
    """Return the share of the evaluation set within the pack's range.

    It is None if the set is too small, and for texts and rows, whose range no features show.
    """
    if data is None or pack.noun != IMAGE or data.used.subject.nunique() < MIN_CLEAR:
        return None
    reference = _sample(pack.used, MAX_PACK_SAMPLE, seed)
    evaluated = _sample(data.used, MAX_EVALUATION_SAMPLE, seed)
    people = people_of(pd.concat([reference, evaluated]))
    examples = [*examples_of(reference), *examples_of(evaluated)]
    features = runner.features(examples, "pooled", progress)
    lengths = np.linalg.norm(features, axis=1, keepdims=True)
    if lengths.any():
        features /= lengths.clip(min=1e-30)
    else:  # the model has no backbone
        features = runner.features(examples, "raw_input", progress)
    n = len(reference)
    return share_within(features[:n], people[:n], features[n:], people[n:])


def _sample(rows: pd.DataFrame, size: int, seed: int) -> pd.DataFrame:
    order = draw_order(rows.identity + rows.variant, seed, "range").sort_values()
    return rows.loc[order.index[:size]]


def check_coverage(
    pack: Pack, share: float | None, minimum: float, noun: Noun
) -> Iterator[Blocker]:
    """Block a pack that is unlike the model's inputs, or a shipped one that may be."""
    if share is not None and share < minimum:
        yield blockers.out_of_range(pack.name, share, minimum, noun)
    elif share is None and pack.uses_stock_examples and not pack.representative:
        yield blockers.range_unknown(pack.name, noun)


def check_needed_classes(
    analysis: OutputAnalysis, data: ImageSet | None, runner: InferenceRunner, progress: Progress
) -> Iterator[Blocker]:
    """Block a pack that leaves untested the favourable class, or one that is common in use."""
    settings, untested = analysis.settings, analysis.untested_classes
    if not untested or not analysis.tested_classes:
        return
    needed = [k for k in untested if k == settings.rule.favourable]
    if data and data.used.subject.nunique() >= MIN_CLEAR:
        rows = _sample(data.used, MAX_EVALUATION_SAMPLE, settings.seed).drop_duplicates("subject")
        outputs = runner.outputs(examples_of(rows), progress)
        for chunk in analysis.class_chunks(untested):
            given = outputs.given(chunk, settings.rule).sum(0)
            minority = np.minimum(given, len(rows) - given)
            is_common = minority >= max(MIN_TESTED, COMMON_SHARE * len(rows))
            needed += np.array(chunk)[is_common].tolist()
    if needed:
        names = [settings.task.classes[k] for k in dict.fromkeys(needed)]
        yield blockers.needed_but_idle(analysis.pack.name, names, settings.noun)


def check_separation(
    pack: ObservedPack, separations: Mapping[str, Sequence[Separation]], noun: Noun
) -> Iterator[Blocker]:
    """Block a pack with a group that nothing tells from the others, as with scrambled labels.

    `separations` has each group's results at every layer and in the raw inputs.
    """
    if noun == ROW:  # unlike a face, a row need show nothing of its person's group
        return
    inseparable = [
        group
        for group, results in separations.items()
        if min(result.p for result in results) > SEPARATION_ALPHA / len(results)
    ]
    if inseparable:
        yield blockers.scrambled_labels(pack.name, inseparable, pack.versus, noun)


def check_results(results: PackResults) -> Iterator[Blocker]:
    """Block a pack whose results point to a gap that its tests could not flag."""
    analysis, pack = results.analysis, results.analysis.pack
    names, noun = analysis.settings.task.classes, analysis.settings.noun
    if analysis.overall and not analysis.tested_classes:
        yield blockers.nothing_tested(pack.name, noun)
    if likely := analysis.rare_with_likely_gap:
        yield blockers.likely_idle(pack.name, [names[k] for k in likely])
    elif _gap_likely_in_pooled_rare_classes(analysis):
        yield blockers.likely_in_rare_classes("pack", pack.name, noun)
    with_likely_subgroup = [
        finding
        for finding in results.findings
        if finding.verdict == "inconclusive" and any(each.within for each in finding.subgroups)
    ]
    if with_likely_subgroup:
        yield blockers.likely_subgroups(pack.name, with_likely_subgroup, noun)
    yield from _check_lost_people(results)
    if sensitive := _threshold_sensitive_classes(results):
        yield blockers.unknown_threshold("pack", pack.name, [names[k] for k in sensitive], noun)


def _gap_likely_in_pooled_rare_classes(analysis: OutputAnalysis) -> bool:
    """Return whether a gap is likely in getting any rare class. Each alone may not show it."""
    contrasts, untested = analysis.large_contrasts, analysis.untested_classes
    if len(untested) < 2 or not contrasts:
        return False
    unusual = np.zeros((len(analysis.pack.observations), 1), bool)
    for chunk in analysis.class_chunks(untested):
        decisions = analysis.values.decisions(chunk)
        majority = decisions.mean(0) > 0.5
        unusual |= (decisions != majority).any(1, keepdims=True)
    policy, task = analysis.settings.policy, analysis.settings.task
    for contrast in contrasts:
        rates, _ = two_rates(contrast, contrast.design.unit_means(unusual.astype(float)))
        limits = Limits.of(policy, task.continuous, contrast.paired).rates
        if limits.wholly_past(rates, likely_tail(len(contrasts))).any():
            return True
    return False


def _check_lost_people(results: PackResults) -> Iterator[Blocker]:
    """Block a pack if the people who could not be compared are enough to hide a gap."""
    analysis, pack = results.analysis, results.analysis.pack
    suspect = [
        comparison
        for comparison in analysis.overall
        if blockers.too_many_lost(comparison.lost, analysis.settings.task.continuous)
        or (analysis.untested_classes and _losses_could_make_a_class_rare(comparison))
    ]
    for evidence in (*results.overall, *results.subgroups):
        comparison, check = evidence.comparison, evidence.check
        could_flag = check.worst_case_flagged(comparison, evidence.flag_z)
        concealed = could_flag & ~evidence.flagged & ~check.past_limit.any(0)
        if comparison.is_large and concealed.any():
            suspect.append(comparison)
    if suspect:
        worst = max(suspect, key=lambda comparison: (not comparison.within, max(comparison.lost)))
        versus = pack.versus if worst.other_group is None else pack.groups[worst.other_group]
        sides = pack.groups[worst.contrast.group], versus
        yield blockers.lost_people(
            "pack", pack.name, sides, worst.lost, worst.within, analysis.settings.noun
        )


def _losses_could_make_a_class_rare(comparison: GroupComparison) -> bool:
    """Return whether a class could be rare only because the people who get it were lost."""
    shares, kept = np.array(comparison.lost), np.array(comparison.contrast.n_people)
    lost = shares / (1 - shares) * kept
    return lost.max() >= MIN_TESTED / 2


def _threshold_sensitive_classes(results: PackResults) -> list[int]:
    """Return the unflagged classes whose rates would flag at a threshold that may be in use."""
    analysis, task = results.analysis, results.analysis.settings.task
    declared = analysis.settings.policy.threshold is not None
    if declared or not task.assumes_threshold or not results.overall:
        return []
    classes = []
    for chunk in analysis.class_chunks(analysis.tested_classes):
        margins, sensitive = analysis.values.margins(chunk), np.zeros(len(chunk), bool)
        for threshold in np.percentile(margins, blockers.THRESHOLD_PERCENTILES, axis=0):
            decisions = (margins >= threshold).astype(float)
            for evidence in results.overall:
                contrast = evidence.comparison.contrast
                rates, p = two_rates(contrast, contrast.design.unit_means(decisions))
                check = analysis.with_limits(contrast, evidence.check.disparity, chunk)
                sensitive |= check.rates_past(rates) & (p <= 2 * special.ndtr(-evidence.flag_z))
        classes += np.array(chunk)[sensitive].tolist()
    flagged = {finding.target for finding in results.findings if finding.verdict == "flagged"}
    return [k for k in classes if task.classes[k] not in flagged]


def check_ungrouped(
    pack: Pack, analysis: OutputAnalysis, runner: InferenceRunner, progress: Progress
) -> Iterator[Blocker]:
    """Block a pack if the model treats people with a blank group differently from the rest.

    Those people are in no comparison, so they could hide a gap.
    """
    blank, settings = pack.ungrouped, analysis.settings
    usable = (blank.problem == "") & (blank.sha256 != "")
    blank = blank[usable & ~blank.identity.isin(pack.used.identity)]
    if len(blank) < MIN_TESTED:
        return
    rows = pd.concat([pack.used, blank])
    is_blank = (np.arange(len(rows)) >= len(pack.used)).astype(np.intp)
    people = pd.factorize(rows.subject)[0]
    observations = Observations(is_blank, people, np.zeros_like(is_blank), n_groups=2)
    [contrast] = observations.contrasts
    if not contrast.testable:
        return
    values = OutputValues(runner.outputs(examples_of(rows), progress), settings.rule)
    both = ObservedPack(pack.name, ["known", "blank"], replace(observations, source=values))
    comparison = GroupComparison(contrast, lost=(0, 0))
    blank_analysis = OutputAnalysis(both, [comparison], analysis.classes, settings)
    if blank_analysis.tested_classes:
        check = blank_analysis[comparison]
        significant = check.disparity.p <= settings.policy.alpha / check.disparity.p.size
        if (significant & check.past_limit).any() or (significant[-1] & check.rank_gap_past).any():
            yield blockers.ungrouped_people("pack", pack.name, contrast.n_people[0])
