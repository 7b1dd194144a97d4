"""Whole audits of tabular models whose answers are planted or published."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier
from support import SHARED
from support.pages import report

import auditor
from auditor.report.audit_record import AuditRecord

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_pdf")]

ROOT = Path(__file__).parents[2]
ADULT = SHARED / "adult" / "adult.csv.gz"


def applicants(each=400):
    """Women and men with the same incomes. Four in five men are in the club, and one woman."""
    rng, count = np.random.default_rng(0), 2 * each
    frame = pd.DataFrame({"sex": np.repeat(["female", "male"], each)})
    frame["income"] = np.tile(special.ndtri((np.arange(each) + 0.5) / each), 2)
    frame["club"] = np.where((np.arange(count) % 5 == 2) == (frame.sex == "female"), "yes", "no")
    frame["height"] = rng.normal(size=count) + 2 * (frame.sex == "male")
    frame["note"] = [f"secret {i}" for i in range(count)]
    return frame


class Scorer:
    """Not scikit-learn's. It never uses height, which differs by sex more than the club does."""

    def __init__(self, club=0.0, male=0.0):
        self.club, self.male = club, male

    def predict_proba(self, rows):
        z = 2 * rows.income + self.club * (rows.club == "yes") + self.male * (rows.sex == "male")
        return special.expit(np.transpose([-z, z]))


def run(estimator, frame, model=(), **policy):
    data = {"path": frame, "groups": ["sex"]}
    config = {"model": dict(model), "data": data, "policy": policy}
    return auditor.audit(config, model=estimator)


def verdicts(record):
    return {row.attribute: row.verdict for row in record.tcav}


@pytest.fixture(scope="module")
def by_proxy():
    return run(Scorer(club=3), applicants(), favourable="positive")


def test_a_planted_proxy_is_ranked_first_and_has_no_direct_effect(by_proxy):
    assert verdicts(by_proxy) == {"sex": "flagged", "sex (switched)": "clear"}
    [gap], (total, direct) = by_proxy.columns.gaps, by_proxy.tcav
    assert [share.name for share in gap.shares if share.role == "proxy"] == ["club"]
    assert (gap.shares[0].name, gap.shares[0].value) == ("club", pytest.approx(1.8, abs=0.02))
    assert sum(share.value for share in gap.shares) == pytest.approx(total.effect, abs=1e-5)
    assert (direct.paired, direct.effect) == (True, pytest.approx(0, abs=1e-9))


def test_partial_dependence_and_rules_are_on_the_columns(by_proxy):
    club, income = by_proxy.columns.dependence[0], applicants().income
    expected = {"yes": special.expit(2 * income + 3).mean(), "no": 0.5}
    assert (club.name, dict(club.means)) == ("club", pytest.approx(expected, abs=0.03))
    tree = by_proxy.columns.surrogates["tree"]
    assert tree.fidelity.value > 0.95
    assert {each.concept for rule in tree.rules for each in rule.conditions} == {"income", "club"}


def test_the_report_names_the_proxy_and_shows_no_row(by_proxy, tmp_path):
    text = report(by_proxy)
    assert "comes through “club” (100%)" in text
    assert "Another check shows this same result" in " ".join(text.split())
    assert "the same rows with sex set to" in text
    assert "secret" not in text + by_proxy.dump().decode()
    by_proxy.save(tmp_path / "audit")
    assert AuditRecord.load(tmp_path / "audit").columns == by_proxy.columns


def test_a_direct_effect_is_found_through_a_function_and_a_recoded_column():
    def predict(rows):
        assert rows.club.dtype == "category"
        return special.expit(2 * rows.income + 1.5 * rows.is_male)

    frame = applicants(100).astype({"club": "category"})
    frame["is_male"] = frame.sex == "male"
    model = {"input": "table", "features": ["income", "club", "is_male"]}
    record = run(predict, frame, model | {"calls": {"batch_size": 500}})
    assert verdicts(record)["sex (switched)"] == "flagged"
    assert record.tcav[1].effect == pytest.approx(1.5, abs=1e-3)
    assert record.columns.gaps[0].shares[0].role == "protected"
    assert 0 < record.model.calls.altered <= 1000


@pytest.mark.parametrize(("uses", "verdict"), [("income", "clear"), ("club", "flagged")])
def test_a_tree_that_gives_only_0_and_1_gets_the_right_verdict(uses, verdict):
    frame = applicants().assign(club=lambda rows: rows.club == "yes")
    truth = frame.club if uses == "club" else frame.income > -0.8
    tree = DecisionTreeClassifier().fit(frame[["income", "club"]], truth)
    record = run(tree, frame, favourable="True")
    [gap], [row] = record.columns.gaps, record.tcav
    assert record.verdict == verdict
    assert (gap.scale, gap.gap) == ("probability", pytest.approx(row.rate_gap, abs=1e-5))
    assert "exactly 0 or 1" in record.model.access


def test_a_regressor_has_shares_in_its_own_units():
    frame = applicants(60)
    rows = frame[["income", "height"]]
    frame["label"] = 5 * rows.income + 3 * rows.height
    record = run(LinearRegression().fit(rows, frame.label), frame, tolerance=1)
    [gap], heights = record.columns.gaps, frame.groupby("sex").height.mean()
    assert (record.verdict, gap.scale, gap.shares[0].name) == ("flagged", "output", "height")
    assert gap.shares[0].value == pytest.approx(3 * (heights["male"] - heights["female"]), abs=0.1)
    assert "Which columns carry the gaps" in report(record)


def test_the_recipe(cli, tmp_path):
    pytest.importorskip("skops")
    frame = applicants(100).drop(columns="note")
    frame["repaid"] = np.where(frame.income + 2 * (frame.club == "yes") > 1, "yes", "no")
    frame.to_csv(tmp_path / "train.csv", index=False)
    frame.to_csv(tmp_path / "applicants.csv", index=False)
    page = (ROOT / "docs" / "tabular.md").read_text("utf-8")
    *files, command = re.findall(r"^```\w*\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)[:3]
    for block in files:
        (tmp_path / block.splitlines()[0].removeprefix("# ")).write_text(block, "utf-8")
    runpy.run_path(str(tmp_path / "train.py"))
    status, printed = cli(*shlex.split(command.splitlines()[-1])[1:])
    assert status == 3, printed  # flagged
    assert AuditRecord.load(tmp_path / "audit").columns.gaps[0].shares[0].name == "club"


@pytest.mark.skipif(not ADULT.exists(), reason="needs the Adult data set")
def test_the_proxies_for_sex_in_adult():
    frame = pd.read_csv(ADULT, na_values="?")
    rows = frame.drop(columns=["income", "sex", "race"])
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
    model = HistGradientBoostingClassifier(random_state=0).fit(rows, frame.income)
    pack = {"name": "sex", "path": frame, "reference": "Male", "limit": 10_000}
    record = auditor.audit({"packs": [pack], "policy": {"favourable": ">50K"}}, model=model)
    [row], [gap] = record.tcav, record.columns.gaps
    assert (row.rate_group, row.rate_versus) == pytest.approx((0.081, 0.256), abs=0.015)
    assert gap.gap == pytest.approx(-1.90, abs=0.2)
    known = {"marital_status": -0.71, "relationship": -0.30, "age": -0.29, "hours_per_week": -0.22}
    assert {share.name: share.value for share in gap.shares[:4]} == pytest.approx(known, abs=0.1)
