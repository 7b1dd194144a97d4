"""What counts as a change between two audits, and what a waiver accepts."""

import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import confint_proportions_2indep
from support import Reader, convnet, run
from support.pages import HOSTILE, report, text_of
from support.reviews import (
    OUTCOME,
    POINTS,
    STORED,
    by_log_odds,
    concept,
    fake_record,
    on,
    waiver,
)

from auditor import AuditConfig, AuditRecord, InputError, compare
from auditor.monitoring import differences
from auditor.monitoring.measures import StandardErrors
from auditor.record import Subgroup
from auditor.stages import provenance
from auditor.stats.corrections import holm
from auditor.tasks import recorded_task

pytestmark = pytest.mark.usefixtures("no_pdf")

ID = concept(0).id
NAME = "“accept” for light skin against dark skin (skin tone)"
UNTESTED = concept(0).model_copy(
    update=dict.fromkeys(["effect", "ci", "rank_gap", "rank_ci", "rate_group", "rate_ci"])
    | {"verdict": "inconclusive"}
)
BIASED = {"dim": (120, 400), "bright": (240, 400)}


def change(old, new, key=None):
    return next(c for c in compare(old, new).findings if c.question.id == (key or ID))


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        (concept(0.0), concept(0.5), "new"),
        (UNTESTED, concept(0.5), "new"),
        (concept(0.5), concept(0.7), "worse"),
        (concept(-0.5), concept(-0.7), "worse"),
        (concept(0.7), concept(-0.4), "worse"),  # smaller, but now against the other group
        (concept(0.0), concept(0.2), "worse"),  # not flagged yet, and no longer clear
        (concept(0.5), concept(0.55), "continuing"),
        (concept(0.21), concept(0.24), "continuing"),  # noise tipped it over the limit
        (concept(0.24), concept(0.21), "continuing"),
        (concept(0.5), concept(0.1, se=0.4), "continuing"),  # fewer images
        (concept(0.7), concept(0.4), "better"),
        (concept(0.7), concept(0.2), "better"),
        (concept(0.5), concept(0.05), "resolved"),
        (concept(0.5), UNTESTED, "vanished"),
        (concept(0.0), concept(0.15), "steady"),  # it grew, and is still clear
        (UNTESTED, concept(0.0), "added"),
    ],
)
def test_the_status_of_a_concept_finding(old, new, status):
    found = compare(fake_record([old]), fake_record([new]))
    assert [c.status for c in found.findings] == [status]
    assert found.failed == (status in ("new", "worse"))


def test_the_difference_and_its_interval_are_those_of_two_independent_estimates():
    many = {"subjects_group": 10**6, "subjects_versus": 10**6}
    found = change(
        fake_record([concept(0.5, 0.03, **many)]), fake_record([concept(0.62, 0.04, **many)])
    )
    assert found.difference == pytest.approx(0.12 * POINTS)
    assert found.ci == pytest.approx(
        stats.norm.interval(0.95, 0.12 * POINTS, 0.05 * POINTS), abs=3e-3
    )
    assert found.p == pytest.approx(2 * stats.norm.sf(0.12 / 0.05), rel=1e-3)


def test_a_gap_s_change_has_the_interval_of_four_proportions():
    limits = [("selection_rate", None, None, 0.1)]
    later = {"dim": (800, 4000), "bright": (2400, 4000)}
    found = change(
        fake_record(selected=BIASED, limits=limits),
        fake_record(selected=later, limits=limits),
        OUTCOME,
    )
    se = np.sqrt(sum(k * (n - k) / n**3 for k, n in [*BIASED.values(), *later.values()]))
    assert (found.after.measure, found.status) == ("gap", "worse")
    assert found.ci == pytest.approx(stats.norm.interval(0.95, 0.1, se), abs=0.003)


def test_one_change_among_many_findings_must_survive_the_correction():
    others = [concept(0.5, id=f"T-{i:08}") for i in range(40)]
    assert change(fake_record([concept(0.5)]), fake_record([concept(0.6)])).status == "worse"
    among = change(fake_record([concept(0.5), *others]), fake_record([concept(0.6), *others]))
    assert (among.status, among.p_adjusted) == ("continuing", pytest.approx(min(82 * among.p, 1)))


def test_holm_and_the_test_of_shares_agree_with_other_libraries():
    rng = np.random.default_rng(0)
    p = rng.random(30) ** 4
    assert holm(p.tolist()) == pytest.approx(multipletests(p, method="holm")[1])
    for a, b in rng.integers(1, 60, (20, 2)):
        found = differences.compare_shares(a / 90, 90, b / 200, 200, 0.05)
        table = [[a, 90 - a], [b, 200 - b]]
        assert found.p == pytest.approx(stats.chi2_contingency(table, lambda_=0).pvalue)
        interval = confint_proportions_2indep(b, 200, a, 90, method="agresti-caffo")
        assert found.ci == pytest.approx(interval)
    exact = StandardErrors(0, 0, 99)
    assert (
        differences.compare_estimates(0.3, exact, 0.3 + 1e-7, exact, 0.05).p > 0.5
    )  # float32 rounding


@pytest.mark.slow
def test_steady_audits_seldom_show_anything_new_or_worse():
    rng, rates = np.random.default_rng(0), {"a": 0.5, "b": 0.5, "c": 0.4, "d": 0.25}
    audits = [
        fake_record(selected={name: (rng.binomial(300, p), 300) for name, p in rates.items()})
        for _ in range(400)
    ]
    found = [compare(old, new) for old, new in zip(audits[::2], audits[1::2], strict=True)]
    assert sum(each.failed for each in found) <= 10
    flips = [c.verdict_before != c.verdict_after for each in found for c in each.findings]
    assert sum(flips) > 100  # which a comparison of verdicts would have reported


def test_a_loosened_limit_is_called_out_and_resolves_nothing():
    old = fake_record([concept(0.5)], BIASED)
    limits = [("selection_rate", None, 0.3)]
    new = fake_record([concept(0.5, tolerance=1)], BIASED, limits, max_rank_gap=30)
    found = compare(old, new)
    assert new.verdict == "clear"
    assert {c.status for c in found.findings if c.verdict_before == "flagged"} == {"continuing"}
    assert found.notices == [
        "Loosened limit: the largest rank gap was 7 points, and is now 30 points.",
        "Loosened limit: the lowest ratio for selection rate by tone was 0.8, and is now 0.3.",
    ]
    assert found.changed["policy"] == "the largest rank gap was 7 points, and is now 30 points"
    assert change(new, old).status == "new"
    assert change(old, fake_record([concept(0.8, tolerance=1)], max_rank_gap=30)).status == "worse"
    assert (
        change(old, fake_record([concept(0.0, tolerance=1)], max_rank_gap=30)).status == "resolved"
    )
    dropped = fake_record(selected=BIASED, limits=[("selection_rate",)])
    assert change(old, dropped, OUTCOME).status == "continuing"
    assert "was 0.8, and has been dropped" in " ".join(compare(old, dropped).notices)


@pytest.mark.parametrize(("gone", "status"), [("dim", "vanished"), ("bright", "unlike")])
@pytest.mark.parametrize("left", [0, 4])
def test_a_vanished_group_is_called_out_and_resolves_nothing(gone, status, left):
    groups = BIASED | {"other": (120, 400)}
    old, new = (
        fake_record(selected=groups),
        fake_record(selected=groups | {gone: (left // 4, left)}),
    )
    if not left:
        new = fake_record(
            selected={name: counts for name, counts in groups.items() if name != gone}
        )
    found = compare(old, new)
    assert (change(old, new, OUTCOME).status, change(old, new, OUTCOME).lost) == (status, True)
    assert "resolved" not in found.counts
    assert re.match(f"(No longer present|Now too small).* “{gone}”", found.notices[0])


def test_a_small_best_off_group_that_drops_out_hides_no_worsening():
    old = fake_record(selected=BIASED | {"dim": (230, 400), "few": (7, 11)})
    new = fake_record(selected=BIASED | {"dim": (40, 400), "few": (5, 9)})
    found = change(old, new, OUTCOME)
    assert (found.status, found.p_adjusted < 0.05) == ("new", True)


def test_a_lucky_small_group_that_drops_out_makes_nothing_new():
    old = fake_record(selected={"dim": (170, 400), "bright": (200, 400), "few": (7, 11)})
    new = fake_record(selected={"dim": (155, 400), "bright": (205, 400), "few": (5, 9)})
    found = change(old, new, OUTCOME)
    assert (found.verdict_before, found.verdict_after) == ("inconclusive", "flagged")
    assert found.status == "continuing"


@pytest.mark.slow
def test_a_change_that_leaves_the_weights_alone_is_still_a_change_of_model(two_groups):
    old, again, new = (run(Reader(gain), two_groups) for gain in (1, 1, 2))
    assert old.model.weights_sha256 == new.model.weights_sha256
    assert [list(compare(old, other).changed) for other in (again, new)] == [[], ["model"]]


def test_unlike_things_are_not_subtracted():
    old = fake_record([concept(0.5)], BIASED)
    matched = old.model_copy(update={"packs": [old.packs[0].model_copy(update={"match": ["age"]})]})
    unlike = [
        change(old, fake_record(selected=BIASED, favourable=0), OUTCOME),
        change(old, matched),
        change(old, fake_record([concept(0.0)], model={"classes": 5, "task": "multiclass"})),
    ]
    assert [(c.status, c.difference, c.ci) for c in unlike] == [("unlike", None, None)] * 3
    with pytest.raises(InputError, match="predicts a number"):
        compare(old, fake_record([concept(0.5)], model={"task": "regression"}))
    with pytest.raises(InputError, match="in common"):
        compare(fake_record([concept(0.5)]), fake_record(selected=BIASED))


def test_a_flag_at_a_layer_that_is_no_longer_compared_is_not_resolved():
    old = by_log_odds(concept(0.5, layer="block4"), concept(0.0))
    assert change(old, by_log_odds(concept(0.0))).status == "continuing"
    assert change(old, by_log_odds(concept(0.0, layer="block4"), concept(0.0))).status == "resolved"
    assert change(by_log_odds(concept(0.0)), old).status == "new"


def test_a_hidden_flag_is_lost_when_its_layer_is_dropped_or_the_architecture_changes():
    old = by_log_odds(concept(0.5, layer="block4"), concept(0.0))
    elsewhere = [concept(0.0, layer="block2"), concept(0.0)]
    for new in (by_log_odds(*elsewhere), by_log_odds(*elsewhere, model={"parameters": 1})):
        found = compare(old, new)
        assert found.lost
        assert f"Flagged before, and can no longer be checked: {NAME}." in found.notices
    changed = compare(old, by_log_odds(*elsewhere)).changed
    assert changed["policy"] == "different layers of the model were tested"
    assert not compare(old, by_log_odds(concept(0.0, layer="block4"), concept(0.0))).lost


def test_a_layer_that_moves_well_inside_the_tolerance_does_not_spoil_an_improvement():
    old = by_log_odds(concept(0.0, 0.005, layer="block2"), concept(0.7))
    new = by_log_odds(concept(0.08, 0.005, layer="block2"), concept(0.3))
    assert (change(old, new).status, change(old, new).after.layer) == ("better", "output")


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ([concept(0.5, layer="block4"), concept(0.0)], concept(0.0), "resolved"),
        ([concept(0.5)], concept(0.1, se=0.4), "continuing"),
        ([concept(0.9)], concept(0.5), "continuing"),  # the logits may only have shrunk
        ([concept(0.5)], concept(0.9), "worse"),
        ([concept(0.1)], concept(0.24), "new"),
        ([concept(0.0)], concept(0.1), "steady"),
    ],
)
def test_an_audit_under_the_log_odds_rule_compares_with_a_later_one(old, new, status):
    found = compare(by_log_odds(*old), fake_record([new]))
    assert ([c.status for c in found.findings], found.lost) == ([status], False)
    assert "judged by the model’s average scores" in found.notices[0]
    assert not any("Loosened" in notice for notice in found.notices)


def test_the_log_odds_rule_resolves_no_flag_of_the_later_one():
    assert change(fake_record([concept(0.5)]), by_log_odds(concept(0.0))).status == "continuing"


def test_a_flag_in_a_subgroup_is_resolved_only_where_that_subgroup_is_tested():
    numbers = concept(0.9).model_dump(include={*Subgroup.model_fields})
    subgroup = Subgroup(**numbers, within=("age", "70+"))
    old = fake_record([concept(0.0, verdict="flagged", flagged_by=[], subgroups=[subgroup])])
    dropped = fake_record([concept(0.0)])
    pack = dropped.packs[0].model_copy(update={"subgroups": {"age": ["20-29", "70+"]}})
    tested = dropped.model_copy(update={"packs": [pack]})
    assert [(c.status, c.lost) for c in (change(old, dropped), change(old, tested))] == [
        ("continuing", True),
        ("resolved", False),
    ]
    assert change(tested, old).status == "new"


def test_declaring_a_favourable_class_resolves_no_flag_on_the_other_side():
    found = change(fake_record([concept(0.5, judged="both")]), fake_record([concept(0.0)]))
    assert (found.status, found.lost) == ("unlike", True)


@pytest.mark.slow
def test_two_architectures_compare_at_the_output(two_groups):
    classes = {"classes": ["no", "yes"]}
    old, new = run(convnet(2), two_groups, model=classes), run(Reader(5), two_groups, model=classes)
    found = compare(old, new)
    [only] = found.findings
    assert found.output_only
    assert (list(found.changed), only.after.layer) == (["model"], "output")
    assert only.difference == pytest.approx(new.tcav[-1].rate_gap - old.tcav[-1].rate_gap)


def test_on_the_same_images_a_model_that_goes_from_clear_to_flagged_is_new():
    old, row = fake_record([concept(0.16)], images="same"), concept(0.23)
    assert change(old, fake_record([row])).status == "continuing"
    assert (
        change(old, fake_record([row], images="same", model={"weights_sha256": "0"})).status
        == "new"
    )


def test_the_command_writes_every_form_and_exits_3_only_for_news(cli):
    groups = dict(zip(HOSTILE[:3], [(240, 400)] * 3, strict=True)) | {"\x0b\x1b": (240, 400)}
    fake_record(selected=groups).save("old")
    fake_record(selected=groups | {HOSTILE[0]: (100, 400)}).save("new")
    status, printed = cli("compare", "old", "new", "--out", "out")
    assert (status, "1 new" in printed) == (3, True)
    found = json.loads(Path("out/compare.json").read_bytes())
    jsonschema.validate(found, json.loads(cli("schema", "comparison")[1]))
    assert found["findings"][0]["difference"] == pytest.approx(100 / 240 - 1)
    page = Path("out/compare.html").read_text("utf-8")
    assert "<b>x" not in page
    assert f"Newly flagged {HOSTILE[0]}: selection rate" in text_of(page)
    assert not re.search(r"(?<!\\)(<\w|\$x)", Path("out/summary.md").read_text("utf-8"))
    [failed] = ElementTree.parse("out/junit.xml").findall(".//testcase[failure]")
    assert HOSTILE[0] in failed.get("name")
    assert cli("compare", "new", "old", "--out", "out")[0] == 0
    assert [path.parent.parent.name for path in Path("out").glob("*/*/compare.json")] == ["earlier"]
    assert cli("compare", "old", "new", "--out", "old")[0] == 2
    assert cli("compare", "old", "nowhere")[0] == 2

    Path("new/audit.json").write_bytes(Path("old/audit.json").read_bytes())
    for new in ("new", "new/audit.json"):
        assert "in new does not match its manifest" in cli("compare", "old", new)[1]
    Path("new/audit.json").write_text('{"format": 3}')
    status, printed = cli("compare", "old", "new")
    assert (status, "has format 3. Upgrade" in printed) == (2, True)


def test_a_stored_format_1_record_compares(cli):
    shutil.copy(STORED, "first.json")
    status, printed = cli("compare", "first.json", "first.json")
    assert (status, "3 continuing, 5 steady" in printed) == (0, True)


@pytest.mark.parametrize(
    ("effect", "worst", "day", "state", "status"),
    [
        (0.4, 14, "2031-06-30T23:59", "waived", "clear"),
        (0.4, 14, "2031-07-01T00:00", "expired", "flagged"),
        (0.5, 14, "2031-06-01", "exceeded", "flagged"),
        (-0.4, 14, "2031-06-01", "exceeded", "flagged"),
        (-0.4, -14, "2031-06-01", "waived", "clear"),
        (0.4, 0.14, "2031-06-01", "exceeded", "flagged"),  # typed as a share
        (0.21, 14, "2031-06-01", "waived", "clear"),
        (0.399, 12.5, "2031-06-01", "waived", "clear"),  # 12.52, as the report prints it
        (0.399, 12.4, "2031-06-01", "exceeded", "flagged"),
        (0.0, 14, "2031-07-01", "unneeded", "clear"),
    ],
)
def test_a_waiver_holds_until_it_expires_or_is_exceeded(effect, worst, day, state, status):
    with on(day):
        record = fake_record(
            [concept(effect)], waivers=[waiver(ID, {"rank_gap": worst}, "2031-06-30")]
        )
    assert (record.waivers[0].state, record.status) == (state, status)
    assert record.verdict == concept(effect).verdict


@pytest.mark.parametrize(
    ("limit", "worst", "state"),
    [
        ((0.8, None), 0.45, "waived"),
        ((0.8, None), 0.55, "exceeded"),
        ((None, 0.1), 0.35, "waived"),
        ((None, 0.1), 35, "exceeded"),  # typed in points
        ((0.8, 0.1), 0.45, "exceeded"),  # the gap is past its limit too
        ((0.8, 0.1), {"ratio": 0.45, "gap": 0.35}, "waived"),
    ],
)
def test_an_outcome_s_waiver_is_on_the_measure_that_has_the_limit(limit, worst, state):
    limits = [("selection_rate", None, *limit)]
    record = fake_record(selected=BIASED, limits=limits, waivers=[waiver(OUTCOME, worst)])
    assert record.waivers[0].state == state


@pytest.mark.parametrize(
    ("inner", "state"), [(0.45, "waived"), (-0.45, "waived"), (0.9, "exceeded"), (-0.9, "exceeded")]
)
def test_a_waiver_holds_each_subgroup_to_what_its_interval_shows(inner, state):
    numbers = concept(inner).model_dump(include={*Subgroup.model_fields})
    row = concept(0.4, subgroups=[Subgroup(**numbers, within=("age", "70+"))])
    assert fake_record([row], waivers=[waiver(ID, {"rank_gap": 13})]).waivers[0].state == state


@pytest.mark.parametrize(
    ("worst", "state"), [(0.5, "waived"), (0.3, "exceeded"), (-0.5, "exceeded")]
)
def test_a_regressions_waiver_is_its_signed_difference(worst, state):
    row = concept(0.4, rank_gap=None, flagged_by=["effect"])
    record = fake_record([row], model={"task": "regression"}, waivers=[waiver(ID, worst)])
    assert record.waivers[0].state == state


def test_a_waiver_covers_only_its_own_finding():
    accepted = [waiver(ID, {"rank_gap": 20}), waiver("O-00000000", 0.5)]
    record = fake_record([concept(0.5)], BIASED, waivers=accepted)
    assert record.status == "flagged"
    assert "There is a waiver for O-00000000, but" in report(record)[:2000]
    assert (
        fake_record([concept(0.5), concept(0.2, id="T-1")], waivers=accepted).status
        == "inconclusive"
    )
    assert fake_record([UNTESTED], waivers=accepted).status == "inconclusive"
    assert not compare(
        fake_record([concept(0)]), fake_record([concept(0.5)], waivers=accepted)
    ).failed


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"expires": None}, "expires"),
        ({"worst": None}, "worst"),
        ({"approver": " "}, "approver"),
        ({"finding": "race"}, "not a finding's id"),
        ({"finding": ID.upper()}, "two waivers"),
    ],
)
def test_a_waiver_must_be_complete(fields, message):
    typed = {k: v for k, v in (waiver("T-00000000", 2) | fields).items() if v is not None}
    with pytest.raises(InputError, match=message):
        AuditConfig.parse({"policy": {"waivers": [waiver(ID, 2), typed]}})


def test_a_policy_keeps_its_hash_unless_it_uses_a_new_setting():
    stored_record = AuditRecord.load(STORED)

    def digest(**policy):
        config = AuditConfig.parse({"policy": {"favourable": "accept", **policy}})
        return provenance.policy(config, recorded_task(stored_record.model)).sha256

    stored = stored_record.policy.sha256
    assert digest() == digest(waivers=[]) == stored
    assert digest(max_rank_gap=7, tolerance=0.223) == stored
    others = [{"waivers": [waiver(ID, 2)]}, {"review_days": 7}, {"max_rank_gap": 8}]
    assert len({stored, *(digest(**each) for each in others)}) == 4
