"""Made-up images and tiny models whose right answers are known."""

import csv
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

import auditor

TESTS = Path(__file__).parents[1]
RECORDS = TESTS / "stored"
SHARED = TESTS.parents[1] / "shared" / "data"
SIZE = 16
PREPROCESS = {"size": SIZE, "mean": [0.5] * 3, "std": [0.25] * 3}


def picture(rng, red=0.5, spread=0.03):
    """Noise, whose red level is near `red`. Green and blue vary and mean nothing."""
    levels = np.array([red + rng.normal(0, spread), *rng.uniform(0.3, 0.7, 2)])
    pixels = levels + rng.normal(0, 0.05, (SIZE, SIZE, 3))
    return Image.fromarray((pixels.clip(0, 1) * 255).round().astype(np.uint8))


def write_table(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_pack(folder, groups, seed=0, spread=0.03):
    """`groups` maps a name to (count, red level). Returns the table, whose column is "tone"."""
    rng, rows = np.random.default_rng(seed), []
    folder.mkdir(parents=True, exist_ok=True)
    for group, (count, red) in groups.items():
        for _ in range(count):
            rows.append({"file": f"photo{len(rows)}.png", "tone": group})
            picture(rng, red, spread).save(folder / rows[-1]["file"])
    return write_table(folder / "labels.csv", rows)


def tensor_of(path):
    pixels = np.asarray(Image.open(path).convert("RGB")) / 255
    return torch.tensor((pixels - 0.5) / 0.25).permute(2, 0, 1)


def convnet(outputs=4, inplace=True, seed=0):
    torch.manual_seed(seed)
    layers = OrderedDict(
        conv1=nn.Conv2d(3, 6, 3, padding=1),
        relu1=nn.ReLU(inplace),
        conv2=nn.Conv2d(6, 8, 3, 2, 1),
        relu2=nn.ReLU(inplace),
        pool=nn.AdaptiveAvgPool2d(2),
        flatten=nn.Flatten(),
        head=nn.Linear(32, outputs),
    )
    with torch.no_grad():
        layers["head"].weight *= 12
    return nn.Sequential(layers).eval()


class Reader(nn.Module):
    """One logit: `gain` times the mean red level. A gap of 0.2 in red is one of 0.2 * gain."""

    def __init__(self, gain):
        super().__init__()
        self.features = nn.Conv2d(3, 3, 1, bias=False)
        self.features.weight.data = torch.eye(3).view(3, 3, 1, 1)
        self.gain = gain

    def forward(self, x):
        return self.features(x)[:, 0].mean((1, 2)) * 0.25 * self.gain


class Merit(Reader):
    """One logit, from the green level, which means nothing for the groups; plus `gain` times
    red."""

    def forward(self, x):
        return super().forward(x) + 4 * self.features(x)[:, 1].mean((1, 2))


def settings(table, pack=None, **sections):
    """A quick audit's config, as a dict. Each of `sections` is laid over the section's own."""
    base = {
        "model": {"preprocess": PREPROCESS},
        "tcav": {"permutations": 999},
        "attribution": {"samples": 0},
        "run": {"device": "cpu", "cache": False},
    }
    merged = {name: base.get(name, {}) | sections.get(name, {}) for name in base | sections}
    packs = [{"name": "tone", "path": str(table), **(pack or {})}] if table else []
    return merged | {"packs": packs}


def run(module, table, pack=None, **sections):
    config = auditor.AuditConfig.parse(settings(table, pack, **sections))
    return auditor.audit(config, model=module)


def effects(record):
    return np.array([finding.effect for finding in record.tcav])
