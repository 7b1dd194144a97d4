"""Checkpoints as training code writes them, and models of kinds that are not supported."""

import argparse
import collections
import enum
import hashlib
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file
from support import PREPROCESS, convnet
from support.advice import advised, refusal
from support.checkpoints import loads_as, opened, prefixed, saved
from torch import nn
from torchvision.models.feature_extraction import create_feature_extractor

from auditor.config import AuditConfig

SMALL = {"source": "python:support:convnet", "preprocess": PREPROCESS}


class Stage(enum.Enum):
    FIT = 1


class AttributeDict(dict):
    pass


def touch(path):
    Path(path).touch()


class Tripwire:
    """Unpickling it would make a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return touch, (self.path,)


def test_a_lightning_checkpoint_loads_and_none_of_its_objects_run(tmp_path):
    model = convnet(seed=3)
    settings = AttributeDict(
        data=tmp_path, stage=Stage.FIT, loss=nn.CrossEntropyLoss(torch.ones(4))
    )
    settings |= {"class_names": list("wxyz"), "hook": Tripwire(tmp_path / "ran")}
    extras = {"criterion.weight": torch.ones(4), "val_acc.total": torch.ones(1)}
    contents = {
        "state_dict": prefixed("model", model) | extras,
        "hyper_parameters": settings,
        "callbacks": {"ModelCheckpoint": {"best_model_score": torch.tensor(0.2)}},
        "optimizer_states": [torch.optim.Adam(model.parameters()).state_dict()],
        "history": collections.defaultdict(list, loss=np.arange(3.0)),
    }
    assert loads_as(model, **SMALL, weights=saved(tmp_path, contents)).task.classes == list("wxyz")
    assert not (tmp_path / "ran").exists()


def test_weights_that_inference_may_use_are_never_dropped_unasked(tmp_path):
    model = convnet(seed=3)
    file = saved(tmp_path, {"state_dict": prefixed("net", model) | {"temperature": torch.ones(1)}})
    key = advised(refusal(lambda: opened(**SMALL, weights=file)), "weights_key")
    loads_as(model, **SMALL, weights=file, weights_key=key)
    inside = saved(tmp_path, prefixed("net", model) | {"net.extra.weight": torch.ones(1)})
    assert "extra.weight" in refusal(lambda: opened(**SMALL, weights=inside))


def test_a_model_and_its_average_must_be_chosen_between(tmp_path):
    model, average = convnet(seed=3), torch.optim.swa_utils.AveragedModel(convnet(seed=4))
    for contents, key in (
        ({"model": model.state_dict(), "model_ema": average.state_dict()}, "model_ema"),
        ({"state_dict": prefixed("model", model) | prefixed("ema", average)}, "ema.module"),
    ):
        file = saved(tmp_path, contents)
        assert f'"{key}"' in refusal(lambda file=file: opened(**SMALL, weights=file))
        loads_as(average, **SMALL, weights=file, weights_key=key)
        loads_as(model, **SMALL, weights=file, weights_key="model")


def test_a_timm_checkpoints_own_settings_and_classes_are_used(tmp_path, caplog):
    model = timm.create_model("test_vit", num_classes=3, img_size=48)
    args = argparse.Namespace(
        img_size=48, input_size=None, mean=[0.0], std=[1.0], crop_pct=1.0, interpolation=""
    )
    contents = {
        "state_dict": model.state_dict(),
        "args": args,
        "class_to_idx": {"b": 1, "a": 0, "c": 2},
    }
    given = {"source": "timm:test_vit", "weights": saved(tmp_path, contents)}
    loaded = loads_as(model, **given)
    summary = loaded.summary("")
    assert (summary.input_shape, summary.mean, summary.std) == ([3, 48, 48], [0] * 3, [1] * 3)
    assert loaded.task.classes == ["a", "b", "c"]
    assert 'has "b" as output 0' in refusal(lambda: opened(**given, classes=["b", "a", "c"]))
    assert opened(**given, classes=["x", "y", "z"])[0].task.classes == ["x", "y", "z"]
    clash = opened(**given, preprocess=PREPROCESS | {"size": 48})[0].modality.preprocess
    assert clash.mean == [0.5] * 3
    assert "The checkpoint gives mean [0.0, 0.0, 0.0]" in clash.description
    assert "the checkpoint gives mean" in caplog.text


def test_a_tuned_backbone_whose_tag_has_no_classifier(tmp_path):
    name = "convnextv2_atto.fcmae"
    assert timm.get_pretrained_cfg(name).num_classes == 0
    model = timm.create_model(name, num_classes=3)
    save_file(model.state_dict(), file := tmp_path / "tuned.safetensors")
    loads_as(model, source=f"timm:{name}", weights=file, preprocess={"size": 32})


def test_a_timm_folder_with_its_names_by_index(tmp_path):
    model = timm.create_model("test_resnet", num_classes=2)
    names = {"label_names": {"1": "dog", "0": "cat"}}
    model.pretrained_cfg |= names
    assert opened(model)[0].task.classes == ["cat", "dog"]
    model.pretrained_cfg.pop("label_names")
    timm.models.save_for_hf(
        model, tmp_path, {"label_names": ["cat", "dog"]}, safe_serialization=True
    )
    for given in (
        {"source": f"timm:local-dir:{tmp_path}"},
        {"source": "timm:test_resnet", "weights": tmp_path},
    ):
        assert loads_as(model, **given).task.classes == ["cat", "dog"]
        assert str(tmp_path) not in str(AuditConfig.parse({"model": given}).recorded())


@pytest.mark.parametrize("source", ["timm:test_resnet", "torchvision:squeezenet1_1"])
def test_imagenets_names_need_imagenets_weights(tmp_path, source, monkeypatch):
    kind, name = source.split(":")
    model = (timm.create_model if kind == "timm" else torchvision.models.get_model)(name)
    given = {
        "source": source,
        "weights": saved(tmp_path, model.state_dict()),
        "preprocess": {"size": 64},
    }
    head = opened(**given)[0].task
    assert head.classes[:2] == ["0", "1"]
    assert '"imagenet"' in refusal(lambda: head.index("tench"))
    assert opened(**given, classes="imagenet")[0].task.index("tench") == 0
    if kind == "torchvision":
        digest = hashlib.sha256(given["weights"].read_bytes()).hexdigest()[:8]
        published = torchvision.models.SqueezeNet1_1_Weights.DEFAULT.value
        monkeypatch.setattr(published, "url", f"squeezenet1_1-{digest}.pth")
        assert opened(**given)[0].task.classes[0] == "tench"


def test_a_published_model_keeps_its_names_until_it_is_tuned(hub):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    assert opened(model)[0].task.index("tench") == 0
    model.fc.weight.data[:2] += 0.01
    assert opened(model)[0].task.classes[0] == "0"


def test_an_auxiliary_head_may_be_there_or_not(tmp_path):
    model = torchvision.models.googlenet(num_classes=2, transform_input=True, init_weights=False)
    file = saved(tmp_path, model.state_dict())
    loads_as(model, source="torchvision:googlenet", weights=file, preprocess={"size": 64})


def test_a_feature_extractor_in_training_mode_is_audited_in_eval_mode():
    class Dropping(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.last = convnet(), nn.Linear(4, 4)

        def forward(self, x):
            return self.last(nn.functional.dropout(self.body(x), 0.5, self.training))

    model = Dropping()
    extractor = create_feature_extractor(model, {"last": "logits"}).train()
    _, x, logits = opened(extractor, preprocess=PREPROCESS)
    assert extractor.training
    assert not torch.equal(*(extractor(x.expand(9, -1, -1, -1))["logits"] for _ in range(2)))
    torch.testing.assert_close(logits, model.eval()(x))


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({"source": "torchvision:fasterrcnn_resnet50_fpn"}, "an object detector"),
        ({"source": "torchvision:deeplabv3_resnet50"}, "a segmentation model"),
        ({"source": "torchvision:r3d_18"}, "a video model"),
        ({"source": "timm:vit_base_patch32_clip_224.openai"}, "CLIP-style"),
        ({"source": "model.tflite"}, ".tflite models are not supported"),
        ({"live": nn.Conv2d(3, 4, 1), "preprocess": PREPROCESS}, "a segmentation model"),
        ({"live": timm.create_model("test_resnet", num_classes=0)}, "a backbone"),
    ],
)
def test_a_model_of_another_kind_is_told_so_by_name(model, words):
    assert words in refusal(lambda: opened(**model))


def test_a_model_from_another_framework_is_told_so_by_name():
    model = type("Sequential", (), {"__module__": "keras.src.models"})()
    assert "a Keras model" in refusal(lambda: opened(model))


@pytest.mark.parametrize(
    "beside",
    [
        {"datamodule_hyper_parameters": {"classes": ["reject", "accept", "c", "d"]}},
        {"hyper_parameters": {"data": {"class_names": ["reject", "accept", "c", "d"]}}},
        {"meta": {"CLASSES": ("reject", "accept", "c", "d")}},
    ],
)
def test_classes_in_another_order_than_the_checkpoints_are_refused(tmp_path, beside):
    file = saved(tmp_path, {"state_dict": convnet().state_dict()} | beside)
    for given in (
        {"classes": ["accepted", "rejected", "c", "d"]},
        {"classes": ["accept", "reject"], "columns": [0, 1]},
    ):
        assert "as output 1" in refusal(lambda given=given: opened(**SMALL, weights=file, **given))


def test_a_timm_checkpoint_that_is_not_square_gets_timms_own_transform(tmp_path):
    model, args = (
        timm.create_model("test_resnet", num_classes=2),
        {"input_size": [3, 64, 40], "crop_pct": 0.8},
    )
    file = saved(tmp_path, {"state_dict": model.state_dict(), "args": argparse.Namespace(**args)})
    served = timm.data.create_transform(**timm.data.resolve_data_config(args, model=model))
    image = Image.effect_noise((97, 131), 60).convert("RGB")
    own = opened(source="timm:test_resnet", weights=file)[0].modality.preprocess
    torch.testing.assert_close(own(image), served(image))
