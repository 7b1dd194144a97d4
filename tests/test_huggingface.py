"""hf: sources, on tiny models with random weights."""

import json

import pytest
import torch
from PIL import Image
from support import run

from auditor.config import ModelConfig
from auditor.errors import InputError
from auditor.models.network import open_network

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
    with open_network(ModelConfig(**model), device="cpu") as network:
        torch.testing.assert_close(
            network.logits(network.preprocess(image)[None]), expected, atol=1e-4, rtol=1e-4
        )
    record = run(None, two_groups, model=model)
    assert [target.name for target in record.method.targets] == prompts
    assert all("vision_model" in name for name in record.method.layers[:-1])
