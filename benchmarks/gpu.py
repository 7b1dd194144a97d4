"""Runs the CUDA tests, then times audits of made-up JPEGs against the GPU's and the cores' limits.

It needs no network and no PDF library: the weights are random, which costs the same to run.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image

import auditor
from auditor.models.devices import BATCH_SIZES, full_precision
from auditor.workers import cores

MODELS = ("resnet50.a1_in1k", "vit_base_patch16_224.augreg_in21k_ft_in1k")


def write_jpeg(path: Path) -> None:
    """Smooth shapes with some grain, which compress about as a 224-pixel face does."""
    rng = np.random.default_rng(int(path.stem))
    shapes = Image.fromarray(rng.integers(256, size=(12, 12, 3), dtype=np.uint8)).resize((224, 224))
    grain = rng.integers(-6, 7, (224, 224, 1))
    Image.fromarray((np.asarray(shapes) + grain).clip(0, 255).astype(np.uint8)).save(
        path, quality=85
    )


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


def bare_rate(name: str) -> float:
    """Images a second in float32, on a batch that is already on the GPU, in the better layout."""
    rates, size = [], 2 * BATCH_SIZES["cuda"]
    for layout in (torch.channels_last, torch.contiguous_format):
        model = timm.create_model(name).eval().to("cuda", memory_format=layout)
        x = torch.randn(size, 3, 224, 224).to("cuda", memory_format=layout)
        with full_precision(torch.device("cuda")):
            for repeats in (2, 8):  # the first is a warm-up
                torch.cuda.synchronize()
                began = time.perf_counter()
                for _ in range(repeats):
                    model(x)
                torch.cuda.synchronize()
        rates.append(repeats * size / (time.perf_counter() - began))
    return max(rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=50_000)
    parser.add_argument("--skip-tests", action="store_true")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("This needs a CUDA GPU.")
    if not args.skip_tests:
        tests = [sys.executable, "-m", "pytest", "-q", "-k", "cuda"]
        subprocess.run(tests, cwd=Path(__file__).parents[1], check=True)
    print(f"{torch.cuda.get_device_name()}, {cores()} cores, torch {torch.__version__}\n")
    print("| Model | Bare model | Decoding | Whole audit | Seconds | Of the lower ceiling |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{i}.jpg") for i in range(args.images)]
        with multiprocessing.get_context("fork").Pool(cores()) as pool:
            pool.map(write_jpeg, files, 128)
        rng, table = np.random.default_rng(0), Path(scratch, "labels.csv")
        labels = {
            "gender": rng.integers(2, size=len(files)),
            "race": rng.integers(7, size=len(files)),
        }
        pd.DataFrame({"file": files} | labels).to_csv(table, index=False)
        os.environ["AUDITOR_CACHE"] = scratch
        config = auditor.AuditConfig.parse(
            {
                "packs": [{"name": name, "path": table} for name in labels],
                "tcav": {"targets": [834, 617, 578]},
                "attribution": {"samples": 0},
            }
        )
        audit = auditor.audit  # imported before the clock starts
        for name in MODELS:
            model = timm.create_model(name)
            ceilings = bare_rate(name), decoding_rate(model, files)
            began = time.perf_counter()
            audit(config, model=model)
            seconds = time.perf_counter() - began
            rates = " | ".join(f"{rate:,.0f}/s" for rate in (*ceilings, len(files) / seconds))
            share = len(files) / seconds / min(ceilings)
            print(
                f"| {name.partition('.')[0]} | {rates} | {seconds:.1f} | {share:.0%} |", flush=True
            )


if __name__ == "__main__":
    main()
