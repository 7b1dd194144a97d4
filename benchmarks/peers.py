"""What the standard audit is measured against: one bare pass, and Captum's TCAV."""

import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image

MODEL = "resnet18.a1_in1k"
LAYERS = ["layer2", "layer3", "layer4"]
CLASSES = [834, 617, 578]
TARGETS = 50


def pretrained() -> torch.nn.Module:
    return timm.create_model(MODEL, pretrained=True).eval()


def _loader(model: torch.nn.Module) -> Callable[[Path], torch.Tensor]:
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    return lambda path: transform(Image.open(path).convert("RGB"))


def floor(rows: pd.DataFrame) -> float:
    """Seconds to decode and run each image once, and to go back from each target and class.

    In the fastest layout and batch size, and no further back than the first audited layer.
    """
    model = pretrained()
    load = _loader(model)
    model.requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    start: list[torch.Tensor] = []

    def tap(module: object, args: object, output: torch.Tensor) -> None:
        start[:] = [output.requires_grad_()]

    def batches(files: pd.Series) -> Iterator[torch.Tensor]:
        for i in range(0, len(files), 8):
            x = torch.stack([load(file) for file in files[i : i + 8]])
            yield x.contiguous(memory_format=torch.channels_last)

    began = time.perf_counter()
    with model.get_submodule(LAYERS[0]).register_forward_hook(tap):
        for x in batches(rows.file[:TARGETS]):
            logits = model(x)
            for k in CLASSES:
                torch.autograd.grad(logits[:, k].sum(), start, retain_graph=True)
    with torch.no_grad():
        for x in batches(rows.file[TARGETS:]):
            model(x)
    return time.perf_counter() - began


def captum(rows: pd.DataFrame, model: torch.nn.Module, runs: int = 10) -> float:
    """Seconds for `runs` of 50 against 50 for each contrast, on images decoded on the device."""
    from captum.concept import TCAV, Concept

    images = torch.stack([*map(_loader(model), rows.file)]).to(next(model.parameters()).device)
    pack, rng = rows[TARGETS:], np.random.default_rng(0)
    sides = [pack.gender == "Male", *(pack.race == race for race in pack.race.unique())]
    sets: list[list[Concept]] = []
    for side in sides:
        for _ in range(runs):
            draws = (
                rng.choice(pack.index[half], min(50, half.sum()), replace=False)
                for half in (side, ~side)
            )
            loaders = (
                torch.utils.data.DataLoader(torch.utils.data.Subset(images, d), 50) for d in draws
            )
            sets.append(
                [
                    Concept(2 * len(sets) + i, f"set{2 * len(sets) + i}", each)
                    for i, each in enumerate(loaders)
                ]
            )
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        began = time.perf_counter()
        tcav = TCAV(model, LAYERS, save_path=folder)
        for k in CLASSES:
            tcav.interpret(images[:TARGETS], sets, target=k)
        return time.perf_counter() - began
