"""Outputs, labels and groups can be stated, and what is guessed about them is checked."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from support.advice import advised, refusal
from support.planted import Planted, audit, genders, normal, table, write

import auditor
from auditor.data import numbers
from auditor.record.base import id_as_spelt
from auditor.text import label_key

TWO = {"classes": ["malignant", "normal"], "task": "multiclass"}


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """200 people, and a model that is always right about the first of its two classes."""
    folder, ill = tmp_path_factory.mktemp("scans"), np.arange(200) % 4 == 0
    frame = pd.read_csv(write(folder, np.c_[8 * ill - 4, np.zeros(200)], gender=genders(100)))

    def audited(columns, model=TWO, policy=None, **data):
        path = table(folder, frame.assign(**columns))
        data = {"path": path, "groups": ["gender"]} | data
        return audit(Planted(2), data=data, model=model, policy=policy or {})

    return ill, audited


def accuracy(record):
    return {row.value for row in record.outcomes if row.metric == "accuracy"}


@pytest.mark.parametrize(
    ("column", "yes", "no"),
    [
        ("malignant", "TRUE", "FALSE"),
        ("isMalignant", 1, 0),
        ("normal", "N", "Y"),
        ("not_malignant", "no", "yes"),
    ],
)
def test_a_column_named_for_a_class_says_which_a_yes_is(scans, column, yes, no):
    ill, audited = scans
    assert accuracy(audited({column: np.where(ill, yes, no)}, label=column)) == {1}


def test_a_yes_that_the_outputs_contradict_is_a_question(scans):
    ill, audited = scans
    message = refusal(lambda: audited({"label": ill}))
    assert accuracy(audited({"label": ill}, labels=advised(message, "labels"))) == {1}
    assert accuracy(audited({"label": ~ill})) == {1}


@pytest.mark.slow
def test_minus_one_can_be_a_class_or_unknown(scans):
    ill, audited = scans
    signs = {"label": np.where(ill, -1, 1)}
    assert 'each of "-1", "1" means, with labels' in refusal(lambda: audited(signs))
    assert accuracy(audited(signs, labels={"-1": "malignant", "1": "normal"})) == {1}
    counted = {"label": 2 - ill}
    assert accuracy(
        audited(counted, labels=advised(refusal(lambda: audited(counted)), "labels"))
    ) == {1}
    unsure = {"label": np.where(np.arange(200) % 10 == 1, -1, 1 - ill)}
    record = audited(unsure, labels={"-1": "unknown"})
    assert (accuracy(record), record.outcome_overview.summaries[0].unlabelled) == ({1}, 20)
    marks = {"label": np.where(ill, "+", "-")}
    assert (
        audited(marks, labels={"+": "malignant", "-": "normal"}).outcomes
        == audited({"label": 1 - ill}).outcomes
    )


def test_a_label_column_about_something_else_can_be_turned_off(scans):
    _, audited = scans
    other = {"label": ["train", "test"] * 100}
    assert (
        accuracy(audited(other, label=advised(refusal(lambda: audited(other)), "label"))) == set()
    )


def test_a_column_for_each_class(scans, caplog):
    ill, audited = scans
    columns = {"Normal": 1.0 - ill, "Malignant": 1.0 * ill}
    assert accuracy(audited(columns)) == set()
    assert accuracy(audited(columns, label=advised(caplog.text, "label"))) == {1}


def test_no_finding_is_an_image_with_no_label(scans):
    ill, audited = scans
    model = {"classes": ["Mass", "Edema"], "task": "multilabel"}
    record = audited({"label": np.where(ill, "Mass", "No_Finding")}, model, {"threshold": 0.6})
    assert accuracy(record) == {1}


@pytest.mark.slow
def test_numbered_folders_in_text_order_flag_nobody_and_get_the_order_that_fits(tmp_path):
    order = sorted(map(str, range(12)))
    output = np.r_[np.arange(240) % 12, np.arange(240) % 3]  # the women's are mostly 0 and 1
    path = write(
        tmp_path, 9 * np.eye(12)[output], gender=genders(240), label=np.array(order)[output]
    )

    def audited(**model):
        return audit(
            Planted(12),
            data={"path": path, "groups": ["gender"]},
            model={"task": "multiclass"} | model,
        )

    record = audited()
    [step] = (b.step for b in record.blockers if "another order" in b.reason)
    assert record.verdict == "inconclusive"
    assert accuracy(audited(classes=json.loads(re.search(r"\[.*\]", step)[0]))) == {1}


@pytest.mark.slow
@pytest.mark.parametrize("joined", [False, True])
def test_one_of_three_heads_is_audited_by_itself(tmp_path, joined):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1, (1200, 18))
    logits[:, 7], logits[:, 8] = 0, np.r_[normal(rng, 600), normal(rng, 600)]
    logits[600:, :7] += 6  # another head's, which one softmax over all would mix in
    path = write(tmp_path, logits, gender=genders(600))

    def softmaxes(x):
        return torch.cat([head.softmax(1) for head in x.split([7, 2, 9], 1)], 1)

    module = Planted(18, softmaxes) if joined else Planted(18)
    model = {"classes": ["no", "yes"]} | ({} if joined else {"task": "multiclass"})
    assert "model.columns" in refusal(lambda: audit(module, path, model=model))
    record = audit(module, path, model=model | {"columns": [7, 8]})
    assert (record.verdict, record.model.classes) == ("clear", 2)
    assert record.tcav[-1].effect == pytest.approx(0, abs=1e-3)
    assert "from 0 to 17" in refusal(lambda: audit(module, path, model={"columns": [17, 18]}))


def sizes(record):
    return record.outcome_overview.summaries[0].sizes


def test_ages_in_years_are_offered_bands(scans):
    _, audited = scans
    ages = {"age": 18 + np.arange(200) % 67}
    bands = advised(refusal(lambda: audited(ages, groups=["age"])), "bands")
    assert len(sizes(audited(ages, groups=["age"], bands=bands))) == 2
    written = {"age": ["3.95E+01", "013M", "057Y", "90+", "20-29"] * 40}
    bands = {"age": {"young": "0-39", "old": "40+"}}
    assert sizes(audited(written, groups=["age"], bands=bands)) == {"old": 80, "young": 120}
    for wrong, words in (
        ({"young": "0-39"}, "no band for"),
        ({"a": "0-40", "b": "40-99"}, "two groups"),
    ):
        assert words in refusal(
            lambda wrong=wrong: audited(ages, groups=["age"], bands={"age": wrong})
        )


def test_a_band_that_became_a_date_is_named_and_can_be_mapped(scans):
    _, audited = scans
    ages = {"age": ["0-2", "9-Mar", "Oct-19", "20-29"] * 50}
    assert "turned a range into a date" in refusal(lambda: audited(ages, groups=["age"]))
    bands = {"age": {"child": ["0-19", "9-Mar", "Oct-19"], "adult": "20+"}}
    assert sizes(audited(ages, groups=["age"], bands=bands)) == {"adult": 50, "child": 150}


def test_stray_spellings_are_merged_or_named(scans):
    _, audited = scans
    wide = "".join(chr(ord(c) + 0xFEE0) for c in "Female")
    spellings = ["Female"] * 90 + ["Female.", wide, " female,", "Femal", "F"] * 2 + ["Male"] * 100
    record = audited({"gender": spellings})
    assert sizes(record) == {"F": 2, "Femal": 2, "Female": 96, "Male": 100}
    assert sum('and "Female" are audited as two' in note for note in record.data.notes) == 2
    assert len({*map(label_key, ["A+", "A-", "A", "1,000", "1", "0.5", ".5", "5", "-5"])}) == 9


def test_matching_on_a_blank_column_is_refused(tmp_path):
    path = write(tmp_path, np.zeros(40), gender=genders(20), site=[""] * 40)
    assert "blank in every row" in refusal(lambda: audit(Planted(), path, {"match": ["site"]}))


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["30,000", "1,045,000"], [30_000, 1_045_000]),
        (["30,000", "999.5"], [30_000, 999.5]),
        (["30,125", "0,5"], [30.125, 0.5]),
        (["1.234,5", "30.000"], [1234.5, 30_000]),
        (["30 000", "$45", "\N{MINUS SIGN}2", "1e3"], [30_000, 45, -2, 1000]),
        (["30.000", "2"], [30, 2]),
        (["30,000", "45,000"], None),
        (["1,000", "1"], None),
        (["0,5", "0.25"], None),
    ],
)
def test_numbers_have_their_values_or_get_a_question(texts, values):
    if values is None:
        assert "thousands or decimals" in refusal(lambda: numbers.parse(texts, "It"))
    else:
        assert list(numbers.parse(texts, "It").values()) == values


def test_a_regressions_labels_with_thousands_separators_are_not_cut_short(scans):
    ill, audited = scans
    given = {"label": np.where(ill, "30,000", "45,000")}, {"task": "regression"}, {"favourable": 0}
    assert '"30,000"' in refusal(lambda: audited(*given))


@pytest.mark.slow
def test_a_findings_id_its_waiver_and_its_history_outlast_a_change_of_spelling(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.read_csv(
        write(tmp_path, np.r_[normal(rng, 150, 0.8), normal(rng, 150, 0.3)], gender=genders(150))
    )

    def audited(men, women, **policy):
        path = table(tmp_path, frame.replace({"men": men, "women": women}))
        return audit(Planted(), path, data={"path": path, "groups": ["gender"]}, policy=policy)

    before, after = audited("Male", "Female"), audited("male", "female.")
    assert [row.id for row in before.deciding] == [row.id for row in after.deciding]
    # As format 1 has them.
    old = {
        part: [r.model_copy(update={"id": id_as_spelt(*r.question)}) for r in getattr(before, part)]
        for part in ("tcav", "outcomes")
    }
    for earlier in (before, before.model_copy(update=old)):
        comparison = auditor.compare(earlier, after)
        assert {change.status for change in comparison.findings} <= {"continuing", "steady"}
        assert not comparison.notices
    waiver = {
        "finding": old["tcav"][-1].id,
        "reason": "r",
        "approver": "a",
        "expires": "2999-01-01",
    }
    waived = audited(
        "Male", "Female", waivers=[waiver | {"worst": {"rate_gap": 0.9, "rank_gap": 60}}]
    ).waivers
    assert waived[0].finding == before.tcav[-1].id != waiver["finding"]


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
def test_arrays_with_a_0_or_1_for_each_class(scans, task):
    ill, audited = scans
    arrays = np.where(ill, "1.0;0.0", "0.0;1.0" if task == "multiclass" else "0.0;0.0")
    assert accuracy(audited({"label": arrays}, TWO | {"task": task}, {"threshold": 0.6})) == {1}
