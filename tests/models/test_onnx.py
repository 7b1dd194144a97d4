"""ONNX files as users bring them. The answer in each case is the torch module's."""

import json

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import InferenceSession, quantization
from support import PREPROCESS, SIZE, convnet, settings
from support import run as run_module
from support.graphs import Around, export
from support.pages import report
from torch import nn

import auditor
from auditor import InputError
from auditor.config import ModelConfig
from auditor.models import onnx_model
from auditor.models.base import DifferentiableModel
from auditor.models.loading import open_model


def opened(path, **keys):
    config = ModelConfig(**{"source": f"onnx:{path}", "preprocess": PREPROCESS} | keys)
    return open_model(config, device="cpu")


def inputs(count=5):
    return torch.randn(count, 3, SIZE, SIZE, generator=torch.Generator().manual_seed(1))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch = nn.Sequential(
            nn.Conv2d(16, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 1)
        )

    def forward(self, x):
        return (x + self.branch(x)).relu()


def resnet():
    torch.manual_seed(0)
    stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2), nn.BatchNorm2d(16), nn.ReLU())
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 3)
    head[-1].weight.data *= 12
    return nn.Sequential(stem, Residual(), Residual(), *head).eval()


@pytest.mark.slow
def test_an_export_gives_its_torch_twins_findings(two_groups, tmp_path):
    sections = {
        "model": {"task": "multiclass"},
        "tcav": {"targets": [0, 1, 2]},
        "attribution": {"samples": 2},
        "policy": {"favourable": 0},
        "data": {"path": str(two_groups), "groups": ["tone"]},
    }
    twin = run_module(resnet(), two_groups, **sections)
    path = export(Around(resnet(), after=lambda y: y.softmax(1)), tmp_path / "m.onnx", batch=1)
    record = auditor.audit(settings(two_groups, **sections | {"model": {"source": str(path)}}))
    assert len(record.method.layers) == len(twin.method.layers) > 2
    assert record.verdict == twin.verdict
    assert record.blockers == twin.blockers
    assert record.packs[0].coverage == twin.packs[0].coverage
    for ours, theirs in zip(record.tcav, twin.tcav, strict=True):
        assert (ours.id, ours.verdict) == (theirs.id, theirs.verdict)
        assert ours.rate_group == theirs.rate_group
        assert ours.effect == pytest.approx(theirs.effect, rel=1e-3, abs=1e-5)
    assert [(o.id, o.value) for o in record.outcomes] == [(o.id, o.value) for o in twin.outcomes]
    assert all(not score.problems for score in record.attribution.methods)
    assert "conversion to PyTorch that was checked" in report(record)


def flat_view(logits):
    return logits.view(1, 4)


FORMS = {
    "a batch of one": lambda m, path: export(m, path, batch=1),
    "a batch of four": lambda m, path: export(m, path, batch=4),
    "a batch of one, undeclared": lambda m, path: export(
        Around(m, after=flat_view), path, example=torch.zeros(1, 3, SIZE, SIZE)
    ),
    "a squeezed batch": lambda m, path: export(Around(m, after=torch.squeeze), path, batch=1),
    "channels last": lambda m, path: export(
        Around(m, lambda x: x.permute(0, 3, 1, 2)), path, example=torch.zeros(2, SIZE, SIZE, 3)
    ),
    "a softmax": lambda m, path: export(Around(m, after=lambda y: y.softmax(1)), path),
    "a sigmoid": lambda m, path: export(Around(m, after=torch.sigmoid), path),
    "only the top class": lambda m, path: export(Around(m, after=lambda y: y.argmax(1)), path),
    "all three": lambda m, path: export(
        Around(m, after=lambda y: (y.argmax(1), y.softmax(1), y)), path
    ),
}
TASKS = {"a sigmoid": "multilabel"} | dict.fromkeys(
    ("a softmax", "only the top class", "all three"), "multiclass"
)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_graph_gives_the_modules_logits_and_gradients(tmp_path, form):
    module, x = convnet(inplace=False), 20 * inputs()  # large enough to saturate a softmax
    [gradient] = torch.autograd.grad(module(x.requires_grad_())[:, 0].sum(), x)
    with opened(FORMS[form](module, tmp_path / "m.onnx")) as model:
        assert (None if model.task_guessed else model.task.name) == TASKS.get(form)
        torch.testing.assert_close(model.predict(x.detach()), module(x), rtol=1e-4, atol=1e-4)
        with torch.enable_grad():
            [converted] = torch.autograd.grad(model.predict(x)[:, 0].sum(), x)
        torch.testing.assert_close(converted, gradient)


def test_external_weights_are_run_and_hashed(tmp_path):
    hashes = []
    for seed in (0, 1):
        (folder := tmp_path / str(seed)).mkdir()
        path = export(convnet(seed=seed), folder / "m.onnx")
        options = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}
        onnx.save(onnx.load(path), path, **options)
        with opened(path) as model:
            assert isinstance(model, DifferentiableModel)
            torch.testing.assert_close(model.predict(inputs()), convnet(seed=seed)(inputs()))
            hashes.append(model.weights_sha256)
    assert path.read_bytes() == (tmp_path / "0" / "m.onnx").read_bytes()
    assert hashes[0] != hashes[1]
    (folder / "m.data").unlink()
    with pytest.raises(InputError, match=r"m\.data"), opened(path):
        pass


def test_half_precision_is_served_as_it_is_and_still_has_layers(tmp_path):
    path = export(convnet().half(), tmp_path / "m.onnx", example=inputs(2).half())
    [served] = InferenceSession(path).run(None, {"image": inputs().half().numpy()})
    with opened(path) as model:
        result = model.forward(inputs(), model.choose_layers(None), [0])
    assert result.activations
    assert result.logits.equal(result.logits.half().float())  # so they are not the conversion's
    np.testing.assert_allclose(result.logits, served, atol=1e-3)  # half precision's last digit


def test_a_graph_that_takes_bytes_needs_no_preprocessing(tmp_path):
    module = Around(convnet(), lambda x: (x.float().permute(0, 3, 1, 2) / 255 - 0.5) / 0.25)
    example = torch.zeros(2, SIZE, SIZE, 3, dtype=torch.uint8)
    path = export(module, tmp_path / "m.onnx", example=example)
    with opened(path, preprocess=None) as model:
        expected = module(model.probe.round().byte().movedim(1, -1))
        torch.testing.assert_close(model.predict(model.probe), expected)
        assert isinstance(model, DifferentiableModel)
    with pytest.raises(InputError, match="Remove mean and std"), opened(path):
        pass


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"image": inputs().numpy()}])

    def get_next(self):
        return next(self.batches, None)


@pytest.mark.parametrize("how", ["dynamic", "QDQ", "QOperator"])
def test_a_quantised_graph_gives_what_it_serves_for_one_image(tmp_path, how):
    plain = export(Around(convnet(), after=lambda y: y.softmax(1)), tmp_path / "plain.onnx")
    path, unsigned = tmp_path / "m.onnx", quantization.QuantType.QUInt8
    if how == "dynamic":
        quantization.quantize_dynamic(plain, path, weight_type=unsigned)
    else:
        form = quantization.QuantFormat[how]
        quantization.quantize_static(plain, path, Calibration(), form, activation_type=unsigned)
    session = InferenceSession(path)
    served = [session.run(None, {"image": x[None].numpy()})[0][0] for x in inputs()]
    with opened(path) as model:
        predictions = model.task.predictions(model.predict(inputs()))
        np.testing.assert_allclose(predictions, served, atol=1e-6 if how == "dynamic" else 0.01)
        assert "it is quantised" in model.summary("m").access
        with pytest.raises(InputError, match="because it is quantised"):
            model.choose_layers(["any"])


@pytest.mark.slow
def test_a_conversion_that_disagrees_on_real_images_leaves_the_output(
    two_groups, tmp_path, monkeypatch, caplog
):
    def spoil(*arguments):
        model = with_layers(*arguments)
        model.choose_layers(None)[0].module.register_forward_hook(lambda *call: 2 * call[-1])
        return model

    with_layers = onnx_model._with_layers
    monkeypatch.setattr(onnx_model, "_with_layers", spoil)
    path = export(Around(resnet(), after=lambda y: y.softmax(1)), tmp_path / "m.onnx")
    sections = {"tcav": {"targets": [0]}}
    record = auditor.audit(settings(two_groups, model={"source": str(path)}, **sections))
    assert record.method.layers == ["output"]
    assert "disagrees with onnxruntime" in caplog.text
    assert "disagrees with onnxruntime on some of the images" in report(record)
    twin = run_module(resnet(), two_groups, **sections)
    assert record.tcav[-1].effect == pytest.approx(twin.tcav[-1].effect, abs=1e-4)


def test_a_graph_of_decisions_alone_is_refused(tmp_path):
    path = export(Around(convnet(), after=lambda y: y > 0), tmp_path / "m.onnx")
    with pytest.raises(InputError, match="gives only decisions"), opened(path):
        pass


def test_a_conversion_that_disagrees_is_not_used(tmp_path, monkeypatch):
    path = export(convnet(), tmp_path / "m.onnx")
    with opened(path) as model:
        layers = model.choose_layers(None)
        with layers[0].module.register_forward_hook(lambda *call: 1.1 * call[-1]):  # noqa: SIM117
            with pytest.raises(InputError, match="disagrees with onnxruntime"):
                model.forward(inputs(), layers)
    monkeypatch.setattr(onnx_model, "convert", lambda *_: convnet(seed=1))
    with opened(path) as model:
        assert model.choose_layers(None) == []
        assert "gave other outputs" in model.summary("m").access
        torch.testing.assert_close(model.predict(inputs()), convnet()(inputs()))


def test_one_of_several_heads_must_be_chosen(tmp_path):
    module = Around(convnet(), after=lambda y: (y[:, :2].softmax(1), y[:, 2:].softmax(1)))
    path = export(module, tmp_path / "m.onnx", outputs=["age", "hire"])
    with pytest.raises(InputError, match=r"age: 2.*hire: 2.*model\.output"), opened(path):
        pass
    for output in ("hire", 1):
        with opened(path, output=output) as model:
            torch.testing.assert_close(model.predict(inputs()), convnet()(inputs())[:, 2:])


def test_probabilities_are_never_read_as_logits(tmp_path):
    module = Around(convnet(1), after=lambda y: (y.tanh() + 1) / 2)
    path = export(module, tmp_path / "m.onnx")
    with pytest.raises(InputError, match=r"Set model\.returns"), opened(path):
        pass
    with opened(path, returns="probabilities") as model:
        expected = 2 * convnet(1)(inputs())
        torch.testing.assert_close(model.predict(inputs()), expected, rtol=0, atol=1e-4)


def test_random_weights_are_noticed(tmp_path):
    untrained = convnet()
    untrained.head.reset_parameters()
    for module in (convnet(), untrained):
        with opened(export(module, tmp_path / "m.onnx")) as model:
            assert model.looks_untrained == (module is untrained)


def test_class_names_come_from_the_file_or_from_beside_it(tmp_path):
    path = export(convnet(2), tmp_path / "m.onnx")
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {"1": "yes", "0": "no"}}))
    with opened(path) as model:
        assert model.task.classes == ["no", "yes"]
    graph = onnx.load(path)
    graph.metadata_props.add(key="names", value="{0: 'cat', 1: 'dog'}")
    onnx.save(graph, path)
    with opened(path) as model:
        assert model.task.classes == ["cat", "dog"]


def test_what_cannot_be_audited_is_named(tmp_path):
    path = export(convnet(), tmp_path / "m.onnx")
    rows = export(nn.Linear(4, 1), tmp_path / "rows.onnx", example=torch.zeros(2, 4))
    maps = export(convnet()[:2], tmp_path / "maps.onnx")
    (pointer := tmp_path / "lfs.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    for file, keys, message in [
        (path, {"preprocess": None}, "Give mean and std"),
        (path, {"preprocess": PREPROCESS | {"size": 32}}, r"size \[16, 16\]"),
        (path, {"preprocess": {"mean": 0.5, "std": 0.5}}, "takes 3 colour channels"),
        (path, {"weights": path}, '"weights" cannot apply to an ONNX file'),
        (rows, {}, "must take a batch of images"),
        (maps, {}, "segmentation model or a backbone"),
        (pointer, {}, "cannot be read as an ONNX file"),
    ]:
        with pytest.raises(InputError, match=message), opened(file, **keys):
            pass
