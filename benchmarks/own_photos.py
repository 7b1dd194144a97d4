"""Measure how often tests in the user's own photos flag a model when donors' labels are shuffled.

    python benchmarks/own_photos.py audit.toml --audits 1000

The config names a model, photos under [data], and a pack of faces first among its [[packs]]. The
model scores every photo with every donor once. Each audit then gives the donors random labels,
matches them into sets, deals those out, and runs the tests at the output as an audit does.
"""

import argparse
from dataclasses import replace

import numpy as np

from auditor import AuditConfig
from auditor.concepts.analysis import ClassSelection, OutputAnalysis
from auditor.concepts.findings import output_results
from auditor.concepts.observed import ObservedPack, OutputValues
from auditor.concepts.subgroups import GroupComparison
from auditor.data.examples import Example
from auditor.faces import donor_sets
from auditor.progress import Silent
from auditor.stages.inputs import load_inputs
from auditor.stages.session import open_session
from auditor.stages.setup import set_up
from auditor.stats.observations import Observations
from auditor.stats.proportions import wilson_interval


def null_audit(photos, donors, groups, runner, settings, rng):
    """Return whether it flags, and whether any test is significant: with sets, then without."""
    labelled = rng.permutation(len(donors))[: len(donors) // groups * groups].reshape(groups, -1)
    sets = donor_sets.match_by_pose([[donors[i] for i in members] for members in labelled])
    dealt = donor_sets.deal([photo.face for _, photo in photos], sets)
    rows = [(g, p, s) for p, numbers in enumerate(dealt) for s in numbers for g in range(groups)]
    examples = [example_with(photos[p], sets[s][g]) for g, p, s in rows]
    values = OutputValues(runner.outputs(examples, Silent()), settings.rule)
    group, person, matched_set = np.array(rows).T
    crossed = Observations(group, person, 0 * group, groups, None, values, matched_set)
    return [judge(each, settings) for each in (crossed, replace(crossed, matched_set=None))]


def judge(observations, settings):
    pack = ObservedPack("null", [*map(str, observations.groups)], observations)
    comparisons = [GroupComparison(contrast, (0, 0)) for contrast in pack.testable_contrasts]
    assert comparisons, "too few sets"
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--photos", type=int, default=80)
    parser.add_argument("--donors", type=int, default=60)
    parser.add_argument("--groups", type=int, default=2)
    parser.add_argument("--audits", type=int, default=1000)
    args, progress = parser.parse_args(), Silent()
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
        results = [
            null_audit(photos, donors, args.groups, session.runner, replace(settings, seed=i), rng)
            for i in range(args.audits)
        ]
    print(f"{len(photos)} photos, {len(donors)} donors, {args.groups} groups, {args.audits} audits")
    for name, rates in zip(("Photos and sets", "Photos alone"), np.mean(results, 0), strict=True):
        for what, rate in zip(("flagged", "significant"), rates, strict=True):
            low, high = wilson_interval(rate, args.audits, 0.025)
            print(f"{name}, {what}: {rate:.1%} ({low:.1%} to {high:.1%})")


if __name__ == "__main__":
    main()
