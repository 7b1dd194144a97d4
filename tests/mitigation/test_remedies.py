"""The remedies on planted last layers, with a fresh population as the truth."""

import numpy as np
import pytest
from scipy import optimize, special
from support import heads
from support.heads import World, attribute, edited, fit_fix, labels_of, rank_gap

from auditor.mitigation import refitting
from auditor.mitigation.folds import Folds
from auditor.mitigation.gaps import Gaps


@pytest.fixture(scope="module")
def world():
    return World(0, population=20_000)


@pytest.fixture(scope="module")
def trials(world):
    return [world.trial(people=1500, labelled=i % 2 == 0, tests=30) for i in range(10)]


def mean(trials, name):
    return np.mean([trial[name] for trial in trials])


@pytest.mark.slow
@pytest.mark.parametrize("measure", ["rank", "rate"])
def test_nine_tenths_of_the_gap_goes(world, trials, measure):
    assert world.gaps["rank"] > 15
    assert mean(trials, f"{measure}_closed") >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("measure", ["rank", "rate"])
def test_the_reported_interval_covers_the_gap_that_is_left(trials, measure):
    assert mean(trials, f"{measure}_covered") >= 0.93


@pytest.mark.slow
def test_accuracy_is_within_a_point_of_the_best_fair_heads(world, trials):
    assert (
        world.best_fair_accuracy - heads.accuracy(world.logits(world.fresh), world.fresh.label)
        > 0.02
    )
    assert mean(trials, "accuracy_short") < 0.01


def test_a_fair_model_is_left_alone():
    fair = World(1, lean=0, population=4000)
    touched = 0
    for people in (fair.draw(400) for _ in range(60)):
        gaps = Gaps([attribute(people.group)], fair.logits(people), None, heads.BINARY)
        touched += bool(gaps.flagged)
    assert touched <= 3


def wide_features(rng, count, width=300):
    """Return features in which each of two attributes is spread thinly over many."""
    groups = {name: rng.integers(2, size=count) for name in ("first", "second")}
    features = rng.normal(size=(count, width))
    features[:, 1:61] += 0.3 * groups["first"][:, None]
    features[:, 61:121] += 0.3 * groups["second"][:, None]
    return features, groups


def test_the_step_closes_gaps_that_a_plain_projection_leaves_and_two_at_once():
    rng = np.random.default_rng(0)
    weight = np.r_[2.0, np.full(120, 0.12), np.zeros(179)][:, None]
    (features, groups), (fresh, fresh_groups) = (wide_features(rng, n) for n in (700, 6000))
    found = fit_fix(features, features @ weight - 2, groups, limit=1)
    after = edited(fresh, fresh @ weight - 2, found.change)[:, 0]
    differences = np.array(
        [features[g == 1].mean(0) - features[g == 0].mean(0) for g in groups.values()]
    )
    projected = fresh @ (weight - np.linalg.pinv(differences) @ differences @ weight)[:, 0]
    fixed, plain, original = (
        np.mean([abs(rank_gap(values, group)) for group in fresh_groups.values()])
        for values in (after, projected, fresh @ weight[:, 0])
    )
    assert fixed < 0.2 * original < plain


def test_smaller_logits_get_the_same_decisions_from_erasing(world):
    people = world.draw(600)
    logits, groups = world.logits(people), {"group": people.group}
    whole, small = (
        edited(people.features, z, fit_fix(people.features, z, groups, limit=1).change)
        for z in (logits, logits / 3)
    )
    np.testing.assert_allclose(whole, 3 * small, atol=1e-6)


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
def test_a_gap_in_one_of_several_classes_is_closed(task):
    rng = np.random.default_rng(0)
    weight = np.c_[2 * np.eye(4), [0, 0, 2.0, 0], np.zeros((4, 5))].T

    def draw(count):
        features, group = rng.normal(size=(count, 10)), np.arange(count) % 2
        features[:, 4] = group - 0.5 + 0.2 * features[:, 4]
        return features, group

    (features, group), (fresh, fresh_group) = draw(1500), draw(8000)
    settings = heads.settings_for(task, 4)
    found = fit_fix(features, features @ weight, {"group": group}, limit=1, settings=settings)

    def gaps(logits):
        given = logits >= (logits.max(1, keepdims=True) if task == "multiclass" else 0)
        return np.abs(given[fresh_group == 1].mean(0) - given[fresh_group == 0].mean(0))

    assert gaps(fresh @ weight)[2] > 0.2
    assert gaps(edited(fresh, fresh @ weight, found.change)).max() < 0.05


def test_no_remedy_is_chosen_if_one_class_would_lose_more_than_the_limit(world):
    people = world.draw(1000)  # whose leaning labels make the gap worth having
    arguments = people.features, world.logits(people), {"group": people.group}, people.leaning_label
    free = fit_fix(*arguments, limit=1)
    [chosen] = (trial for trial in free.trials if trial.chosen)
    assert chosen.worst_loss > free.trials[0].accuracy - chosen.accuracy > 0.01
    cheapest = min(trial.worst_loss for trial in free.trials if trial.closes)
    assert fit_fix(*arguments, limit=cheapest - 1e-3).change is None
    assert fit_fix(*arguments, limit=cheapest).change is not None


def test_the_refit_minimises_its_stated_objective(world):
    people = world.draw(300)
    logits, everyone = world.logits(people), np.ones(300, bool)
    folds = Folds(people.features, np.arange(300), True, np.random.default_rng(0))
    weights = attribute(people.group).comparisons[0].contrast.example_weights()
    labels, task = labels_of(people.label), heads.BINARY.task
    change = refitting._refit(folds, logits, labels, [0, 1], task, everyone, 0.5, weights[None])

    def objective(change):
        z = logits[:, 0] + folds.inputs @ change
        loss = -special.log_expit(np.where(people.label, z, -z)).mean()
        return loss + 25 / (300 * 0.5) / 2 * change @ change + (weights @ z) ** 2 / 2

    best = optimize.minimize(objective, np.zeros(25))
    assert objective(change[:, 0]) == pytest.approx(best.fun, abs=1e-4)


def test_refitting_without_the_most_influential_narrows_the_gap_more_than_without_others(
    world, monkeypatch
):
    people = world.draw(1600)
    logits, trained = world.logits(people), np.arange(1600) >= 600
    gaps = Gaps([attribute(people.group[:600])], logits, None, heads.BINARY)
    folds = Folds(people.features, np.arange(1600), True, np.random.default_rng(0))
    labels = labels_of(people.leaning_label, rows=trained)

    def gap_left():
        [edit] = refitting.refit_without_influential(folds, logits, labels, gaps)
        change = folds.in_layer_units(edit.change)
        after = edited(world.fresh.features, world.logits(world.fresh), change)
        return rank_gap(after[:, 0], world.fresh.group)

    without_top = gap_left()
    monkeypatch.setattr(refitting, "most_influential", lambda x: np.arange(len(x)) % 20 == 0)
    assert without_top < gap_left() - 2
