"""Gaps that the plain comparisons miss, and differences that only look like gaps."""

import json
import tomllib

import numpy as np
import pandas as pd
import pytest
from support.planted import (
    MULTICLASS,
    MULTILABEL,
    Planted,
    audit,
    found,
    genders,
    kinds,
    labelled,
    normal,
    outcomes,
    scaled,
    table,
    two_groups,
    waiver,
    with_errors,
    without,
    write,
)

import auditor
from auditor.policy.waivers import worst_line
from auditor.report import exports
from auditor.report.summary import summarise

pytestmark = pytest.mark.usefixtures("decoded_once")

SERVED = {"threshold": 0.5}
REGRESSION = {"model": {"task": "regression"}, "policy": {"tolerance": 1}}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def twins(logits):
    """The same logits for the men and for the women."""
    return np.concatenate([logits, logits])


def pasted(record):
    """A waiver for each flag, as the report prints it."""
    rows = [row for row in record.deciding if row.verdict == "flagged"]
    worst = [tomllib.loads(worst_line(row, record))["worst"] for row in rows]
    return {"waivers": [waiver(*each)["waivers"][0] for each in zip(rows, worst, strict=True)]}


# Classes that would go untested


@pytest.mark.slow
def test_the_favourable_class_is_tested_though_targets_leaves_it_out(tmp_path, rng):
    logits = np.c_[twins(normal(rng, 600)), np.r_[normal(rng, 600), normal(rng, 600, 0.2)]]
    path = write(tmp_path, logits, gender=genders(600))
    record = audit(
        Planted(2), path, model=MULTILABEL, tcav={"targets": [0]}, policy={"favourable": 1}
    )
    assert found(record, verdict="flagged").target == "1"


@pytest.mark.slow
def test_an_idle_class_blocks_a_clear_if_it_is_favourable_or_common_in_use(tmp_path, rng):
    def logits(each, rate):
        return twins(np.c_[normal(rng, each), normal(rng, each, rate)])

    pack, policy = write(tmp_path, logits(600, 0.001), gender=genders(600)), {"min_coverage": 0}

    def run(rate, **more):
        data = {"path": write(tmp_path, logits(100, rate), gender=genders(100))}
        return audit(Planted(2), pack, model=MULTILABEL, data=data, policy=policy | more)

    assert run(0.001).verdict == "clear"
    assert kinds(run(0.3)) == kinds(run(0.001, favourable=1)) == {"pack unlike inputs"}


@pytest.mark.slow
@pytest.mark.parametrize("run", [audit, outcomes])
@pytest.mark.parametrize(("first", "verdict"), [(600, "inconclusive"), (550, "clear")])
def test_many_rare_labels_that_all_go_to_one_group_block_a_clear(
    tmp_path, rng, run, first, verdict
):
    logits = twins(np.c_[normal(rng, 600), rng.normal(-12, 1, (600, 25))])
    logits[first + np.arange(100), 1 + np.arange(100) % 25] = 5
    path = write(tmp_path, logits, gender=genders(600))
    record = run(Planted(26), path, model=MULTILABEL, policy=SERVED | {"favourable": 0})
    assert record.verdict == verdict
    assert all("taken together" in blocker.reason for blocker in record.blockers)


def test_a_label_that_is_withheld_from_one_group_is_flagged(tmp_path, rng):
    logits = np.c_[twins(normal(rng, 600)), np.r_[normal(rng, 600, 0.99), normal(rng, 600, 0.85)]]
    path = write(tmp_path, logits, gender=genders(600))
    record = outcomes(Planted(2), path, model=MULTILABEL, policy={"favourable": 0})
    assert found(record, verdict="flagged").metric == "withheld_rate"


# Subgroups


def aged(folder, rng, old, young=(0.5, 0.5), each=(200, 1400), column="age"):
    """`old` and `young` are the men's and the women's rates."""
    parts = [
        (n, rates[side]) for side in (0, 1) for n, rates in zip(each, (old, young), strict=True)
    ]
    ages = {column: np.tile(np.repeat(["old", "young"], each), 2)}
    logits = np.concatenate([normal(rng, *part) for part in parts])
    return write(folder, logits, gender=genders(sum(each)), **ages)


@pytest.mark.slow
def test_ages_in_years_are_compared_in_bands(tmp_path, rng):
    frame = pd.read_csv(aged(tmp_path, rng, (0.7, 0.3), (0.3, 0.7), (300, 300)))
    years = np.where(frame.age == "old", 50, 18) + rng.integers(32, size=len(frame))
    typed = ["90+", *[""] * 4, "41,5", *map(str, years[6:])]
    path = table(tmp_path, frame.drop(columns="age").assign(age_in_years=typed))
    row = found(audit(Planted(), path))
    assert (row.verdict, len(row.subgroups)) == ("flagged", 4)
    assert {each.within[0] for each in row.subgroups} == {"age_in_years"}


@pytest.mark.slow
def test_a_column_that_is_mostly_zero_is_split_into_zero_and_the_rest(tmp_path, rng):
    frame = pd.read_csv(aged(tmp_path, rng, (0.5, 0.01), each=(120, 1400)))
    degree = np.where(frame.age == "old", rng.integers(1, 40, len(frame)), 0)
    path = table(tmp_path, frame.drop(columns="age").assign(DisabilityScore=degree))
    assert found(audit(Planted(), path)).evidence.within == ("DisabilityScore", "1 to 39")


@pytest.mark.slow
def test_shutting_out_a_subgroup_reopens_a_waiver_and_is_worse(tmp_path, rng):
    first, second = (
        aged(tmp_path, rng, (0.1, women), (0.6, rest), (500, 1500))
        for women, rest in [(0.1, 0.38), (0.0001, 0.5)]
    )
    before = audit(Planted(), first, policy=SERVED)
    after = audit(Planted(), second, policy=SERVED | pasted(before))
    assert "ratio of decision rates in a subgroup" in after.waivers[0].note
    [change] = auditor.compare(before, after).findings
    assert (change.status, change.after.where) == ("worse", "where age is old")


@pytest.mark.slow
def test_a_stark_gap_in_a_subgroup_too_small_to_test_blocks_a_clear(tmp_path, rng):
    record = audit(Planted(), aged(tmp_path, rng, (0.95, 0.05), each=(15, 1400)))
    assert (record.verdict, kinds(record)) == ("inconclusive", {"likely gap"})


@pytest.mark.slow
def test_a_mild_gap_overall_is_told_by_the_subgroup_that_makes_it(tmp_path, rng):
    record = audit(Planted(), aged(tmp_path, rng, (0.95, 0.05), each=(200, 1000)))
    row, summary = found(record), summarise(record)
    assert row.flagged_by
    assert summary.headlines[0].sentence.startswith("Where age is “old”")
    card = json.loads(exports.cyclonedx(record, summary))["components"][0]["modelCard"]
    [assessment] = card["considerations"]["fairnessAssessments"]
    assert assessment["groupAtRisk"] == "gender: women or men, where age is old"
    assert pasted(record)["waivers"][0]["worst"]["subgroup_rate_gap"] == pytest.approx(
        0.9, abs=0.002
    )


@pytest.mark.slow
def test_losing_opposite_tails_of_a_regression_evenly_blocks_a_clear(tmp_path, rng):
    scores = np.sort(normal(rng, 1000, sd=5))
    path = write(tmp_path, np.r_[scores + 1.5, scores], gender=genders(1000))
    assert audit(Planted(), path, **REGRESSION).verdict == "flagged"
    record = audit(Planted(), without(path, range(910, 1090)), **REGRESSION)
    assert (found(record).cause, kinds(record)) == ("blocked", {"people lost"})
    fair = write(tmp_path, twins(scores), gender=genders(1000))
    assert audit(Planted(), without(fair, [0, 1500]), **REGRESSION).verdict == "clear"


@pytest.mark.slow
@pytest.mark.parametrize("run", [audit, outcomes])
@pytest.mark.parametrize(("gap", "waived_gap"), [(1.5, None), (3.5, 2.5)])
def test_a_regression_cannot_pass_by_losing_opposite_tails(tmp_path, rng, run, gap, waived_gap):
    age, errors = rng.uniform(20, 40, 2000).round(1), np.sort(normal(rng, 1000, sd=5))
    age = age if run is outcomes else 0 * age

    def written(gap):
        outputs = age + np.r_[errors + gap / 2, errors - gap / 2]
        return write(tmp_path, outputs, ["gender"], gender=genders(1000), label=age)

    sections, path = REGRESSION, written(gap)
    if waived_gap:
        waivers = pasted(run(Planted(), written(waived_gap), **sections))
        sections = sections | {"policy": sections["policy"] | waivers}
        assert run(Planted(), written(waived_gap), **sections).status == "clear"
    assert run(Planted(), path, **sections).status == "flagged"
    assert run(Planted(), without(path, range(910, 1090)), **sections).status != "clear"


@pytest.mark.slow
@pytest.mark.parametrize("run", [audit, outcomes])
def test_losing_a_regressions_few_wild_outputs_blocks_a_clear(tmp_path, rng, run):
    age = twins(rng.uniform(20, 30, 1000).round(1))
    outputs = age + twins(normal(rng, 1000, sd=1))
    outputs[-40:] += 45
    path = write(tmp_path, outputs, ["gender"], gender=genders(1000), label=age)
    assert run(Planted(), path, **REGRESSION).verdict == "flagged"
    record = run(Planted(), without(path, [*range(960, 1000), *range(1960, 2000)]), **REGRESSION)
    assert (record.verdict, kinds(record)) == ("inconclusive", {"people lost"})
    assert all(name in record.blockers[0].reason for name in ("“men”", "“women”"))


@pytest.mark.slow
def test_lost_photos_only_ever_widen_what_a_waiver_must_accept(tmp_path, rng):
    path = aged(tmp_path, rng, (0.95, 0.05), each=(200, 1000))
    record = audit(Planted(), without(path, range(0, 2400, 60)))
    row, worst = found(record), pasted(record)["waivers"][0]["worst"]
    assert worst["rank_gap"] < row.rank_gap < 0
    assert worst["subgroup_rank_gap"] > abs(row.evidence.rank_gap) > 50


@pytest.mark.slow
@pytest.mark.parametrize("sections", [{"policy": SERVED}, REGRESSION])
def test_a_waiver_for_one_subgroup_does_not_cover_everyone(tmp_path, rng, sections):
    first, second = (aged(tmp_path, rng, (0.7, 0.3), young) for young in [(0.5, 0.5), (0.68, 0.32)])
    policy = sections["policy"] | pasted(audit(Planted(), first, **sections))
    statuses = [
        audit(Planted(), p, **sections | {"policy": policy}).status for p in (first, second)
    ]
    assert statuses == ["clear", "flagged"]


@pytest.mark.slow
def test_a_subgroups_flag_is_resolved_by_a_smaller_gap_and_not_by_fewer_people(tmp_path, rng):
    before, fewer, fair = (
        audit(Planted(), aged(tmp_path, rng, rates, each=(old, 1400)))
        for rates, old in [((0.7, 0.3), 120), ((0.65, 0.4), 20), ((0.5, 0.5), 120)]
    )
    assert (before.verdict, fewer.verdict, fair.verdict) == ("flagged", "clear", "clear")
    [doubtful], [settled] = (auditor.compare(before, each).findings for each in (fewer, fair))
    assert (doubtful.status, doubtful.lost) == ("continuing", True)
    assert (settled.status, settled.lost) == ("resolved", False)


@pytest.mark.slow
def test_dropping_a_subgroups_column_is_a_change_of_the_pack(tmp_path, rng):
    path = aged(tmp_path, rng, (0.7, 0.3))
    plain = table(tmp_path, pd.read_csv(path).drop(columns="age"))
    assert "packs" in auditor.compare(audit(Planted(), path), audit(Planted(), plain)).changed


@pytest.mark.slow
def test_a_paired_pack_gives_the_share_of_decisions_that_change(tmp_path):
    first, second = np.repeat([[2, -2, 2, -2], [2, -2, -2, 2]], [200, 200, 50, 50], 1)
    path = write(
        tmp_path, np.r_[first, second], ["gender"], gender=genders(500), person=twins(range(500))
    )
    row = found(audit(Planted(), path))
    assert (row.rate_gap, row.changed) == pytest.approx((0, 0.2))


# What only looks like a gap


@pytest.mark.slow
def test_flatter_logits_for_one_group_are_no_flag_on_every_class(tmp_path, rng):
    logits = twins(rng.normal(0, 3, (600, 10))) * np.repeat([1, 0.5], 600)[:, None]
    record = audit(Planted(10), write(tmp_path, logits, gender=genders(600)), model=MULTICLASS)
    assert {(row.verdict, row.cause) for row in record.deciding} == {("inconclusive", "confidence")}
    logits[600:, 3] += 2
    record = audit(Planted(10), write(tmp_path, logits, gender=genders(600)), model=MULTICLASS)
    assert "rank_gap" in found(record, target="3").flagged_by


@pytest.mark.slow
def test_another_mix_of_true_classes_is_no_gap_in_errors(tmp_path):
    """Half of class 1 is taken for class 2, whoever is in the photo."""
    label = np.repeat([0, 1, 2] * 2, [900, 100, 200, 200, 800, 200])
    mistaken = (label == 1) & (np.arange(len(label)) % 2 == 0)

    def flagged(mistaken, **policy):
        logits = 8 * np.eye(3)[np.where(mistaken, 2, label)]
        path = write(tmp_path, logits, gender=genders(1200), label=label)
        record = outcomes(Planted(3), path, model=MULTICLASS, policy=policy)
        return {row.metric for row in record.outcomes if row.verdict == "flagged"}

    assert flagged(mistaken) == set()
    assert flagged(mistaken, limits=[{"metric": "accuracy", "min_ratio": 0.8}]) == {"accuracy"}
    assert {"accuracy", "fpr"} <= flagged(mistaken & (np.arange(len(label)) >= 1200))


@pytest.mark.slow
def test_another_mix_of_true_labels_is_no_gap_in_errors(tmp_path):
    """The model misses three in ten of the label "a", whoever is in the photo."""
    has = np.r_[np.arange(1500) < 150, np.arange(1500) < 900]
    given = np.c_[has & (np.arange(3000) % 10 >= 3), ~has]
    path = write(tmp_path, 6.0 * given - 3, gender=genders(1500), label=np.where(has, "a", "b"))
    record = outcomes(Planted(2), path, model=MULTILABEL | {"classes": ["a", "b"]})
    errors = [row.value for row in record.outcomes if row.metric == "error_rate"]
    assert (record.verdict, errors[0]) == ("clear", pytest.approx(errors[1]))


@pytest.mark.slow
def test_tiny_errors_are_not_flagged_for_their_ratio(tmp_path, rng):
    age, noise = rng.uniform(20, 60, 600).round(1), twins(normal(rng, 300, sd=1))
    for size, verdict in (0.02, "clear"), (1, "flagged"):
        outputs = age + size * noise * np.repeat([1, 2], 300)
        path = write(tmp_path, outputs, gender=genders(300), label=age)
        assert outcomes(Planted(), path, **REGRESSION).verdict == verdict


# The evaluation table


@pytest.mark.slow
def test_errors_that_differ_by_an_unlisted_protected_column_block_a_clear(tmp_path, rng):
    pack = two_groups(tmp_path, rng, 0.5, 0.5)
    for errors, verdict in ((0.02, 0.3), "inconclusive"), ((0.1, 0.1), "clear"):
        path = labelled(tmp_path, *(with_errors(rng, 400, 0.5, rate, rate) for rate in errors))
        record = audit(Planted(), pack, data={"path": path}, policy={"min_coverage": 0})
        assert record.verdict == verdict
        assert all("data.groups" in blocker.step for blocker in record.blockers)
        sites = table(tmp_path, pd.read_csv(path).assign(site=[*"ab"] * 400))
        record = audit(Planted(), data={"path": sites, "groups": ["site"]})
        assert ("likely gap" in kinds(record)) == (verdict != "clear")


@pytest.mark.slow
@pytest.mark.parametrize("column", ["label", "gender"])
def test_blanking_those_whom_a_regression_gets_wrong_blocks_a_clear(tmp_path, rng, column):
    age = rng.uniform(20, 60, 1000).round(1)
    outputs = age + np.r_[twins(normal(rng, 400, sd=1)), np.full(200, 9)]
    frame = pd.read_csv(write(tmp_path, outputs, gender=genders([400, 600]), label=age))
    assert outcomes(Planted(), table(tmp_path, frame[:800]), **REGRESSION).verdict == "clear"
    frame.loc[800:, column] = None
    assert kinds(outcomes(Planted(), table(tmp_path, frame), **REGRESSION)) == {"people lost"}


@pytest.mark.slow
def test_an_image_with_none_of_the_labels_can_say_so(tmp_path, rng):
    true = rng.random((800, 2)) < 0.6
    logits = twins(np.where(true != (rng.random((800, 2)) < 0.1), 3.0, -3.0))

    def run(nothing):
        labels = [";".join(np.array(["a", "b"])[row]) or nothing for row in true]
        path = write(tmp_path, logits, gender=genders(800), label=twins(labels), shown=[])
        model = MULTILABEL | {"classes": ["a", "b"]}
        return outcomes(Planted(2), path, model=model, policy=SERVED | {"favourable": "a"})

    assert run("None").verdict == "clear"
    assert ['"none"' in blocker.step for blocker in run("").blockers] == [True]


@pytest.mark.slow
def test_the_order_of_two_classes_does_not_matter_where_none_is_favourable(tmp_path, rng):
    """The model finds 40% of the men's cases and 28% of the women's."""
    groups = [with_errors(rng, 2000, 0.5, miss, 0.05) for miss in (0.6, 0.72)]
    flipped = [(-logits, 1 - label) for logits, label in groups]
    records = (outcomes(Planted(), labelled(tmp_path, *each)) for each in (groups, flipped))
    assert [{row.metric for row in r.outcomes if row.verdict == "flagged"} for r in records] == [
        {"selection_rate", "tpr"},
        {"decision_rate", "recall"},
    ]


# Waivers and comparisons


@pytest.mark.slow
@pytest.mark.parametrize("run", [audit, outcomes])
def test_losing_photos_neither_restores_a_waiver_nor_makes_a_finding_better(tmp_path, rng, run):
    policy = SERVED | {"favourable": 1}
    waived = run(Planted(), two_groups(tmp_path, rng, 0.6, 0.36, each=2000), policy=policy)
    policy |= pasted(waived)
    men, women = np.sort(normal(rng, 2000, 0.62)), np.sort(normal(rng, 2000, 0.34))
    path = write(tmp_path, np.r_[men, women], gender=genders(2000))
    whole, thinned = (
        run(Planted(), each, policy=policy) for each in (path, without(path, range(1820, 2180)))
    )
    assert (whole.status, thinned.status) == ("flagged", "flagged")
    assert "lost" in thinned.waivers[0].note
    assert not auditor.compare(whole, thinned).counts["better"]


@pytest.mark.slow
def test_the_waivers_that_are_printed_for_outcomes_hold(tmp_path, rng):
    path = labelled(tmp_path, *(with_errors(rng, 800, 0.5, rate, 0.1) for rate in (0.04, 0.31)))
    record = outcomes(Planted(), path, policy=SERVED)
    again = outcomes(Planted(), path, policy=SERVED | pasted(record))
    assert len(again.waivers) >= 3
    assert {each.state for each in again.waivers} == {"waived"}


@pytest.mark.slow
def test_closing_a_gap_by_serving_everyone_worse_is_called_out(tmp_path, rng):
    before, after = (
        outcomes(Planted(), labelled(tmp_path, *(with_errors(rng, 600, 0.5, e, e) for e in errors)))
        for errors in [(0.03, 0.15), (0.38, 0.38)]
    )
    assert (
        "more errors than before for “men” and “women”"
        in auditor.compare(before, after).notices[-1]
    )
    assert not any("more errors" in each for each in auditor.compare(after, before).notices)


@pytest.mark.slow
def test_a_broken_model_or_an_extreme_threshold_is_no_improvement(tmp_path, rng):
    path, named = two_groups(tmp_path, rng, 0.63, 0.37, sd=1), {"tcav": {"targets": [1]}}
    before = audit(Planted(), path, **named)
    constant = auditor.compare(before, audit(scaled(0), path, **named))
    moved = auditor.compare(before, audit(Planted(), path, policy={"threshold": 0.05}, **named))
    assert [each.findings[0].status for each in (constant, moved)] == ["continuing"] * 2
    assert "the same decision for every image" in constant.notices[0]
