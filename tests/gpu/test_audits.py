"""Every task, model source, method and command gives on a GPU what it gives on the CPU."""

from pathlib import Path

import numpy as np
import pytest
import tomli_w
import torch
from support import Reader, convnet, effects, run, settings, write_pack
from support.graphs import export
from support.scenes import tiny_vit
from torch import nn

import auditor
from auditor.attribution.methods import METHODS
from auditor.models.devices import cuda_arithmetic
from auditor.tasks import TASKS

pytestmark = pytest.mark.usefixtures("no_pdf")


def on_both(module, table, **sections):
    cpu, gpu = (run(module, table, run={"device": d}, **sections) for d in ("cpu", "auto"))
    assert gpu.run.device != "cpu"
    assert np.abs(effects(cpu)).max() > 1e-4
    assert effects(gpu) == pytest.approx(effects(cpu), abs=1e-4)
    assert [row.verdict for row in gpu.tcav] == [row.verdict for row in cpu.tcav]
    return cpu, gpu


@pytest.mark.parametrize("task", [name for name in TASKS if not TASKS[name].pairwise])
def test_every_task(two_groups, task):
    policy = {"tolerance": 0.1} if TASKS[task].continuous else {}
    sections = {"model": {"task": task}, "policy": policy, "data": {"path": str(two_groups)}}
    on_both(convnet(1 if task == "binary" else 5), two_groups, **sections)


def test_every_attribution_method(two_groups):
    attribution = {"samples": 1, "methods": list(METHODS)}
    head = nn.Linear(3, 1)
    head.weight.data = torch.tensor([[5.0, 0, 0]])
    model = nn.Sequential(Reader(1).features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
    cpu, gpu = on_both(model, two_groups, attribution=attribution, tcav={"layers": ["0"]})
    assert gpu.attribution.notes == cpu.attribution.notes
    for record in (cpu, gpu):
        assert all(score.people for score in record.attribution.methods)


def test_a_transformer(two_groups):
    on_both(tiny_vit(), two_groups)


def test_an_onnx_file(two_groups, tmp_path):
    source = f"onnx:{export(convnet(2), tmp_path / 'model.onnx')}"
    _, gpu = on_both(None, two_groups, model={"source": source, "task": "multiclass"})
    assert len(gpu.method.layers) > 1


def test_a_text_classifier():
    pytest.importorskip("transformers")
    from support import texts

    model = texts.classifier(dict.fromkeys(texts.names(race="Black"), -1.5))
    config = {"packs": [{"name": "gender", "limit": 200}], "tcav": {"permutations": 999}}
    config["attribution"] = {"samples": 2}
    cpu, gpu = (
        auditor.audit(config | {"run": {"device": d}}, model=model) for d in ("cpu", "auto")
    )
    assert gpu.run.device != "cpu"
    assert effects(gpu) == pytest.approx(effects(cpu), abs=1e-4)


def test_bfloat16(two_groups):
    record = run(convnet(2), two_groups, run={"device": "auto", "precision": "bfloat16"})
    assert 0 < record.run.precision_check.largest_difference < 0.02


def test_a_tensor_that_is_neither_a_parameter_nor_a_buffer(two_groups):
    class Scaled(Reader):
        def __init__(self):
            super().__init__(5)
            self.scale = torch.full((3, 1, 1), 2.0)

        def forward(self, x):
            return super().forward(x * self.scale)

    model = Scaled()
    on_both(model, two_groups)
    assert model.scale.device.type == "cpu"


def test_a_model_may_set_cudnns_flags_and_the_callers_settings_come_back():
    cudnn = torch.backends.cudnn
    before = cudnn.allow_tf32, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    with cuda_arithmetic(tf32=False):
        assert cudnn.conv.fp32_precision == cudnn.rnn.fp32_precision == "ieee"
        with cudnn.flags(enabled=False):
            pass
    assert (cudnn.allow_tf32, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == before


@pytest.mark.parametrize(
    "command",
    [
        "run audit.toml",
        "explain audit.toml --out why",
        "fix audit.toml --out fixed",
        "review audit.toml --history history",
        "drift audit.toml {table} {table}",
    ],
)
def test_every_command_that_runs_a_model(cli, two_groups, meter, command):
    Path("model.py").write_text("from support.heads import linear\nmodel = linear(6)")
    sections = {"model": {"source": "python:model.py:model"}, "data": {"path": str(two_groups)}}
    config = settings(two_groups, run={"device": "auto", "cache": True}, **sections)
    Path("audit.toml").write_text(tomli_w.dumps(config | {"explain": {"people": 40}}))
    before = meter.waits.total()
    status, printed = cli(*command.format(table=two_groups).split())
    assert status not in (1, 2), printed
    assert meter.waits.total() > before


def test_the_host_never_waits_for_a_single_image(tmp_path, meter):
    waits = []
    for each in (128, 512):
        table = write_pack(tmp_path / str(each), {"a": (each, 0.45), "b": (each, 0.55)})
        meter.waits.clear()
        run(convnet(2), table, run={"device": "auto"}, attribution={"samples": 2})
        waits.append(meter.waits.copy())
    # 768 more images are six more batches.
    assert (waits[1] - waits[0]).total() <= 6 * 12, waits[1] - waits[0]


@pytest.mark.parametrize("capacity", [1e3, 1e5, 5e5, 2e6])
def test_too_little_memory_gives_the_same_result_or_a_clear_error(two_groups, meter, capacity):
    expected = run(convnet(2), two_groups, tcav={"target_images": 20})
    meter.capacity = meter.used + capacity

    def audit():
        return run(convnet(2), two_groups, tcav={"target_images": 20}, run={"device": "auto"})

    if capacity < 5e5:
        with pytest.raises(auditor.InputError, match=r"too little memory|do not fit"):
            audit()
    else:
        record = audit()
        assert effects(record) == pytest.approx(effects(expected), abs=1e-4)
        assert [row.p for row in record.tcav] == pytest.approx([row.p for row in expected.tcav])
