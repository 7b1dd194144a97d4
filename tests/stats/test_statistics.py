"""The statistics on plain arrays, against scipy, statsmodels and slow restatements."""

from itertools import product

import numpy as np
import pytest
import statsmodels.api as sm
import torch
from scipy import stats
from sklearn.metrics import roc_auc_score
from statsmodels.stats.multitest import multipletests
from support.arrays import observe
from torch.nn.functional import normalize

from auditor.concepts import significance
from auditor.concepts.passes import SKETCH_SIZE, count_sketch
from auditor.concepts.significance import (
    PermutationFamily,
    PValues,
    StudentisedEffect,
    permutation_test,
)
from auditor.stats.separation import separation, van_elteren


def contrasts_of(group, person=None, stratum=None, reference=None):
    return observe(group, person, stratum, reference).contrasts


def p_values(contrasts, values, permutations=9999, seed=0):
    values = values.reshape(len(values), -1)
    return permutation_test(
        PermutationFamily(contrasts, values), permutations, np.random.default_rng(seed)
    )


def welch(a, b, axis=-1):
    return np.abs(stats.ttest_ind(a, b, equal_var=False, axis=axis).statistic)


def test_one_stratum_is_welchs_t():
    rng = np.random.default_rng(0)
    a, b = rng.normal(0, 1, 40), rng.normal(0.5, 3, 15)
    estimate = contrasts_of([0] * 40 + [1] * 15)[0].estimate(np.r_[a, b][:, None])
    oracle = stats.ttest_ind(b, a, equal_var=False)
    assert estimate.effect == pytest.approx(b.mean() - a.mean())
    assert estimate.effect / estimate.se == pytest.approx(oracle.statistic)
    assert estimate.df == pytest.approx(oracle.df)


def test_pairs_are_the_paired_t():
    a, b = np.random.default_rng(1).normal(size=(2, 25))
    [contrast] = contrasts_of([0] * 25 + [1] * 25, person=np.tile(np.arange(25), 2))
    estimate, oracle = contrast.estimate(np.r_[a, b][:, None]), stats.ttest_rel(b, a)
    assert estimate.effect / estimate.se == pytest.approx(oracle.statistic)
    assert estimate.df == pytest.approx(24)


def test_strata_are_a_fixed_effects_regression():
    rng = np.random.default_rng(2)
    stratum = rng.integers(4, size=200)
    group = rng.random(200) < 0.2 + 0.15 * stratum
    z = stratum + group * 0.3 + rng.normal(size=200) * (1 + group)
    fit = sm.OLS(z, np.c_[group, np.eye(4)[stratum]]).fit(cov_type="HC2")
    estimate = contrasts_of(group, stratum=stratum)[0].estimate(z[:, None])
    assert (estimate.effect[0], estimate.se[0]) == pytest.approx((fit.params[0], fit.bse[0]))


def test_weights_count_people_equally_and_leave_out_one_sided_strata():
    #       stratum 0: a has two photos; b; c | stratum 1: d; e | stratum 2: f alone
    group = [1, 1, 0, 0, 1, 0, 1]
    [contrast] = contrasts_of(
        group, np.array([0, 0, 1, 2, 3, 4, 5]), np.array([0, 0, 0, 0, 1, 1, 2])
    )
    first, second = np.array([2 / 3, 1 / 2]) / (2 / 3 + 1 / 2)
    expected = [first / 2, first / 2, -first / 2, -first / 2, second, -second, 0]
    assert contrast.example_weights() == pytest.approx(expected)
    assert (contrast.n_people, contrast.n_examples, contrast.n_unmatched) == ((2, 3), (3, 3), 1)


def test_one_noisy_unit_against_several_has_an_unbiased_variance():
    group, person = np.tile([0, 1, 2], 30), np.repeat(np.arange(30), 3)
    z = np.random.default_rng(3).normal(size=(90, 4000)) * np.where(group == 0, 5, 1)[:, None]
    estimate = contrasts_of(group, person)[0].estimate(z)
    assert (estimate.se**2).mean() == pytest.approx(estimate.effect.var(), rel=0.07)


@pytest.mark.parametrize("seed", range(10))
def test_the_fast_statistic_equals_the_estimate_on_any_design(seed):
    rng = np.random.default_rng(seed)
    person = rng.integers(90, size=150)
    group, stratum = rng.integers(3, size=150), rng.integers(3, size=90)[person]
    z = rng.lognormal(size=(150, 4)) * 10.0 ** rng.integers(-20, 20)
    for contrast in contrasts_of(group, person, stratum, reference=[None, 0][seed % 2]):
        design, estimate = contrast.design, contrast.estimate(z)
        statistic = StudentisedEffect(contrast, design.centred_units(z), torch.device("cpu"))
        fast = statistic(torch.tensor(design.group[None]))[0].numpy()
        assert fast == pytest.approx(np.abs(estimate.effect / estimate.se), rel=1e-4, abs=1e-5)
        assert contrast.example_weights() @ z == pytest.approx(estimate.effect, rel=1e-9, abs=0)
        for labels in design.shuffled(3, rng):
            moved = zip(design.block, labels, strict=True)
            assert sorted(moved) == sorted(zip(design.block, design.group, strict=True))


def test_p_agrees_with_scipy_for_independent_groups():
    rng = np.random.default_rng(4)
    a, b = rng.normal(0, 1, (3, 30)), rng.normal([[0], [0.7], [1.4]], 2, (3, 18))
    oracle = stats.permutation_test(
        (a, b), welch, n_resamples=20_000, alternative="greater", axis=1, rng=rng
    )
    ours = p_values(contrasts_of([0] * 30 + [1] * 18), np.c_[a, b].T, 20_000).raw[0]
    assert (np.abs(ours - oracle.pvalue) < 4 * np.sqrt(2 * oracle.pvalue / 20_000) + 1e-4).all()


@pytest.mark.parametrize("shift", [0.5, 1000])
def test_p_agrees_with_exact_enumeration_for_pairs(shift):
    a, b = np.random.default_rng(5).normal([[0], [shift]], 1, (2, 10))
    exact = stats.permutation_test(
        (a, b),
        lambda x, y, axis: stats.ttest_rel(x, y, axis=axis).statistic,
        permutation_type="samples",
    ).pvalue
    contrasts = contrasts_of([0] * 10 + [1] * 10, person=np.tile(np.arange(10), 2))
    ours = p_values(contrasts, np.r_[a, b], 50_000).raw.item()
    assert ours == pytest.approx(exact, abs=4 * np.sqrt(exact / 50_000))


def test_step_down_equals_its_definition():
    z = np.random.default_rng(6).normal([0.1, 0.5, 0.9, 0.7], 1, (10, 4))
    flips = np.array(list(product([1, -1], repeat=10)))
    null = np.abs(stats.ttest_1samp(flips[:, :, None] * z, 0, axis=1).statistic)
    expected, so_far = np.empty(4), 0
    for test in np.argsort(-null[0]):
        weaker = null[0] <= null[0, test]
        so_far = max(so_far, (null[:, weaker].max(1) >= null[0, test] - 1e-9).mean())
        expected[test] = so_far
    contrasts = contrasts_of([0] * 10 + [1] * 10, person=np.tile(np.arange(10), 2))
    assert p_values(contrasts, np.r_[0 * z, z], 50_000).step_down[0] == pytest.approx(
        expected, abs=0.01
    )


def test_p_is_never_zero_and_is_one_for_a_constant():
    group = np.repeat([0, 1], 30)
    assert p_values(
        contrasts_of(group), np.c_[group.astype(float), np.ones(60)], 99
    ).raw.tolist() == [[0.01, 1]]


@pytest.mark.parametrize("method", ["holm", "bonferroni", "fdr_bh", "fdr_by"])
def test_corrections_cover_every_pack(method):
    a, b = np.array([[0.001, 0.04], [0.3, 0.02]]), np.array([[0.005, 0.6, 0.011]])
    first, second = significance.adjust([PValues(a, a), PValues(b, b)], method)
    assert [*first.flat, *second.flat] == pytest.approx(
        multipletests([*a.flat, *b.flat], method=method)[1]
    )


def test_max_t_is_bonferroni_across_packs():
    pack = PValues(np.array([[0.001, 0.4]]), np.array([[0.01, 0.6]]))
    assert significance.adjust([pack] * 3, "max-t")[0].tolist() == [[0.03, 1]]


def test_permutations_rise_until_a_finding_can_survive():
    assert 2 / (significance.permutations_needed("max-t", 0.05, 2, 960) + 1) < 0.05 / 5
    assert 960 / (significance.permutations_needed("holm", 0.05, 2, 960) + 1) < 0.05 / 5


def unequal(rng):
    group = np.repeat([0, 1], [200, 20])
    return contrasts_of(group), rng.normal(size=(220, 2000)) * np.where(group, 3, 1)[:, None]


def repeated(rng):
    person = np.repeat(np.arange(50), rng.integers(1, 8, 50))
    z = rng.normal(size=(50, 2000))[person] + 0.1 * rng.normal(size=(len(person), 2000))
    return contrasts_of(person % 2, person), z


def confounded(rng):
    stratum = rng.integers(3, size=150)
    group = rng.random(150) < 0.2 + 0.3 * stratum
    return contrasts_of(group, stratum=stratum), 3 * stratum[:, None] + rng.normal(size=(150, 2000))


def beside_an_outlier(rng):
    group = np.repeat([0, 1, 2], 30)
    z = rng.normal(size=(90, 2000)) + 50 * (group == 2)[:, None]
    return contrasts_of(group, reference=0)[:1], z


@pytest.mark.parametrize("design", [unequal, repeated, confounded, beside_an_outlier])
def test_hard_nulls_keep_their_level_and_intervals_cover(design):
    contrasts, z = design(np.random.default_rng(7))
    assert 0.035 < (p_values(contrasts, z, 1999).raw <= 0.05).mean() < 0.068
    estimate = contrasts[0].estimate(z)
    covered = np.abs(estimate.effect) < stats.t.ppf(0.975, estimate.df) * estimate.se
    assert 0.93 < covered.mean() < 0.97


def test_auc_equals_scikit_learns_and_ignores_gaps_between_blocks():
    rng = np.random.default_rng(8)
    side, scores = rng.random(80) < 0.4, rng.integers(8, size=80).astype(float)
    wins, pairs = van_elteren(scores, side, np.zeros(80, int))
    assert wins / pairs == pytest.approx(roc_auc_score(side, scores))
    block = rng.integers(3, size=80)
    assert van_elteren(scores + 9 * block, side, block) == van_elteren(scores, side, block)


def test_the_sketch_keeps_cosines_when_a_few_channels_carry_everything():
    torch.manual_seed(0)
    maps = torch.randn(40, 49, 512) * (torch.arange(512) < 16)  # (images, positions, channels)
    flat, signs = maps.flatten(1), torch.randn(49 * 512).sign()
    exact, sketched = (normalize(v) @ normalize(v).T for v in (flat, count_sketch(flat, signs)))
    assert (exact - sketched).std() < 1.5 / SKETCH_SIZE**0.5


def test_separation_is_held_out():
    rng = np.random.default_rng(9)
    [contrast] = contrasts_of(np.arange(60) % 2)
    noise = [separation(contrast, rng.normal(size=(60, 300)), rng) for _ in range(200)]
    assert np.mean([each.auc for each in noise]) == pytest.approx(0.5, abs=0.02)
    assert np.mean([each.p <= 0.01 for each in noise]) <= 0.02
    signal = separation(contrast, rng.normal(size=(60, 300)) + contrast.side[:, None], rng)
    assert signal.auc > 0.95
    assert signal.p < 0.001
