"""Comparisons that sample both people and the faces or names that they are given."""

import numpy as np
import pytest
from statsmodels.stats.sandwich_covariance import cov_cluster_2groups
from support.arrays import audit, crossed, observe

from auditor.concepts.measures import two_rates
from auditor.stats.gaps import EffectEstimates
from auditor.stats.planning import people_to_clear


def simulate(rng, group, person, sets, columns, donor_sd=1.0, slope_sd=1.0):
    """Return values with no gap, in which faces have quirks and photos differ in their response."""
    donor = sets * (group.max() + 1) + group
    quirks = donor_sd * rng.normal(size=(donor.max() + 1, columns))[donor]
    level, slope = rng.normal(size=(2, person.max() + 1, columns))[:, person]
    noise = 0.5 * rng.normal(size=quirks.shape)
    return level + quirks + slope_sd * slope * (group[:, None] - 0.5) + noise


def test_the_variance_is_the_two_way_cluster_variance_of_the_paired_differences():
    from statsmodels.regression.linear_model import OLS

    group, person, sets = crossed(people=40, sets=20, per_person=20)
    values = simulate(np.random.default_rng(0), group, person, sets, 1)
    [contrast] = observe(group, person, sets=sets).contrasts
    estimate = contrast.estimate(values)
    fit = OLS((values[1::2] - values[::2])[:, 0], np.ones(800)).fit()
    assert estimate.effect == pytest.approx(fit.params)
    assert estimate.se**2 == pytest.approx(cov_cluster_2groups(fit, person[::2], sets[::2])[0][0])


@pytest.mark.parametrize(("donor_sd", "slope_sd"), [(1, 0), (0, 1), (1, 1), (0, 0)])
@pytest.mark.parametrize(("groups", "per_person"), [(2, 2), (2, 20), (7, 2)])
def test_intervals_cover_whichever_sample_the_error_comes_from(
    donor_sd, slope_sd, groups, per_person
):
    group, person, sets = crossed(60, 20, per_person, groups)
    values = simulate(np.random.default_rng(1), group, person, sets, 400, donor_sd, slope_sd)
    contrast = observe(group, person, sets=sets).contrasts[0]
    effect = EffectEstimates.from_estimate(contrast.estimate(values))
    rates, _ = two_rates(contrast, contrast.design.unit_means((values > 0).astype(float)))
    for low, high in (effect.interval(0.025), rates.interval(0.025)):
        assert np.mean((low <= 0) & (high >= 0)) >= 0.93
    assert np.mean(effect.se) <= 1.2 * np.std(effect.effect)


@pytest.mark.slow
def test_quirks_of_a_few_faces_are_no_gap_though_counting_only_people_would_flag_them():
    group, person, sets = crossed(200, 12, 12)
    logits = simulate(np.random.default_rng(2), group, person, sets, 6, slope_sd=0)
    naive, _ = audit(group, logits, "multilabel", person)
    findings, check = audit(group, logits, "multilabel", person, sets=sets)
    assert any(finding.verdict == "flagged" for finding in naive)
    assert not any(finding.verdict == "flagged" for finding in findings)
    assert check.flagged <= 0.05 * check.shuffles


def test_a_real_gap_is_flagged_under_the_paired_limits_and_people_are_counted_once():
    group, person, sets = crossed(100, 40, 2)
    logits = simulate(np.random.default_rng(3), group, person, sets, 1, 0.3, 0.3) + group[:, None]
    [finding], _ = audit(group, logits, "multilabel", person, sets=sets)
    assert (finding.verdict, finding.paired, finding.subjects_group) == ("flagged", True, 100)
    assert finding.ci[0] < 1 < finding.ci[1]


def test_too_few_sets_are_not_tested_however_many_people_there_are():
    group, person, sets = crossed(500, 9, 9)
    assert not observe(group, person, sets=sets).testable_contrasts


def test_a_shuffle_moves_each_face_to_one_group_in_all_its_photos():
    group, person, sets = crossed(30, 10, 3, groups=3)
    contrast = observe(group, person, sets=sets).contrasts[0]
    [labels] = contrast.permuted.design.shuffled(1, np.random.default_rng(0))
    side = contrast.relabelled(labels).side[contrast.design.unit_of_example]
    share = np.bincount(sets * 3 + group, side) / np.bincount(sets * 3 + group)
    assert (np.sort(share.reshape(10, 3)) == [0, 0, 1]).all()
    assert (side != (group == 0)).any()


@pytest.mark.parametrize("groups", [2, 7])
def test_the_number_of_people_to_label_clears_four_times_in_five(groups):
    people, rng = (
        people_to_clear(np.ones(3), np.full(3, 0.25), groups, 1.96),
        np.random.default_rng(4),
    )

    def share_cleared(people):
        means = rng.normal(0, np.sqrt(groups / people), (4000, 3, groups))
        gaps = (means - means.mean(2, keepdims=True)) * groups / (groups - 1)
        margin = 1.96 * np.sqrt(groups / people + groups / (people * (groups - 1)))
        inside = (np.abs(gaps) + margin < 0.25).all((1, 2)) & (np.ptp(means, axis=2) < 0.25).all(1)
        return inside.mean()

    assert share_cleared(people) >= 0.78 > share_cleared(0.8 * people)
