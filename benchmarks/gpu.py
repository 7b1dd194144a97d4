"""Times audits on a GPU at each precision, against the bare forward pass and against Captum.

It needs no network, data or PDF library: the images are made up, and the weights are random, which
costs the same to run.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import peers
import timm
import torch
from PIL import Image

import auditor
import auditor.runner  # so that no timing includes the imports
from auditor.config.run import Precision
from auditor.models import devices
from auditor.workers import cores

MODELS = ["resnet50.a1_in1k", "vit_base_patch16_224.augreg_in21k_ft_in1k"]
STANDARD_IMAGES = 919  # as in the standard audit on a CPU


def write_jpeg(path: Path) -> None:
    """Smooth shapes with some grain, which compress about as a 224-pixel face does."""
    rng = np.random.default_rng(int(path.stem))
    shapes = Image.fromarray(rng.integers(256, size=(12, 12, 3), dtype=np.uint8)).resize((224, 224))
    grain = rng.integers(-6, 7, (224, 224, 1))
    pixels = (np.asarray(shapes) + grain).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(path, quality=85)


def decode(transform: Callable[[Image.Image], Image.Image], path: Path) -> None:
    np.array(transform(Image.open(path).convert("RGB")))


def decoding_rate(model: torch.nn.Module, files: list[Path]) -> float:
    """Images a second on all cores, up to the crop, with nothing sent anywhere."""
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    transform.transforms = transform.transforms[:-2]
    with multiprocessing.get_context("fork").Pool(cores()) as pool:
        began = time.perf_counter()
        pool.map(partial(decode, transform), files, 128)
        return len(files) / (time.perf_counter() - began)


def bare_rate(model: Any, device: torch.device, precision: Precision, images: int) -> float:
    """Images a second on a batch that is already on the GPU, in the better memory layout."""
    rates, size = [], min(2 * devices.BATCH_SIZES[device.type], images // 16)
    for layout in (torch.channels_last, torch.contiguous_format):
        model.to(device, memory_format=layout)
        x = torch.randn(size, *model.pretrained_cfg["input_size"]).to(device, memory_format=layout)
        with devices.full_precision(device), devices.computing_in(precision, device):
            for repeats in (2, 8):  # the first is a warm-up
                began = time.perf_counter()
                torch.stack([model(x) for _ in range(repeats)]).cpu()  # waits for the GPU
        rates.append(repeats * size / (time.perf_counter() - began))
    return max(rates)


def audit_seconds(model: Any, rows: pd.DataFrame, precision: Precision, **tcav: Any) -> float:
    """Time an audit of gender and race from an empty cache, with the first rows as its targets."""
    config = {
        "data": {"path": rows[: peers.TARGETS]},
        "packs": [{"name": name, "path": rows[peers.TARGETS :]} for name in ("gender", "race")],
        "tcav": {"targets": peers.CLASSES, **tcav},
        "attribution": {"samples": 0},
        "run": {"precision": precision},
    }
    with tempfile.TemporaryDirectory() as cache:
        os.environ["AUDITOR_CACHE"] = cache
        began = time.perf_counter()
        auditor.audit(config, model=model)
        return time.perf_counter() - began


def made_up_rows(folder: Path, count: int) -> pd.DataFrame:
    files, rng = [folder / f"{i}.jpg" for i in range(count)], np.random.default_rng(0)
    with multiprocessing.get_context("fork").Pool(cores()) as pool:
        pool.map(write_jpeg, files, 128)
    groups = {"gender": ["Male", "Female"], "race": [*"abcdefg"]}
    labels = {name: rng.choice(values, count) for name, values in groups.items()}
    return pd.DataFrame({"file": [*map(str, files)], **labels})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=50_000)
    parser.add_argument("--models", nargs="*", default=MODELS, help="names in timm")
    parser.add_argument("--captum-runs", type=int, default=10, help="for each comparison, or 0")
    args = parser.parse_args()
    device = devices.choose_device("auto")
    if device.type == "cpu":
        sys.exit("This needs a GPU.")
    precisions: list[Precision] = ["float32", "tf32", "bfloat16"]
    if device.type != "cuda":
        precisions.remove("tf32")
    print(f"{devices.device_name(device)}, {cores()} cores, torch {torch.__version__}\n")
    print("| Model | Precision | Bare pass | Decoding | Whole audit | Of the bare pass |")
    print("|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        rows = made_up_rows(Path(scratch), args.images)
        for name in args.models:
            model = timm.create_model(name).eval()
            decoding = decoding_rate(model, rows.file.tolist())
            for precision in precisions:
                bare = bare_rate(model, device, precision, len(rows))
                whole = len(rows) / audit_seconds(model, rows, precision)
                rates = " | ".join(f"{rate:,.0f}/s" for rate in (bare, decoding, whole))
                row = f"{name.partition('.')[0]} | {precision} | {rates} | {whole / bare:.0%}"
                print(f"| {row} |", flush=True)
        if not args.captum_runs:
            return
        model = timm.create_model(peers.MODEL).eval().to(device)
        rows, layers = rows[:STANDARD_IMAGES], peers.LAYERS
        ours = {each: audit_seconds(model, rows, each, layers=layers) for each in precisions}
        theirs = peers.captum(rows, model, args.captum_runs)
        print(f"\nCaptum in float32, with {args.captum_runs} runs a comparison: {theirs:.1f} s")
        for precision, seconds in ours.items():
            print(
                f"The audit in {precision}: {seconds:.1f} s, {theirs / seconds:.1f} times as fast"
            )


if __name__ == "__main__":
    main()
