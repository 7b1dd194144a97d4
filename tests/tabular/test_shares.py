"""The shares of a gap, against every pair of rows in every order."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from auditor.tabular import shares
from auditor.tabular.blocks import find_blocks
from auditor.tabular.rules import NumberFeature


def score(rows):
    return (rows.a * rows.b + np.maximum(rows.b, rows.c)).to_numpy()


def test_shares_are_shapley_values_over_pairs_within_strata():
    rng = np.random.default_rng(0)
    side, stratum = np.tile([1, -1], 20), np.repeat([0, 1], 20)
    frame = pd.DataFrame(rng.normal(size=(40, 3)) + np.c_[side + 2 * stratum], columns=[*"abc"])
    first, second = np.nonzero((side[:, None] > side) & (stratum[:, None] == stratum))
    exact = dict.fromkeys("abc", 0)
    for order in permutations("abc"):
        mixed = frame.iloc[second].reset_index(drop=True)
        for column in order:
            before = score(mixed).mean()
            mixed[column] = frame[column].to_numpy()[first]
            exact[column] += (score(mixed).mean() - before) / 6
    rows = shares.ComparedRows(frame, score(frame), side / 20, np.arange(40), stratum)
    found = shares.column_shares(rows, {c: [c] for c in "abc"}, [], score, 4000, 0.05, rng)
    assert {share.name: share.value for share in found} == pytest.approx(exact, abs=0.05)
    assert sum(share.value for share in found) == pytest.approx(rows.gap)


def test_an_interval_counts_people_and_not_pairs():
    rng = np.random.default_rng(0)
    frame, side = pd.DataFrame({"a": rng.normal(size=100)}), np.tile([1, -1], 50)
    rows = shares.ComparedRows(frame, frame.a.to_numpy(), side / 50, np.arange(100), 0 * side)
    [share] = shares.column_shares(rows, {"a": ["a"]}, [], score, 2000, 0.05, rng)
    welch = np.sqrt(frame.a.groupby(side).var().sum() / 50)
    assert np.ptp(share.ci) == pytest.approx(2 * 2.01 * welch, rel=0.1)


def test_one_hot_recoded_and_declared_columns_move_together():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(3, size=(90, 4)), columns=["job", "grade", "x", "y"])
    frame = pd.get_dummies(frame.assign(letter=frame.grade.map("abc".__getitem__)), columns=["job"])
    assert find_blocks(frame, {"place": ["X", "y"]}) == {
        "place": ["x", "y"],
        "job_…": ["job_0", "job_1", "job_2"],
        "grade and letter": ["grade", "letter"],
    }


def test_a_condition_on_numbers_says_where_missing_values_go():
    feature = NumberFeature("age", "value", np.array([30.0, 60.0]), has_missing=True)
    spans = [(0, 0), (0, 1), (2, 2), (3, 20), (1, 20)]
    assert [feature.condition(*span).text.removeprefix("“age” is ") for span in spans] == [
        *("missing", "at most 30 or missing", "over 30 and at most 60", "over 60", "given")
    ]
