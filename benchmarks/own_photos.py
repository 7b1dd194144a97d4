"""Measure how often tests in the user's own photos flag a model when donors' labels are shuffled.

    python benchmarks/own_photos.py audit.toml --audits 1000
    python benchmarks/own_photos.py --photos 60 --donors 91 --groups 7

The config names a model, photos under [data], and a pack of faces first among its [[packs]]. The
model scores every photo with every donor once. Each audit then gives the donors random labels,
matches them into sets, deals those out, and runs the tests at the output as an audit does.

Without a config, the scores are simulated: a photo's part, a donor's part that is as large and
skewed, and noise. That is quick enough for the seven groups of race.
"""

import argparse
from dataclasses import replace
from itertools import combinations

import numpy as np
import torch

from auditor import AuditConfig
from auditor.concepts.analysis import ClassSelection, OutputAnalysis
from auditor.concepts.findings import output_results
from auditor.concepts.observed import ObservedPack, OutputValues
from auditor.concepts.settings import ConceptSettings
from auditor.concepts.subgroups import GroupComparison
from auditor.data.examples import Example
from auditor.faces import donor_sets
from auditor.mitigation.gaps import LogitValues
from auditor.progress import Silent
from auditor.stages import provenance
from auditor.stages.inputs import load_inputs
from auditor.stages.session import open_session
from auditor.stages.setup import set_up
from auditor.stats.observations import Observations
from auditor.stats.proportions import wilson_interval
from auditor.tasks import create_task
from auditor.tasks.base import DecisionRule


def null_audit(photos, donors, groups, runner, settings, rng):
    """Return whether it flags, and whether any test is significant: with sets, then without."""
    labelled = rng.permutation(len(donors))[: len(donors) // groups * groups].reshape(groups, -1)
    sets = donor_sets.match_by_pose([[donors[i] for i in members] for members in labelled])
    dealt = donor_sets.deal([photo.face for _, photo in photos], sets)
    rows = [(g, p, s) for p, numbers in enumerate(dealt) for s in numbers for g in range(groups)]
    examples = [example_with(photos[p], sets[s][g]) for g, p, s in rows]
    values = OutputValues(runner.outputs(examples, Silent()), settings.rule)
    return judge_both_ways(rows, groups, values, settings)


def simulated_audit(photos, donors, groups, settings, rng):
    """Return the same for new photos and donors. Each photo gets two of the least used sets."""
    sets = donors // groups
    order = np.concatenate([rng.permutation(sets // 2 * 2) for _ in range(photos)])
    rows = [(g, i // 2, s) for i, s in enumerate(order[: 2 * photos]) for g in range(groups)]
    group, photo, matched_set = np.array(rows).T
    of_donor = rng.exponential(size=(sets, groups)) - 1
    logits = rng.normal(size=photos)[photo] + of_donor[matched_set, group]
    logits += rng.normal(0, 0.3, len(rows))
    values = LogitValues(logits[:, None], settings.task, settings.rule)
    return judge_both_ways(rows, groups, values, settings)


def judge_both_ways(rows, groups, values, settings):
    group, person, matched_set = np.array(rows).T
    crossed = Observations(group, person, 0 * group, groups, None, values, matched_set)
    return [judge(each, settings) for each in (crossed, replace(crossed, matched_set=None))]


def judge(observations, settings):
    pack = ObservedPack("null", [*map(str, observations.groups)], observations)
    comparisons = [GroupComparison(contrast, (0, 0)) for contrast in pack.testable_contrasts]
    assert comparisons, "too few sets"
    others = [group for group in observations.groups if group != observations.baseline]
    comparisons += [
        GroupComparison(observations.contrast(group, [other]), (0, 0), other_group=other)
        for group, other in combinations(others, 2)
    ]
    classes = ClassSelection([*range(len(settings.task.classes))], False, [])
    analysis = OutputAnalysis(pack, comparisons, classes, settings)
    analysis.tests = replace(analysis.tests, retest=None)  # the self-check would only cost time
    findings = output_results([analysis], settings, Silent()).packs[0].findings
    tested = [finding for finding in findings if finding.p_adjusted is not None]
    return (
        any(finding.verdict == "flagged" for finding in tested),
        any(finding.p_adjusted <= settings.policy.alpha for finding in tested),
    )


def example_with(photo, donor):
    edited = replace(photo[1], change=donor)
    return Example(photo[0], edited.variant, edited)


def simulated_audits(args):
    task, rng = create_task(1, "multilabel", None, None), np.random.default_rng(0)
    policy = provenance.policy(AuditConfig.parse({}), task)
    for seed in range(args.audits):
        settings = ConceptSettings(task, DecisionRule(), policy, 999, seed, torch.device("cpu"))
        yield simulated_audit(args.photos, args.donors, args.groups, settings, rng)


def real_audits(args):
    progress = Silent()
    config = AuditConfig.load(args.config)
    asked = config.packs[0].model_copy(update={"within": "data", "limit": args.photos})
    with open_session(config.model, config.run, None) as session:
        settings = replace(set_up(config, session, progress).design.settings, permutations=999)
        [pack] = load_inputs([asked], config.data, config.policy, 0, session, progress).packs
        photos = [*dict(zip(pack.used.sha256, pack.used.photo, strict=True)).items()]
        donors = list(dict.fromkeys(photo.change for photo in pack.used.photo))[: args.donors]
        every = [example_with(photo, donor) for photo in photos for donor in donors]
        session.runner.outputs(every, progress)
        rng = np.random.default_rng(0)
        args.photos, args.donors = len(photos), len(donors)
        for i in range(args.audits):
            seeded = replace(settings, seed=i)
            yield null_audit(photos, donors, args.groups, session.runner, seeded, rng)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="?")
    parser.add_argument("--photos", type=int, default=80)
    parser.add_argument("--donors", type=int, default=60)
    parser.add_argument("--groups", type=int, default=2)
    parser.add_argument("--audits", type=int, default=1000)
    args = parser.parse_args()
    results = [*(real_audits if args.config else simulated_audits)(args)]
    print(f"{args.photos} photos, {args.donors} donors, {args.groups} groups, {args.audits} audits")
    for name, rates in zip(("Photos and sets", "Photos alone"), np.mean(results, 0), strict=True):
        for what, rate in zip(("flagged", "significant"), rates, strict=True):
            low, high = wilson_interval(rate, args.audits, 0.025)
            print(f"{name}, {what}: {rate:.1%} ({low:.1%} to {high:.1%})")


if __name__ == "__main__":
    main()
