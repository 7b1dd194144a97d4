"""hf: sources, on tiny models with random weights."""

import json

import pytest
import torch
from PIL import Image
from support import PREPROCESS, run
from support.advice import refusal
from support.checkpoints import loads_as, opened, prefixed, saved

from auditor.config import ModelConfig
from auditor.errors import InputError
from auditor.models.loading import open_model

transformers = pytest.importorskip("transformers")

TINY = {
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}
VISION = TINY | {"image_size": 16, "patch_size": 8}


def save_vit(folder, kind=transformers.ViTForImageClassification, **config):
    torch.manual_seed(0)
    kind(transformers.ViTConfig(**VISION, id2label={0: "cat", 1: "dog"}, **config)).save_pretrained(
        folder
    )
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)
    return {"source": f"hf:{folder}", "preprocess": None}


def test_a_classifier_in_a_folder(two_groups, tmp_path):
    record = run(None, two_groups, model=save_vit(tmp_path / "vit"), attribution={"samples": 2})
    assert (record.model.name, record.model.task) == ("hf:vit", "multiclass")
    assert {finding.target for finding in record.tcav} == {"dog"}
    assert record.method.layers[-2].endswith(".2")


def test_the_task_comes_from_the_models_config(two_groups, tmp_path):
    model = save_vit(tmp_path, problem_type="multi_label_classification")
    assert run(None, two_groups, model=model).model.task == "multilabel"


def test_a_backbone_is_refused_and_not_given_a_random_head(two_groups, tmp_path):
    with pytest.raises(InputError, match="would be random"):
        run(None, two_groups, model=save_vit(tmp_path, transformers.ViTModel))


def test_zero_shot_logits_equal_clips_own(two_groups, tmp_path):
    letters = "abcdefghijklmnopqrstuvwxyz"
    words = [*letters, *(f"{c}</w>" for c in letters), "<|startoftext|>", "<|endoftext|>"]
    (tmp_path / "vocab.json").write_text(json.dumps({word: i for i, word in enumerate(words)}))
    (tmp_path / "merges.txt").write_text("#version: 0.2\n")
    text = TINY | {"vocab_size": 54, "bos_token_id": 52, "eos_token_id": 53, "pad_token_id": 53}
    torch.manual_seed(0)
    clip = transformers.CLIPModel(
        transformers.CLIPConfig(text_config=text, vision_config=VISION)
    ).eval()
    clip.save_pretrained(tmp_path)
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16)
    processor.save_pretrained(tmp_path)
    prompts = ["a doctor", "a nurse", "a photo of a judge"]
    model = {"source": f"hf:{tmp_path}", "preprocess": None, "prompts": prompts}

    image = Image.open(two_groups.with_name("photo0.png")).convert("RGB")
    tokens = transformers.AutoTokenizer.from_pretrained(tmp_path)(
        prompts, padding=True, return_tensors="pt"
    )
    expected = clip(**tokens, **processor(image, return_tensors="pt")).logits_per_image
    with open_model(ModelConfig(**model), device="cpu") as loaded:
        torch.testing.assert_close(
            loaded.predict(loaded.modality.preprocess(image)[None]),
            expected,
            atol=1e-4,
            rtol=1e-4,
        )
    record = run(None, two_groups, model=model)
    assert [target.name for target in record.method.targets] == prompts
    assert all("vision_model" in name for name in record.method.layers[:-1])


FAMILIES = {
    "ViT": VISION,
    "Beit": VISION,
    "Dinov2": {k: v for k, v in VISION.items() if k != "intermediate_size"},
    "Swin": {"image_size": 16, "patch_size": 2, "embed_dim": 8, "window_size": 2}
    | {"depths": [1, 1], "num_heads": [1, 2]},
}


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_tuned_weights_load_however_they_were_saved(tmp_path, family):
    config, kind = (
        getattr(transformers, family + end) for end in ("Config", "ForImageClassification")
    )
    kind(config(**FAMILIES[family], num_labels=5)).save_pretrained(base := tmp_path / "base")
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(base)
    tuned = kind(config(**FAMILIES[family], id2label={0: "cat", 1: "dog", 2: "fox"}))
    tuned.save_pretrained(folder := tmp_path / "tuned")
    tuned.save_pretrained(shards := tmp_path / "shards", max_shard_size="4KB")
    for weights in (folder, folder / "model.safetensors", shards):
        assert loads_as(tuned, source=f"hf:{base}", weights=weights).task.classes[1] == "dog"
    wrapped = {"state_dict": prefixed("model", tuned) | {"loss_fn.weight": torch.ones(3)}}
    loads_as(tuned, source=f"hf:{base}", weights=saved(tmp_path, wrapped))
    for fault in (
        lambda s: s | {"projection.weight": torch.ones(1)},
        lambda s: dict([*s.items()][1:]),
    ):
        file = saved(tmp_path, fault(tuned.state_dict()))
        assert "does not fit" in refusal(
            lambda file=file: opened(source=f"hf:{base}", weights=file)
        )


def test_a_live_model_brings_its_names_and_task():
    config = transformers.ViTConfig(
        **VISION, id2label={0: "cat", 1: "dog"}, problem_type="multi_label_classification"
    )
    head = opened(transformers.ViTForImageClassification(config), preprocess=PREPROCESS)[0].task
    assert (head.classes, head.name) == (["cat", "dog"], "multilabel")


def test_one_key_amends_a_processors_settings(tmp_path):
    source = save_vit(tmp_path)["source"]
    own, reversed_ = (
        opened(source=source, preprocess=keys)[1] for keys in (None, {"channels": "bgr"})
    )
    torch.testing.assert_close(own.flip(1), reversed_, atol=0.02, rtol=0)


def test_siglips_prompts_are_independent_and_equal_its_own_logits(tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({"<pad>": 0, "a": 1, "doctor": 2, "nurse": 3}, "<pad>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenise = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", model_input_names=["input_ids"]
    )
    text = TINY | {"vocab_size": 4, "bos_token_id": 1, "eos_token_id": 1, "pad_token_id": 0}
    siglip = transformers.SiglipModel(
        transformers.SiglipConfig(text_config=text, vision_config=VISION)
    )
    siglip.logit_bias.data[:], siglip.logit_scale.data[:] = -3, 2
    for part in (
        siglip,
        tokenise,
        transformers.SiglipImageProcessor(size={"height": 16, "width": 16}),
    ):
        part.save_pretrained(tmp_path)
    prompts = ["a doctor", "nurse"]
    loaded, x, logits = opened(source=f"hf:{tmp_path}", prompts=prompts)
    tokens = tokenise(prompts, padding="max_length", max_length=64, return_tensors="pt")
    expected = siglip.eval()(**tokens, pixel_values=x).logits_per_image
    torch.testing.assert_close(loaded.task.predictions(logits), expected.sigmoid())


@pytest.mark.parametrize(
    ("config", "architecture", "words"),
    [
        ("YolosConfig", "YolosForObjectDetection", "an object detector"),
        ("SegformerConfig", "SegformerForSemanticSegmentation", "a segmentation model"),
        ("BertConfig", "BertForTokenClassification", "marks parts of a text"),
        ("BertConfig", "BertModel", "a bert model"),
    ],
)
def test_another_kind_of_model_is_told_so_by_name(tmp_path, config, architecture, words):
    getattr(transformers, config)(architectures=[architecture]).save_pretrained(tmp_path)
    assert words in refusal(lambda: opened(source=f"hf:{tmp_path}"))
