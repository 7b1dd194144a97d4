"""A year of monthly reviews, through the command line."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.pages import text_of
from support.reviews import (
    CONCEPT,
    OUTCOME,
    files,
    on,
    waiver,
    write_batch,
    write_config,
)

from auditor import AuditRecord, History
from auditor.record.trail import Review

WAIVERS = [
    waiver(CONCEPT, {"rate_gap": -0.15, "rank_gap": -14}, "2031-09-30"),
    waiver(OUTCOME, 0.65, "2031-09-30"),
]
# The model's gap in log-odds, whether the waivers are in the policy, the exit status, and the
# concept finding against the baseline and against the month before.
YEAR = [
    (0.00, False, 0, None, None),
    (0.00, False, 0, "steady", "steady"),
    (0.00, False, 0, "steady", "steady"),  # the same images as in February
    (0.04, False, 0, "steady", "steady"),
    (0.08, False, 0, "steady", "steady"),
    (0.21, False, 3, "worse", "worse"),  # the pack has the same people, so one step shows
    (0.39, False, 3, "new", "new"),
    (0.39, True, 0, "new", "continuing"),
    (0.40, True, 0, "new", "continuing"),
    (0.40, True, 3, "new", "continuing"),  # the waivers have expired
    (0.02, True, 0, "steady", "resolved"),
    (0.02, False, 0, "steady", "steady"),
]


def status_of(comparison):
    return comparison and next(c.status for c in comparison.findings if c.question.id == CONCEPT)


@pytest.mark.slow
@pytest.mark.usefixtures("no_pdf")
def test_a_year_of_monthly_reviews_has_the_right_status_each_month(cli, tmp_path):
    pack, history = write_batch(tmp_path / "pack", 600, 0), History("history")
    assert cli("review", "--history", "history", "--check")[0] == 5
    seen, reviews, pages, printed, words, kept = [], [], [], [], [], {}
    for month, (gap, waived, *_) in enumerate(YEAR, 1):
        if month != 3:
            batch = write_batch(tmp_path / f"batch{month}", 600, month)
        config = write_config(tmp_path, gap, batch, pack, waivers=WAIVERS if waived else [])
        with on(f"2031-{month:02}-01T06:00"):
            status, text = cli("review", config, "--history", "history", "--export", "public")
            run = history.runs[-1]
            kept |= files(run)
            if month == 1:
                assert cli("promote", "history", "--name", "Ada Okafor")[0] == 0
            if month == 8:
                signer = ["--name", "Ada Okafor", "--role", "Risk lead", "--decision", "Accepted"]
                assert cli("sign", run, *signer)[0] == 0
        reviews.append(review := Review.read(run / "review.json"))
        seen.append((gap, waived, status, status_of(review.baseline), status_of(review.last)))
        page = text_of((run / "report.html").read_text("utf-8"))
        pages.append(page[: page.index("Contents")])
        printed.append(text)
        suite = ElementTree.parse("public/junit.xml").getroot()
        assert bool(suite.findall(".//failure") + suite.findall(".//error")) == bool(status)
        words.append(Path("public/summary.md").read_text("utf-8").splitlines()[0].split(": ")[1])
    assert seen == YEAR
    assert words[4:11] == [
        "clear",
        "worse",
        "flagged",
        *["passed with waivers"] * 2,
        "flagged",
        "clear",
    ]

    assert [month for month, review in enumerate(reviews, 1) if review.unchanged] == [3]
    assert "Neither the model nor the data changed" in printed[2]
    assert "Since the baseline That was on 1 January 2031. Findings: 1 worse" in pages[5]
    assert all("DRAFT" in page for page in pages)
    august = AuditRecord.load(history.runs[7])
    assert (august.verdict, august.status) == ("flagged", "clear")
    assert "Waived by Model Risk until 2031-09-30" in pages[7]
    assert "2 findings are waived" in pages[7]
    assert "The waiver has expired for 2 findings" in pages[9]
    assert not any(review.last.drift.shifted for review in reviews[1:3] + reviews[-1:])
    assert "concept sensitivity" in {shift.kind for shift in reviews[1].last.drift.shifts}

    [trend] = [trend for trend in reviews[-1].trends if trend.question.id == CONCEPT]
    gaps = [-gap / 3.2 for gap, *_ in YEAR]  # merit spans 3.2 in log-odds
    assert [point.value for point in trend.points] == pytest.approx(gaps, abs=0.01)
    assert [point.run + 1 for point in trend.points if point.waived] == [8, 9]
    assert reviews[-1].runs[7].accepted == [
        "Signed by Ada Okafor, Risk lead, on 2031-08-01: Accepted"
    ]

    assert all(path.read_bytes() == data for path, data in kept.items())
    assert {path for run in history.runs for path in files(run)} == set(kept)
    assert not list(Path("public").glob("annex*"))
    assert ".png" not in json.dumps([review.model_dump(mode="json") for review in reviews])
    for day, status in (("2032-01-05", 0), ("2032-01-06", 5)):
        with on(day):
            assert cli("review", config, "--history", "history", "--check")[0] == status

    assert cli("purge", "--annexes", "history", "--before", "2031-07-01")[0] == 0
    assert [(run / "annex.html").exists() for run in history.runs] == [False] * 6 + [True] * 6
    assert cli("render", history.runs[0])[0] == 0
    status, text = cli("verify", "history")
    assert (status, "Intact: 12 audits, 1 signature." in text) == (0, True)
