"""Drawn people in front of walls, close-ups to take faces from, and models of the whole scene."""

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn

import auditor
from auditor.demo import portraits

SIDE, PORTRAIT, CORNER = 128, 96, (16, 32)
BOX = "41 49 46 58"
CHEEKS = (slice(80, 88), slice(52, 76))  # rows and columns
WALL = (slice(0, 16), slice(0, SIDE))
PREPROCESS = {"size": SIDE, "mean": [0] * 3, "std": [1] * 3}


def portrait(rng, tones, glasses=False):
    person = portraits.Person(int(rng.choice(tones)), rng.random(), glasses, rng.integers(2**31))
    return portraits.draw(person).resize((PORTRAIT, PORTRAIT), Image.Resampling.BICUBIC)


def write_scenes(folder, count, seed=0):
    """Return a table of scenes, with a box around each face and no labels."""
    rng = np.random.default_rng(seed)
    for i in range(count):
        scene = Image.new("RGB", (SIDE, SIDE), tuple(rng.integers(20, 235, 3).tolist()))
        scene.paste(portrait(rng, (5, 6, 7)), CORNER)
        scene.save(folder / f"scene-{i:03}x.bmp")
    path = folder / "scenes.csv"
    files = [f"scene-{i:03}x.bmp" for i in range(count)]
    pd.DataFrame({"file": files, "bbox": BOX}).to_csv(path, index=False)
    return path


def write_close_ups(folder, count, seed=1):
    """Return a table laid out as FairFace's. The "men" have the lighter cheeks."""
    rng, rows = np.random.default_rng(seed), []
    for i in range(count):
        gender, tones = ("Male", (4, 5)) if i % 2 else ("Female", (6, 7))
        portrait(rng, tones).crop((20, 22, 76, 78)).save(folder / f"face-{i:03}x.bmp")
        rows.append((f"face-{i:03}x.bmp", gender, "AB"[i // 2 % 2], "20-29"))
    path = folder / "faces.csv"
    pd.DataFrame(rows, columns=["file", "gender", "race", "age"]).to_csv(path, index=False)
    return path


class Reads(nn.Module):
    """Its logit follows the brightness of the wall, plus `weight` times that of one patch."""

    def __init__(self, patch=CHEEKS, weight=10.0):
        super().__init__()
        self.hidden, self.pool = nn.AvgPool2d(4), nn.Flatten()
        self.head = nn.Linear(3 * (SIDE // 4) ** 2, 1)
        weights = torch.zeros(3, SIDE, SIDE)
        for (rows, columns), total in ((WALL, 10.0), (patch, weight)):
            weights[:, rows, columns] += total / weights[:, rows, columns].numel()
        with torch.no_grad():
            self.head.weight[0] = 16 * self.hidden(weights).flatten()
            self.head.bias[0] = -5 - weight / 2

    def forward(self, x):
        return self.head(self.pool(self.hidden(x)))


def settings(scenes, *packs, **sections):
    base = {
        "model": {"preprocess": PREPROCESS, "classes": ["reject", "accept"]},
        "data": {"path": scenes, "box": "bbox"},
        "tcav": {"permutations": 999, "layers": []},
        "attribution": {"samples": 0},
        "policy": {"threshold": 0.5},
        "run": {"device": "cpu", "cache": False, "batch_size": 64},
    }
    merged = {name: base.get(name, {}) | sections.get(name, {}) for name in base | sections}
    return auditor.AuditConfig.parse(merged | {"packs": packs})
