"""Simulated error rates. benchmarks/outcomes.py measures more of them, more finely."""

import numpy as np
import pytest
from scipy import special, stats

from auditor.outcomes.assessment import assess
from auditor.tasks.binary import BinaryPredictions
from auditor.tasks.regression import RegressionPredictions

TRIALS = 300


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def group_names(sizes):
    return np.repeat([f"{i:02}" for i in range(len(sizes))], sizes)


def binary(score, labels=None):
    return BinaryPredictions(["no", "yes"], np.c_[1 - score, score], labels, favourable=1)


def selection(rng, sizes, rates, photos=1):
    score = (rng.random(sum(sizes)) < np.repeat(rates, sizes)).astype(float)
    people = np.repeat(np.arange(len(score)), rng.integers(1, photos + 1, len(score)))
    return assess(binary(score[people]), {"g": group_names(sizes)[people]}, people)


def assert_rare(events):
    """Check that the events occur at most 5% of the time, allowing for a 1% chance of more."""
    assert sum(events) <= stats.binom.ppf(0.99, len(events), 0.05)


def any_flag(result):
    return any(row.verdict == "flagged" for row in result.outcomes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "photos"), [([100] * 2, 1), ([40] * 12, 1), ([1, 10, 20, 800], 1), ([50] * 3, 10)]
)
def test_identical_groups_are_rarely_flagged(rng, sizes, photos):
    results = [selection(rng, sizes, [0.4] * len(sizes), photos) for _ in range(TRIALS)]
    assert_rare([any_flag(result) for result in results])
    assert_rare([result.summaries[0].demographic_parity.ci[0] > 0 for result in results])
    assert_rare([result.outcomes[-1].ratio_ci[1] < 1 for result in results])


@pytest.mark.slow
def test_identical_skewed_errors_are_rarely_flagged(rng):
    def audit():
        predictions = RegressionPredictions(["y"], rng.lognormal(size=(815, 1)), zeros, 0)
        return assess(predictions, {"g": group_names([15, 800])}, np.arange(815))

    zeros = np.zeros(815)
    assert_rare([any_flag(audit()) for _ in range(TRIALS)])


@pytest.mark.slow
@pytest.mark.parametrize(("sizes", "best"), [([500, 500], 0.5), ([2000, 12], 0.3)])
def test_a_group_at_the_limit_is_rarely_clear(rng, sizes, best):
    rows = [selection(rng, sizes, [0.8 * best, best]).outcomes[0] for _ in range(TRIALS)]
    assert_rare([row.verdict == "clear" for row in rows])
    assert_rare([not row.ratio_ci[0] <= 0.8 <= row.ratio_ci[1] for row in rows])


def test_a_ratio_of_seven_tenths_is_found(rng):
    rows = [selection(rng, [400, 400], [0.35, 0.5]).outcomes[0] for _ in range(100)]
    assert sum(row.verdict == "flagged" for row in rows) >= 90


@pytest.mark.slow
def test_intervals_cover_and_whole_audits_are_rarely_flagged(rng):
    right = special.ndtr(0.5)
    truth = dict.fromkeys(["tpr", "precision", "accuracy"], right)
    truth |= {"selection_rate": 0.5, "fpr": 1 - right, "auc": special.ndtr(0.5**0.5)}
    truth |= {"calibration": 0, "fnr": 1 - right, "error_rate": 1 - right}
    misses, results = {metric: [] for metric in truth}, []
    for _ in range(TRIALS):
        labels = rng.integers(2, size=300)
        predictions = binary(special.expit(rng.normal(labels - 0.5)), labels)
        results.append(assess(predictions, {"g": group_names([60, 240])}, np.arange(300)))
        for row in results[-1].outcomes:
            misses[row.metric].append(not row.ci[0] <= truth[row.metric] <= row.ci[1])
    for metric, missed in misses.items():
        assert_rare(missed)
        assert metric == "auc" or np.mean(missed) > 0.02
    assert_rare([any_flag(result) for result in results])
    assert_rare([result.summaries[0].equalised_odds.ci[0] > 0 for result in results])
