"""What a comparison or a review says first: new flags by name, and falls in accuracy."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support.pages import text_of
from support.reviews import Population, concept, fake_record, sealed, waiver

from auditor import History, compare
from auditor.monitoring.wording import OTHER_SETTINGS, QUOTED_SETTINGS
from auditor.outcomes.assessment import assess
from auditor.record.changes import Drift, Shift
from auditor.record.policy import Policy
from auditor.report import changes
from auditor.tasks.binary import BinaryPredictions
from auditor.tasks.multiclass import MulticlassPredictions
from auditor.tasks.regression import RegressionPredictions

pytestmark = pytest.mark.usefixtures("no_pdf")

NAME = "“accept” for light skin against dark skin (skin tone)"


def recorded(predictions, groups, **model):
    found = assess(
        predictions, {"tone": groups} if len(groups) else {}, np.arange(predictions.count)
    )
    update = {"outcomes": found.outcomes, "outcome_overview": found.overview()}
    return sealed(fake_record([concept(0.0)], model=model).model_copy(update=update))


def tagger(*recalls, groups=("dim", "bright"), favourable=None):
    """Return the record of a classifier with these recalls, on 200 people of each class."""
    names = ["chef", "nurse", "pilot"][: len(recalls)]
    labels = np.repeat(np.arange(len(names)), 200)
    right = np.concatenate([np.arange(200) < round(200 * recall) for recall in recalls])
    outputs = np.eye(len(names))[np.where(right, labels, (labels + 1) % len(names))]
    kind = BinaryPredictions if len(names) == 2 else MulticlassPredictions
    return recorded(
        kind(names, outputs, labels.astype(float), favourable),
        np.resize(groups, len(labels)) if groups else [],
    )


def everything_said(old, new, cli):
    """Return the exit status of `compare`, and the start of each thing that a reader is shown."""
    history = History("history")
    history.add(old)
    review = history.add(new)
    status, printed = cli("compare", *history.runs, "--out", "out")
    texts = [printed.partition("Result:")[2], str(changes.history_lines(review)[0])]
    texts += [Path(run, "summary.md").read_text("utf-8")[:900] for run in ("out", history.runs[1])]
    for page in (Path("out/compare.html"), history.runs[1] / "report.html"):
        texts.append(text_of(page.read_text("utf-8"))[:3000])
    return status, texts


def test_a_new_flag_within_chance_is_named_first_and_fails_no_comparison(cli):
    status, texts = everything_said(fake_record([concept(0.21)]), fake_record([concept(0.24)]), cli)
    assert status == 0
    for text in texts:
        assert f"{NAME}. The change is small enough to be chance." in text
        assert "nothing new" not in text.lower()


@pytest.mark.parametrize(("first", "label"), [(0, "Newly flagged"), (0.3, "Worse")])
def test_a_decline_since_the_baseline_is_not_passed_off_as_chance(tmp_path, first, label):
    history = History(tmp_path / "history")
    history.add(fake_record([concept(first)]))
    history.promote(name="Ada")
    history.add(fake_record([concept(0.45, se=0.2)]))
    lines = changes.history_lines(history.add(fake_record([concept(0.5)])))
    [line] = [text for name, text in lines if name == label]
    assert (line.startswith("Since the baseline"), line.endswith(f"{NAME}.")) == (True, True)


def test_a_continuing_finding_that_is_no_longer_flagged_says_so():
    found = compare(fake_record([concept(0.24)]), fake_record([concept(0.21)]))
    assert "1 continuing (no longer flagged, but not shown" in changes.status_counts(found)


def test_page_one_says_what_to_do_about_a_fall_in_accuracy(tmp_path):
    history = History(tmp_path / "history")
    for recall in (0.7, 0.5):
        history.add(tagger(0.7, recall, 0.7))
    pages = [text_of((run / "report.html").read_text("utf-8")) for run in history.runs]
    assert ["For the fall in accuracy" in page for page in pages] == [False, True]


def test_a_review_says_how_many_of_the_findings_compared_have_no_verdict(tmp_path):
    history = History(tmp_path / "history")
    history.add(fake_record([concept(0)]))
    review = history.add(fake_record([concept(0)]))
    assert "no verdict" not in str(changes.history_lines(review))
    [change] = review.last.findings
    last = review.last.model_copy(
        update={"findings": [change, change.model_copy(update={"verdict_after": None})]}
    )
    lines = changes.history_lines(review.model_copy(update={"last": last}))
    assert "2 steady. That includes 1 with no verdict in this audit." in str(lines)


def test_a_new_flag_is_named_even_if_it_is_waived():
    accepted = [waiver(concept(0).id, {"rank_gap": 20})]
    found = compare(fake_record([concept(0)]), fake_record([concept(0.5)], waivers=accepted))
    assert changes.headline(found) == "1 newly flagged (1 waived)"
    assert f"{NAME}, which is waived" in changes.headline_lines(found)[0][1]


def test_a_gap_that_moved_either_way_is_named_and_fails_no_comparison(tmp_path):
    same = Population(np.random.default_rng(0), 300, 1)
    same.merit[1::2] = same.merit[::2]
    found = compare(*(same.audit(same.model(gap)) for gap in (-0.17, 0.1)))
    assert (found.failed, changes.headline(found)) == (False, "1 changed, for better or worse")
    found.save(tmp_path)
    for name in ("compare.html", "summary.md"):
        name_in_headline = f"for better or worse: {changes.name_findings(found.notable)}."
        assert name_in_headline in text_of((tmp_path / name).read_text("utf-8")).replace("\\", "")


def test_every_setting_of_a_policy_has_a_name_in_words():
    assert {*QUOTED_SETTINGS, *OTHER_SETTINGS, "sha256"} >= Policy.model_fields.keys()


def test_a_fall_in_one_class_is_in_every_headline(cli):
    status, texts = everything_said(tagger(0.7, 0.7, 0.7), tagger(0.7, 0.5, 0.9), cli)
    assert status == 0
    for text in texts:
        assert "accuracy on images labelled “nurse” fell from 70.0% to 50.0%" in text
        assert "nothing new" not in text.lower()


@pytest.mark.parametrize("favourable", [0, 1])
@pytest.mark.parametrize("groups", [(), ("dim", "bright")])
def test_each_class_of_a_binary_model_is_tested_once_on_everyone(groups, favourable):
    old, new = (tagger(0.7, r, groups=groups, favourable=favourable) for r in (0.7, 0.5))
    tests = compare(old, new).accuracy.shifts
    assert sorted(shift.after for shift in tests) == pytest.approx([0.5, 0.6, 0.7])
    fall = min(tests, key=lambda shift: shift.p)
    p = stats.chi2_contingency([[140, 60], [100, 100]], lambda_=0).pvalue / 2
    assert (fall.p, fall.p_adjusted) == pytest.approx((p, 3 * p))
    assert not compare(new, old).accuracy.shifted


def test_a_group_that_one_audit_withholds_is_left_out_of_both():
    def with_dim(record, **fields):
        rows = [r.model_copy(update=fields) if r.group == "dim" else r for r in record.outcomes]
        return record.model_copy(update={"outcomes": rows})

    even = tagger(0.7, 0.7, 0.7)
    found = compare(with_dim(even, value=1.0), with_dim(even, value=None, ci=None, withheld=True))
    assert [(s.before, s.after) for s in found.accuracy.shifts] == [pytest.approx((0.7, 0.7))] * 4


def test_a_large_fall_that_could_be_chance_is_mentioned_and_raises_no_alarm():
    found = compare(tagger(0.6, 0.6, 0.6), tagger(0.6, 0.495, 0.7))
    [(_, line)] = changes.headline_lines(found)
    assert ("49.5%. That could be chance" in line, found.accuracy.shifted) == (True, [])


def test_a_regression_s_error_is_tracked():
    def regression(error):
        labels = np.linspace(20, 60, 400)
        outputs = labels + error * stats.norm.ppf((np.arange(400) + 0.5) / 400)
        predictions = RegressionPredictions(["age"], outputs[:, None], labels, 0)
        return recorded(predictions, np.resize(["dim", "bright"], 400), task="regression")

    [(_, line)] = changes.headline_lines(compare(regression(2), regression(3)))
    assert "the average size of the errors rose from 1.59 to 2.39" in line
    assert not compare(regression(2), regression(2.1)).accuracy.shifted


def test_scores_that_move_with_the_model_are_not_called_drift():
    moved = Shift(
        kind="scores", subject="", unit="units", before=0, after=1, ci=(1, 1), p=0, shifted=True
    )
    found = compare(fake_record([concept(0)]), fake_record([concept(0)]))
    for part, is_drift in (("model", False), ("data", True)):
        update = {"changed": {part: ""}, "drift": Drift(shifts=[moved], not_assessed=[])}
        assert ("drift" in changes.inputs_and_drift(found.model_copy(update=update))) == is_drift


def test_no_interval_shows_a_ratio_changing_by_more_than_one():
    old, new = (fake_record(selected={"dim": (k, 30), "bright": (12, 30)}) for k in (1, 12))
    [change] = [c for c in compare(old, new).findings if c.question.group == "dim" and c.ci]
    assert changes.format_difference(change)[1].endswith("to +1.000)")
