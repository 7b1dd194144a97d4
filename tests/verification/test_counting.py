"""Counts of pairs and their statistics, against slow restatements."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from scipy.spatial.distance import cdist
from support.embeddings import embed

from auditor.report.formats import small_rate
from auditor.stats.pair_rates import summary_ratios
from auditor.verification import blocks
from auditor.verification.assessment import assess
from auditor.verification.attributes import build_attributes
from auditor.verification.pairs import Comparisons, Pairs
from auditor.verification.thresholds import Threshold


def compare(values, people, groups, traits=None):
    embeddings = blocks.Embeddings(torch.from_numpy(values), people, "cosine")
    series = [{k: pd.Series(v) for k, v in each.items()} for each in (groups, traits or {})]
    attributes = build_attributes(*series, np.arange(len(people)), np.zeros(len(people), bool))
    return Comparisons(
        people, attributes, embeddings.mated(), embeddings.closest(0.3, None)[0], True
    )


def fmr_rows(comparisons, threshold):
    rows = assess([comparisons], Threshold(threshold), 1.25, 0.05).outcomes
    return {row.group: row for row in rows if row.metric == "fmr"}


@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
def test_blocks_keep_every_pair_that_matches(monkeypatch, distance):
    monkeypatch.setattr(blocks, "BLOCK_ON_CPU", 64)
    monkeypatch.setattr(blocks, "USUALLY_KEPT", 500)
    rng = np.random.default_rng(0)
    values, people = rng.normal(3, size=(200, 8)), rng.integers(70, size=200)
    scores = (distance == "cosine") - cdist(values, values, distance)
    upper, same = np.triu(np.ones((200, 200), bool), 1), people[:, None] == people
    threshold = np.quantile(scores[upper], 0.98)
    embeddings = blocks.Embeddings(torch.from_numpy(values), people, distance)
    pairs, mated = embeddings.closest(threshold, None)[0], embeddings.mated()
    assert len(pairs) < upper.sum() / 2
    found = pairs[pairs.scores >= threshold]
    expected = np.nonzero(upper & ~same & (scores >= threshold))
    assert {*zip(found.first, found.second, strict=True)} == {*zip(*expected, strict=True)}
    assert np.sort(mated.scores) == pytest.approx(np.sort(scores[upper & same]), abs=1e-5)


def test_weighted_sums_over_every_pair_are_those_of_a_loop():
    rng = np.random.default_rng(1)
    people = np.unique(rng.integers(15, size=40), return_inverse=True)[1]
    values, weights = rng.normal(size=(40, 4)), np.array([1, 0.5, 0.25, 0.1])
    traits = {name: rng.choice(["x", "y", "z"], 40) for name in ("sex", "age")}
    comparisons = compare(values, people, {"all": ["a"] * 40}, traits)
    rate = comparisons.count_groups(comparisons.attributes[0], "fmr", 0.3)[0].rate(weights)
    errors, pairs = np.zeros((2, people.max() + 1, people.max() + 1))
    for i, j in combinations(range(40), 2):
        if people[i] != people[j]:
            kind = sum(2**bit * (t[i] != t[j]) for bit, t in enumerate(traits.values()))
            cells = [people[i], people[j]], [people[j], people[i]]
            pairs[cells] += weights[kind]
            errors[cells] += weights[kind] * (
                1 - cdist(values[[i]], values[[j]], "cosine")[0] >= 0.3
            )
    residuals = errors - pairs * errors.sum() / pairs.sum()
    assert rate.value == pytest.approx(errors.sum() / pairs.sum())
    assert rate.residuals == pytest.approx(residuals.sum(1))
    assert rate.unit_squares == pytest.approx((residuals**2).sum() / 2)


@pytest.mark.parametrize("errors", [0, 1, 30])
def test_independent_pairs_get_about_clopper_and_pearsons_interval(errors):
    first = np.arange(200)
    mated = Pairs(first, first + 200, (first >= errors).astype(float))
    rate = (
        Comparisons(np.tile(first, 2), [], mated, mated[:0], False)
        .count_everyone("fnmr", 0.5)
        .rate()
    )
    # They differ a little, as the variance is estimated from the people.
    exact = stats.binomtest(errors, 200).proportion_ci()
    assert (rate.lower(0.025), rate.upper(0.025)) == pytest.approx((*exact,), rel=0.03, abs=1e-5)


def test_a_fitted_threshold_gives_the_rate_and_widens_the_interval_of_the_other():
    people = np.repeat(np.arange(100), 3)
    values = embed(np.random.default_rng(2), np.zeros(100), 3).reshape(300, -1)[:, :8]
    comparisons = compare(values, people, {})
    fitted = Threshold.fit(comparisons, 0.001, 0.025)
    assert fitted.fitted_on.rate().errors == int(0.001 * (300 * 297 // 2))
    counts = comparisons.count_everyone("fnmr", fitted.value)
    wide, narrow = (
        t.interval(counts, comparisons.mated, "fnmr", 0.025)
        for t in (fitted, Threshold(fitted.value))
    )
    assert wide[0] < narrow[0] < narrow[1] < wide[1]


def test_matching_removes_a_gap_that_comes_from_the_mix_of_pairs():
    sex = np.array(["f"] * 300 + ["f", "m"] * 150)
    values = embed(np.random.default_rng(3), np.where(sex == "f", 3, -3), 1)[:, 0]
    arguments = values, np.arange(600), {"group": ["women"] * 300 + ["mixed"] * 300}
    plain = fmr_rows(compare(*arguments, {}), 0.3)["women"]
    matched = fmr_rows(compare(*arguments, {"sex": sex}), 0.3)["women"]
    assert plain.multiple > 1.25
    assert matched.multiple == pytest.approx(1, abs=0.1)
    assert matched.count == plain.count


def test_a_group_with_most_of_the_pairs_cannot_hide_in_the_overall_rate():
    likeness = np.array([3.0] * 400 + [0] * 100)
    values = embed(np.random.default_rng(4), likeness, 1)[:, 0]
    rows = fmr_rows(compare(values, np.arange(500), {"g": np.where(likeness, "big", "small")}), 0.3)
    assert rows["big"].multiple_ci[1] < 1.25
    assert (rows["big"].verdict, rows["big"].cause) == ("inconclusive", "outweighs the rest")


def test_summary_ratios():
    assert summary_ratios(np.array([0.01, 0.04])) == pytest.approx((4, 2, 0.6))
    assert summary_ratios(np.array([0, 0, 0.1])) == (None, None, pytest.approx(1))


def test_small_rates_keep_two_figures():
    printed = [*map(small_rate, (0, 1e-5, 4e-5, 9.99e-5, 0.0034, 0.308))]
    assert printed == ["0%", "0.0010%", "0.0040%", "0.010%", "0.34%", "30.8%"]
