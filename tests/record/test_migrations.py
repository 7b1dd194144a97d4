"""What earlier releases wrote opens whole, verifies, renders and compares, with its verdicts."""

import json
import tarfile
from pathlib import Path

import pytest
from support import RECORDS
from support.pages import report, text_of
from support.reviews import (
    CONCEPT,
    concept,
    fake_record,
    write_batch,
    write_config,
)

import auditor
from auditor.explain import Explanation
from auditor.record.changes import Comparison
from auditor.record.trail import Review

pytestmark = pytest.mark.usefixtures("no_pdf")


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(RECORDS / "release-0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return auditor.History(tmp_path / "history")


def test_every_stored_value_is_read_as_it_was_written(stored, tmp_path):
    kinds = {
        "audit": auditor.AuditRecord,
        "review": Review,
        "compare": Comparison,
        "explain": Explanation,
    }
    paths = [path for path in tmp_path.rglob("*.json") if path.stem in kinds]
    assert len(paths) == 7
    for path in paths:
        written = json.loads(path.read_bytes())
        if path.stem == "audit":
            written |= {"format": 2, "rule": "log-odds"}
            written["method"]["skew_allowed"] = True
        assert kinds[path.stem].read(path).model_dump(mode="json", exclude_unset=True) == written


def test_a_record_that_gave_causes_only_in_words_gets_their_codes():
    record = fake_record([concept(0.2)], selected={"dim": (14, 40), "bright": (20, 40)})
    written = json.loads(record.dump())
    finding, outcome = written["tcav"][0], written["outcomes"][0]
    del finding["near_limit"], outcome["cause"]
    finding |= {"verdict": "inconclusive", "reason": "No practical number of images would do."}
    outcome |= {"verdict": "inconclusive", "reason": "This finding cannot be cleared."}
    opened = auditor.AuditRecord.model_validate(written)
    assert (opened.tcav[0].near_limit, opened.outcomes[0].cause) == (True, "blocked")


def test_a_stored_format_1_record_still_opens_whole_and_renders():
    path = RECORDS / "format-1.json"
    record = auditor.AuditRecord.load(path)
    stored = json.loads(path.read_bytes())
    stored["method"]["skew_allowed"] = False
    assert record.model_dump(mode="json", exclude_unset=True) == stored | {
        "format": 2,
        "rule": "log-odds",
    }
    assert "times as high for people with light skin" in report(record)


def test_verdicts_and_waivers_stay_and_the_report_names_their_rule(stored, cli):
    records = [auditor.AuditRecord.load(folder) for folder in (*stored.runs, "screen")]
    assert [(r.verdict, r.status) for r in records] == [
        ("clear", "clear"),
        ("flagged", "clear"),
        ("clear", "clear"),
    ]
    for folder in (stored.runs[1], "screen"):
        status, printed = cli("render", folder)
        [path] = {Path(word) for word in printed.split() if word.endswith("report.html")}
        page = text_of(path.read_text("utf-8"))
        assert status == 0
        assert "SIGNED" in page
        assert "Judged by the mean log-odds" in page[:600]
        assert "rank gap" not in page.lower()
    assert [len(auditor.verify(folder).signatures) for folder in ("history", "screen")] == [1, 1]
    assert all(auditor.verify(folder).intact for folder in ("history", "screen"))


def test_two_stored_audits_compare_as_they_did(stored, tmp_path):
    then, now = Comparison.read(tmp_path / "compare.json"), auditor.compare(*stored.runs)
    assert (now.notices, now.changed.keys()) == (then.notices, then.changed.keys())
    # A stored comparison keeps the wording of the release that wrote it.
    for old, new in zip(then.findings, now.findings, strict=True):
        assert new == old.model_copy(update={"reason": new.reason, "p_adjusted": new.p_adjusted})
        # That release counted two groups' tests against each other as two, and not as one.
        expected = 1 if old.p == 1 else old.p_adjusted - old.p
        assert new.p_adjusted == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.slow
def test_a_stored_history_takes_a_new_run(stored, tmp_path):
    batch = write_batch(tmp_path / "batch", 400, 0)
    review = stored.review(write_config(tmp_path, 0, batch, batch))
    [change] = [c for c in review.last.findings if c.question.id == CONCEPT]
    assert (review.status, change.status, review.damaged) == ("clear", "resolved", [])
    assert auditor.verify(stored.folder).intact
