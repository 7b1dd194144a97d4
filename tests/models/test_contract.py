"""What every Model must do. Each test runs against each entry of CASES."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from support import PREPROCESS, Reader, convnet, settings
from support import run as run_module
from support.contracts import implementations
from support.graphs import Around, export
from support.pages import report

from auditor import InputError, audit
from auditor.config import ModelConfig, PreprocessConfig
from auditor.modalities.image import Images
from auditor.modalities.preprocess import from_config
from auditor.models.base import DifferentiableModel, Model
from auditor.models.callable_model import CallableModel
from auditor.models.estimator_model import EstimatorModel
from auditor.models.loading import open_model
from auditor.models.onnx_model import ConvertedOnnxModel, OnnxModel
from auditor.models.text_model import TextModel
from auditor.models.torch_model import TorchModel
from auditor.tasks import create_task


class BlackBox(Model):
    """The least that a model needs. It gives the logit that `support.Reader` does."""

    def __init__(self, gain):
        self.gain, self.task = gain, create_task(1, "binary")
        self.modality = Images(from_config(PreprocessConfig(**PREPROCESS)))

    def predict(self, x):
        return x[:, :1].mean((2, 3)) * 0.25 * self.gain

    @property
    def weights_sha256(self):
        return f"{self.gain:064x}"


def run(model, table, **sections):
    """Audit a Model, which brings its own preprocessing."""
    return audit(settings(table, **sections) | {"model": {}}, model=model)


@contextmanager
def black_box(version):
    yield BlackBox(version + 1)


def torch_model(version):
    config = ModelConfig(preprocess=PREPROCESS, task="multiclass")
    return open_model(config, convnet(seed=version), "cpu")


def text_model(version):
    pytest.importorskip("transformers")
    from support import texts

    return open_model(ModelConfig(), texts.classifier(seed=version), "cpu")


@contextmanager
def onnx_model(module, **keys):
    with tempfile.TemporaryDirectory() as folder:
        source = f"onnx:{export(module, Path(folder) / 'model.onnx')}"
        config = ModelConfig(source=source, preprocess=PREPROCESS, task="multiclass", **keys)
        with open_model(config, device="cpu") as model:
            yield model


def converted(version):
    return onnx_model(convnet(seed=version))


def unconverted(version):
    module = Around(convnet(seed=version), after=lambda logits: 100 * logits.softmax(1))
    return onnx_model(module, returns="percentages")


@contextmanager
def function(version):
    def predict(image):
        return (np.asarray(image)[..., 0].mean() / 255 - 0.5) * (version + 1)

    yield CallableModel(predict, ModelConfig(returns="logits"), f"{version:064x}")


def estimator(version):
    rows = pd.DataFrame({"value": [0, 1, 2, 3]})
    return open_model(ModelConfig(), LogisticRegression(C=version + 1).fit(rows, [0, 1, 0, 1]))


# For each kind of model, a context manager that opens one. Other versions have other weights.
CASES = {
    BlackBox: black_box,
    TorchModel: torch_model,
    TextModel: text_model,
    ConvertedOnnxModel: converted,
    OnnxModel: unconverted,
    CallableModel: function,
    EstimatorModel: estimator,
}
# tests/models/test_text_model.py and tests/runner/test_texts.py have the same tests for text,
# and tests/tabular has them for rows.
OF_IMAGES = [kind for kind in CASES if kind not in (TextModel, EstimatorModel)]
DIFFERENTIABLE = [kind for kind in OF_IMAGES if issubclass(kind, DifferentiableModel)]


@pytest.fixture(params=CASES, ids=lambda kind: kind.__name__)
def kind(request):
    return request.param


@pytest.fixture
def model(kind):
    with CASES[kind](0) as opened:
        yield opened


def test_every_model_has_a_case():
    assert implementations(Model) == set(CASES) - {BlackBox}


def test_a_prediction_depends_on_its_own_input_alone(model):
    x = model.probe.clone()
    logits = model.predict(x)
    assert (logits.shape, logits.dtype) == ((3, model.task.width), torch.float32)
    assert x.equal(model.probe)
    torch.testing.assert_close(torch.cat([model.predict(row[None]) for row in x]), logits)


def test_observing_gives_the_same_logits_and_the_stated_widths(model):
    observed = model.observe(model.probe)
    assert {name: tuple(value.shape) for name, value in observed.items()} == {
        name: (3, width) for name, width in model.widths.items()
    }
    assert observed["logits"].equal(model.predict(model.probe))


def test_hashes_repeat_for_the_same_weights_and_differ_for_others(kind, model):
    with CASES[kind](0) as same, CASES[kind](1) as other:
        assert model.weights_sha256 == same.weights_sha256 != other.weights_sha256
        assert model.fingerprint == same.fingerprint
        assert model.fingerprint is None or model.fingerprint != other.fingerprint


def test_the_summary_describes_the_model(model):
    summary = model.summary("a name", "0" * 64)
    assert (summary.name, summary.outputs_sha256) == ("a name", "0" * 64)
    assert (summary.task, summary.classes) == (model.task.name, len(model.task.classes))
    assert summary.weights_sha256 == model.weights_sha256


def test_an_unknown_layer_is_refused(model):
    assert model.choose_layers([]) == model.choose_layers(["output"]) == []
    with pytest.raises(InputError, match="layer"):
        model.choose_layers(["no such layer"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", OF_IMAGES)
def test_a_whole_audit_runs_and_a_second_agrees_with_it(model, two_groups):
    sections = {"attribution": {"samples": 2}, "run": {"cache": True}}
    first, second = (run(model, two_groups, **sections) for _ in range(2))
    assert first.tcav
    assert first.tcav == second.tcav
    methods = [score.method for score in first.attribution.methods]
    assert (methods == ["occlusion"]) != isinstance(model, DifferentiableModel)
    assert first.model.name in report(first)
    assert first.model.name == getattr(model, "name", type(model).__name__)


@pytest.mark.parametrize("kind", DIFFERENTIABLE)
def test_gradients_predict_how_a_score_moves_with_the_input(model):
    layers, x = model.choose_layers(None), model.probe
    start = model.forward(x, layers, [0])
    moved = model.forward_with_features(x + 0.003 * x.flip(0), layers)
    assert layers
    assert moved.features.keys() == model.widths.keys() - {"logits"}
    change = (model.task.scores(moved.logits, [0]) - model.task.scores(start.logits, [0]))[:, 0]
    for before, after, gradient in zip(
        start.activations, moved.activations, start.gradients[0], strict=True
    ):
        torch.testing.assert_close(
            ((after - before) * gradient).sum(1), change, rtol=0.05, atol=1e-5
        )


def test_a_model_without_gradients_gets_the_same_findings_at_the_output(two_groups):
    opaque, module = run(BlackBox(10), two_groups), run_module(Reader(10), two_groups)
    [finding], expected = opaque.tcav, module.tcav[-1]
    assert opaque.verdict == module.verdict == "flagged"
    assert (finding.layer, finding.rate_group, finding.rank_gap) == (
        "output",
        expected.rate_group,
        expected.rank_gap,
    )
    assert finding.effect == pytest.approx(expected.effect)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (torch.flatten, r"shape \(9, 1\), but gave torch.float32 of shape \(9,\)"),
        (torch.Tensor.numpy, "but gave ndarray"),
        (torch.sigmoid, "probabilities or decisions"),
        (lambda logits: 100 * logits.sigmoid(), "percentages"),
        (lambda logits: logits - logits.mean(), "depends on the rest of the batch"),
        (lambda logits: logits + torch.randn_like(logits), "is random"),
        (lambda logits: (logits > 0).float(), "probabilities or decisions"),
    ],
)
def test_outputs_that_are_not_logits_are_refused(two_groups, spoil, message):
    class Spoiled(BlackBox):
        def predict(self, x):
            return spoil(super().predict(x))

    with pytest.raises(InputError, match=message):
        run(Spoiled(10), two_groups)


def test_a_model_with_trainable_weights_is_run_without_gradients(two_groups):
    model = BlackBox(10)
    model.predict = torch.nn.Sequential(Reader(10), torch.nn.Unflatten(0, (-1, 1)))
    assert run(model, two_groups).verdict == "flagged"


def test_a_changed_model_with_the_same_hash_is_not_read_from_the_cache(two_groups):
    before, after = BlackBox(10), BlackBox(10)
    after.predict = lambda x: before.predict(x) * (1 + 1e-5)  # too small for the spot check
    first, second = (run(model, two_groups, run={"cache": True}) for model in (before, after))
    assert second.tcav[0].effect == pytest.approx(first.tcav[0].effect * (1 + 1e-5), rel=1e-6)


def test_settings_that_a_model_would_ignore_are_refused(two_groups):
    with pytest.raises(InputError, match='"preprocess" would be ignored'):
        audit(settings(two_groups), model=BlackBox(10))
