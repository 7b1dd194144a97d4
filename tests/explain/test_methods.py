"""The numerical parts of an explanation, against slow restatements and independent libraries."""

from itertools import permutations

import numpy as np
import pytest
import torch
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from support import PREPROCESS, convnet
from support.scenes import tiny_vit
from torch import nn

from auditor.attribution.influence import LastLayer
from auditor.config import ModelConfig
from auditor.explain import counterfactuals, layer_choice, segments
from auditor.explain.partial_forward import PartialForward
from auditor.explain.surrogates import fit_surrogates
from auditor.models.loading import open_model
from auditor.stats.counts import fisher_exact_p, mcnemar_p
from auditor.surrogates import inference, learners, rules
from auditor.surrogates.confirming import SurrogateData, SurrogateTester
from auditor.surrogates.rules import Feature
from auditor.tasks import create_task


def test_the_exact_tests_match_scipy_and_statsmodels():
    rng = np.random.default_rng(0)
    for _ in range(20):
        a, b = rng.random((2, 60)) < [[0.7], [0.4]]
        table = [[(a & b).sum(), (a & ~b).sum()], [(~a & b).sum(), (~a & ~b).sum()]]
        assert fisher_exact_p(a, b) == pytest.approx(stats.fisher_exact(table, "greater")[1])
        assert mcnemar_p(a, b) == pytest.approx(mcnemar(table).pvalue / 2)
        values = rng.normal(0.3, 1, 30)
        measure, p = inference.mean(values)
        expected = stats.ttest_1samp(values, 0)
        assert (*measure.ci, p) == pytest.approx((*expected.confidence_interval(), expected.pvalue))
    assert mcnemar_p(a, a) == 1


class Bypass(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch, self.head = nn.Conv2d(3, 3, 1), nn.Linear(3, 2)

    def forward(self, x):
        return self.head((self.branch(x).relu_() + x).view(len(x), 3, -1).mean(2)).squeeze()


@pytest.mark.parametrize(
    ("build", "name", "uses_carriers"),
    [(convnet, "conv2", True), (tiny_vit, "blocks.1", True), (Bypass, "branch", False)],
)
@pytest.mark.parametrize("images", [1, 3])
def test_a_partial_forward_equals_the_model_with_a_shift_added(build, name, uses_carriers, images):
    module, x = build(), torch.randn(6, 3, 16, 16)
    with open_model(ModelConfig(preprocess=PREPROCESS), module, "cpu") as model:
        layer = model.layers[name]
        forward, x = PartialForward(model, layer, x), x[:images]
        [start] = model.forward(x, [layer]).activations
        shifts = torch.randn(3, 1, start.shape[1])
        actual = forward(x, start + shifts)
    assert forward.uses_carriers == uses_carriers
    for shift, logits in zip(shifts, actual, strict=True):
        added = layer.unflat(shift).contiguous()
        with layer.module.register_forward_hook(lambda _, __, out, added=added: out + added):
            assert torch.allclose(module(x).view(images, -1), logits, atol=1e-4)


def test_moving_to_a_position_keeps_all_but_the_position_along_the_cav():
    cav, origin, *activations = torch.randn(7, 30, dtype=torch.float64)
    direction, start = layer_choice.Direction(cav, origin), torch.stack(activations)
    assert direction.position(torch.stack([origin, origin + cav])).tolist() == pytest.approx([0, 1])
    placed = direction.move_to(start, 0.5)
    assert direction.position(placed).tolist() == pytest.approx([0.5] * 5)
    others = counterfactuals.random_basis(start, cav)
    assert (others @ cav).abs().max() < 1e-9
    assert torch.allclose(placed - placed.mean(0), others)


def test_the_distance_to_a_flip_is_exact_for_a_linear_margin():
    start, slope = np.array([[1.0, -0.3, 2.5, 1.0, 9.0], [-1, 1, -1, 1, -1]])
    margins = start[:, None] + slope[:, None] * [0, *counterfactuals.STEPS]
    assert counterfactuals.flip_distances(margins) == pytest.approx([1, 0.3, 2.5, np.inf, np.inf])


def test_the_deepest_layer_near_the_best_is_chosen():
    assert layer_choice.best_layer([[0.7, 0.95, 0.93, 0.8]]) == 2
    assert layer_choice.best_layer([[0.9, 0.6, 0.6], [0.6, 0.7, 0.6]]) == 0


def test_a_background_yields_the_pixels_of_a_cue_that_lies_on_it():
    picture = torch.full((3, 32, 32), 0.5)
    picture[0, 4:9, 20:25] = 1
    masks, colours = segments.segment(picture)
    assert torch.equal(masks[0], picture[0] == 1)
    assert colours[0].tolist() == pytest.approx([1, 0.5, 0.5])
    both = torch.stack([masks[0], torch.ones(32, 32, dtype=torch.bool)])
    cue, ground = segments.concept_regions(both, np.array([3, 5]), np.array([3, 5]))
    assert torch.equal(cue, masks[0])
    assert torch.equal(ground, ~masks[0])


def test_a_condition_says_what_its_levels_mean():
    rng = np.random.default_rng(0)
    values = rng.normal(size=2000)
    graded = Feature.from_responses("x", values)
    assert graded.condition(14, rules.LEVELS).text == "“x” is in the top 30%"
    assert graded.condition(0, 1).text == "“x” is in the bottom 10%"
    assert (graded.levels(values) >= 14).mean() == pytest.approx(0.3, abs=0.001)
    two_kinds = Feature.from_responses("x", values + 20 * (np.arange(2000) < 500) - 10)
    assert two_kinds.levels(np.array([-6, 6])).tolist() == [0, 1]
    assert two_kinds.condition(0, 0).text == "“x” is absent"
    area = Feature.from_areas("x", np.array([0, 0, 0.1, 0.2, 0.3]))
    assert area.levels(np.array([0, 0.2, 0.21])).tolist() == [0, 1, 2]
    assert [area.condition(*span).text[4:] for span in ((1, 20), (2, 20), (0, 1))] == [
        "is present",
        "covers over 20% of the image",
        "covers at most 20% of the image",
    ]


@pytest.mark.parametrize("seed", range(5))
def test_a_trees_leaves_cover_everyone_once_and_decide_as_it_does(seed):
    rng = np.random.default_rng(seed)
    levels = rng.integers(rules.LEVELS, size=(300, 4))
    tree = learners.grow_tree(
        levels, levels[:, 0] + levels[:, 1] + rng.normal(0, 4, 300) > 19, 5, seed
    )
    new, leaves = rng.integers(rules.LEVELS, size=(500, 4)), rules.leaf_rules(tree.tree_)
    covered = np.array([rules.covers(box, new) for box, _ in leaves])
    assert (covered.sum(0) == 1).all()
    assert [leaves[i][1] for i in covered.argmax(0)] == tree.predict(new).tolist()
    for point, selects in zip(new[:20], tree.predict(new), strict=False):
        start = tuple((f, level, level) for f, level in enumerate(point))
        changed = point.copy()
        for f, low, high in rules.counterfactual(start, [b for b, s in leaves if s != selects]):
            changed[f] = np.clip(point[f], low, high)
        assert tree.predict([changed])[0] != selects


def test_shapley_values_match_enumeration():
    rng = np.random.default_rng(0)
    levels = rng.integers(2, size=(1500, 4))

    def chance(x):
        return 0.6 * x[:, 0] * x[:, 1] + 0.4 * x[:, 2]

    y, others, expected = chance(levels) > 0.5, rng.permutation(levels), np.zeros(4)
    for order in permutations(range(4)):
        mixed = others.copy()
        for feature in order:
            before, mixed[:, feature] = chance(mixed), levels[:, feature]
            expected[feature] += np.mean((chance(mixed) - before) * np.where(y, 1, -1)) / 24
    actual = learners.shapley_values(chance, levels, y, rng)
    assert actual.mean(0) == pytest.approx(expected, abs=0.015)
    assert not actual[:, 3].any()


def surrogates_of(rng, decide, people=400):
    levels = rng.integers(2, size=(people, 8))
    features = [Feature(f"c{i}", "presence", np.zeros(1)) for i in range(8)]
    data = SurrogateData(features, levels, decide(levels.T > 0), np.arange(people) % 2 == 1)
    return fit_surrogates(
        "yes", data, rng.normal(size=(people, 5)), None, SurrogateTester(0.05, 1), 0
    )


def test_a_decision_set_finds_both_halves_of_an_or():
    result = surrogates_of(
        np.random.default_rng(0), lambda c: (c[0] & c[1]) | (c[2] & ~c[3] & c[4])
    )
    actual = {frozenset(c.text for c in rule.conditions) for rule in result.decision_set.rules}
    assert actual == {
        frozenset({"“c0” is present", "“c1” is present"}),
        frozenset({"“c2” is present", "“c3” is absent", "“c4” is present"}),
    }
    assert result.decision_set.fidelity.value == 1
    assert result.by_depth[1] < result.by_depth[5]
    assert not result.raw_forest.ci[0] > result.tree.baseline  # these activations are noise


@pytest.mark.slow
def test_surrogates_of_coin_flips_are_not_shown():
    rng = np.random.default_rng(0)
    for share in (0.5, 0.5, 0.3, 0.1):
        result = surrogates_of(rng, lambda c, share=share: rng.random(c.shape[1]) < share)
        for surrogate in (result.tree, result.rulefit, result.decision_set, result.forest):
            assert not surrogate.beats_baseline
            assert not surrogate.rules
            assert surrogate.baseline >= 0.5


@pytest.mark.parametrize(
    ("task", "width", "free"),
    [
        ("binary", 1, [0]),
        ("multiclass", 3, [0, 1, 2]),
        ("multilabel", 3, [1]),
        ("regression", 2, [1]),
    ],
)
def test_influence_predicts_what_refitting_the_last_layer_does(task, width, free):
    rng, head = np.random.default_rng(0), create_task(width, task, None, None)
    train, test = torch.from_numpy(rng.normal(1, 2, (2, 400, 4)))
    signal = train[:, 0].numpy() + rng.normal(0, 3, 400)
    truth = {"regression": signal, "multiclass": np.digitize(signal, [0, 2])}.get(task, signal > 1)
    y, weights = torch.tensor(truth).double(), rng.normal(size=400) / 20

    def refit(kept):
        linear = nn.Linear(4, width).double()
        optimiser = torch.optim.LBFGS(linear.parameters(), 1, 200, None, 1e-12, 1e-15)

        def loss():
            optimiser.zero_grad()
            out = linear(train[kept])
            if task == "multiclass":
                value = nn.functional.cross_entropy(out, y[kept].long())
            elif task == "regression":
                value = nn.functional.mse_loss(out[:, 1], y[kept])
            else:
                value = nn.functional.binary_cross_entropy_with_logits(out[:, free[0]], y[kept])
            value.backward()
            return value

        optimiser.step(loss)
        return linear.requires_grad_(False)

    def gap(linear):
        return weights @ head.scores(linear(test), [1])[:, 0].numpy()

    whole = refit(np.arange(400))
    last = LastLayer(head, np.array(free), train.numpy(), whole(train).numpy(), y.numpy())
    predicted = last.influence_on_gap(test.numpy(), whole(test).numpy(), weights, 1)
    for i in np.argsort(-np.abs(predicted))[:3]:
        actual = gap(refit(np.delete(np.arange(400), i))) - gap(whole)
        assert predicted[i] == pytest.approx(actual, rel=0.12)
        changes = last.influence_on_scores(test.numpy(), whole(test).numpy(), np.eye(400)[i], 1)
        assert weights @ changes == pytest.approx(predicted[i], rel=1e-3)
