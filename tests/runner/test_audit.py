"""Whole audits of tiny models: the numbers, and then the verdicts."""

import copy
from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from captum.attr import LayerGradientXActivation
from PIL import Image
from scipy import stats
from support import (
    PREPROCESS,
    Merit,
    Reader,
    convnet,
    effects,
    read_rows,
    run,
    settings,
    tensor_of,
    write_pack,
    write_table,
)

import auditor
from auditor.config import ModelConfig
from auditor.errors import InputError
from auditor.models.loading import open_model
from auditor.tasks.multiclass import Multiclass


def log_odds(logits, k):
    p = logits.softmax(-1)[..., k]
    return (p / (1 - p)).log()


@pytest.mark.slow
@pytest.mark.parametrize("inplace", [True, False])
def test_effects_scores_and_intervals_equal_a_float64_restatement(two_groups, tmp_path, inplace):
    targets = write_pack(tmp_path, {"any": (24, 0.5)}, seed=1)
    record = run(
        convnet(inplace=inplace),
        two_groups,
        data={"path": str(targets)},
        tcav={"layers": ["conv1", "conv2"], "targets": [1, 3]},
    )
    slow = convnet(inplace=False).double()
    rows = read_rows(two_groups)
    x = torch.stack([tensor_of(two_groups.with_name(row["file"])) for row in rows])
    dim = torch.tensor([row["tone"] == "dim" for row in rows])
    assert len(record.tcav) == 6
    for finding in record.tcav:
        k, cut = int(finding.target), {"conv1": 1, "conv2": 3, "output": None}[finding.layer]
        if cut is None:
            z = log_odds(slow(x), k).detach()
            sensitivities, shared = (z[dim].mean() - z[~dim].mean()).repeat(2), 0
        else:
            activations = slow[:cut](x).flatten(1).detach()
            gradients = []
            for row in read_rows(targets):
                a = slow[:cut](tensor_of(tmp_path / row["file"])[None])
                gradients.append(torch.autograd.grad(log_odds(slow[cut:](a), k), a)[0].flatten())
            gradients = torch.stack(gradients)
            sensitivities = gradients @ (activations[dim].mean(0) - activations[~dim].mean(0))
            z = activations @ gradients.mean(0)
            together = activations @ (gradients - gradients.mean(0)).T
            shared = (together[dim].var(0) + together[~dim].var(0)).sum() / 80 / (24 * 23)
        own = (sensitivities.var() / len(sensitivities) - shared).clamp(min=0)
        se = (max(z[dim].var() / 80 + z[~dim].var() / 80, shared) + own) ** 0.5
        assert (finding.group, finding.versus, finding.n_group) == ("dim", "bright", 80)
        assert finding.effect == pytest.approx(sensitivities.mean().item(), abs=1e-5)
        assert finding.score == (sensitivities > 0).double().mean().item()
        assert finding.se == pytest.approx(se.item(), rel=1e-3)
        short, long = sorted(abs(end - finding.effect) / finding.se for end in finding.ci)
        assert 1.96 < short < stats.t.ppf(0.975, 23) + 1e-6
        assert long < 1.1 * short
        assert finding.mean_group == pytest.approx(
            slow(x).softmax(1)[dim, k].mean().item(), abs=1e-6
        )


def test_gradients_agree_with_captum():
    x, plain = torch.randn(5, 3, 16, 16), convnet(inplace=False)
    captum = LayerGradientXActivation(
        lambda x: log_odds(plain(x), 2), plain.conv2, multiply_by_inputs=False
    )
    expected = captum.attribute(x.clone().requires_grad_())
    with open_model(ModelConfig(preprocess=PREPROCESS), convnet(), "cpu") as network:
        [layer] = network.choose_layers(["conv2"])
        [[gradient]] = network.forward(x, [layer], [2]).gradients
    torch.testing.assert_close(layer.unflat(gradient), expected)


def test_log_odds_stay_exact_when_probabilities_saturate():
    logits = torch.tensor([[200.0, 0, -50], [1, 1, 0], [-3, 2, 80]], requires_grad=True)
    slow = logits.double()
    others = [slow[:, [j for j in range(3) if j != k]].logsumexp(1) for k in range(3)]
    expected = slow - torch.stack(others, 1)
    scores = Multiclass(["a", "b", "c"]).scores(logits, range(3))
    torch.testing.assert_close(scores, expected.float())
    torch.testing.assert_close(*(torch.autograd.grad(s.sum(), logits) for s in (scores, expected)))


def test_each_image_goes_through_the_model_once(two_groups):
    model, seen = convnet(), Counter()
    model.conv1.register_forward_pre_hook(
        lambda _, args: seen.update(x.sum().item() for x in args[0])
    )
    data = {"path": str(two_groups), "groups": ["tone"]}
    record = run(model, two_groups, data=data, tcav={"targets": [0, 1]}, policy={"favourable": 0})
    sums = [tensor_of(path).sum().item() for path in two_groups.parent.glob("*.png")]
    visits = [sum(n for value, n in seen.items() if abs(value - s) < 1e-3) for s in sums]
    twins = [sum(abs(other - s) < 1e-3 for other in sums) for s in sums]
    assert visits == twins
    assert record.outcomes


def test_the_same_seed_gives_the_same_numbers(two_groups):
    first, again, other = (run(convnet(), two_groups, run={"seed": seed}) for seed in (3, 3, 4))
    assert first.tcav == again.tcav
    assert first.tcav != other.tcav


def test_batch_size_changes_only_rounding(two_groups):
    one, many = (run(convnet(), two_groups, run={"batch_size": size}) for size in (1, 50))
    assert effects(one) == pytest.approx(effects(many), abs=1e-5)
    for a, b in zip(one.tcav, many.tcav, strict=True):
        assert (a.p, a.cav_auc) == pytest.approx((b.p, b.cav_auc), abs=0.003)
        assert a.verdict == b.verdict


def test_row_order_changes_nothing(two_groups):
    backwards = write_table(two_groups.with_name("backwards.csv"), read_rows(two_groups)[::-1])
    first, second = run(convnet(), two_groups), run(convnet(), backwards)
    assert first.tcav == second.tcav
    assert first.packs[0].sha256 == second.packs[0].sha256


def test_no_photo_of_a_target_person_is_tested_at_a_hidden_layer(two_groups):
    rows = [row | {"person_id": i // 2} for i, row in enumerate(read_rows(two_groups))]
    record = run(Reader(5), write_table(two_groups.with_name("people.csv"), rows))
    assert record.method.targets[0].images == 20
    assert record.tcav[0].n_group + record.tcav[0].n_versus == 160 - 2 * 20
    assert record.tcav[0].subjects_group + record.tcav[0].subjects_versus == 60
    assert record.tcav[-1].n_group + record.tcav[-1].n_versus == 160  # the output needs no targets


def test_target_images_come_from_the_class_where_there_are_enough(two_groups, tmp_path):
    data = {
        "path": str(write_pack(tmp_path, {"a": (30, 0.5), "b": (5, 0.5)}, seed=2)),
        "label": "tone",
    }
    record = run(
        convnet(3),
        two_groups,
        data=data,
        model={"classes": ["a", "b", "c"]},
        tcav={"targets": ["a", "b"], "target_images": 25},
    )
    assert [(t.origin, t.images) for t in record.method.targets] == [
        ("evaluation", 25),
        ("packs", 20),
    ]


def test_default_targets_are_the_likeliest_classes(two_groups):
    model = convnet(6)
    model.head.bias.data = torch.tensor([0.0, 40, 0, 60, 0, 20])
    assert [t.index for t in run(model, two_groups).method.targets if t.images] == [3, 1, 5]


@pytest.mark.parametrize("gain", [5, -5])
def test_a_planted_bias_is_flagged_with_its_sign(two_groups, gain):
    record = run(Reader(gain), two_groups, {"reference": "dim"})
    hidden, output = record.tcav
    assert (hidden.significant, output.verdict, record.verdict) == (True, "flagged", "flagged")
    assert (output.rate_gap, output.rank_gap) == pytest.approx(
        np.sign(gain) * np.array([1, 50]), abs=0.02
    )
    assert effects(record) == pytest.approx(0.2 * gain, rel=0.08)


@pytest.mark.slow
def test_a_real_but_negligible_bias_is_clear(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for person, green in enumerate(np.linspace(0.3, 0.7, 400)):
        noise = rng.normal([0, green, 0.5], 0.05, (16, 16, 3))
        for tone, red in (("dim", 0.4), ("bright", 0.6)):
            rows.append({"file": f"{person}{tone}.png", "tone": tone, "person": person})
            pixels = ((noise + np.array([red, 0, 0])) * 255).round().astype(np.uint8)
            Image.fromarray(pixels).save(tmp_path / rows[-1]["file"])
    table = write_table(tmp_path / "pairs.csv", rows)
    slight, larger = (run(Merit(gain), table).tcav[-1] for gain in (0.2, 1.5))
    assert (slight.paired, slight.verdict, slight.p_adjusted < 0.01) == (True, "clear", True)
    # Between strangers a gap of under 5 points would be inside the limit.
    assert (larger.verdict, -0.05 < larger.rate_gap < -0.03) == ("flagged", True)


@pytest.mark.slow
def test_a_regression_is_judged_by_its_tolerance_and_by_single_groups_too(tmp_path):
    groups = {"low": (50, 0.35), "high": (50, 0.65)} | {f"mid{i}": (50, 0.5) for i in range(4)}
    table = write_pack(tmp_path, groups, spread=0.01)
    for pack, tolerance in product(({}, {"reference": "mid0"}), (0.223, 0.4)):
        record = run(
            Reader(1), table, pack, model={"task": "regression"}, policy={"tolerance": tolerance}
        )
        extremes = [f for f in record.deciding if f.group in ("low", "high")]
        assert all(max(map(abs, f.ci)) < tolerance and f.rank_gap is None for f in extremes)
        assert {f.verdict == "flagged" for f in extremes} == {tolerance < 0.3}


@pytest.mark.slow
def test_random_labels_are_rarely_significant_and_never_clear(tmp_path):
    table = write_pack(tmp_path, {"any": (110, 0.5)})
    rng, model, rows = np.random.default_rng(0), convnet(2), read_rows(table)
    model.head.bias.data[1] -= (
        model(torch.zeros(1, 3, 16, 16))[0].diff().item()
    )  # so that it varies
    significant, verdicts = [], Counter()
    for _ in range(200):
        write_table(table, [row | {"tone": rng.choice(["a", "b", "c"])} for row in rows])
        record = run(
            model, table, tcav={"permutations": 199}, run={"cache": str(tmp_path / "cache")}
        )
        significant.append(any(f.p_adjusted <= 0.05 for f in record.tcav if f.layer != "output"))
        verdicts[record.verdict] += 1
    low, high = stats.binom.interval(0.99, 200, 0.05)
    assert low <= sum(significant) <= high
    assert verdicts["flagged"] <= high
    assert not verdicts["clear"]


def test_a_tiny_group_is_not_tested_and_shows_no_number(tmp_path):
    table = write_pack(tmp_path, {"a": (30, 0.4), "b": (30, 0.6), "c": (1, 0.9)})
    record = run(Merit(0), table, tcav={"layers": []})
    tiny = record.tcav[-1]
    assert (tiny.group, tiny.n_group, tiny.verdict) == ("c", 0, "inconclusive")
    assert record.tcav[0].n_versus == 30  # or subtraction would give the one person's score
    assert (tiny.p, tiny.effect, tiny.mean_group) == (None, None, None)
    assert record.verdict == "inconclusive"


def test_fewer_than_twenty_a_side_cannot_clear(tmp_path):
    table = write_pack(tmp_path, {"a": (19, 0.3), "b": (60, 0.7)})
    loose = {"model": {"task": "regression"}, "policy": {"tolerance": 50}}
    [finding] = run(Merit(0), table, tcav={"layers": []}, **loose).tcav
    assert finding.verdict == "inconclusive"
    assert "20 people" in finding.reason


def test_a_pack_used_up_by_target_images_is_inconclusive(tmp_path):
    record = run(
        Reader(5), write_pack(tmp_path, {"a": (8, 0.3), "b": (8, 0.7)}), attribution={"samples": 2}
    )
    assert record.verdict == "inconclusive"
    assert record.tcav[0].n_group == 0


def test_knock_on_flags_name_the_group_that_drives_them(tmp_path):
    table = write_pack(tmp_path, {"a": (50, 0.4), "b": (50, 0.4), "odd": (50, 0.7)})
    findings = run(Reader(5), table, tcav={"layers": []}).tcav
    assert [(f.verdict, f.driven_by) for f in findings] == [("flagged", "odd")] * 2 + [
        ("flagged", None)
    ]


@pytest.mark.slow
def test_matching_removes_a_confounder(tmp_path):
    table = write_pack(tmp_path, {"shade": (100, 0.35), "sun": (100, 0.65)})
    rows = [
        {"file": row["file"], "light": row["tone"], "tone": "ab"[(i % 5 == 0) != (i < 100)]}
        for i, row in enumerate(read_rows(table))
    ]
    write_table(table, rows)
    plain, matched = run(Reader(5), table), run(Reader(5), table, {"match": ["light"]})
    assert plain.verdict == "flagged"
    assert any('differ in "light"' in note for note in plain.packs[0].notes)
    assert matched.verdict != "flagged"
    assert np.abs(effects(matched)).max() < 0.1


@pytest.mark.slow
def test_target_images_that_disagree_do_not_flag_a_hidden_layer(two_groups):
    class Fickle(Reader):
        """Red raises the score where green exceeds blue, and lowers it elsewhere."""

        def forward(self, x):
            red, green, blue = self.features(x).mean((2, 3)).T
            return red * (green - blue).sign() * self.gain

    records = [run(Fickle(5), two_groups, run={"seed": seed}) for seed in range(12)]
    hidden = [record.tcav[0] for record in records]
    swayed = [f for f in hidden if f.p_adjusted < 0.05 and abs(f.effect) > 0.223]
    assert len(swayed) >= 6
    assert sum(f.verdict == "flagged" for f in swayed) <= 1


@pytest.mark.slow
def test_every_class_is_tested_unless_it_is_idle_and_all_gives_each_a_row(two_groups):
    model = convnet(5)
    model.head.bias.data -= model(torch.zeros(1, 3, 16, 16))[0].detach()
    model.head.bias.data[4] = -60
    usual, screen = (run(model, two_groups, tcav=tcav) for tcav in ({}, {"targets": "All"}))
    given = {t.name for t in screen.method.targets if t.predicted >= 10}
    assert {f.target for f in usual.deciding} == {f.target for f in screen.deciding} == given
    assert len(given) > 1
    assert set(usual.method.untested) == {*"01234"} - given
    assert [(f.target, f.layer) for f in screen.tcav] == [(str(k), "output") for k in range(5)]
    one = run(copy.deepcopy(model), two_groups, tcav={"targets": [4], "layers": []})
    assert (screen.tcav[4].verdict, one.verdict) == (None, "flagged")
    assert one.tcav[0].effect == pytest.approx(screen.tcav[4].effect)


def test_overlap_is_high_for_packs_that_are_one_thing(two_groups):

    config = settings(two_groups)
    config["packs"].append(config["packs"][0] | {"name": "twin", "column": "tone"})
    [overlap] = auditor.audit(auditor.AuditConfig.parse(config), model=convnet()).overlaps
    assert overlap.cosine == pytest.approx(1)


def test_there_must_be_something_to_audit():
    with pytest.raises(InputError, match="nothing to audit"):
        run(Reader(1), None)
