"""Skew, shared noise and the self-check, on plain arrays whose truth is known."""

import numpy as np
import pytest
from scipy import stats
from support.arrays import audit, hidden_effects, hidden_findings, observe

from auditor.concepts import selfcheck, significance
from auditor.stats.gaps import EffectEstimates


def effects_of(group, scores, person=None):
    return EffectEstimates.from_estimate(observe(group, person).contrasts[0].estimate(scores))


def test_the_third_cumulant_is_that_of_a_mean_and_of_paired_differences():
    a, b = np.random.default_rng(0).exponential([[1], [3]], (2, 400))
    apart = effects_of(np.repeat([0, 1], 400), np.r_[a, b][:, None]).third_cumulant
    assert apart == pytest.approx((stats.kstat(b, 3) - stats.kstat(a, 3)) / 400**2, rel=0.01)
    paired = effects_of(
        np.repeat([0, 1], 400), np.r_[a, b][:, None], person=np.tile(np.arange(400), 2)
    )
    assert paired.third_cumulant == pytest.approx(stats.kstat(b - a, 3) / 400**2, rel=0.01)


def test_p_and_the_interval_agree_and_are_never_bolder_than_welchs():
    z = np.random.default_rng(1).lognormal(size=(90, 500)) * np.resize([1, -1], 500)
    result, welch = (
        effects_of(np.arange(90) < 15, z),
        stats.ttest_ind(z[:15], z[15:], equal_var=False),
    )
    for tail in (0.2, 0.025):
        low, high = result.interval(tail)
        assert ((low * high > 0) == (result.p < 2 * tail)).all()
    assert (result.p >= welch.pvalue - 1e-9).all()
    assert (result.p > 2 * welch.pvalue).any()


@pytest.mark.parametrize("shape", [stats.expon(), stats.lognorm(1)], ids=["exp", "lognormal"])
def test_a_small_wide_skewed_group_keeps_its_level_and_its_coverage(shape):
    rng = np.random.default_rng(2)
    small = 3 * (shape.rvs((20, 4000), rng) - shape.mean()) / shape.std()
    z, group = np.r_[small, rng.normal(size=(800, 4000))], np.arange(820) < 20
    assert (stats.ttest_ind(z[:20], z[20:], equal_var=False).pvalue < 0.05).mean() > 0.07
    result = effects_of(group, z)
    assert (result.p < 0.05).mean() < 0.055
    assert 0.93 < np.mean(np.multiply(*result.interval(0.025)) < 0) < 0.98


def test_the_records_p_allows_for_skew():
    rng = np.random.default_rng(3)
    z = np.r_[3 * (rng.exponential(size=(20, 600)) - 1), rng.normal(size=(400, 600))]
    rows, _ = audit(np.arange(420) < 20, z, permutations=499)
    assert np.mean([row.p <= 0.05 for row in rows]) < 0.055


@pytest.mark.parametrize("target_sd", [0, 0.3])
def test_noise_that_pack_and_targets_share_counts_once(target_sd):
    rng, side = np.random.default_rng(4), np.arange(60) < 20
    products = rng.normal(size=(60, 1500, 25))
    products[side] += target_sd * rng.normal(size=(1500, 25))
    result = hidden_effects(side, products)
    assert result.shared_variance.mean() == pytest.approx((1 / 20 + 1 / 40) / 25, rel=0.02)
    assert 0.93 < np.mean(np.multiply(*result.interval(0.025)) < 0) < 0.975


@pytest.mark.parametrize(("targets", "significant"), [(4, False), (8, True)])
def test_a_few_target_images_that_agree_exactly_are_not_significant(targets, significant):
    side = np.arange(60) < 30
    z = side + np.random.default_rng(5).normal(0, 0.1, 60)
    [row] = hidden_findings(side, z[:, None, None].repeat(targets, 2))
    assert (row.significant, row.detectable is not None) == (significant, significant)


def test_copies_of_a_test_cost_no_power_and_independent_ones_do():
    rng, side = np.random.default_rng(6), np.arange(200) < 100
    z = rng.normal(size=(200, 12))
    z[:, 0] += 0.4 * side
    one, copies, others = (audit(side, v)[0][0] for v in (z[:, :1], z[:, [0] * 12], z))
    assert copies.p_adjusted == pytest.approx(one.p_adjusted)
    assert others.p_adjusted == pytest.approx(1 - (1 - one.p) ** 12, rel=0.4)


@pytest.mark.slow
@pytest.mark.parametrize("correction", ["max-t", "holm", "fdr_bh"])
def test_the_self_check_counts_what_whole_audits_of_its_shuffles_flag(correction, monkeypatch):
    rng, group = np.random.default_rng(7), np.arange(90) % 3
    z = rng.gamma(4, size=(90, 2))
    drawn = []
    shuffles = significance.PermutationFamily.shuffles

    def spy(self, count, rng, *ranks):
        drawn.append(list(shuffles(self, count, rng)))
        return drawn[-1]

    monkeypatch.setattr(significance.PermutationFamily, "shuffles", spy)
    _, check = audit(group, z, correction=correction, tolerance=1.2, permutations=9999)
    monkeypatch.undo()
    monkeypatch.setattr(selfcheck, "SHUFFLES", 1)  # the audits below need no self-check
    [design], flagged = drawn[0][0], 0
    for labels in np.concatenate([chunk[design] for chunk in drawn[0]])[:, design.unit_of_example]:
        gap = max(np.abs(z[labels == g].mean(0) - z[labels != g].mean(0)).max() for g in range(3))
        if gap > 0.95:  # the others cannot reach the tolerance
            rows, _ = audit(labels, z, correction=correction, tolerance=1.2, permutations=9999)
            flagged += any(row.verdict == "flagged" for row in rows)
    assert flagged > 5
    assert check.flagged == pytest.approx(flagged, abs=4)


def test_the_self_check_exposes_a_missing_correction(monkeypatch):
    pack = np.arange(80) % 2, np.random.default_rng(8).normal(size=(80, 10))
    assert 25 < audit(*pack)[1].flagged < 70
    monkeypatch.setattr(selfcheck, "adjust", lambda packs, _: [each.raw for each in packs])
    assert audit(*pack, correction="holm")[1].flagged > 300


@pytest.mark.slow
def test_the_smallest_detectable_effect_is_flagged_four_times_in_five(monkeypatch):
    monkeypatch.setattr(selfcheck, "SHUFFLES", 1)  # no finding depends on the self-check
    rng, side = np.random.default_rng(9), np.arange(160) < 60
    sizes = [
        audit(side, rng.normal(size=(160, 3)), tolerance=0.2)[0][0].detectable for _ in range(10)
    ]
    packs = (rng.normal(size=(160, 3)) + np.outer(side, [np.mean(sizes), 0, 0]) for _ in range(150))
    hits = [
        audit(side, pack, tolerance=0.2, permutations=999)[0][0].verdict == "flagged"
        for pack in packs
    ]
    assert 0.72 < np.mean(hits) < 0.92


def test_the_self_check_is_not_swamped_by_tests_that_agree():
    rng = np.random.default_rng(10)
    z = rng.normal(size=(80, 1)) + 0.05 * rng.normal(size=(80, 200))
    assert 32 < audit(np.arange(80) % 2, z)[1].flagged < 70


def test_one_stray_photo_does_not_hide_a_plain_gap():
    z = np.random.default_rng(11).normal(0, 0.3, 412) + 5 * (np.arange(412) < 11)
    [row], _ = audit(np.arange(412) < 12, z[:, None], tolerance=0.223)
    assert row.verdict == "flagged"
