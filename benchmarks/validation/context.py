"""What the studies share: real faces whose true gaps are known, and audits of samples of them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from torch import nn

import auditor

CNN, VIT = "resnet18.a1_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
LAYERS = {CNN: ["layer2", "layer3", "layer4"], VIT: ["blocks.5", "blocks.8", "blocks.10"]}
CLASSES = [834, 617, 578]  # suit, lab coat, gown
TARGETS = 50
PERMUTATIONS = 1999
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def pretrained(name: str) -> nn.Module:
    return timm.create_model(name, pretrained=True).eval().requires_grad_(False)


def preprocess(size: int) -> dict[str, Any]:
    return {"size": size, "mean": MEAN, "std": STD}


def tensor(images: Iterable[Image.Image]) -> torch.Tensor:
    pixels = np.stack([np.asarray(image) for image in images]) / 255
    return torch.from_numpy((pixels - MEAN) / STD).float().permute(0, 3, 1, 2)


@torch.no_grad()
def in_batches(model: Any, x: torch.Tensor) -> torch.Tensor:
    return torch.cat([model(batch) for batch in x.split(16)])


def log_odds(logits: torch.Tensor, k: int) -> torch.Tensor:
    return logits[:, k] - torch.cat([logits[:, :k], logits[:, k + 1 :]], 1).logsumexp(1)


class LogOdds(nn.Module):
    """Presents a classifier's log-odds as a regression, whose verdict rests on means alone."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        logits = self.network(x)
        return torch.stack([log_odds(logits, k) for k in CLASSES], 1)


@dataclass
class StudyContext:
    """One study's folder, random numbers and share of the full number of trials."""

    data: Path
    folder: Path
    rng: np.random.Generator
    share: float

    def __post_init__(self) -> None:
        self._serial = count()

    def trials(self, full: int) -> range:
        """Return a range over this run's share of `full` trials, with at least two."""
        return range(max(round(full * self.share), 2))

    @cached_property
    def faces(self) -> pd.DataFrame:
        source = self.data / "fairface"
        rows = pd.read_csv(next(source.glob("fairface_label_*.csv")))
        rows = rows.assign(file=[str(source / file) for file in rows.file])
        return rows.sample(frac=1, random_state=0).reset_index(drop=True)

    def table(self, **columns: Any) -> str:
        """Write the columns to a new CSV file, and return its path."""
        path = self.folder / f"table{next(self._serial)}.csv"
        pd.DataFrame({name: list(values) for name, values in columns.items()}).to_csv(
            path, index=False
        )
        return str(path)

    def save(self, images: Iterable[Image.Image]) -> list[str]:
        paths = []
        for image in images:
            paths.append(str(self.folder / f"image{next(self._serial)}.bmp"))
            image.save(paths[-1])
        return paths

    def audit(
        self, model: nn.Module, trials: Sequence[dict[str, Any]], /, **sections: dict[str, Any]
    ) -> list[auditor.AuditRecord]:
        """Audit the model once for each trial, whose settings override `sections`."""
        base: dict[str, Any] = {
            "tcav": {"permutations": PERMUTATIONS},
            "attribution": {"samples": 0},
            "run": {"device": "cpu", "cache": str(self.folder / "cache")},
        }
        configs = []
        for seed, trial in enumerate(trials):
            seeded = {} if "data" in sections | trial else {"run": {"seed": seed}}
            overrides = (base, seeded, sections, trial)
            merged: dict[str, Any] = {"packs": trial.get("packs", [])}
            for name, section in (item for each in overrides for item in each.items()):
                if name != "packs":
                    merged[name] = merged.get(name, {}) | section
            configs.append(auditor.AuditConfig.parse(merged))
        return auditor.audit_each(configs, model=model)


class Population:
    """Faces at one size, to be drawn with replacement, so that its own means are the truth.

    The auditor drops a repeated photo, so each repeat is a copy with one pixel a shade different.
    """

    def __init__(self, context: StudyContext, rows: pd.DataFrame, size: int) -> None:
        self.context, self.rows, self.size = context, rows.reset_index(drop=True), size
        self.images = [
            Image.open(file).convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
            for file in rows.file
        ]
        self.model = {"preprocess": preprocess(size)}
        self._files: dict[tuple[int, int], str] = {}

    def __len__(self) -> int:
        return len(self.images)

    def tensor(self) -> torch.Tensor:
        return tensor(self.images)

    def draw(self, count: int, weights: Any = None) -> np.ndarray:
        p = None if weights is None else np.asarray(weights, float) / np.sum(weights)
        return self.context.rng.choice(len(self), count, p=p)

    def files(self, faces: Iterable[int]) -> list[str]:
        """Return a distinct file for each of the drawn faces, repeats included."""
        uses: Counter[int] = Counter()
        paths = []
        for face in faces:
            key = (face, uses[face])
            uses[face] += 1
            if key not in self._files:
                pixels = np.array(self.images[face])
                pixels.flat[key[1]] ^= 1
                [self._files[key]] = self.context.save([Image.fromarray(pixels)])
            paths.append(self._files[key])
        return paths

    def pack(self, groups: dict[str, np.ndarray], **settings: Any) -> dict[str, Any]:
        """Return the settings of a trial whose one pack has these faces in each group."""
        labels = [name for name, faces in groups.items() for _ in faces]
        table = self.context.table(
            file=self.files(np.concatenate([*groups.values()])), group=labels
        )
        return {"packs": [{"name": "group", "path": table, **settings}]}


def exact_test_values(
    model: nn.Module, layers: Sequence[str], targets: torch.Tensor, x: torch.Tensor
) -> np.ndarray:
    """Compute each image's value in each test with plain torch, as (images, tests).

    A test's true effect is the gap between the groups in its column's mean.
    """
    seen: dict[str, torch.Tensor] = {}
    hooks = [
        model.get_submodule(name).register_forward_hook(
            lambda _, __, output, name=name: seen.update({name: output})
        )
        for name in layers
    ]
    means = {(k, name): torch.zeros(()) for k in CLASSES for name in layers}
    for batch in targets.split(16):
        logits = model(batch.clone().requires_grad_())
        for k in CLASSES:
            gradients = torch.autograd.grad(
                log_odds(logits, k).sum(), [seen[name] for name in layers], retain_graph=True
            )
            for name, gradient in zip(layers, gradients, strict=True):
                means[k, name] = means[k, name] + gradient.sum(0).flatten() / len(targets)

    def values(batch: torch.Tensor) -> torch.Tensor:
        logits, columns = model(batch), []
        for k in CLASSES:
            columns += [
                *(seen[name].flatten(1) @ means[k, name] for name in layers),
                log_odds(logits, k),
            ]
        return torch.stack(columns, 1)

    result = in_batches(values, x).double().numpy()
    for hook in hooks:
        hook.remove()
    return result
