"""CUDA against the CPU. These need no network, no real photos and no PDF library."""

import numpy as np
import pytest
import timm
import torch
from support import PREPROCESS, Reader, convnet, effects, run, write_pack

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Large enough for worker processes to do the decoding."""
    groups = {"a": (400, 0.45), "b": (400, 0.5), "c": (400, 0.5)}
    return write_pack(tmp_path_factory.mktemp("cuda"), groups)


@pytest.mark.parametrize("name", ["resnet18", "vit_tiny_patch16_224"])
def test_cuda_agrees_with_the_cpu(table, name):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=5, **({"img_size": 64} if "vit" in name else {}))
    model.get_classifier().weight.data *= 20
    sections = {"model": {"preprocess": PREPROCESS | {"size": 64}}, "tcav": {"targets": [0, 3]}}
    cpu, gpu = (run(model, table, run={"device": d}, **sections) for d in ("cpu", "auto"))
    assert gpu.run.device.startswith("cuda")
    assert np.abs(effects(cpu)).max() > 0.05
    assert effects(gpu) == pytest.approx(effects(cpu), abs=0.01 * 0.223 / 10)
    for a, b in zip(cpu.tcav, gpu.tcav, strict=True):
        assert (b.p, b.p_adjusted, b.cav_auc) == pytest.approx(
            (a.p, a.p_adjusted, a.cav_auc), abs=0.005
        )
        assert a.verdict == b.verdict
    assert next(model.parameters()).device.type == "cpu"
    assert gpu.tcav == run(model, table, run={"device": "cuda"}, **sections).tcav


def test_the_callers_gpu_model_and_settings_are_left_alone(two_groups):
    model, before = convnet().cuda().half(), torch.backends.cudnn.conv.fp32_precision
    gpu, cpu = (
        run(model, two_groups, run={"device": d}, attribution={"samples": 2})
        for d in ("cuda", "cpu")
    )
    assert effects(gpu) == pytest.approx(effects(cpu), abs=1e-4)
    assert (model.head.weight.device.type, model.head.weight.dtype) == ("cuda", torch.float16)
    assert torch.backends.cudnn.conv.fp32_precision == before


def test_the_batch_shrinks_when_the_gpu_really_runs_out(two_groups):
    class Hungry(Reader):
        def forward(self, x):
            torch.empty(
                len(x), torch.cuda.mem_get_info()[1] // 20, dtype=torch.uint8, device="cuda"
            )
            return super().forward(x)

    record = run(Hungry(5), two_groups, run={"device": "cuda"})
    assert record.run.batch_size < 20
    assert effects(record) == pytest.approx(effects(run(Reader(5), two_groups)), abs=1e-5)
