"""An expected failure becomes a note with no path in it, and a bug of ours propagates."""

import pytest
import torch
from support import PREPROCESS, Reader, run, settings, write_pack

import auditor
from auditor.attribution import attributor, pictures
from auditor.attribution.methods import METHODS
from auditor.config import ModelConfig
from auditor.models.base import DifferentiableModel
from auditor.models.loading import open_model

SECRET = "/home/someone/private.png"


def audit(model, table, layers=("features",), **attribution):
    attribution = {"samples": 2, "baseline": "black"} | attribution
    return run(model, table, tcav={"layers": list(layers)}, attribution=attribution)


def problems(record):
    return {score.method: score.problems for score in record.attribution.methods}


def has_black_image(x):
    return bool((x == -2).flatten(1).all(1).any())


class FailsOnBlack(Reader):
    """Works on the audit's images, and calls `fail` for the black baseline."""

    def __init__(self, fail):
        super().__init__(5)
        self.fail = fail

    def forward(self, x):
        return self.fail() if has_black_image(x) else super().forward(x)


def raise_with_a_path(*args):
    raise TypeError(SECRET)


class BrokenBackward(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(raise_with_a_path)


class FailsBackward(Reader):
    def forward(self, x):
        return BrokenBackward.apply(super().forward(x))


class UsersModel(DifferentiableModel):
    """A caller's own Model, whose failures no adapter of ours has given a type."""

    weights_sha256, fingerprint = "0" * 64, None

    def __init__(self, inner):
        self.inner, self.task, self.modality = inner, inner.task, inner.modality
        self.layers = inner.layers

    def predict(self, x):
        return raise_with_a_path() if has_black_image(x) else self.inner.predict(x)

    def choose_layers(self, names):
        return self.inner.choose_layers(names)

    def forward(self, *args):
        return self.inner.forward(*args)

    def forward_with_features(self, *args):
        return self.inner.forward_with_features(*args)

    @property
    def widths(self):
        return self.inner.widths


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Enough images to give a flag, and maps by group and by concept."""
    return write_pack(tmp_path_factory.mktemp("pack"), {"dim": (30, 0.3), "bright": (30, 0.7)})


@pytest.mark.parametrize(
    ("fail", "name"), [(raise_with_a_path, "InputError"), (lambda: None, "KeyError")]
)
def test_a_model_that_fails_on_a_baseline_costs_only_that_method(table, fail, name):
    record = audit(FailsOnBlack(fail), table)
    assert problems(record) == {
        "grad_cam": {},
        "integrated_gradients": {f"An error stopped the drawing ({name}).": 2},
        "concept": {},
    }
    assert (len(record.attribution.groups), len(record.attribution.concepts)) == (1, 1)
    assert SECRET not in record.dump().decode()


def test_a_callers_own_model_may_raise_anything(table):
    with open_model(ModelConfig(preprocess=PREPROCESS), Reader(5), "cpu") as inner:
        attribution = {"samples": 2, "baseline": "black", "methods": ["integrated_gradients"]}
        config = settings(table, tcav={"layers": ["features"]}, attribution=attribution)
        record = auditor.audit(config | {"model": {}}, model=UsersModel(inner))
    assert problems(record) == {
        "integrated_gradients": {"An error stopped the drawing (TypeError).": 2}
    }


def test_a_failing_backward_pass_is_noted_wherever_it_runs(table, caplog):
    methods = ["gradient", "smoothgrad", "integrated_gradients", "meaningful_perturbation"]
    record = audit(FailsBackward(5), table, layers=[], methods=[*methods, "occlusion"])
    failed = {method: {"An error stopped the drawing (TypeError).": 2} for method in methods}
    assert problems(record) == failed | {"occlusion": {}}
    assert record.attribution.notes[0] == (
        "Maps of hidden layers are left out. An error stopped the drawing (TypeError)."
    )
    assert record.verdict == "flagged"
    assert SECRET not in record.dump().decode()
    assert SECRET in caplog.text


def test_a_file_that_changes_is_noted(tmp_path, monkeypatch):
    table = write_pack(tmp_path, {"a": (5, 0.3), "b": (5, 0.7)})
    choose_samples = attributor.choose_samples

    def choose_then_change_files(*args):
        for file in tmp_path.glob("*.png"):
            file.write_bytes(b"changed")
        return choose_samples(*args)

    monkeypatch.setattr(attributor, "choose_samples", choose_then_change_files)
    record = audit(Reader(5), table, layers=[])
    assert record.attribution.notes == [
        "Some or all of the maps are left out. An error stopped the drawing (InputError)."
    ]
    assert tmp_path.name not in record.dump().decode()


def test_having_nothing_to_sample_is_noted(table, monkeypatch):
    monkeypatch.setattr("auditor.attribution.topics.by_concern", lambda pools: [])
    notes = audit(Reader(5), table).attribution.notes
    assert notes == [
        "Some or all of the maps are left out. The method does not apply, because there are no "
        "images to sample."
    ]


class Detached(Reader):
    def forward(self, x):
        return super().forward(x).detach()


class NanOnBlack(Reader):
    def forward(self, x):
        return super().forward(x) + 0 / (x[:, 0] + 2).amin((1, 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "size", "baseline"),
    [
        (Reader(5), 1, "inpainting"),
        (Reader(5), [1, 5], "blur"),
        (Reader(0), 4, "mean"),
        (Detached(5), 4, "black"),
        (NanOnBlack(5), 4, "black"),
    ],
)
def test_no_method_stops_the_audit_of_a_degenerate_model_or_input(table, model, size, baseline):
    attribution = {"samples": 1, "methods": list(METHODS), "baseline": baseline}
    settings = {"preprocess": PREPROCESS | {"size": size}}
    record = run(model, table, model=settings, tcav={"layers": []}, attribution=attribution)
    assert record.attribution.samples == 1


def test_maps_that_underflow_still_get_a_colour_scale():
    assert pictures.colour_limit([torch.zeros(4, 4)]) > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "bug"),
    [
        ("attribution.topics.evaluation_pools", AttributeError),
        ("attribution.averages.load", TypeError),
        ("attribution.grids._next_norm", IndexError),
        ("attribution.activations._weighted_channel_sum", RuntimeError),
        ("attribution.faithfulness._cell_counts", ValueError),
        ("attribution.averages._noise_level", KeyError),
        ("attribution.averages._mean_gradients", ZeroDivisionError),
        ("models.taps.GradientTap.gradients", NameError),
    ],
)
def test_a_bug_of_ours_propagates(table, monkeypatch, function, bug):
    def broken(*args):
        raise bug("our mistake")

    monkeypatch.setattr(f"auditor.{function}", broken)
    # With no layer audited, only attribution takes gradients.
    layers = [] if function.startswith("models") else ["features"]
    with pytest.raises(bug, match="our mistake"):
        audit(Reader(5), table, layers)
