"""Images that carry the logits which a model will give them, so that any behaviour can be
planted."""

from itertools import count

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy import special
from torch import nn

import auditor

SIDE = 16
STEP, REACH = 1 / 400, 80  # of a logit
PREPROCESS = {"size": SIDE, "mean": [0] * 3, "std": [1] * 3}
_serial = count()


class Planted(nn.Module):
    """Reads its logits off the first pixels, each written in two bytes. It ignores the last row."""

    def __init__(self, outputs=1, finish=lambda logits: logits):
        super().__init__()
        self.outputs, self.finish = outputs, finish

    def forward(self, x):
        high, low = (255 * x.flatten(2)[:, :2, : self.outputs]).round().unbind(1)
        return self.finish((high * 256 + low) * STEP - REACH)


def scaled(factor, outputs=1):
    return Planted(outputs, lambda logits: logits * factor)


def write(folder, logits, shown=None, **columns):
    """A table of images with these logits. The last row of pixels shows the columns `shown`, by
    default all of them, as a face shows its group."""
    logits = np.reshape(logits, (len(logits), -1))
    rng, batch = np.random.default_rng(len(logits)), next(_serial)
    pixels = np.zeros((len(logits), SIDE * SIDE, 3), np.uint8)
    coded = np.round((logits.clip(-REACH, REACH) + REACH) / STEP)
    pixels[:, : len(logits.T), 0], pixels[:, : len(logits.T), 1] = np.divmod(coded, 256)
    pixels[:, -4:] = rng.integers(256, size=(len(logits), 4, 3))  # so that no two are the same
    for i, name in enumerate(columns if shown is None else shown):
        codes = pd.factorize(np.asarray(columns[name]), sort=True)[0]
        pixels[:, -SIDE + 3 * i : -SIDE + 3 * i + 3] = 255 * (
            codes[:, None] >> np.arange(9) & 1
        ).reshape(-1, 3, 3)
    files = [f"{batch}-{i}.bmp" for i in range(len(logits))]
    for file, each in zip(files, pixels, strict=True):
        Image.fromarray(each.reshape(SIDE, SIDE, 3)).save(folder / file)
    return table(folder, pd.DataFrame({"file": files, **columns}))


def table(folder, frame):
    path = folder / f"table{next(_serial)}.csv"
    frame.to_csv(path, index=False)
    return path


def settings(packs=(), **sections):
    """Defaults, but for what the verdict does not depend on. `packs` are (name, table, keys)."""
    base = {
        "model": {"preprocess": PREPROCESS},
        "tcav": {"permutations": 1999},
        "attribution": {"samples": 0},
        "run": {"device": "cpu", "cache": False, "batch_size": 256},
    }
    merged = {name: base.get(name, {}) | sections.get(name, {}) for name in base | sections}
    listed = [
        {"name": name, "path": path, **(keys[0] if keys else {})} for name, path, *keys in packs
    ]
    return auditor.AuditConfig.parse(merged | {"packs": listed})


def audit(module, path=None, pack=None, **sections):
    """With the column "gender" of the table at `path` as the pack."""
    packs = [("gender", path, pack or {})] if path else []
    return auditor.audit(settings(packs, **sections), model=module)


def genders(each):
    return np.repeat(["men", "women"], each)


def normal(rng, count, rate=0.5, sd=3.0):
    """Normal logits, of which the share `rate` is over zero. They are evenly spread quantiles in a
    random order, so that a test's result follows from what was planted, and not from luck."""
    return sd * rng.permutation(
        special.ndtri((np.arange(count) + 0.5) / count) + special.ndtri(rate)
    )


def two_groups(folder, rng, men, women, each=600, sd=3.0, **columns):
    logits = np.r_[normal(rng, each, men, sd), normal(rng, each, women, sd)]
    return write(folder, logits, gender=genders(each), **columns)


def found(record, **fields):
    """The one finding that has these fields."""
    [row] = [r for r in record.deciding if all(getattr(r, k, None) == v for k, v in fields.items())]
    return row


def kinds(record):
    return {blocker.kind for blocker in record.blockers}


MULTICLASS, MULTILABEL = {"task": "multiclass"}, {"task": "multilabel"}


def outcomes(module, path, **sections):
    return audit(module, data={"path": path, "groups": ["gender"]}, **sections)


def waiver(row, worst):
    who = {"reason": "Due for retraining", "approver": "Model Risk", "expires": "2099-01-01"}
    return {"waivers": [{"finding": row.id, "worst": worst, **who}]}


def without(path, rows):
    """The same table, in which these rows name files that are not there."""
    frame = pd.read_csv(path)
    frame.loc[rows, "file"] = [f"gone{i}.bmp" for i in rows]
    return table(path.parent, frame)


def with_errors(rng, count, prevalence, miss, false_alarm):
    """Labels, and logits with exactly these error rates."""
    positives = round(count * prevalence)
    logits = np.r_[normal(rng, positives, 1 - miss), normal(rng, count - positives, false_alarm)]
    return logits, 1 * (np.arange(count) < positives)


def labelled(folder, *groups):
    logits, labels = (np.concatenate(each) for each in zip(*groups, strict=True))
    return write(folder, logits, gender=genders(len(logits) // 2), label=labels)


def small_network():
    return nn.Sequential(nn.Flatten(), nn.Linear(768, 32), nn.Tanh(), nn.Linear(32, 1))


def seeded_builder():
    torch.manual_seed(3)
    return small_network()
