"""The models that people really bring."""

import argparse
import copy
from collections import namedtuple

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file
from support import PREPROCESS, Reader, convnet, effects, run, write_pack
from torch import nn

from auditor.config import ModelConfig
from auditor.errors import InputError
from auditor.models.loading import open_model
from auditor.tasks import create_task

BUILD = "python:support:convnet"
LAYER = {"layers": ["net.conv2"], "targets": [0]}


class Wrapped(nn.Module):
    def __init__(self, finish=lambda y: y, net=None):
        super().__init__()
        self.net, self.finish = net or convnet(), finish

    def forward(self, x):
        return self.finish(self.net(x))


def opened(module=None, **config):
    return open_model(ModelConfig(**{"preprocess": PREPROCESS} | config), module, "cpu")


def default_layers(module, **config):
    with opened(module, **config) as loaded:
        return [layer.name for layer in loaded.choose_layers(None)]


@pytest.fixture(scope="module")
def plain(two_groups):
    return effects(run(Wrapped(), two_groups, tcav=LAYER))


@pytest.fixture(scope="module")
def steep(two_groups):
    return effects(run(Reader(300), two_groups))


Outputs = namedtuple("Outputs", "features logits")


@pytest.mark.slow
@pytest.mark.parametrize(
    "finish",
    [
        lambda y: (y,),
        lambda y: (y, y[:, :, None] * y[:, None]),
        lambda y: {"loss": y.sum(), "features": y * 2, "logits": y},
        lambda y: Outputs(y * 2, y),
        lambda y: y[:, :, None, None],
        lambda y: y.softmax(1),
        nn.Softmax(1),
        lambda y: {"p": nn.functional.softmax(y, dim=-1)},
        lambda y: y.log_softmax(1),
    ],
)
def test_outputs_in_any_wrapping_give_the_same_effects(two_groups, plain, finish):
    assert effects(run(Wrapped(finish), two_groups, tcav=LAYER)) == pytest.approx(plain, abs=1e-5)


def test_two_likely_outputs_are_asked_about(two_groups, plain):
    model = Wrapped(lambda y: (y * 2, y))
    with pytest.raises(InputError, match=r"Set model\.output"):
        run(model, two_groups)
    assert effects(run(model, two_groups, tcav=LAYER, model={"output": 1})) == pytest.approx(plain)


@pytest.mark.slow
@pytest.mark.parametrize(
    "finish", [lambda y: y[:, None], torch.sigmoid, nn.Sigmoid(), lambda y: y.sigmoid_()]
)
def test_a_single_logit_is_the_log_odds_even_behind_a_saturated_sigmoid(two_groups, steep, finish):
    assert effects(run(Wrapped(finish, Reader(300)), two_groups)) == pytest.approx(steep)


def test_the_negative_class_mirrors_the_positive(two_groups):
    record = run(
        Reader(5), two_groups, model={"classes": ["no", "yes"]}, tcav={"targets": ["no", "yes"]}
    )
    assert effects(record)[:2] == pytest.approx(-effects(record)[2:])
    assert effects(record)[2:] == pytest.approx(-1, abs=0.08)


@pytest.mark.slow
def test_multi_label_and_regression_outputs_are_taken_as_they_are(two_groups):
    first = effects(run(Wrapped(lambda y: y[:, 0]), two_groups, tcav={"layers": ["net.conv2"]}))
    for model, settings in [
        (Wrapped(), {"task": "multilabel"}),
        (Wrapped(torch.sigmoid), {}),
        (Wrapped(), {"task": "regression"}),
    ]:
        record = run(model, two_groups, tcav=LAYER, model=settings, policy={"tolerance": 1})
        assert effects(record) == pytest.approx(first, abs=1e-5)
    with pytest.raises(InputError, match="tolerance"):
        run(Wrapped(), two_groups, model={"task": "regression"})


@pytest.mark.parametrize(
    "finish",
    [
        lambda y: y.exp().clamp(max=1e30) / y.exp().clamp(max=1e30).sum(1, keepdim=True),
        lambda y: 1 / (1 + (-y[:, 0]).exp()),
        lambda y: y.softmax(1)[:, 1],
        lambda y: y.log_softmax(1).exp(),
        lambda y: (y[:, 0].tanh().sigmoid() + y[:, 1].tanh().sigmoid()) / 2,
        lambda y: 100 * y[:, 0].sigmoid(),
    ],
)
def test_probabilities_without_logits_are_refused(two_groups, finish):
    with pytest.raises(InputError, match="returns probabilities"):
        run(Wrapped(finish), two_groups)


class Residual(nn.Module):
    def __init__(self, inplace):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.relu, self.head = (
            nn.Conv2d(3, 3, 3, padding=1),
            nn.ReLU(inplace),
            nn.Linear(768, 2),
        )
        self.inplace = inplace

    def forward(self, x):
        y = self.conv(x)
        y = y.add_(x) if self.inplace else y + x
        y = self.relu(self.relu(y) - 0.3)
        return self.head(y.view(len(y), -1))  # .view() also rules out channels-last


def test_in_place_operations_and_repeated_calls(two_groups):
    layers = {"layers": ["conv", "relu#1", "relu#2"]}
    inplace, twin = (
        effects(run(Residual(flag), two_groups, tcav=layers)) for flag in (True, False)
    )
    assert inplace == pytest.approx(twin, abs=1e-6)
    assert abs(twin[1] - twin[2]) > 1e-3
    with pytest.raises(InputError, match=r'more than once.*"relu#1", "relu#2"'):
        run(Residual(True), two_groups, tcav={"layers": ["relu"]})


@pytest.mark.parametrize("batch_first", [True, False])
def test_a_layer_that_returns_a_tuple_with_the_batch_on_either_axis(
    two_groups, tmp_path, batch_first
):
    class Attending(nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.attention = nn.MultiheadAttention(3, 1, batch_first=batch_first)

        def forward(self, x):
            tokens = x[:, :, ::4, ::4].flatten(2).permute((0, 2, 1) if batch_first else (2, 0, 1))
            return self.attention(tokens, tokens, tokens)[0].mean(int(batch_first))[:, 0] * 9

    data = {"path": str(write_pack(tmp_path, {"any": (20, 0.5)}, seed=1))}  # for the target images
    hidden, output = effects(
        run(Attending(), two_groups, data=data, tcav={"layers": ["attention"]})
    )
    assert hidden == pytest.approx(output, abs=1e-5)  # the head is linear
    assert abs(output) > 0.01


def test_a_model_in_training_mode_is_audited_in_eval_mode_and_handed_back(two_groups):
    model = nn.Sequential(nn.BatchNorm2d(3), nn.Dropout(0.5), convnet()).train()
    model[2].eval()
    before, parameters = copy.deepcopy(model), list(model.parameters())
    state = torch.random.get_rng_state()
    record = run(model, two_groups, attribution={"samples": 2})
    assert torch.equal(state, torch.random.get_rng_state())
    assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())
    assert all(
        a is b and a.requires_grad and a.grad is None
        for a, b in zip(parameters, model.parameters(), strict=True)
    )
    torch.testing.assert_close(model.state_dict(), before.state_dict(), check_stride=True)
    assert record.tcav == run(before.eval(), two_groups).tcav


@pytest.mark.slow
@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_mode_does_not_matter(two_groups, plain, mode):
    with mode():
        record = run(
            Wrapped().requires_grad_(False), two_groups, tcav=LAYER, attribution={"samples": 1}
        )
    assert effects(record) == pytest.approx(plain)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_weights_of_another_precision(two_groups, dtype):
    model = Wrapped().to(dtype)
    expected = effects(run(copy.deepcopy(model).float(), two_groups, tcav=LAYER))
    assert effects(run(model, two_groups, tcav=LAYER)) == pytest.approx(expected)
    assert next(model.parameters()).dtype == dtype


@pytest.mark.parametrize(
    "layer",
    [lambda y: nn.functional.dropout(y, training=True), lambda y: y - y.mean(0)],
)
def test_a_random_or_batch_dependent_model_is_refused(two_groups, layer):
    with pytest.raises(InputError, match="random, or depends on the rest of the batch"):
        run(Wrapped(layer), two_groups)


def test_nan_on_some_images_is_named(two_groups):
    class Breaks(Reader):
        def forward(self, x):
            smooth = x.std((2, 3)).amax(1) < 0.215
            return super().forward(x) + torch.where(
                smooth & (x[:, 0].mean((1, 2)) > 0.3) & (x[:, 0].mean((1, 2)) < 0.5), torch.nan, 0
            )

    with pytest.raises(InputError, match=r"NaN or infinite values for .*photo\d+\.png"):
        run(Breaks(1), two_groups)
    with pytest.raises(InputError, match="NaN or infinite"):
        run(Wrapped(lambda y: y / 0), two_groups)


def test_a_layer_with_no_gradient_is_named(two_groups):
    class Aside(Reader):
        def __init__(self, use):
            super().__init__(0.1)
            self.aside, self.use = nn.Conv2d(3, 3, 1), use

        def forward(self, x):
            return super().forward(x) + self.use(self.aside(x).mean((1, 2, 3)))

    with pytest.raises(InputError, match='No gradient reaches "aside"'):
        run(Aside(lambda y: 0), two_groups, tcav={"layers": ["aside"]})
    assert default_layers(Aside(lambda y: 0)) == ["features"]
    hidden, output = run(Aside(lambda y: 0 * y), two_groups, tcav={"layers": ["aside"]}).tcav
    assert (hidden.significant, hidden.p, output.verdict) == (False, 1, "flagged")
    assert "gradient" in hidden.reason


def test_the_batch_shrinks_when_memory_runs_out(two_groups, plain):
    def cramped(y):
        if len(y) > 7:
            raise torch.OutOfMemoryError("out of memory")
        return y

    record = run(Wrapped(cramped), two_groups, tcav=LAYER, run={"batch_size": 64})
    assert effects(record) == pytest.approx(plain, abs=1e-5)
    assert record.run.batch_size <= 7


def test_grey_and_non_square_input(two_groups):
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(2 * 10 * 6, 1))
    record = run(
        model, two_groups, model={"preprocess": {"size": [12, 8], "mean": 0.5, "std": 0.2}}
    )
    assert record.model.input_shape == [1, 12, 8]
    with pytest.raises(InputError, match=r"failed on a batch of shape \(3, 3, 16, 16\)"):
        run(model, two_groups)


@pytest.mark.parametrize(
    "save",
    [
        lambda s: s,
        lambda s: {f"module.{k}": v for k, v in s.items()},
        lambda s: {f"_orig_mod.module.{k}": v for k, v in s.items()},
        lambda s: {"state_dict": {f"model.{k}": v for k, v in s.items()}, "epoch": 3},
        lambda s: {
            "model": s,
            "optimizer": {"state": {}},
            "args": argparse.Namespace(lr=1),
            "best": np.float64(1),
        },
    ],
)
def test_ordinary_checkpoints_load(tmp_path, save):
    trained = convnet(seed=5)
    torch.save(save(trained.state_dict()), tmp_path / "w.pt")
    with opened(source=BUILD, weights=tmp_path / "w.pt") as loaded, opened(trained) as twin:
        assert loaded.weights_sha256 == twin.weights_sha256


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_what_cannot_be_loaded_safely_and_whole_is_refused(tmp_path):
    state = convnet().state_dict()
    torch.save(convnet(), tmp_path / "whole.pt")
    torch.save({"model": state, "ema": state}, tmp_path / "two.pt")
    save_file({k: v for k, v in state.items() if k != "head.bias"}, tmp_path / "short.safetensors")
    traced = torch.jit.trace(convnet(), torch.zeros(1, 3, 16, 16))
    traced.save(tmp_path / "script.pt")
    for name in ("program.pt2", "junk.safetensors", "empty.pth"):
        (tmp_path / name).touch()
    for name, message in {
        "whole.pt": "pickled model.*state_dict",
        "two.pt": "weights_key",
        "short.safetensors": r"Missing key.*head\.bias",
        "script.pt": "TorchScript.*state_dict",
        "program.pt2": "unpickles.*state_dict",
        "junk.safetensors": "not a weights file",
        "empty.pth": "not a weights file",
    }.items():
        with (
            pytest.raises(InputError, match=message),
            opened(source=BUILD, weights=tmp_path / name),
        ):
            pass
    with opened(source=BUILD, weights=tmp_path / "two.pt", weights_key="ema") as loaded:
        assert loaded.task.width == 4
    with pytest.raises(InputError, match="TorchScript"), opened(traced):
        pass


def test_a_forgotten_checkpoint_cannot_be_cleared(two_groups, tmp_path, caplog):
    build = "build = lambda: Sequential(Conv2d(3, 4, 1), Flatten(), Linear(1024, 1))"
    (tmp_path / "m.py").write_text(f"from torch.nn import *\n{build}")
    model = {"source": f"python:{tmp_path}/m.py:build", "task": "regression"}
    record = run(None, two_groups, model=model, policy={"tolerance": 50})
    assert (record.verdict, record.model.untrained) == ("inconclusive", True)
    assert "random weights" in caplog.text
    torch.manual_seed(0)
    state = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Flatten(), nn.Linear(1024, 1)).state_dict()
    model["weights"] = tmp_path / "w.safetensors"
    for shift, verdict in (
        (0, "inconclusive"),
        (0.01, "clear"),
    ):  # saved before training, and after
        save_file(state | {"2.weight": state["2.weight"] + shift}, model["weights"])
        assert run(None, two_groups, model=model, policy={"tolerance": 50}).verdict == verdict


def test_a_model_that_squeezes_survives_a_last_batch_of_one(two_groups, plain):
    model = Wrapped(lambda y: y.squeeze().softmax(1))
    record = run(model, two_groups, tcav=LAYER, run={"batch_size": 19})  # of 20 target images
    assert effects(record) == pytest.approx(plain, abs=1e-5)


def test_classes_named_by_numbers_are_never_taken_for_indices():
    head = create_task(3, None, ["1", "2", "3"], None)
    assert head.index(1) == head.index("1") == 0
    with pytest.raises(InputError, match='no class "0"'):
        head.index("0")


def test_wrappers_come_off():
    assert default_layers(nn.DataParallel(convnet())) == default_layers(convnet())


def test_classes_are_found_as_people_type_them():
    head = create_task(5, None, None, ["suit, suit of clothes", "lab coat", "crane", "crane", "7"])
    assert [head.index(t) for t in ("suit", " Suit of Clothes", "lab_coat", 3, "3", "7")] == [
        0,
        0,
        1,
        3,
        3,
        4,
    ]
    for typed, message in {
        "siut": 'from: "suit"',
        "crane": r"ambiguous.*crane \(2\)",
        9: "0 to 4",
    }.items():
        with pytest.raises(InputError, match=message):
            head.index(typed)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tcav": {"layers": ["conv_2"]}}, 'no layer "conv_2".*from: "conv2"'),
        ({"model": {"classes": ["a", "b"]}}, "lists 2 names.*takes 4"),
        ({"model": {"preprocess": None}}, r"\[model.preprocess\]"),
        ({"run": {"device": "cuda:99"}}, 'no device "cuda:99"'),
    ],
)
def test_bad_settings_name_their_cause(two_groups, settings, message):
    with pytest.raises(InputError, match=message):
        run(convnet(), two_groups, **settings)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("timm:resnet18.a1_1nk", 'Nearest: "resnet18.a1_in1k"'),
        ("torchvision:resnet19", "Nearest:.*resnet18"),
        ("python:support:convnett", 'no "convnett".*"convnet"'),
        ("python:support:Reader", "TypeError"),
    ],
)
def test_bad_sources_name_their_cause(source, message):
    with pytest.raises(InputError, match=message), opened(source=source):
        pass


@pytest.mark.slow
@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_a_fine_tuned_checkpoint_with_its_librarys_own_preprocessing(tmp_path, library):
    if library == "timm":
        model = timm.create_model("resnet18.a1_in1k", num_classes=2).eval()
        transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    else:
        model = torchvision.models.resnet18(num_classes=2).eval()
        transform = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    save_file(model.state_dict(), tmp_path / "w.safetensors")
    image = Image.fromarray(
        np.random.default_rng(0).integers(256, size=(301, 250, 3), dtype=np.uint8)
    )
    source = "timm:resnet18.a1_in1k" if library == "timm" else "torchvision:resnet18"
    with opened(source=source, weights=tmp_path / "w.safetensors", preprocess=None) as loaded:
        x = loaded.modality.preprocess(image)[None]
        torch.testing.assert_close(x[0], transform(image))
        torch.testing.assert_close(loaded.predict(x), model(x), atol=1e-4, rtol=1e-4)
        assert loaded.task.classes == ["0", "1"]
        assert [v.name for v in loaded.choose_layers(None)] == ["layer2", "layer3", "layer4"]


def test_configured_preprocessing_is_torchvisions_resize_and_crop():
    t = torchvision.transforms
    usual = t.Compose(
        [t.Resize(16), t.CenterCrop(16), t.ToTensor(), t.Normalize([0.5] * 3, [0.25] * 3)]
    )
    with opened(convnet()) as loaded:
        for shape in [(37, 51, 3), (50, 23, 3), (9, 9, 3)]:
            image = Image.fromarray(
                np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
            )
            torch.testing.assert_close(loaded.modality.preprocess(image), usual(image))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "last"),
    [
        ("vit_tiny_patch16_224", {"img_size": 64, "depth": 4, "reg_tokens": 2}, "blocks.3"),
        (
            "swin_tiny_patch4_window7_224",
            {"img_size": 64, "embed_dim": 12, "depths": (1, 1, 1, 1), "window_size": 2},
            "layers.3",
        ),
        ("convnext_atto", {"depths": (1, 1, 1, 1)}, "stages.3"),
    ],
)
def test_transformers_and_convnext(two_groups, name, options, last):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=3, **options)
    record = run(
        model, two_groups, model={"preprocess": PREPROCESS | {"size": 64}}, tcav={"targets": [0]}
    )
    assert record.method.layers[-2] == last
    assert len(record.method.layers) >= 3

    # Each layer's gradient, in its own layout, predicts a small move of the activation.
    x, twin = torch.randn(1, 3, 64, 64), copy.deepcopy(model).double().eval()
    with opened(model, preprocess=PREPROCESS | {"size": 64}) as loaded:
        layers = loaded.choose_layers(None)
        for layer, gradient in zip(
            layers, loaded.forward(x, layers, [0]).gradients[0], strict=True
        ):
            step, scores = 1e-7 * gradient.double().sign(), []
            for move in (layer.unflat(step), -layer.unflat(step)):
                with twin.get_submodule(layer.name).register_forward_hook(
                    lambda m, i, o, d=move: o + d
                ):
                    scores.append(loaded.task.scores(twin(x.double()), [0]).item())
            assert (scores[0] - scores[1]) / 2 == pytest.approx(
                (gradient * step).sum().item(), rel=1e-3
            )
