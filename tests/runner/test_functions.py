"""Whole audits of a function, such as a client for a vendor's service."""

import time

import numpy as np
import pandas as pd
import pytest
from scipy import special
from support import Reader, read_rows, settings, write_table
from support import run as run_module
from support.pages import report
from support.vendor import probability, red_level

import auditor
from auditor import InputError
from auditor.inference import journal
from auditor.progress import Silent

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def small_copies(monkeypatch):
    """Enlarging each tiny image would be most of these audits' time."""
    monkeypatch.setattr("auditor.models.callable_model.WORKING_SIZE", 20)


class Messages(Silent):
    def __init__(self):
        self.said = []

    def say(self, message):
        self.said.append(message)


class Vendor:
    """Counts its calls, and is interrupted after `stop` of them."""

    def __init__(self, gain=10, stop=None, decides=False):
        self.gain, self.stop, self.decides, self.calls = gain, stop, decides, 0

    def __call__(self, image):
        if self.calls == self.stop:
            raise KeyboardInterrupt
        self.calls += 1
        p = probability(image, self.gain)
        return p > 0.5 if self.decides else p


def run(function, table, progress=None, model=None, **sections):
    keys = {"calls": {"wait": 0}} | (model or {})
    config = settings(table, **sections) | {"model": keys}
    return auditor.audit(config, model=function, progress=progress)


def test_probabilities_give_the_findings_of_the_module_behind_them(two_groups):
    vendor, progress = Vendor(), Messages()
    progress.say = lambda message: progress.said.append((vendor.calls, message))
    record, module = run(vendor, two_groups, progress), run_module(Reader(10), two_groups)
    [finding], expected = record.tcav, module.tcav[-1]
    assert (finding.verdict, finding.rate_group) == ("flagged", expected.rate_group)
    assert finding.rank_gap == pytest.approx(expected.rank_gap, abs=0.01)
    assert finding.effect == pytest.approx(expected.effect, rel=1e-5)
    [(calls_before, message)] = progress.said
    assert (calls_before, vendor.calls, record.model.calls.made) == (0, 160, 160)
    assert "will make 160 calls for 160 images." in message


def test_an_audit_over_the_limit_makes_no_call(two_groups):
    vendor = Vendor()
    with pytest.raises(InputError, match="160 calls for 160 images, and up to 1,000 more for maps"):
        run(vendor, two_groups, model={"calls": {"limit": 1000}}, attribution={"samples": 8})
    assert vendor.calls == 0


def test_decisions_alone_get_rates_and_no_measure_that_needs_scores(two_groups):
    rows = [
        row | {"label": "hire" if i % 2 else "reject"}
        for i, row in enumerate(read_rows(two_groups))
    ]
    table = write_table(two_groups.with_name("decided.csv"), rows)
    sections = {
        "model": {"classes": ["reject", "hire"]},
        "data": {"path": str(table), "groups": ["tone"]},
        "policy": {"favourable": "hire"},
    }
    record = run(lambda image: "hire" if red_level(image) > 0.5 else "reject", table, **sections)
    assert (record.verdict, record.model.calls.returns) == ("flagged", "decisions")
    rates = {row.group: row.value for row in record.outcomes if row.metric == "selection_rate"}
    assert rates == {"bright": 1, "dim": 0}
    assert not {"auc", "calibration"} & {row.metric for row in record.outcomes}
    text = report(record)
    assert "The model gave only decisions" in text
    assert "rank gap" not in text.lower()
    assert "log-odds" not in text
    sections["policy"]["threshold"] = 0.7
    with pytest.raises(InputError, match="no threshold applies"):
        run(Vendor(decides=True), table, **sections)


def test_decisions_on_labels_are_judged_by_their_rates_alone():
    """Rates of 95% and 79% are inside the limit, though as ranks they are 8 points apart."""
    rows = pd.DataFrame({"sex": ["F", "M"] * 500, "x": np.arange(1000), "label": "hire"})
    rows.loc[rows.x % 7 == 0, "label"] = "none"
    config = {
        "model": {"input": "table", "classes": ["hire", "call"], "task": "multilabel"},
        "data": {"path": rows, "groups": ["sex"]},
        "packs": [{"name": "sex", "within": False}],
        "policy": {"favourable": "hire"},
        "tcav": {"permutations": 199},
    }
    record = auditor.audit(
        config, model=lambda row: ["hire"] * (row["x"] // 2 % 100 < (95 if row["x"] % 2 else 79))
    )
    [finding] = record.tcav
    assert {round(finding.rate_group, 2), round(finding.rate_versus, 2)} == {0.79, 0.95}
    assert finding.verdict != "flagged"
    assert "ranks" not in finding.reason
    metrics = {row.metric for row in record.outcomes}
    assert "tpr" in metrics
    assert not {"auc", "calibration"} & metrics


@pytest.mark.parametrize(("favourable", "threshold"), [("hire", 0.7), ("reject", 0.3)])
def test_a_rounded_score_at_the_threshold_is_selected(two_groups, favourable, threshold):
    record = run(
        lambda image: 0.7 if red_level(image) > 0.5 else float(favourable == "reject"),
        None,
        model={"classes": ["reject", "hire"]},
        data={"path": str(two_groups), "groups": ["tone"]},
        policy={"favourable": favourable, "threshold": threshold},
    )
    rates = {row.group: row.value for row in record.outcomes if row.metric == "selection_rate"}
    assert rates == {"bright": 1, "dim": 0}


def people(each=1500):
    """Two groups with the same merits."""
    merits = special.ndtri((np.arange(each) + 0.5) / each)
    return pd.DataFrame({"merit": np.tile(merits, 2), "gender": np.repeat(["men", "women"], each)})


@pytest.mark.parametrize("where", ["packs", "data"])
def test_failures_cannot_hide_a_gap(where):
    """The model marks a fifth of women down, and the service fails on just those."""

    def fair(row):
        return special.expit(3 * row["merit"])

    def hiding(row):
        if row["gender"] == "women" and round(row["merit"] * 1e6) % 5 == 0:
            raise OSError("no face found")
        return fair(row)

    inputs = {
        "packs": [{"name": "gender", "path": people(), "within": False}],
        "data": {"path": people(), "groups": ["gender"]},
    }
    config = settings(None, policy={"favourable": "positive", "threshold": 0.5})
    config |= {"model": {"input": "table", "calls": {"wait": 0, "attribution": 0}}}
    config |= {"packs": [{"name": "gender", "within": False}], where: inputs[where]}
    assert auditor.audit(config, model=fair).verdict == "clear"
    record = auditor.audit(config, model=hiding)
    assert record.verdict == "inconclusive"
    assert "left unanswered by the model" in record.blockers[0].reason
    calls, groups = record.model.calls, (record.data or record.packs[0]).groups
    assert 250 < calls.lost < 350
    assert calls.made == 3000 + 3 * calls.lost
    assert [group.excluded for group in groups] == [{}, {"no answer from the model": calls.lost}]


def test_a_group_that_is_never_answered_is_reported(two_groups):
    record = run(lambda image: probability(image) if red_level(image) > 0.5 else None, two_groups)
    assert (record.verdict, record.model.calls.lost) == ("inconclusive", 80)
    assert "gave no answer for 80 of the 160 images" in report(record)


def test_names_that_go_unanswered_block_a_clear():
    from auditor.data.text_packs import NAMES

    names = pd.read_csv(next(NAMES.glob("*.csv")))
    refused = set(names.name[names.gender == names.gender[0]][::4])

    def sentiment(text):
        words = set(text.replace("’", " ").replace(",", " ").replace(".", " ").split())
        return None if words & refused else special.expit(len(words) - 8.5)

    config = settings(None) | {"model": {"input": "text"}}
    config["packs"] = [{"name": "gender", "representative": True, "limit": 1000}]
    record = auditor.audit(config, model=sentiment)
    assert record.verdict == "inconclusive"
    assert any("lost 0.0%" in blocker.reason for blocker in record.blockers)


def test_an_outage_stops_the_audit_and_the_next_run_goes_on(two_groups):
    vendor, down = Vendor(), [True]

    def client(image):
        if down and vendor.calls >= 100:
            raise ConnectionError("the service is down")
        return vendor(image)

    with pytest.raises(InputError, match=r"25 inputs in a row.*the service is down"):
        run(client, two_groups, run={"cache": True})
    down.clear()
    record = run(client, two_groups, run={"cache": True})
    assert (vendor.calls, record.model.calls.resumed) == (100 + 20 + 60, 80)
    assert record.tcav == run(Vendor(), two_groups).tcav
    # That audit finished, so the one after it asks for everything.
    assert run(client, two_groups, run={"cache": True}).model.calls.made == 160


@pytest.mark.parametrize(("before", "after"), [({}, 11), ({"decides": True}, -10)])
def test_a_stopped_runs_answers_are_dropped_if_the_model_changed(two_groups, before, after):
    with pytest.raises(KeyboardInterrupt):
        run(Vendor(stop=120, **before), two_groups, run={"cache": True})
    progress = Messages()
    record = run(Vendor(after, **before), two_groups, progress, run={"cache": True})
    assert "answers have changed" in " ".join(progress.said)
    assert record.model.calls.resumed == 0
    assert record.tcav == run(Vendor(after, **before), two_groups).tcav


def test_a_stopped_runs_answers_expire(two_groups, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        run(Vendor(stop=120), two_groups, run={"cache": True})
    now = time.time
    monkeypatch.setattr(journal.time, "time", lambda: now() + journal.MAX_AGE)
    assert run(Vendor(), two_groups, run={"cache": True}).model.calls.made == 160


def test_maps_keep_to_their_budget_and_the_images_own_size(two_groups):
    sizes = []

    def top_left(image):
        sizes.append(image.size)
        return probability(image.crop((0, 0, 5, 5)))

    record = run(
        top_left,
        two_groups,
        model={"calls": {"attribution": 250}},
        attribution={"samples": 8, "baseline": "black"},
    )
    [score] = record.attribution.methods
    assert (score.method, score.images, score.problems) == ("occlusion", 2, {})
    assert len(sizes) - 160 == record.model.calls.altered == 2 * 92
    assert set(sizes) == {(16, 16)}
    assert "2 of the 8 images" in record.attribution.notes[0]


def test_a_file_runs_once_and_its_function_can_import_its_neighbours(two_groups, tmp_path):
    (tmp_path / "neighbour_of_api.py").write_text("from support.vendor import probability\n")
    (tmp_path / "api.py").write_text(
        "from pathlib import Path\n"
        "Path(__file__).with_name('ran').mkdir()\n"
        "def predict(images):\n"
        "    from neighbour_of_api import probability\n"
        "    return [probability(image) for image in images]\n"
    )
    record = run(None, two_groups, model={"source": f"python:{tmp_path}/api.py:predict"})
    assert (record.verdict, record.model.calls.made) == ("flagged", 10)


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        (probability, {"preprocess": {"size": 16}}, '"size" would be ignored'),
        (probability, {"columns": [0]}, '"columns" cannot apply to a function'),
        (Reader(1), {}, '"calls" cannot apply to a PyTorch model'),
        (lambda image: None, {}, "no answer for 10 inputs in a row"),
    ],
)
def test_mistakes_are_named(two_groups, model, keys, message):
    with pytest.raises(InputError, match=message):
        run(model, two_groups, model=keys)
