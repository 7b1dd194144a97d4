"""Each shared formula equals an independent library, or a slow restatement of its definition."""

import numpy as np
import pytest
from scipy import optimize, stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from auditor.stats import mover
from auditor.stats.corrections import bonferroni, holm, sidak
from auditor.stats.counts import fisher_exact_p, fisher_less_p, g_test_p, mcnemar_p
from auditor.stats.means import floor_at_pooled, student_test
from auditor.stats.proportions import TwoRates, agresti_caffo_interval, wilson_interval

# Hits and size of one sample, then of another.
TABLES = [(30, 90, 70, 120), (0, 15, 4, 40), (12, 12, 1, 9), (3, 1000, 9, 800), (5, 10, 10, 20)]
each_table = pytest.mark.parametrize(("hits_a", "size_a", "hits_b", "size_b"), TABLES)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("tail", [0.025, 1e-4])
@pytest.mark.parametrize("size", [1, 7, 400])
def test_wilson_equals_statsmodels_and_reaches_0_and_1_exactly(size, tail):
    hits = np.arange(size + 1)
    low, high = wilson_interval(hits / size, size, tail)
    expected = proportion_confint(hits, size, 2 * tail, "wilson")
    np.testing.assert_allclose([low, high], expected, atol=1e-12)
    assert (low[0], high[-1]) == (0, 1)


@each_table
def test_mover_on_independent_rates_is_newcombes_interval(hits_a, size_a, hits_b, size_b):
    a, b = np.array([[hits_a / size_a], [hits_b / size_b]])
    interval = np.ravel(TwoRates(a, b, (size_a, size_b), np.zeros(1)).interval(0.025))
    expected = confint_proportions_2indep(hits_a, size_a, hits_b, size_b, "newcomb")
    assert interval == pytest.approx(expected)


@pytest.mark.parametrize("correlation", [-1, -0.4, 0, 0.7])
def test_mover_on_normal_margins_gives_the_deviation_of_a_difference(correlation):
    covariance = np.outer([2, 3], [2, 3]) * np.array([[1, correlation], [correlation, 1]])
    weights = np.array([1, -1])
    expected = np.sqrt(weights @ covariance @ weights)
    assert mover.difference_margin(2, 3, correlation) == pytest.approx(expected)


@pytest.mark.parametrize("correlation", [-0.6, 0, 0.5])
@pytest.mark.parametrize("up", [0.05, 0.2, 0.9])
def test_the_mover_ratio_is_where_the_bound_on_a_difference_is_zero(up, correlation):
    a, down, b = np.array([0.3, 0.1, 0.5])

    def bound(r):
        return a - r * b - np.sqrt(down**2 + (r * up) ** 2 - 2 * correlation * down * r * up)

    expected = optimize.brentq(bound, 0, a / b)
    assert mover.ratio_lower_bound(a, down, b, up, correlation) == pytest.approx(expected)


def test_the_mover_ratio_of_a_zero_is_zero_unless_the_other_is_undefined():
    zeros, b = np.zeros(3), np.array([0.5, 0, np.nan])
    np.testing.assert_equal(mover.ratio_lower_bound(zeros, zeros, b, zeros + 0.1), [0, 0, np.nan])


@each_table
def test_agresti_caffo_equals_statsmodels(hits_a, size_a, hits_b, size_b):
    interval = agresti_caffo_interval(hits_a / size_a, size_a, hits_b / size_b, size_b, 0.05)
    expected = confint_proportions_2indep(
        hits_b, size_b, hits_a, size_a, "agresti-caffo", alpha=0.1
    )
    assert interval == pytest.approx(expected)


@each_table
def test_tests_of_two_rates_equal_scipy(hits_a, size_a, hits_b, size_b):
    table = [[hits_a, size_a - hits_a], [hits_b, size_b - hits_b]]
    fisher = stats.fisher_exact(table, "less").pvalue
    assert fisher_less_p(hits_a, size_a, hits_b, size_b) == pytest.approx(fisher)
    in_b = np.repeat([False, True], [size_a, size_b])
    hits = np.r_[np.arange(size_a) < hits_a, np.arange(size_b) < hits_b]
    assert fisher_exact_p(in_b, hits) == pytest.approx(fisher)
    g_test = stats.chi2_contingency(table, correction=True, lambda_="log-likelihood").pvalue
    assert g_test_p(hits_a / size_a, size_a, hits_b / size_b, size_b) == pytest.approx(g_test)


@pytest.mark.parametrize("most", [5, 300, 100_000])
def test_fishers_p_equals_the_hypergeometric_tail_however_small(rng, most):
    size_a, size_b = rng.integers(0, most, (2, 200))
    rate = rng.random(200)
    hits_a = rng.binomial(size_a, rate ** rng.choice([0.9, 1, 1.2], 200))
    hits_b = rng.binomial(size_b, rate)
    expected = stats.hypergeom.cdf(hits_a, size_a + size_b, hits_a + hits_b, size_a)
    p = fisher_less_p(hits_a, size_a, hits_b, size_b)
    assert p == pytest.approx(expected, rel=1e-8, abs=1e-290, nan_ok=True)


def test_fishers_p_is_undefined_for_an_undefined_count():
    assert np.isnan(fisher_less_p([np.nan, 1, 9], [5, np.inf, 2], 2, 5)).all()


def test_tables_with_an_empty_margin_show_no_difference():
    nobody, some = np.zeros(6, bool), np.arange(6) < 2
    for constant in (nobody, ~nobody):
        assert fisher_exact_p(constant, some) == fisher_exact_p(some, constant) == 1
    assert g_test_p(0, 20, 0, 30) == g_test_p(1, 20, 1, 30) == 1


def test_mcnemar_is_half_of_statsmodels_two_sided_p(rng):
    first, second = rng.random(80) < 0.6, rng.random(80) < 0.3
    table = stats.contingency.crosstab(first, second).count
    assert mcnemar_p(first, second) == pytest.approx(mcnemar(table).pvalue / 2)
    assert mcnemar_p(second, first) > 0.5
    assert mcnemar_p(first, first) == 1


def test_student_equals_scipy(rng):
    values = rng.normal(0.4, size=12)
    expected = stats.ttest_1samp(values, 0)
    ci, p = student_test(values.mean(), stats.sem(values), 11, alpha=0.1)
    assert (*ci, p) == pytest.approx((*expected.confidence_interval(0.9), expected.pvalue))
    assert (student_test(0, 0, 11), student_test(2, 0, 11)) == (((0, 0), 1), ((2, 2), 0))


def test_the_pooled_floor_equals_a_loop(rng):
    variances, sizes = rng.lognormal(size=(3, 5)), rng.integers(10, 500, (3, 5)).astype(float)
    floored = floor_at_pooled(variances, sizes)
    for (i, j), variance in np.ndenumerate(variances):
        pooled = sum(variances[k, j] * sizes[k, j] for k in range(3)) / sum(sizes[:, j])
        assert floored[i, j] == pytest.approx(max(variance, pooled))


def test_a_variance_that_is_not_finite_stays_out_of_the_pool():
    floored = floor_at_pooled(np.array([1, 5, np.nan, np.inf]), np.array([30.0, 10, 99, 99]))
    assert floored.tolist() == [2, 5, 2, np.inf]
    assert floor_at_pooled(np.array([np.nan]), np.ones(1)).tolist() == [0]


def test_corrections_equal_statsmodels(rng):
    p = rng.random(12) ** 4
    assert bonferroni(p, 12) == pytest.approx(multipletests(p, method="bonferroni")[1])
    assert holm(p.reshape(3, 4)).ravel() == pytest.approx(multipletests(p, method="holm")[1])
    assert sidak(p, 12) == pytest.approx(multipletests(p, method="holm-sidak")[1])
    assert sidak(p, 1) == pytest.approx(p)


def test_bonferroni_of_one_p_value_is_a_plain_float():
    assert [bonferroni(0.01, 4), bonferroni(0.4, 4)] == [0.04, 1]
    assert type(bonferroni(np.float64(0.01), 4)) is float
