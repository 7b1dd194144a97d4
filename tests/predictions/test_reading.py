"""What a table's columns are taken to mean."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support.pages import report, text_of
from support.predictions import applicants, audit, from_counts, rows

from auditor.errors import InputError
from auditor.report import charts
from auditor.report.pages import AuditPages

BIASED = applicants(gap=0.6)


def flagged(record):
    return {(row.metric, row.group) for row in record.outcomes if row.verdict == "flagged"}


@pytest.mark.parametrize(
    ("column", "no", "yes", "favourable"),
    [
        ("hired", 0, 1, "hired"),
        ("Is Hired?", "N", "Y", "is hired? = yes"),
        ("rejected", True, False, "not rejected"),
        ("not_hired", 1, 0, "not_hired = no"),
        ("status", "Rejected", "Hired", "Hired"),
    ],
)
def test_a_plain_name_shows_what_is_favourable(column, no, yes, favourable):
    table = pd.DataFrame({"sex": BIASED.sex, column: BIASED.hired.map({0: no, 1: yes})})
    record = audit(table, decision=column)
    assert record.policy.favourable == favourable
    assert flagged(record) == {("selection_rate", "Female")}


@pytest.mark.parametrize("column", ["decision", "selected", "flagged", "hired_by_rival"])
def test_an_unclear_decision_is_judged_both_ways(column, caplog):
    # Only the rarer result is past the limit, whichever way round it is written.
    counts = {("Female", 1): 200, ("Female", 0): 800, ("Male", 1): 100, ("Male", 0): 900}
    table = from_counts(["sex", column], counts)
    for written in (table, table.assign(**{column: 1 - table[column]})):
        record = audit(written, decision=column)
        assert (record.verdict, record.policy.favourable) == ("flagged", None)
    assert "--favourable" in caplog.text


@pytest.mark.parametrize(
    ("favourable", "expected"),
    [
        ("high", {("scoring_rate", "Female")}),
        ("low", {("low_scoring_rate", "Male")}),
        (None, {("scoring_rate", "Female"), ("low_scoring_rate", "Male")}),
    ],
)
def test_scoring_rates_are_shares_above_the_median_of_everyone(favourable, expected):
    table = BIASED.assign(score=BIASED.score.round(), sex=BIASED.sex.mask(BIASED.index < 30))
    record = audit(table, {"favourable": favourable}, score="score")
    above = (table.score > table.score.median()).groupby(table.sex).agg(["sum", "size"])
    assert record.outcome_overview.median_score == table.score.median()
    for sex, row in rows(record, "scoring_rate").items():
        assert [row.count, row.n] == above.loc[sex].tolist()
    assert flagged(record) == expected


def test_a_threshold_gives_the_findings_of_its_decisions():
    decided = audit(BIASED, decision="hired", score="score", label="able")
    cut = audit(BIASED, {"threshold": 50, "favourable": "high"}, score="score", label="able")
    assert [(r.id, r.value, r.verdict) for r in cut.outcomes] == [
        (r.id, r.value, r.verdict) for r in decided.outcomes
    ]
    women = BIASED[BIASED.sex == "Female"]
    assert rows(cut, "auc")["Female"].value == pytest.approx(roc_auc_score(women.able, women.score))


def test_the_decisions_show_that_low_scores_are_wanted():
    record = audit(BIASED.assign(score=-BIASED.score), decision="hired", score="score")
    assert flagged(record) == {("selection_rate", "Female"), ("low_scoring_rate", "Female")}


def test_a_fair_table_is_clear_and_a_constant_one_is_not():
    fair = applicants(8000)
    assert audit(fair, decision="hired", score="score", label="able").verdict == "clear"
    record = audit(fair.assign(hired=1), decision="hired")
    assert (record.verdict, record.blockers[0].kind) == ("inconclusive", "model not working")


def test_people_count_once_and_unknowns_count_as_people():
    table = BIASED.assign(who=BIASED.index)
    table.loc[:9, "sex"], table.loc[10:19, "sex"] = None, "Prefer not to say"
    once = audit(table, decision="hired", subject="who")
    # A person whose group is given in any of their rows is not unknown.
    repeated = pd.concat([table] * 3 + [table[20:30].assign(sex=None)], ignore_index=True)
    thrice = audit(repeated, decision="hired", subject="who")
    [summary] = thrice.outcome_overview.summaries
    assert (summary.unknown, summary.unknown_people) == (70, 20)
    assert [(r.value, r.ci) for r in thrice.outcomes] == [(r.value, r.ci) for r in once.outcomes]


def test_blank_decisions_are_lost_and_block_a_clear():
    table = applicants(8000)
    blank = (table.sex == "Female") & (table.index % 5 == 0)
    record = audit(table.assign(hired=table.hired.mask(blank)), decision="hired")
    assert [blocker.kind for blocker in record.blockers] == ["people lost"]
    assert record.data.groups[0].excluded == {"no result": blank.sum()}


def test_labels_that_mean_the_opposite_are_refused_until_mapped():
    table = BIASED.assign(defaulted=1 - BIASED.able)
    with pytest.raises(InputError, match='--label-class "0=hired"'):
        audit(table, decision="hired", label="defaulted")
    mapped = audit(table, decision="hired", label="defaulted", labels={0: "hired", 1: "not hired"})
    assert mapped.outcomes == audit(table, decision="hired", label="able").outcomes


def test_a_regression_has_errors_in_its_own_units():
    table = BIASED.assign(truth=BIASED.score + np.where(BIASED.sex == "Female", 6, 0))
    record = audit(table, {"tolerance": 2}, {"task": "regression"}, score="score", label="truth")
    assert rows(record, "mean_error")["Female"].value == pytest.approx(-6)
    assert record.verdict == "flagged"


STAGES = np.resize(["Hired", "Offer", "Rejected"], len(BIASED))


@pytest.mark.parametrize(
    ("columns", "policy", "data", "message"),
    [
        ({}, {}, {}, "--decision or --score"),
        ({}, {}, {"decision": "hird"}, r'no column "hird".*"hired"'),
        ({}, {}, {"decision": "score"}, "Give scores with --score"),
        ({}, {}, {"decision": "sex"}, "both results and groups"),
        ({}, {"favourable": "maybe"}, {"decision": "hired"}, "not one of the results"),
        ({}, {"threshold": 0.5}, {"score": "score"}, "one side of the threshold"),
        ({}, {"threshold": 60}, {"score": "score", "decision": "hired"}, "do not follow"),
        ({}, {}, {"score": "score", "label": "able"}, "need a threshold"),
        ({"score": "high"}, {}, {"score": "score"}, "not a number"),
        ({"hired": BIASED.hired.map({1: "x"})}, {}, {"decision": "hired"}, "write that out"),
        ({"stage": STAGES}, {}, {"decision": "stage"}, "which one people want"),
        ({"stage": STAGES}, {"favourable": "hired"}, {"decision": "stage"}, '"Offer" as well'),
    ],
)
def test_what_cannot_be_read_is_refused(columns, policy, data, message):
    with pytest.raises(InputError, match=message):
        audit(BIASED.assign(**columns), policy, **data)


def test_a_file_gives_the_findings_of_its_data_frame_in_any_order(tmp_path):
    keys = {"decision": "hired", "score": "score", "label": "able"}
    expected = audit(BIASED, **keys)
    shuffled = BIASED.sample(frac=1, random_state=0)
    shuffled.to_csv(tmp_path / "plain.csv")
    shuffled.to_parquet(tmp_path / "t.parquet")
    text = shuffled.to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "european.csv").write_text(f"Exported in May\n{text}\n\n")
    header, body = shuffled.to_csv(index=False).split("\n", 1)
    (tmp_path / "totals.csv").write_text(f"{header.upper()}\n,-,,-\n{body}Total,97000,880,990\n")
    for path in tmp_path.iterdir():
        record = audit(path, **keys)
        assert record.outcomes == expected.outcomes
        assert record.model.outputs_sha256 == expected.model.outputs_sha256


def test_the_gaps_at_other_thresholds_count_each_person_once():
    table = BIASED.assign(who=BIASED.sex + (BIASED.index % 300).astype(str))
    table = table[table.groupby("who").sex.transform("size").isin([3, 4])]
    record = audit(table, decision="hired", score="score", subject="who")
    [summary] = record.outcome_overview.summaries
    assert len(summary.sweep) > 10
    for point in summary.sweep:
        by_person = (table.score >= point.threshold).groupby([table.sex, table.who]).mean()
        assert point.demographic_parity == pytest.approx(np.ptp(by_person.groupby("sex").mean()))


def test_a_tiny_group_s_scoring_rate_is_withheld():
    record = audit(BIASED.assign(sex=BIASED.sex.mask(BIASED.index < 3, "Other")), score="score")
    row = rows(record, "scoring_rate")["Other"]
    assert (row.withheld, row.count, row.value) == (True, None, None)


@pytest.mark.parametrize(("favourable", "sign"), [("high", 1), ("low", -1)])
def test_a_gap_among_scores_that_tie_with_the_median_blocks_a_clear(favourable, sign):
    counts = {"Female": (320, 480, 200), "Male": (40, 760, 200)}
    cells = {(sex, sign * k): 2 * n for sex in counts for k, n in enumerate(counts[sex], 1)}
    record = audit(from_counts(["sex", "score"], cells), {"favourable": favourable}, score="score")
    assert record.verdict == "inconclusive"
    assert [blocker.kind for blocker in record.blockers] == ["guess"]
    assert audit(applicants(4000), {"favourable": favourable}, score="score").verdict == "clear"


def test_a_table_of_counts_is_refused():
    table = applicants(100).assign(Count=np.arange(100), badge=np.arange(100))
    with pytest.raises(InputError, match="seems to count the people"):
        audit(table, decision="hired")
    assert audit(table, decision="hired", subject="badge").data.subject == "badge"


def test_the_chart_of_thresholds_is_on_the_scores_scale():
    [summary] = audit(BIASED, decision="hired", score="score").outcome_overview.summaries
    chart = charts.sweep(summary.sweep, probabilities=True)
    assert chart.x.low < 40 < 60 < chart.x.high


def test_the_annex_has_the_impact_ratios_that_the_report_withholds():
    """Two people of unknown sex would be shown by subtraction, so a large group is withheld."""
    cells = {("Male", "A"): (60, 40), ("Female", "A"): (45, 45), ("", "A"): (1, 1)}
    cells |= {("Male", "B"): (50, 50), ("Female", "B"): (55, 45)}
    counts = {(*cell, 1 - k): n for cell in cells for k, n in enumerate(cells[cell])}
    table = from_counts(["sex", "race", "hired"], counts)
    record = audit(table, groups=["sex", "race"], decision="hired")
    assert rows(record, "selection_rate")["Female × A"].ratio is None
    pages = AuditPages(record)
    annex = text_of(pages.render("annex.html", annex=record._annex, record_sha256="0" * 64))
    assert "Female × A 90 50.0% 0.833" in annex
    text = report(record)
    assert "Female × A 90 withheld withheld withheld" in text
    assert "impact ratios (some withheld)" in text


@pytest.mark.parametrize("code", [-1, -999, 9999])
def test_a_code_for_a_missing_score_is_not_read_as_a_score(code):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sex": ["Female", "Male"] * 100, "score": rng.uniform(0, 100, 200)})
    table.loc[:20:2, "score"] = code
    with pytest.raises(InputError, match=f"has {code}, apart from all its other values"):
        audit(table, score="score")


@pytest.mark.parametrize("scale", [range(-1, 2), range(1, 10), range(100), np.linspace(-1, 1, 50)])
def test_a_scale_may_end_at_such_a_value(scale):
    table = pd.DataFrame({"sex": ["Female", "Male"] * 100, "score": np.resize([*scale], 200)})
    assert audit(table, score="score").outcomes
