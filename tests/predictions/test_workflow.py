"""The recipe in the manual, and what follows an audit of a table."""

import datetime
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from support.predictions import applicants, audit, rows, settings

import auditor
from auditor.report import pdf
from auditor.report.changes import inputs_and_drift
from auditor.store.secret import VARIABLE

PAGE = Path(__file__).parents[2] / "docs" / "predictions.md"
# Runs the page's Python, and then its command. Any import of torch fails.
SCRIPT = """
import runpy, sys
class NoTorch:
    def find_spec(self, name, path=None, target=None):
        assert name != "torch"
sys.meta_path.insert(0, NoTorch())
from auditor.report import pdf
pdf.available = lambda: False
exec(sys.argv.pop(1))
runpy.run_module("auditor", run_name="__main__")
"""


@pytest.mark.slow
def test_the_recipe_runs_without_torch(tmp_path):
    table = applicants(gap=0.6)
    table.assign(race=["Black", "White"] * 1000).to_csv(tmp_path / "vendor.csv", index=False)
    command, code = (
        re.search(rf"```{kind}\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[1]
        for kind in ("sh", "python")
    )
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, code, *shlex.split(command)[1:]],
        cwd=tmp_path,
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
    assert done.returncode == 3, done.stderr
    for folder in ("audit", "scores"):
        assert auditor.verify(tmp_path / folder).problems == []
    report = (tmp_path / "scores" / "report.html").read_text(encoding="utf-8")
    assert f"the median of the whole table, which is {table.score.median():g}" in report
    assert not re.search(
        r"\b(photos?|images?)\b",
        re.sub(r"(?s)<(style|script).*?</\1>|<.*?>", "", report).replace("scikit-image", ""),
    )


@pytest.mark.slow
def test_a_table_is_reviewed_waived_and_signed(tmp_path, monkeypatch):
    monkeypatch.setattr(pdf, "available", lambda: False)
    history = auditor.History(tmp_path / "history")
    keys = {"decision": "hired", "score": "score"}
    assert history.review(settings(applicants(4000), **keys)).status == "clear"
    biased = applicants(4000, gap=0.6, seed=1)
    review = history.review(settings(biased, **keys))
    assert review.last.failed
    assert inputs_and_drift(review.last).startswith("The predictions and the data changed.")
    assert "scores" in {shift.kind for shift in review.last.drift.shifted}
    expires = datetime.datetime.now(datetime.UTC).date() + datetime.timedelta(30)
    accepted = auditor.accept(
        history.folder, all_flagged=True, reason="Due", approver="Ada", expires=expires, config=None
    )
    waivers = [waiver.model_dump() for waiver in accepted.waivers]
    assert audit(biased, {"waivers": waivers}, **keys).status == "clear"
    auditor.sign(history.folder, name="Ada", role="Risk lead", decision="Accepted")
    assert auditor.verify(history.folder).problems == []


def test_only_people_whom_the_user_names_are_paired(monkeypatch):
    monkeypatch.setenv(VARIABLE, "0f3a9c1e7b5d2486a1c3e5f7092b4d6e")
    table = applicants().assign(applicant_id=pd.RangeIndex(2000))
    named = audit(table, decision="hired", subject="applicant_id")
    assert rows(named, "selection_rate")["Female"].id in named.replicates
    assert audit(table, decision="hired").replicates == {}
