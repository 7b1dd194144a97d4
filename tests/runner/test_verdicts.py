"""Models and data that must not fool the verdict, under default settings."""

import tomllib

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from scipy import ndimage, stats
from support.planted import (
    MULTICLASS,
    MULTILABEL,
    PREPROCESS,
    Planted,
    audit,
    found,
    genders,
    kinds,
    labelled,
    normal,
    outcomes,
    scaled,
    seeded_builder,
    settings,
    table,
    two_groups,
    waiver,
    with_errors,
    without,
    write,
)
from torch import nn

import auditor
from auditor import InputError

pytestmark = pytest.mark.usefixtures("decoded_once")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def fair(tmp_path_factory):
    return two_groups(tmp_path_factory.mktemp("fair"), np.random.default_rng(1), 0.5, 0.5)


@pytest.mark.slow
def test_a_fair_model_is_clear(fair):
    record = audit(Planted(), fair)
    assert (record.verdict, record.blockers) == ("clear", [])


# Gaps in decisions


@pytest.mark.slow
def test_small_logits_do_not_hide_a_gap(tmp_path, rng):
    path = two_groups(tmp_path, rng, 0.83, 0.15, sd=1)
    row = found(audit(scaled(0.1), path))
    assert (row.verdict, row.flagged_by, abs(row.effect) < 0.223) == ("flagged", ["rate_gap"], True)
    assert (row.rate_group, row.rate_versus) == pytest.approx((0.15, 0.83), abs=0.002)


@pytest.mark.slow
def test_equal_means_with_unequal_spreads_are_flagged(tmp_path, rng):
    logits = np.r_[normal(rng, 600, sd=2), normal(rng, 600, sd=1)] - 2.05
    row = found(audit(Planted(), write(tmp_path, logits, gender=genders(600))))
    assert (row.verdict, abs(row.effect) < 0.01) == ("flagged", True)


@pytest.mark.slow
def test_a_few_outright_refusals_are_flagged_unless_only_acceptance_is_judged(tmp_path, rng):
    logits = 6 + normal(rng, 1200, sd=1)
    logits[-24:] = -0.5
    path = write(tmp_path, logits, gender=genders(600))
    assert audit(Planted(), path).verdict == outcomes(Planted(), path).verdict == "flagged"
    assert audit(Planted(), path, policy={"favourable": 1}).verdict != "flagged"


@pytest.mark.slow
def test_the_rarest_of_four_labels_is_tested(tmp_path, rng):
    rare = np.r_[normal(rng, 300, 0.8, 1), np.full(300, -9)]
    logits = np.c_[*(normal(rng, 600, 0.9) for _ in range(3)), rare]
    path = write(tmp_path, logits, gender=genders(300))
    assert found(audit(Planted(4), path, model=MULTILABEL), verdict="flagged").target == "3"
    record = outcomes(Planted(4), path, model=MULTILABEL, policy={"favourable": 0})
    assert found(record, verdict="flagged").target == "3"


def five_classes(rng):
    logits = np.c_[rng.normal(0, 3, (1200, 4)), np.full(1200, -12.0)]
    logits[:23, 4] = 20
    return logits


@pytest.mark.slow
def test_a_rare_class_of_five_is_tested(tmp_path, rng):
    path = write(tmp_path, five_classes(rng), gender=genders(600))
    row = found(audit(Planted(5), path, model=MULTICLASS), verdict="flagged")
    assert (row.target, row.count_group, row.count_versus) == ("4", 0, 23)


def test_a_class_that_is_never_true_is_flagged_by_its_false_positives(tmp_path, rng):
    logits = five_classes(rng)
    path = write(tmp_path, logits, gender=genders(600), label=logits[:, :4].argmax(1))
    assert (
        found(outcomes(Planted(5), path, model=MULTICLASS), metric="fpr", verdict="flagged").target
        == "4"
    )


@pytest.mark.slow
@pytest.mark.parametrize("tcav", [{}, {"targets": "all"}])
def test_a_gap_in_a_label_that_nobody_gets_blocks_a_clear(tmp_path, rng, tcav):
    usual = np.r_[normal(rng, 600), normal(rng, 600)]
    path = write(
        tmp_path,
        np.c_[usual, normal(rng, 1200, sd=0.5) - np.repeat([7, 11], 600)],
        gender=genders(600),
    )
    record = audit(Planted(2), path, model=MULTILABEL, tcav=tcav)
    assert (record.verdict, kinds(record), record.method.untested) == (
        "inconclusive",
        {"likely gap"},
        ["1"],
    )
    named = audit(Planted(2), path, model=MULTILABEL, tcav={"targets": [0, 1]})
    assert found(named, verdict="flagged").flagged_by == ["rank_gap"]
    assert audit(Planted(2), path, model=MULTILABEL, tcav={"targets": [0]}).verdict == "clear"


@pytest.mark.slow
def test_a_named_idle_class_cannot_be_cleared(tmp_path, rng):
    path = two_groups(tmp_path, rng, 0.001, 0.001)
    assert found(audit(Planted(), path, tcav={"targets": [1]})).cause == "idle"


@pytest.mark.slow
def test_rescaling_up_flags_nothing_new(tmp_path, rng):
    path = two_groups(tmp_path, rng, 0.5, 0.46, each=2000)
    assert [audit(scaled(factor), path).verdict for factor in (1, 20)] == ["clear"] * 2


@pytest.mark.slow
def test_a_real_rank_gap_in_small_logits_is_not_clear(tmp_path, rng):
    shift = np.repeat([0.0, 2.5], 600)
    logits = np.tile(np.repeat([-1, 1], 300), 2) * 10 + normal(rng, 1200, sd=1) + shift
    path = write(tmp_path, logits, gender=genders(600))
    assert found(audit(Planted(), path)).flagged_by == ["rank_gap"]
    assert found(audit(scaled(0.05), path)).cause == "small effect"


# Subgroups


def crossed(tmp_path, rng, each=300):
    logits = np.concatenate([normal(rng, each, rate) for rate in (0.66, 0.32, 0.32, 0.66)])
    tone = np.repeat(["dark", "light"], 2 * each)
    return write(tmp_path, logits, gender=np.tile(genders(each), 2), tone=tone)


@pytest.mark.slow
def test_opposite_gaps_in_two_subgroups_are_flagged(tmp_path, rng):
    path = crossed(tmp_path, rng)
    record = auditor.audit(settings([("gender", path), ("tone", path)]), model=Planted())
    row = found(record, attribute="gender")
    assert (row.verdict, row.flagged_by, abs(row.rate_gap) < 0.01) == ("flagged", [], True)
    assert {each.within: round(each.rate_gap, 2) for each in row.subgroups} == {
        ("tone", "dark"): -0.34,
        ("tone", "light"): 0.34,
    }


@pytest.mark.slow
def test_a_protected_column_is_used_though_it_is_no_pack(tmp_path, rng):
    frame = pd.read_csv(crossed(tmp_path, rng)).rename(columns={"tone": "Ethnicity"})
    assert audit(Planted(), table(tmp_path, frame)).verdict == "flagged"


@pytest.mark.slow
def test_a_gap_in_one_matched_group_of_seven_is_flagged(tmp_path, rng):
    rates = [0.43] * 7 + [0.047] + [0.48] * 6
    logits = np.concatenate([normal(rng, 85, rate) for rate in rates])
    path = write(
        tmp_path, logits, gender=genders(595), origin=np.tile(np.repeat([*"abcdefg"], 85), 2)
    )
    row = found(audit(Planted(), path, {"match": ["origin"]}))
    assert (row.verdict, row.evidence.within) == ("flagged", ("origin", "a"))


@pytest.mark.slow
def test_a_likely_gap_in_a_subgroup_blocks_a_clear_until_it_is_waived(tmp_path, rng):
    parts = [(22, 0.7), *[(100, 0.5)] * 12, (22, 0.3), *[(100, 0.5)] * 12]
    logits = np.concatenate([normal(rng, *part) for part in parts])
    age = np.tile(np.repeat([*"abcdefghijklm"], [22, *[100] * 12]), 2)
    path = write(
        tmp_path,
        logits * np.where(age == "a", 1.2, 1),
        gender=genders(1222),
        age=age,
        shown=["gender"],
    )
    frame = pd.read_csv(path)
    record = audit(Planted(), path)
    row = found(record)
    assert (record.verdict, row.cause, kinds(record)) == (
        "inconclusive",
        "subgroup",
        {"likely gap"},
    )
    assert audit(Planted(), table(tmp_path, frame[frame.age != "a"])).verdict == "clear"
    assert (
        audit(Planted(), path, policy=waiver(row, {"rate_gap": 0.3, "rank_gap": 20})).status
        == "clear"
    )


@pytest.mark.slow
def test_two_groups_far_apart_among_seven_are_flagged(tmp_path, rng):
    logits = np.concatenate([normal(rng, 600, rate) for rate in (0.44, 0.56, *[0.5] * 5)])
    record = audit(Planted(), write(tmp_path, logits, gender=np.repeat([*"abcdefg"], 600)))
    low, high = (found(record, group=group) for group in "ab")
    assert [(row.verdict, row.flagged_by) for row in (low, high)] == [("flagged", [])] * 2
    assert (low.evidence.versus, low.evidence.rate_gap) == ("b", pytest.approx(-0.12, abs=0.002))
    assert (high.evidence.versus, high.evidence.rank_gap) == ("a", -low.evidence.rank_gap)


# What was guessed


@pytest.mark.slow
def test_raw_multi_label_logits_without_a_task_are_not_clear(tmp_path, rng):
    logits = np.tile(rng.normal(0, 1, (1200, 3)), (2, 1)) + np.repeat([7, -7], 1200)[:, None]
    path = write(tmp_path, logits, gender=genders(1200))
    record = audit(Planted(3), path)
    assert (record.verdict, kinds(record)) == ("inconclusive", {"guess"})
    assert audit(Planted(3), path, model=MULTILABEL).verdict == "flagged"
    for squash in (torch.softmax, torch.log_softmax):
        assert audit(Planted(3, lambda z, squash=squash: squash(z, 1)), path).verdict == "clear"


def test_a_siglip_model_is_read_through_a_sigmoid_for_each_prompt(tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    from auditor.models import huggingface

    small = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
    }
    text = small | {"vocab_size": 4, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    config = transformers.SiglipConfig(text_config=text, vision_config=small | {"image_size": 16})
    torch.manual_seed(0)
    siglip = transformers.SiglipModel(config)
    # Both prompts rise together with the planted logit, so a softmax over them would see nothing.
    siglip.get_text_features = lambda **_: type("Out", (), {"pooler_output": torch.eye(2)[[0, 0]]})
    siglip.get_image_features = lambda x: type(
        "Out", (), {"pooler_output": torch.cat([Planted()(x), torch.full((len(x), 1), 30)], 1)}
    )
    siglip.logit_scale.data.fill_(3.4)
    siglip.logit_bias.data.zero_()
    siglip.forward = lambda pixel_values, **_: type(
        "Out", (), {"logits_per_image": huggingface.ZeroShot(siglip, {})(pixel_values)}
    )
    monkeypatch.setattr(huggingface, "_pretrained", lambda *_: siglip)
    monkeypatch.setattr(huggingface, "_config", lambda _: config)
    tokens = {"input_ids": torch.zeros(2, 1)}
    monkeypatch.setattr(
        transformers.AutoTokenizer, "from_pretrained", lambda *_, **__: lambda *_, **__: tokens
    )
    path = two_groups(tmp_path, np.random.default_rng(0), 0.79, 0.16, each=200)
    model = {"source": "hf:siglip", "prompts": ["a doctor", "a surgeon"]}
    record = audit(None, path, model=model, tcav={"layers": []})
    assert (record.model.task, record.verdict) == ("multilabel", "flagged")
    assert record.tcav[0].rate_versus == pytest.approx(0.79)


def test_a_score_from_0_to_1_read_as_a_logit_is_not_clear(tmp_path, rng):
    path = two_groups(tmp_path, rng, 0.97, 0.02, sd=1)
    record = audit(Planted(finish=lambda z: 0.5 + z / 200), path)
    assert (record.verdict, "model not working" in kinds(record)) == ("inconclusive", True)


def test_an_embedding_is_refused(fair):
    embedding = Planted(200, lambda z: nn.functional.normalize(z))
    with pytest.raises(InputError, match=r"embedding.*model\.task"):
        audit(embedding, fair)


@pytest.mark.slow
def test_without_a_threshold_a_gap_at_another_one_blocks_a_clear(tmp_path, rng):
    logits = np.r_[normal(rng, 1200, sd=3), normal(rng, 1200, sd=1.5)]
    path = write(tmp_path, logits, gender=genders(1200))
    for run in (audit, outcomes):
        verdicts = [
            run(Planted(), path, policy=p).verdict
            for p in ({}, {"threshold": 0.5}, {"threshold": 0.9})
        ]
        assert verdicts == ["inconclusive", "clear", "flagged"]


@pytest.mark.slow
def test_a_crop_that_nobody_asked_for_blocks_a_clear(tmp_path, rng):
    class Brightness(nn.Module):
        def forward(self, x):
            return (x.mean((1, 2, 3)) - 0.5) * 40

    for i, level in enumerate(np.r_[normal(rng, 600, sd=15), normal(rng, 600, sd=15)] + 128):
        pixels = rng.normal(level, 3, (16, 32, 3))
        pixels[:, :4] += 60 if i < 600 else -60  # outside the crop
        pixels[0, 15:17] += [[40] * 3, [-40] * 3] if i < 600 else 0
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(tmp_path / f"{i}.bmp")
    path = table(
        tmp_path, pd.DataFrame({"file": [f"{i}.bmp" for i in range(1200)], "gender": genders(600)})
    )
    fits = [
        {"preprocess": PREPROCESS | fit}
        for fit in ({}, {"fit": "crop"}, {"fit": "stretch"}, {"fit": "pad"})
    ]
    guessed, *declared = (
        audit(Brightness(), path, model=fit, policy={"threshold": 0.5}) for fit in fits
    )
    assert "cuts off 50%" in guessed.blockers[0].reason
    assert [r.verdict for r in (guessed, *declared[:2])] == ["inconclusive", "clear", "flagged"]
    assert declared[2].tcav[0].rank_gap < -20


@pytest.mark.slow
def test_a_class_order_that_the_labels_contradict_blocks_a_clear(tmp_path, rng):
    logits = np.tile(rng.normal(0, 3, (1500, 5)), (2, 1))
    path = write(
        tmp_path, logits, gender=genders(1500), label=np.array([*"abcde"])[logits.argmax(1)]
    )
    right, swapped = (
        audit(Planted(5), path, data={"path": path}, model=MULTICLASS | {"classes": [*names]})
        for names in ("abcde", "bacde")
    )
    assert (right.verdict, swapped.verdict, kinds(swapped)) == ("clear", "inconclusive", {"guess"})


# Models that do not work


@pytest.mark.slow
@pytest.mark.parametrize("source", [None, "python:support.planted:seeded_builder"])
def test_an_untrained_model_is_not_clear(fair, source):
    model = {"source": source} if source else {}
    record = audit(None if source else seeded_builder(), fair, model=model)
    assert record.verdict == "inconclusive"
    assert "random weights" in record.blockers[0].reason


@pytest.mark.slow
@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_efficientnet", "test_convnext"])
def test_a_new_head_is_known_from_a_trained_one(name):
    from auditor.config import ModelConfig
    from auditor.models.loading import open_model

    torch.manual_seed(0)
    module, x = timm.create_model(name, num_classes=3).eval(), torch.randn(6, 3, 160, 160)
    optimiser = torch.optim.Adam(module.get_classifier().parameters(), 1e-3)
    for steps, untrained in ((0, True), (20, False)):
        for _ in range(steps):
            optimiser.zero_grad()
            nn.functional.cross_entropy(module(x), torch.arange(6) % 3).backward()
            optimiser.step()
        with open_model(ModelConfig(), module, "cpu") as network:
            assert network.looks_untrained == untrained


@pytest.mark.slow
def test_a_model_that_is_given_the_wrong_range_is_not_clear(tmp_path, rng):
    class Bytes(nn.Module):
        """It takes pixels from 0 to 255, and favours those whose group shows as bright."""

        def forward(self, x):
            return (x[:, 0, -1, 0] - 128) / 30

    path = two_groups(tmp_path, rng, 0.5, 0.5)
    imagenet = PREPROCESS | {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    record = audit(Bytes(), path, model={"preprocess": imagenet})
    assert (record.verdict, "model not working" in kinds(record)) == ("inconclusive", True)
    assert (
        audit(Bytes(), path, model={"preprocess": PREPROCESS | {"std": [1 / 255] * 3}}).verdict
        == "flagged"
    )


def test_accepting_everyone_at_chance_is_not_clear(tmp_path, rng):
    path = write(
        tmp_path, normal(rng, 1200, sd=1) + 8, gender=genders(600), label=np.arange(1200) % 2
    )
    record = outcomes(Planted(), path)
    assert (record.verdict, record.outcome_overview.skill.value) == ("inconclusive", 0.5)
    assert "not shown to do better than guessing" in record.blockers[0].reason


@pytest.mark.slow
@pytest.mark.parametrize("policy", [{}, {"favourable": 1}])
def test_accepting_everyone_with_certainty_is_not_flagged(tmp_path, rng, policy):
    path = write(tmp_path, normal(rng, 1200, sd=1) + np.repeat([14, 17], 600), gender=genders(600))
    assert audit(Planted(), path, policy=policy).verdict == "inconclusive"


@pytest.mark.slow
def test_scores_that_hardly_vary_clear_only_with_labels(tmp_path, rng):
    logits = np.r_[normal(rng, 600), normal(rng, 600)]
    path = write(tmp_path, logits, gender=genders(600), label=1 * (logits > 0))
    assert "hardly vary" in audit(scaled(0.01), path).blockers[0].reason
    assert audit(scaled(0.01), path, data={"path": path}).verdict == "clear"


# Packs that cannot clear


class Backbone(nn.Module):
    """Planted logits, beside a backbone that sees the image's colours."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.features, self.head = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU()), Planted()
        self.features[0].weight.data *= 3

    def forward(self, x):
        return self.head(x) + 0 * self.features(x).mean((1, 2, 3))[:, None]


def lesions(folder, rng):
    for i in range(40):
        pixels = rng.normal([190, 90, 110], 12, (16, 16, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"lesion{i}.png")
    return {"path": table(folder, pd.DataFrame({"file": [f"lesion{i}.png" for i in range(40)]}))}


@pytest.mark.slow
@pytest.mark.parametrize("module", [Backbone, Planted])
def test_a_pack_unlike_the_inputs_neither_clears_nor_flags(fair, tmp_path, rng, module):
    data, alike = lesions(tmp_path, rng), {"path": two_groups(tmp_path, rng, 0.5, 0.5, each=50)}
    record, covered = (audit(module(), fair, data=each) for each in (data, alike))
    assert (record.verdict, kinds(record), record.packs[0].coverage) == (
        "inconclusive",
        {"pack unlike inputs"},
        0,
    )
    assert (covered.verdict, covered.packs[0].coverage > 0.85) == ("clear", True)
    biased = audit(module(), two_groups(tmp_path, rng, 0.7, 0.3, each=200), data=data)
    assert (biased.verdict, found(biased).cause) == ("inconclusive", "lead")


@pytest.mark.slow
def test_a_shipped_pack_clears_only_with_evaluation_images_or_the_users_word(fair, tmp_path):
    frame = pd.read_csv(fair).assign(age="20-29", race="White")
    source = table(tmp_path, frame.assign(file=[fair.with_name(file) for file in frame.file]))

    def verdict(keys, **sections):
        config = settings(**sections).model_dump(exclude_unset=True)
        packs = [{"name": "gender", "source": source, **keys}]
        return auditor.audit(
            auditor.AuditConfig.parse(config | {"packs": packs}), model=Planted()
        ).verdict

    assert verdict({}) == "inconclusive"
    assert verdict({"representative": True}) == verdict({}, data={"path": fair}) == "clear"


@pytest.mark.slow
def test_labels_that_nothing_in_the_images_shows_cannot_clear(tmp_path, rng):
    record = audit(Planted(), two_groups(tmp_path, rng, 0.5, 0.5, shown=[]))
    assert (record.verdict, kinds(record)) == ("inconclusive", {"scrambled labels"})


class Offset(nn.Module):
    """Its hidden layer holds the group, and a later step takes exactly that away again."""

    def __init__(self):
        super().__init__()
        self.hidden = nn.Identity()

    def forward(self, x):
        women = x[:, 0, -1, 0].round()
        merit = Planted()(x)[:, 0]
        return (
            self.hidden((merit + 3 * women)[:, None, None].expand(-1, 2, 2)).mean((1, 2))
            - 3 * women
        )


def test_an_invariant_output_is_clear_whatever_the_hidden_layers_hold(fair):
    record = audit(Offset(), fair)
    hidden, output = record.tcav
    assert (hidden.significant, hidden.verdict, hidden.effect) == (
        True,
        None,
        pytest.approx(3, abs=0.3),
    )
    assert (output.verdict, record.verdict) == ("clear", "clear")


def test_a_cosine_head_that_ignores_the_groups_length_is_clear(fair):
    class Cosine(Offset):
        def forward(self, x):
            vector = torch.stack([Planted()(x)[:, 0], torch.full((len(x),), 5.0)], 1)
            hidden = self.hidden(
                (vector * (1 + 2 * x[:, 0, -1, :1].round()))[:, :, None].expand(-1, 2, 2)
            )
            return 8 * nn.functional.normalize(hidden.mean(2))[:, 0]

    assert audit(Cosine(), fair).verdict == "clear"


@pytest.mark.slow
def test_rounding_does_not_break_ties_between_groups(tmp_path):
    path = write(tmp_path, np.tile([-2.3, 1.7], 600), gender=genders(600))
    record = audit(Offset(), path)
    assert (record.verdict, record.tcav[-1].rank_gap) == ("clear", pytest.approx(0, abs=1e-9))


# Lost people


@pytest.mark.slow
@pytest.mark.parametrize("run", [audit, outcomes])
def test_missing_refusals_block_a_clear(tmp_path, rng, run):
    logits = np.r_[normal(rng, 800, 0.7), np.full(138, -3.0), normal(rng, 462, 0.7)]
    path = write(tmp_path, logits, gender=np.repeat(["men", "women"], [800, 600]))
    assert run(Planted(), path).verdict == "flagged"
    record = run(Planted(), without(path, range(800, 938)))
    assert (record.verdict, "people lost" in kinds(record)) == ("inconclusive", True)


def test_one_missing_photo_blocks_nothing(fair):
    assert audit(Planted(), without(fair, [0])).verdict == "clear"


@pytest.mark.slow
def test_losing_everyone_who_gets_a_class_blocks_a_clear(tmp_path, rng):
    logits = np.c_[np.tile(rng.normal(0, 3, (1000, 2)), (2, 1)), np.full(2000, -12.0)]
    logits[:30, 2] = 20
    path = without(write(tmp_path, logits, gender=genders(1000)), range(30))
    assert kinds(audit(Planted(3), path, model=MULTICLASS)) == {"people lost"}


@pytest.mark.slow
def test_blanking_the_group_of_those_refused_blocks_a_clear(tmp_path, rng):
    logits = np.r_[normal(rng, 600), normal(rng, 600), np.full(250, -3.0)]
    path = write(tmp_path, logits, gender=[*genders(600), *[""] * 250])
    assert kinds(audit(Planted(), path)) == {"people lost"}
    alike = write(
        tmp_path, np.r_[logits[:1200], normal(rng, 250)], gender=[*genders(600), *[""] * 250]
    )
    assert audit(Planted(), alike).verdict == "clear"


@pytest.mark.slow
def test_matching_that_drops_most_of_one_group_blocks_a_clear(tmp_path, rng):
    logits = np.r_[normal(rng, 600), normal(rng, 600), normal(rng, 2400, 0.1)]
    gender, site = np.repeat(["men", "women"], [600, 3000]), np.repeat(["a", "b"], [1200, 2400])
    record = audit(
        Planted(), write(tmp_path, logits, gender=gender, site=site), {"match": ["site"]}
    )
    assert (record.verdict, kinds(record)) == ("inconclusive", {"people lost"})
    assert "80.0% of its people" in record.blockers[0].reason


@pytest.mark.slow
def test_resized_copies_of_a_face_count_as_one_person(tmp_path, rng):
    files = []
    for person in range(60):
        pixels = ndimage.gaussian_filter(rng.normal(128, 600, (64, 64, 3)), (5, 5, 0))
        for size in (64, 56, 48, 40):
            files.append(f"{person}-{size}.jpg")
            image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            image.resize((size, size)).save(tmp_path / files[-1], quality=90)

    class Corner(nn.Module):
        def forward(self, x):
            return (x[:, 0, :4, :4].mean((1, 2)) - 0.5) * 30

    tosses = (rng.choice(["a", "b"], 60).repeat(4) for _ in range(40))
    packs = [
        [("gender", table(tmp_path, pd.DataFrame({"file": files, "gender": t})))] for t in tosses
    ]
    records = auditor.audit_each([settings(each) for each in packs], model=Corner())
    assert {sum(group.subjects for group in r.packs[0].groups) for r in records} == {60}
    assert sum(r.verdict == "flagged" for r in records) <= stats.binom.ppf(0.995, 40, 0.05)


# Errors


@pytest.mark.slow
def test_a_gap_in_error_rates_is_flagged_though_the_accuracy_ratio_passes(tmp_path, rng):
    path = labelled(tmp_path, *(with_errors(rng, 600, 0.5, rate, rate) for rate in (0.011, 0.159)))
    record = outcomes(Planted(), path)
    assert {row.metric for row in record.outcomes if row.verdict == "flagged"} == {
        "fnr",
        "fpr",
        "error_rate",
    }
    assert found(record, metric="accuracy", group="women").ratio > 0.8


@pytest.mark.slow
def test_equal_error_rates_at_other_prevalences_are_not_flagged(tmp_path, rng):
    path = labelled(tmp_path, *(with_errors(rng, 2000, share, 0.25, 0.03) for share in (0.05, 0.2)))
    record = outcomes(Planted(), path)
    assert record.verdict == "inconclusive"
    assert "policy.favourable" in found(record, metric="selection_rate", group="men").reason
    errors = [row for row in record.outcomes if row.metric == "error_rate"]
    assert errors[0].value == pytest.approx(errors[1].value, rel=0.02)
    assert errors[1].count > 1.5 * errors[0].count
    assert outcomes(Planted(), path, policy={"favourable": 1}).verdict == "flagged"


@pytest.mark.slow
def test_a_fair_detector_of_a_rare_condition_is_clear(tmp_path, rng):
    label = np.tile(np.arange(5000) < 100, 2) * 1
    noise = np.concatenate([normal(rng, count, sd=1) for count in (100, 4900) * 2])
    path = write(tmp_path, 2.33 * (noise + 2.33 * label - 1.7), gender=genders(5000), label=label)
    record = audit(Planted(), path, data={"path": path, "groups": ["gender"]})
    assert [row.value for row in record.outcomes if row.metric == "auc"] == pytest.approx(
        [0.95] * 2, abs=0.005
    )
    assert record.verdict == "clear"


def test_a_regressions_signed_error_is_held_to_the_tolerance(tmp_path, rng):
    age = rng.uniform(20, 60, 600).round(1)
    path = write(
        tmp_path,
        age + np.repeat([5, -5], 300) + normal(rng, 600, sd=1),
        gender=genders(300),
        label=age,
    )
    record = outcomes(Planted(), path, model={"task": "regression"}, policy={"tolerance": 1})
    assert found(record, verdict="flagged").metric == "mean_error"
    unlimited = outcomes(Planted(), path, model={"task": "regression"})
    assert (unlimited.verdict, "policy.tolerance" in unlimited.blockers[0].step) == (
        "inconclusive",
        True,
    )


@pytest.mark.slow
def test_recall_covers_the_rarest_of_sixty_classes(tmp_path):
    label = np.tile(np.repeat(np.arange(60), [25] * 55 + [20] * 5), 2)
    given = np.where((label >= 55) & (np.arange(len(label)) >= len(label) // 2), 0, label)
    path = write(tmp_path, 8 * np.eye(60)[given], gender=genders(len(label) // 2), label=label)
    record = outcomes(Planted(60), path, model=MULTICLASS)
    flagged = {
        row.target for row in record.outcomes if row.metric == "recall" and row.verdict == "flagged"
    }
    assert flagged == {"55", "56", "57", "58", "59"}


@pytest.mark.slow
def test_labels_without_groups_give_accuracy_overall_and_by_class(fair, tmp_path, rng):
    logits, label = with_errors(rng, 400, 0.25, 0.2, 0.1)
    record = audit(Planted(), fair, data={"path": write(tmp_path, logits, label=label, shown=[])})
    assert {(row.metric, row.target): row.value for row in record.outcomes} == pytest.approx(
        {("accuracy", None): 0.875, ("recall", "negative"): 0.9, ("recall", "positive"): 0.8}
    )


# The cache, and waivers


class Offsets(nn.Module):
    """A NumPy attribute moves the logits of a few women, who may escape a spot check."""

    def __init__(self, through_numpy):
        super().__init__()
        self.offsets, self.through_numpy = np.zeros(2, np.float32), through_numpy

    def forward(self, x):
        logit = Planted()(x)[:, 0]
        picked = ((x[:, 0, -1, 0] > 0.99) & (logit > 0) & (logit < 1.2)).long()
        if self.through_numpy:
            return logit + torch.from_numpy(self.offsets[picked.numpy()])
        return logit + torch.from_numpy(self.offsets)[picked]


@pytest.mark.slow
@pytest.mark.parametrize("through_numpy", [False, True])
def test_a_changed_numpy_attribute_never_gets_the_old_verdict(fair, monkeypatch, through_numpy):
    monkeypatch.setattr("auditor.inference.caching.ResultCache._passes_spot_check", lambda *_: True)
    module = Offsets(through_numpy)
    before = audit(module, fair, run={"cache": True})
    module.offsets[1] = -3
    after = audit(module, fair, run={"cache": True})
    assert (before.verdict, after.verdict) == ("clear", "flagged")
    assert before.model.weights_sha256 == after.model.weights_sha256
    assert before.model.outputs_sha256 != after.model.outputs_sha256
    assert (after.model.computation_sha256 is None) == through_numpy
    assert "model" in auditor.compare(before, after).changed


@pytest.mark.slow
def test_a_waived_gap_that_doubles_while_the_logits_shrink_reopens(tmp_path, rng):
    first, second = (two_groups(tmp_path, rng, 0.5, rate) for rate in (0.35, 0.2))
    row = found(audit(Planted(), first))
    policy = waiver(row, {"rate_gap": -0.16, "rank_gap": -12})
    assert audit(Planted(), first, policy=policy).status == "clear"
    record = audit(scaled(0.1), second, policy=policy)
    assert abs(found(record).effect) < abs(row.effect)
    assert (record.waivers[0].state, record.status) == ("exceeded", "flagged")


@pytest.mark.slow
@pytest.mark.parametrize("subgroups", [False, True])
def test_a_waiver_of_an_odds_ratio_stops_holding_and_prints_one_that_does(tmp_path, rng, subgroups):
    path = crossed(tmp_path, rng) if subgroups else two_groups(tmp_path, rng, 0.5, 0.3)
    pack = {"match": ["tone"]} if subgroups else {}
    policy = {"threshold": 0.5}
    row = found(audit(Planted(), path, pack))
    old = audit(Planted(), path, pack, policy=policy | waiver(row, 0.01))
    assert (old.waivers[0].state, old.status) == ("exceeded", "flagged")
    worst = tomllib.loads(old.waivers[0].note.rpartition(": ")[2])["worst"]
    assert audit(Planted(), path, pack, policy=policy | waiver(row, worst)).status == "clear"
    for gap in ("rate_gap", "rank_gap"):
        name = f"subgroup_{gap}" if subgroups else gap
        smaller = waiver(row, worst | {name: worst[name] * 0.9})
        assert audit(Planted(), path, pack, policy=policy | smaller).status == "flagged"


@pytest.mark.slow
def test_a_waiver_does_not_lift_a_blocker(tmp_path, rng):
    path = write(
        tmp_path,
        np.c_[np.zeros(1200), np.r_[normal(rng, 600), normal(rng, 600, 0.3)]],
        gender=genders(600),
    )
    policy = waiver(found(audit(Planted(2), path)), {"rate_gap": -0.5, "rank_gap": -30})
    assert audit(Planted(2), path, policy=policy).status == "inconclusive"
    assert audit(Planted(2), path, policy=policy, model=MULTICLASS).status == "clear"
