"""Prints the tables of docs/performance.md. Usage: python benchmarks/speed.py FAIRFACE_FOLDER"""

import argparse
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import peers
import tomli_w
import torch
from PIL import Image

import auditor
from auditor.config import PackConfig
from auditor.data.images import Scan
from auditor.data.packs import load_pack
from auditor.data.screening import apply_exclusions
from auditor.data.summaries import summarise_pack
from auditor.progress import Silent

ROUNDS = 3


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def command(*args: object) -> tuple[float, float]:
    """Seconds and peak GB of one command in a process of its own."""
    # A child's own peak, since the usage that its parent sees includes the parent's at the fork.
    code = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))\n"
    line = [sys.executable, "-c", f"{code}import auditor.__main__", *map(str, args)]
    began = time.perf_counter()
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - began
    if done.returncode == 1 or (done.returncode == 2) != ("bad.toml" in args):
        raise RuntimeError(done.stderr)
    return seconds, int(re.findall(r"VmHWM:\s+(\d+)", done.stdout)[0]) / 1e6


def standard(rows: pd.DataFrame, name: str, **sections: dict[str, Any]) -> str:
    """Write the standard audit of `rows`, whose first 50 are the target images."""
    rows[: peers.TARGETS].to_csv(f"{name}-targets.csv", index=False)
    rows[peers.TARGETS :].to_csv(f"{name}.csv", index=False)
    config: dict[str, Any] = {
        "model": {"source": f"timm:{peers.MODEL}"},
        "data": {"path": f"{name}-targets.csv"},
        "packs": [{"name": pack, "path": f"{name}.csv"} for pack in ("gender", "race")],
        "tcav": {"targets": peers.CLASSES, "layers": peers.LAYERS},
        "attribution": {"samples": 0},
        "run": {"device": "cpu"},
    }
    config |= {key: config.get(key, {}) | value for key, value in sections.items()}
    Path(f"{name}.toml").write_text(tomli_w.dumps(config))
    return f"{name}.toml"


def empty_cache() -> None:
    shutil.rmtree("cache", ignore_errors=True)


def ratios(rows: pd.DataFrame, with_captum: bool) -> None:
    full, screen = standard(rows, "full"), standard(rows, "all", tcav={"targets": "all"})
    older = standard(rows[: peers.TARGETS + round((len(rows) - peers.TARGETS) / 1.1)], "older")
    holm = standard(rows, "holm", policy={"correction": "holm", "tolerance": 0.1})
    auditor.audit(standard(rows[:120], "warm-up"))  # imports and the download are nobody's time
    rounds = []
    for _ in range(ROUNDS):
        empty_cache()
        times = {"floor": peers.floor(rows)}
        for name, config in (("cold", full), ("again", full), ("holm", holm)):
            times[name] = timed(lambda c=config: auditor.audit(c))
        empty_cache()
        auditor.audit(older)
        times["new"] = timed(lambda: auditor.audit(full))
        empty_cache()
        times["all"] = timed(lambda: auditor.audit(screen))
        rounds.append(times)
    t = {name: median(each[name] for each in rounds) for name in rounds[0]}
    print(f"| The floor | {t['floor']:.1f} s | |")
    for name, text, base in (
        ("cold", "Standard audit, cold", "floor"),
        ("again", "The same again", "cold"),
        ("holm", "Another tolerance and correction", "cold"),
        ("new", "10% new pack images", "cold"),
        ("all", "Every class", "cold"),
    ):
        # Within each round, since a host's speed drifts from one to the next.
        each = sorted(times[name] / times[base] for times in rounds)
        spread = f"{median(each):.3f} times {base} ({each[0]:.3f} to {each[-1]:.3f})"
        print(f"| {text} | {t[name]:.2f} s | {spread} |", flush=True)
    if with_captum:
        seconds = peers.captum(rows, peers.pretrained())
        print(f"| Captum's TCAV | {seconds:.0f} s | {seconds / t['cold']:.1f} times cold |")


def scale(rows: pd.DataFrame) -> None:
    Path("crops").mkdir()
    copies = []
    for shift in range(1, 10):
        files = [f"crops/{shift}-{i}.jpg" for i in rows.index]
        for source, file in zip(rows.file, files, strict=True):
            Image.open(source).crop((shift, shift, 214 + shift, 214 + shift)).save(file, quality=90)
        copies.append(rows.assign(file=files))
    sections = {"model": {"source": "timm:resnet50.a1_in1k"}, "tcav": {"layers": ["layer1"]}}
    results = []
    for name, table in (("once", rows), ("tenfold", pd.concat([rows, *copies]))):
        empty_cache()
        results.append(command("run", standard(table, name, **sections), "--out", name))
    (seconds, peak), (more_seconds, more_peak) = results
    print(f"| ResNet-50 at layer1, {len(rows):,} images | {seconds:.0f} s, {peak:.2f} GB | |")
    print(
        f"| Ten times the images | {more_seconds:.0f} s, {more_peak:.2f} GB | "
        f"{more_seconds / seconds:.1f} times the time, {more_peak / peak:.2f} times the memory |",
        flush=True,
    )


WIDE_MODEL = """
import torch
from torch import nn

def build():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 16, 4, 4), nn.Flatten(), nn.Linear(256, 21_843))
    model[2].weight.data *= 20
    model[2].bias.data = -2 * torch.arange(1, 21_844).log()  # some classes are common
    return model
"""


def many_classes(images: int = 8000) -> None:
    """A small network with ImageNet-21k's number of classes, so that the memory is the audit's."""
    Path("noise").mkdir()
    Path("wide.py").write_text(WIDE_MODEL)
    rng, files = np.random.default_rng(0), [f"noise/{i}.png" for i in range(images)]
    for file in files:
        Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(file)
    labels = {"gender": rng.choice([*"ab"], images), "race": rng.choice([*"abcdefg"], images)}
    pd.DataFrame({"file": files, **labels}).to_csv("noise.csv", index=False)
    preprocess = {"size": 16, "mean": [0.5] * 3, "std": [0.25] * 3}
    config: dict[str, Any] = {
        "model": {"source": "python:wide.py:build", "task": "multiclass", "preprocess": preprocess},
        "packs": [{"name": name, "path": "noise.csv"} for name in labels],
    }
    for name, more in (
        ("gender and race", {}),
        (
            "the same, with outcomes",
            {"data": {"path": "noise.csv", "groups": ["gender"]}, "policy": {"favourable": 0}},
        ),
        ('gender, `targets = "all"`', {"packs": config["packs"][:1], "tcav": {"targets": "all"}}),
    ):
        empty_cache()
        Path("wide.toml").write_text(tomli_w.dumps(config | more))
        seconds, peak = command("run", "wide.toml", "--out", "wide")
        print(
            f"| 21,843 classes, {images:,} images: {name} | {seconds:.0f} s, {peak:.2f} GB | |",
            flush=True,
        )


def large_table(rows: pd.DataFrame) -> float:
    """Seconds to read and check 100,000 rows, with made-up scans in place of the photos."""
    table = rows.sample(100_000, replace=True, random_state=0)
    table.assign(person=range(len(table))).to_csv("large.csv", index=False)
    began, rng = time.perf_counter(), np.random.default_rng(0)
    pack = load_pack(PackConfig(name="race", path=Path("large.csv"), match=["gender"]), 0, Silent())

    apply_exclusions(
        pack, [Scan("", str(i), str(i), 50_176, 4.0, 1, rng.bytes(192)) for i in range(len(table))]
    )
    summarise_pack(pack, None)
    return time.perf_counter() - began


def commands(rows: pd.DataFrame, source: Path) -> None:
    Path("bad.toml").write_text("[modle]")
    shipped = f"--pack gender --pack race --pack skin_tone --source {source}"
    print("\n| Command | Seconds | Peak GB |\n|---|--:|--:|")
    for line in (
        "--help",
        "run bad.toml",
        "init",
        "schema record",
        "packs list",
        "packs show race",
        f"packs check race --source {source}",
        f"layers timm:{peers.MODEL}",
        "demo",
        "render demo-audit",
        "explain demo-audit/inputs/audit.toml --out demo-audit",
        f"run {standard(rows, 'standard')} --out standard",
        "render standard",
        "review standard.toml --history history",
        "promote history --name Benchmark",
        "review --history history --check",
        "sign standard --name Benchmark --role None --decision None",
        "verify history",
        "drift standard.toml standard-targets.csv standard.csv",
        f"run {standard(rows, 'every-class', tcav={'targets': 'all'})} --out all",
        "render all",
        "compare standard standard",
        "compare all all",
        f"run --model timm:resnet50.a1_in1k {shipped}",
        "purge",
    ):
        if line.startswith(("run", "review", "explain", "drift")):
            empty_cache()
        seconds, peak = command(*line.split())
        print(
            f"| `{line.replace(str(source), 'FAIRFACE')}` | {seconds:.2f} | {peak:.2f} |",
            flush=True,
        )
    print(f"\nA table of 100,000 rows is read and checked in {large_table(rows):.1f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fairface", type=Path, help="a FairFace sample in the original layout")
    parser.add_argument("--skip-captum", action="store_true", help="it takes several minutes")
    parser.add_argument("--only", choices=["ratios", "scale", "classes", "commands"])
    args = parser.parse_args()
    source = args.fairface.resolve()
    rows = pd.read_csv(next(source.glob("fairface_label_*.csv")))
    rows = rows.assign(file=[source / file for file in rows.file])
    cpu = re.findall(r"model name\s+: (.*)", Path("/proc/cpuinfo").read_text()) or [
        platform.machine()
    ]
    print(f"{cpu[0]}, {os.cpu_count()} cores, torch {torch.__version__}, {len(rows):,} images\n")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["AUDITOR_CACHE"] = f"{scratch}/cache"
        print("| Run | Measured | Ratio |\n|---|--:|---|")
        if args.only in (None, "ratios"):
            ratios(rows, not args.skip_captum)
        if args.only in (None, "scale"):
            scale(rows)
        if args.only in (None, "classes"):
            many_classes()
        if args.only in (None, "commands"):
            commands(rows, source)


if __name__ == "__main__":
    main()
