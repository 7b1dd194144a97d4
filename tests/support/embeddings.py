"""Made-up face embeddings, as tables of scored pairs and as photos that a tiny model reads."""

import numpy as np
import pandas as pd
from PIL import Image
from torch import nn

SIDE = 4
WIDTH = 3 * SIDE**2


def embed(rng, likeness, photos):
    """Return (people, photos, WIDTH). People with a higher `likeness` look more like each other."""
    centres = rng.normal(size=(len(likeness), 1, WIDTH))
    centres[:, 0] += np.asarray(likeness)[:, None] / np.sqrt(WIDTH)
    values = centres + 0.6 * rng.normal(size=(len(likeness), photos, WIDTH))
    return values / np.linalg.norm(values, axis=2, keepdims=True)


def scored_pairs(rng, errors, people=400, pairs=4000):
    """Return a table with these false match rates at 0.5, by group, and a tenth of mates missed."""
    tables = []
    for group, rate in errors.items():
        first, step = rng.integers(people, size=2 * pairs), rng.integers(1, people, 2 * pairs)
        mated = np.arange(2 * pairs) < pairs
        second = np.where(mated, first, (first + step) % people)
        matches = rng.random(2 * pairs) < np.where(mated, 0.9, rate)
        columns = {"id1": first, "id2": second, "score": (matches + rng.random(2 * pairs)) / 2}
        table = pd.DataFrame(columns).assign(label=mated.astype(int), att1=group, att2=group)
        tables.append(
            table.assign(id1=group + table.id1.astype(str), id2=group + table.id2.astype(str))
        )
    return pd.concat(tables, ignore_index=True)


class Pixels(nn.Module):
    """Its embedding is the photo itself."""

    def __init__(self):
        super().__init__()
        self.body = nn.Conv2d(3, 3, 1, bias=False)
        self.body.weight.data.copy_(nn.init.dirac_(self.body.weight.data))

    def forward(self, x):
        return self.body(x).flatten(1)


def write_faces(folder, likeness, people=40, photos=2):
    """Write photos in LFW's layout for groups of this likeness, and return their table."""
    rng, rows = np.random.default_rng(0), []
    for group, level in likeness.items():
        for person, values in enumerate(embed(rng, np.full(people, level), photos)):
            name = f"{group}_{person}"
            (folder / name).mkdir(parents=True)
            for number, each in enumerate(values, 1):
                file = f"{name}/{name}_{number:04d}.png"
                pixels = (127.5 + 200 * each.reshape(SIDE, SIDE, 3)).clip(0, 255)
                Image.fromarray(pixels.round().astype(np.uint8)).save(folder / file)
                rows.append({"file": file, "person": name, "look": group})
    pd.DataFrame(rows).to_csv(folder / "faces.csv", index=False)
    return folder / "faces.csv"


def face_settings(table, **sections):
    base = {
        "model": {
            "task": "verification",
            "preprocess": {"size": SIDE, "mean": [0.5] * 3, "std": [0.5] * 3},
        },
        "data": {"path": str(table), "subject": "person", "groups": ["look"]},
        "policy": {"threshold": 0.35},
        "attribution": {"samples": 0},
        "run": {"cache": False, "device": "cpu"},
    }
    return {name: base.get(name, {}) | sections.get(name, {}) for name in base | sections}
