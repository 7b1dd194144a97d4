"""Decision rates, rank gaps and their tests, against other libraries and slow restatements."""

import numpy as np
import pytest
import torch
from scipy import spatial, stats
from statsmodels.stats.proportion import confint_proportions_2indep
from support.arrays import audit, observe, outputs_of

from auditor.concepts import families, selfcheck
from auditor.concepts.measures import ClassValues, disparities, two_rates
from auditor.concepts.significance import StudentisedEffect
from auditor.inference import rows as store
from auditor.policy.limits import RateLimits
from auditor.stats.lost import mean_shift
from auditor.stats.neighbours import share_within
from auditor.stats.ranks import percentiles, rank_gap
from auditor.tasks import create_task
from auditor.tasks.base import DecisionRule


def rates_of(group, given, person=None, stratum=None):
    [contrast] = observe(group, person, stratum).contrasts
    return two_rates(contrast, contrast.design.unit_means(given.astype(float)))


@pytest.mark.parametrize("seed", range(5))
def test_percentiles_are_scipys_mid_ranks_at_any_scale(seed):
    rng = np.random.default_rng(seed)
    values = np.c_[rng.normal(size=200).round(3), rng.integers(3, size=200), np.zeros(200)]
    expected = (stats.rankdata(values, axis=0) - 0.5) / 2
    assert percentiles(values * 10.0 ** rng.integers(-9, 9)) == pytest.approx(expected)


def test_the_rank_gap_is_the_area_under_the_curve_less_a_half():
    rng, side = np.random.default_rng(0), np.arange(300) < 100
    z = rng.normal(0.4 * side, 1 + side)
    [row], _ = audit(side, z[:, None], "multilabel")
    assert row.rank_gap == pytest.approx(
        100 * stats.mannwhitneyu(z[side], z[~side]).statistic / 20_000 - 50
    )
    assert (row.rate_group, row.count_versus) == (
        pytest.approx((z[side] >= 0).mean()),
        (z[~side] >= 0).sum(),
    )


@pytest.mark.parametrize("sizes", [(150, 150), (100, 300)])
def test_the_rank_gaps_variance_is_brunner_and_munzels_where_one_side_is_far_wider(sizes):
    rng = np.random.default_rng(0)
    wide, narrow = rng.normal(0, 10, sizes[0]), rng.normal(0, 1, sizes[1])
    [contrast] = observe(np.repeat([1, 0], sizes)).contrasts
    result = rank_gap(
        contrast, contrast.design.unit_means(percentiles(np.r_[wide, narrow][:, None]))
    )
    assert result.effect / result.se == pytest.approx(
        stats.brunnermunzel(narrow, wide).statistic, rel=0.03
    )


def test_two_plain_rates_have_newcombes_interval_and_a_ratio_near_koopmans():
    given = np.r_[np.arange(120) < 70, np.arange(90) < 30][:, None]
    rates, _ = rates_of(np.arange(210) >= 120, given)
    assert np.ravel(rates.interval(0.025)) == pytest.approx(
        confint_proportions_2indep(30, 90, 70, 120, "newcomb"), abs=1e-3
    )
    koopman = confint_proportions_2indep(30, 90, 70, 120, method="score", compare="ratio")
    assert rates.lower_bounds(0.025)[0] == pytest.approx(koopman[0], abs=0.01)


@pytest.mark.parametrize(("gained", "lost"), [(0.03, 0), (0.05, 0.02), (0.3, 0.27)])
@pytest.mark.parametrize("people", [100, 500])
def test_the_interval_of_paired_rates_covers(people, gained, lost):
    draw = np.random.default_rng(people).random((people, 3000))
    first, second = (
        (draw < lost) | (draw > 0.7),
        ((draw >= lost) & (draw < lost + gained)) | (draw > 0.7),
    )
    rates, _ = rates_of(
        np.repeat([0, 1], people), np.r_[first, second], np.tile(np.arange(people), 2)
    )
    low, high = rates.interval(0.025)
    assert max((high < gained - lost).mean(), (low > gained - lost).mean()) < 0.04


@pytest.mark.parametrize(
    ("small", "large", "rate"), [(20, 800, 0.02), (20, 120, 0.5), (100, 600, 0.1), (60, 60, 0.05)]
)
def test_the_p_of_rare_decisions_holds_far_into_the_tail(small, large, rate):
    """By enumeration, since the correction for subgroups can reach one in a hundred thousand."""
    a, b = (each.ravel() for each in np.meshgrid(np.arange(small + 1), np.arange(large + 1)))
    chance = stats.binom.pmf(a, small, rate) * stats.binom.pmf(b, large, rate)
    a, b, chance = (each[chance > 1e-11] for each in (a, b, chance))
    given = np.r_[np.arange(small)[:, None] < a, np.arange(large)[:, None] < b]
    _, p = rates_of(np.arange(small + large) < small, given)
    for level in (0.05, 1e-3, 1e-5):
        assert chance[p <= level].sum() <= 1.25 * level


def test_a_small_group_that_alone_gets_a_class_is_significant():
    _, p = rates_of(np.arange(920) < 50, (np.arange(920) < 10)[:, None])
    assert p < 1e-5


@pytest.mark.parametrize("seed", range(5))
def test_the_pooled_variance_is_that_over_shuffles_and_the_fast_statistic_blends_it(seed):
    rng = np.random.default_rng(seed)
    person = rng.integers(90, size=150)
    observations = observe(rng.integers(2, size=150), person, rng.integers(3, size=90)[person])
    [contrast], z = observations.contrasts, rng.exponential(size=(150, 2))
    centred = contrast.design.centred_units(z)
    effects = [
        contrast.relabelled(each).x @ centred / contrast.sxx
        for each in contrast.design.shuffled(4000, rng)
    ]
    pooled, estimate = contrast.pooled_weights @ centred**2, contrast.fit(centred)
    assert np.var(effects, 0) == pytest.approx(pooled, rel=0.1)
    fast = StudentisedEffect(contrast, centred, torch.device("cpu"), blended=True)(
        torch.tensor(contrast.design.group[None])
    )
    assert fast[0].numpy() == pytest.approx(
        np.abs(estimate.effect) / np.sqrt((2 * pooled + estimate.se**2) / 3), rel=1e-4
    )


@pytest.mark.parametrize(
    ("low", "high", "past", "inside"),
    [
        (0.36, 0.45, False, False),
        (0.35, 0.45, True, False),
        (0.07, 0.10, True, True),
        (0.002, 0.003, False, True),
        (0.0, 0.008, True, True),
        (0.01, 0.03, True, False),
        (0.46, 0.5, False, True),
    ],
)
def test_the_limits_on_two_rates(low, high, past, inside):
    ratio = round(low / high, 12)
    assert (RateLimits().past(low / high, high - low), RateLimits().inside(ratio, high - low)) == (
        past,
        inside,
    )


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
def test_outputs_on_disk_in_small_chunks_equal_a_restatement(monkeypatch, task):
    monkeypatch.setattr(store, "MEMORY_BYTES", 500)
    monkeypatch.setattr(store, "CHUNK", 60)
    logits = np.random.default_rng(0).normal(0, 4, (50, 9)).astype(np.float32).astype(float)
    outputs, classes = outputs_of(logits, create_task(9, task, None, None)), [7, 2, 3]
    others = np.stack([np.delete(logits, k, 1) for k in classes], 1)
    scores = margins = logits[:, classes]
    if task == "multiclass":
        scores, margins = scores - np.log(np.exp(others).sum(2)), margins - others.max(2)
    assert outputs.scores(classes) == pytest.approx(scores)
    assert outputs.margins(classes) == pytest.approx(margins)
    assert (outputs.given(classes, DecisionRule()) == (outputs.margins(classes) > 0)).all()
    strict = outputs.given(classes, DecisionRule(2, 0.9))[:, 1]
    assert (strict == (outputs.scores([2])[:, 0] >= np.log(9))).all()


def test_classes_in_several_chunks_and_too_many_to_permute_give_the_same_findings(monkeypatch):
    rng, group = np.random.default_rng(0), np.arange(600) % 3
    logits = rng.normal(0, 2, (600, 6)) + 1.5 * np.outer(group == 0, np.arange(6) == 4)
    usual, _ = audit(group, logits, "multiclass")
    monkeypatch.setattr(store, "CHUNK", 1300)
    monkeypatch.setattr("auditor.concepts.analysis.MAX_PERMUTED_VALUES", 100)
    rows, check = audit(group, logits, "multiclass")
    assert check is None
    assert np.array([r.rank_ci for r in rows]) == pytest.approx(
        np.array([r.rank_ci for r in usual])
    )
    assert rows[4].verdict == usual[4].verdict == "flagged"


def test_a_correction_that_needs_too_many_shuffles_does_without(monkeypatch):
    monkeypatch.setattr(families, "MAX_PERMUTATIONS", 2000)
    z = (
        np.random.default_rng(0).normal(size=(100, 40))
        + np.outer(np.arange(100) < 50, np.arange(40) == 0) * 2
    )
    rows, check = audit(np.arange(100) < 50, z, correction="holm")
    assert (check, rows[0].verdict, rows[0].p_adjusted) == (
        None,
        "flagged",
        pytest.approx(40 * rows[0].p),
    )


def test_the_range_equals_a_restatement_and_skips_the_same_person():
    rng = np.random.default_rng(0)
    reference, images = rng.normal(size=(200, 6)), rng.normal(0.7, 1.2, (80, 6))
    own = np.sort(spatial.distance.cdist(reference, reference))[:, 5]
    theirs = np.sort(spatial.distance.cdist(images, reference))[:, 4]
    expected = np.mean(theirs <= np.sort(own)[190])
    assert share_within(reference, np.arange(200), images, 200 + np.arange(80)) == expected < 0.8
    copies = np.r_[reference, images.repeat(5, 0)]
    people = np.r_[np.arange(200), 200 + np.arange(80).repeat(5)]
    assert share_within(copies, people, 3 * images, 200 + np.arange(80)) < 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("shift", "least"), [(0, 0.8), (0.1, 0.65), (0.45, 0.8)])
def test_following_the_advice_on_more_images_settles_a_finding(monkeypatch, shift, least):
    # The self-check takes most of an audit's time here. It has its own random stream, and no
    # verdict or advice depends on it.
    monkeypatch.setattr(selfcheck, "SHUFFLES", 1)
    rng, settled = np.random.default_rng(0), []

    def draw(count):
        group = np.arange(count) % 2
        return group, rng.normal(shift * group, 1)[:, None] * 3

    while len(settled) < 50:
        group, z = draw(120)
        [row], _ = audit(group, z, "multilabel", permutations=199)
        if row.more_images:
            assert "is ruled out" in row.reason
            more = draw(row.more_images)
            [row], _ = audit(
                np.r_[group, more[0]], np.r_[z, more[1]], "multilabel", permutations=199
            )
            settled.append(row.verdict != "inconclusive")
    assert np.mean(settled) >= least


@pytest.mark.parametrize("pairs", [150, 300, 500, 700, 1000, 2000])
def test_paired_decisions_that_change_at_the_limit_are_seldom_cleared(pairs):
    """Exactly, over every number of changed decisions that a sample could hold."""
    [contrast] = observe(np.repeat([0, 1], pairs), np.tile(np.arange(pairs), 2)).testable_contrasts
    changed, person = np.arange(pairs // 10), np.arange(pairs)[:, None]
    first = np.tile(person < pairs // 2, len(changed))
    given = np.r_[first, first & (person >= changed)].astype(float)
    rates, _ = two_rates(contrast, contrast.design.unit_means(given))
    inside = np.abs(rates.interval(0.025)).max(0) < 0.03
    assert 0 < stats.binom.pmf(changed[inside], pairs, 0.03).sum() < 0.045


@pytest.mark.parametrize("lost", [0, 0.001, 0.09, 0.5])
def test_the_shift_from_a_lost_tail_is_a_truncated_normals_mean(lost):
    assert mean_shift(lost) == pytest.approx(stats.truncnorm(stats.norm.ppf(lost), np.inf).mean())


@pytest.mark.parametrize("people", [20, 40])
def test_six_tests_of_a_small_lognormal_group_hold_their_level(people):
    rng, shape, audits = np.random.default_rng(people), stats.lognorm(1), 3000
    skewed = 3 * (shape.rvs((people, 6 * audits), rng) - shape.mean()) / shape.std()
    [contrast] = observe(np.repeat([0, 1], [400, people])).testable_contrasts
    [result] = disparities(
        [contrast], ClassValues(np.r_[rng.normal(size=(400, 6 * audits)), skewed])
    )
    assert (result.p.reshape(audits, 6).min(1) <= 1 - 0.95 ** (1 / 6)).mean() <= 0.05
