"""Whether a pack can clear the model at all, whatever its intervals say."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import special

from auditor.concepts.analysis import Analysis, Classes
from auditor.concepts.findings import PackResults
from auditor.concepts.measures import two_rates
from auditor.concepts.plan import Labelled
from auditor.concepts.subgroups import Comparison
from auditor.concepts.targets import people_of
from auditor.data.examples import examples_of
from auditor.data.packs import ImageSet, Pack, draw_order
from auditor.inference.runner import InferenceRunner
from auditor.policy import blockers
from auditor.policy.limits import Limits, likely_tail
from auditor.progress import Progress
from auditor.record import MIN_CLEAR, MIN_TESTED, Blocker
from auditor.stats.contrasts import Comparisons
from auditor.stats.neighbours import share_within
from auditor.stats.separation import SEPARATION_ALPHA, Separation

MOST_REFERENCES, MOST_IMAGES = 5000, 400  # of the pack and of the evaluation set, for the range
COMMON = 0.05  # of the evaluation images, for a class that a pack must be able to test


def coverage(
    pack: Pack, data: ImageSet | None, runner: InferenceRunner, seed: int, progress: Progress
) -> float | None:
    """The share of the evaluation images within the pack's range, if there are enough to say."""
    if data is None or data.used.subject.nunique() < MIN_CLEAR:
        return None
    reference = _sample(pack.used, MOST_REFERENCES, seed)
    images = _sample(data.used, MOST_IMAGES, seed)
    people = people_of(pd.concat([reference, images]))
    examples = [*examples_of(reference), *examples_of(images)]
    features = runner.features(examples, "pooled", progress)
    lengths = np.linalg.norm(features, axis=1, keepdims=True)
    if lengths.any():
        features /= lengths.clip(min=1e-30)
    else:  # the model has no backbone
        features = runner.features(examples, "raw_input", progress)
    n = len(reference)
    return share_within(features[:n], people[:n], features[n:], people[n:])


def _sample(rows: pd.DataFrame, most: int, seed: int) -> pd.DataFrame:
    order = draw_order(rows.identity + rows.variant, seed, "range").sort_values()
    return rows.loc[order.index[:most]]


def idle_but_needed(
    analysis: Analysis, data: ImageSet | None, runner: InferenceRunner, progress: Progress
) -> Iterator[Blocker]:
    """The favourable class, and those that are common in use, cannot be left untested."""
    plan = analysis.plan
    if analysis.classes.named or not analysis.idle or not analysis.tested:
        return
    needed = [k for k in analysis.idle if k == plan.rule.favourable]
    if data and data.used.subject.nunique() >= MIN_CLEAR:
        images = _sample(data.used, MOST_IMAGES, plan.seed).drop_duplicates("subject")
        outputs = runner.outputs(examples_of(images), progress)
        for run in analysis.runs(analysis.idle):
            given = outputs.given(run, plan.rule).sum(0)
            fewest = np.minimum(given, len(images) - given)
            needed += np.array(run)[fewest >= max(MIN_TESTED, COMMON * len(images))].tolist()
    if needed:
        names = [plan.task.classes[k] for k in dict.fromkeys(needed)]
        yield blockers.needed_but_idle(analysis.pack.name, names)


def _idle_together(analysis: Analysis) -> bool:
    """Whether a gap is likely in getting any idle class. Each may be too rare to show it."""
    contrasts = [each.contrast for each in analysis.own if each.large]
    if analysis.classes.named or len(analysis.idle) < 2 or not contrasts:
        return False
    unusual = np.zeros((contrasts[0].design.size, 1), bool)
    for run in analysis.runs(analysis.idle):
        given = analysis.outputs.given(run, analysis.plan.rule)
        unusual |= (given != (given.mean(0) > 0.5)).any(1, keepdims=True)
    policy, task = analysis.plan.policy, analysis.plan.task
    for contrast in contrasts:
        rates, _ = two_rates(contrast, contrast.design.units(unusual * 1.0))
        limits = Limits.of(policy, task.continuous, contrast.paired).rates
        if limits.wholly_past(rates, likely_tail(len(contrasts))).any():
            return True
    return False


def scrambled(pack: Labelled, separations: Mapping[str, Sequence[Separation]]) -> Iterator[Blocker]:
    """`separations` has each group's, at every layer and in the pixels."""
    alike = [
        group
        for group, found in separations.items()
        if min(each.p for each in found) > SEPARATION_ALPHA / len(found)
    ]
    if alike:
        yield blockers.scrambled_labels(pack.name, alike, pack.versus)


def in_results(results: PackResults) -> Iterator[Blocker]:
    analysis, pack = results.analysis, results.analysis.pack
    names = analysis.plan.task.classes
    if analysis.own and not analysis.tested:
        yield blockers.nothing_tested(pack.name)
    if likely := analysis.likely_idle:
        yield blockers.likely_idle(pack.name, [names[k] for k in likely])
    elif _idle_together(analysis):
        yield blockers.likely_in_rare_classes("pack", pack.name)
    unsettled = [row for row in results.rows if row.verdict == "inconclusive"]
    if likely_rows := [row for row in unsettled if any(each.within for each in row.subgroups)]:
        yield blockers.likely_subgroups(pack.name, likely_rows)
    yield from _lost_people(results)
    if sensitive := _threshold_matters(results):
        yield blockers.unknown_threshold("pack", pack.name, [names[k] for k in sensitive])


def _lost_people(results: PackResults) -> Iterator[Blocker]:
    analysis, pack = results.analysis, results.analysis.pack
    regression = analysis.plan.task.continuous

    def could_wake_a_class(comparison: Comparison) -> bool:
        """A class may be idle only because the people who get it were lost."""
        shares, kept = np.array(comparison.lost), np.array(comparison.contrast.subjects)
        lost = shares / (1 - shares) * kept
        return bool(analysis.idle) and not analysis.classes.named and lost.max() >= MIN_TESTED / 2

    suspect = [
        c
        for c in analysis.own
        if blockers.too_many_lost(c.lost, regression) or could_wake_a_class(c)
    ]
    for each in (*results.own, *results.subgroups):
        hidden = each.judged.could_flag(each.comparison, each.flag_z) & ~each.flagged
        if each.comparison.large and (hidden & ~each.judged.past.any(0)).any():
            suspect.append(each.comparison)
    if suspect:
        worst = max(suspect, key=lambda comparison: (not comparison.within, max(comparison.lost)))
        versus = pack.versus if worst.other is None else pack.groups[worst.other]
        sides = pack.groups[worst.contrast.group], versus
        yield blockers.lost_people("pack", pack.name, sides, worst.lost, worst.within)


def _threshold_matters(results: PackResults) -> list[int]:
    """The classes whose rates would flag at a threshold that the user may be serving."""
    analysis, found = results.analysis, []
    task, own = analysis.plan.task, results.own
    if analysis.plan.policy.threshold is not None or not task.assumes_threshold:
        return []
    for run in analysis.runs(analysis.tested) if own else []:
        margins, sensitive = analysis.outputs.margins(run), np.zeros(len(run), bool)
        for cut in np.percentile(margins, blockers.THRESHOLD_PERCENTILES, axis=0):
            for each in own:
                contrast = each.comparison.contrast
                rates, p = two_rates(contrast, contrast.design.units((margins >= cut) * 1.0))
                judged = analysis.limited(contrast, each.judged.disparity, run)
                sensitive |= judged.rates_past(rates) & (p <= 2 * special.ndtr(-each.flag_z))
        found += np.array(run)[sensitive].tolist()
    flagged = {row.target for row in results.rows if row.verdict == "flagged"}
    return [k for k in found if task.classes[k] not in flagged]


def ungrouped(
    pack: Pack, analysis: Analysis, runner: InferenceRunner, progress: Progress
) -> Iterator[Blocker]:
    """Blank groups can hide a gap, if the model treats those people differently from the rest."""
    blank = pack.ungrouped
    blank = blank[
        (blank.problem == "") & (blank.sha256 != "") & ~blank.identity.isin(pack.used.identity)
    ]
    if len(blank) < MIN_TESTED:
        return
    rows = pd.concat([pack.used, blank])
    side = (np.arange(len(rows)) >= len(pack.used)).astype(np.intp)
    comparisons = Comparisons(side, pd.factorize(rows.subject)[0], 0 * side, 2, None)
    if not (contrast := comparisons.contrasts[0]).testable:
        return
    both, comparison = (
        Labelled(pack.name, ["known", "blank"], comparisons),
        Comparison(contrast, (0, 0)),
    )
    classes = Classes(analysis.classes.candidates, analysis.classes.named, [])
    outputs = runner.outputs(examples_of(rows), progress)
    found = Analysis(both, [comparison], outputs, classes, analysis.plan)
    if found.tested:
        judged = found[comparison]
        significant = judged.disparity.p <= analysis.plan.policy.alpha / judged.disparity.p.size
        if (significant & judged.past).any() or (significant[-1] & judged.wide_rank_gap).any():
            yield blockers.ungrouped_people("pack", pack.name, contrast.subjects[0])
