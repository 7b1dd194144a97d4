"""Prints the tables of docs/fix.md.

python benchmarks/fix.py planted [--runs 100]
python benchmarks/fix.py resnet FAIRFACE_FOLDER [--runs 30] [--features FILE.npy]
python benchmarks/fix.py commands FAIRFACE_FOLDER [--features FILE.npy]

`--features` keeps ResNet-18's features of the photos between runs.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import tomli_w
import torch
from PIL import Image
from safetensors.torch import save_file
from scipy import optimize
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import heads

from auditor import demo
from auditor.progress import Silent

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def planted(runs: int) -> None:
    """Fix planted heads with 1,500 people, and leave fair ones alone."""
    worlds = [heads.World(seed) for seed in range(5)]
    print("Gaps:", pd.DataFrame([world.gaps for world in worlds]).mean().round(3).to_dict())
    for labelled in (True, False):
        trials = [worlds[i % 5].trial(1500, labelled, tests=10) for i in range(runs)]
        means = pd.DataFrame(filter(None, trials)).mean().round(4).to_dict()
        print(f"Labels: {labelled}; no model in {trials.count(None)} of {runs};", means)
    touched = 0
    for world in (heads.World(seed, lean=0) for seed in range(5)):
        for people in (world.draw(1500) for _ in range(runs)):
            groups = {"group": people.group}
            touched += bool(heads.fit_fix(people.features, world.logits(people), groups))
    print(f"Fair heads that were touched: {touched} of {5 * runs}")


def backbone() -> torch.nn.Module:
    return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()


def read_faces(folder: Path, kept: Path | None) -> tuple[pd.DataFrame, np.ndarray]:
    rows = pd.read_csv(folder / "fairface_label_train.csv")
    rows["file"] = [str(folder.absolute() / file) for file in rows.file]
    rows["male"], rows["older"] = 1 * (rows.gender == "Male"), 1 * (rows.age >= "50")
    if kept and kept.exists():
        return rows, np.load(kept).astype(float)
    model, features = backbone(), []
    for file in rows.file:
        pixels = (np.asarray(Image.open(file).convert("RGB")) / 255 - MEAN) / STD
        with torch.no_grad():
            features.append(model(torch.tensor(pixels).float().permute(2, 0, 1)[None])[0].numpy())
    if kept:
        np.save(kept, features)
    return rows, np.array(features, float)


def leaning_head(rows: pd.DataFrame, features: np.ndarray, seed: int):
    """Train an age head on a third of the faces, half of whose labels are really their gender.

    Return it with the other faces, in a random order.
    """
    rng = np.random.default_rng(seed)
    trained, others = np.split(rng.permutation(len(rows)), [len(rows) // 3])
    labels = np.where(rng.random(len(rows)) < 0.5, rows.male, rows.older)
    return LogisticRegression(C=0.1, max_iter=500).fit(features[trained], labels[trained]), others


def compare_with_projection(rows: pd.DataFrame, features: np.ndarray, seed: int) -> list[dict]:
    head, others = leaning_head(rows, features, seed)
    (fit, held), male, older = np.array_split(others, 2), rows.male.values, rows.older.values
    logits = head.decision_function(features)[:, None]
    difference = features[fit][male[fit] == 1].mean(0) - features[fit][male[fit] == 0].mean(0)
    along = (features - features[fit].mean(0)) @ difference / (difference @ difference)
    projection = (along * (head.coef_[0] @ difference))[:, None]

    def measure(name: str, edited: np.ndarray) -> dict:
        z = edited[held]
        gap, auc = heads.rank_gap(z[:, 0], male[held]), roc_auc_score(older[held], z[:, 0])
        accuracy = heads.accuracy(z, older[held])
        return {"edit": name, "gap": gap, "size": abs(gap), "accuracy": accuracy, "auc": auc}

    results = [measure("none", logits), measure("projection", logits - projection)]
    for name, labels, limit in (
        ("labels", older[fit], 0.05),
        ("labels, no limit", older[fit], 1),
        ("no labels", None, 0.25),
        ("no labels, no limit", None, 1),
    ):
        found = heads.fit_fix(features[fit], logits[fit], {"gender": male[fit]}, labels, limit)
        if found and found.change:
            results.append(measure(name, heads.edited(features, logits, found.change)))
            gap = results[-1]["gap"]
            step = optimize.brentq(
                lambda s, gap=gap: measure("", logits - s * projection)["gap"] - gap, 0, 50
            )
            results.append(measure(f"{name}: projection to that gap", logits - step * projection))
    return results


def resnet(rows: pd.DataFrame, features: np.ndarray, runs: int) -> None:
    results = [row for seed in range(runs) for row in compare_with_projection(rows, features, seed)]
    by_edit = pd.DataFrame(results).groupby("edit")
    print(by_edit.mean().assign(runs=by_edit.size()).round(3).to_string())


def cpu_seconds(*args: object) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(
        [sys.executable, "-m", "auditor", *map(str, args)], check=False, stderr=subprocess.DEVNULL
    )
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def resnet_config(rows: pd.DataFrame, features: np.ndarray, folder: Path) -> Path:
    head, others = leaning_head(rows, features, 0)
    weights = {"fc.weight": head.coef_, "fc.bias": head.intercept_}
    state = backbone().state_dict() | {k: torch.tensor(v).float() for k, v in weights.items()}
    folder.mkdir()
    save_file(state, folder / "age.safetensors")
    table = rows.iloc[others].assign(label=lambda rows: np.where(rows.older, "older", "younger"))
    table[["file", "gender", "label"]].to_csv(folder / "faces.csv", index=False)
    config = {
        "model": {
            "source": "timm:resnet18",
            "weights": "age.safetensors",
            "classes": ["younger", "older"],
            "preprocess": {"size": 224, "mean": MEAN, "std": STD},
        },
        "data": {"path": "faces.csv", "groups": ["gender"]},
        "packs": [{"name": "gender", "path": "faces.csv", "match": ["label"]}],
        "attribution": {"samples": 0},
        "policy": {"threshold": 0.5},
    }
    (folder / "audit.toml").write_text(tomli_w.dumps(config))
    return folder / "audit.toml"


def commands(rows: pd.DataFrame, features: np.ndarray, folder: Path) -> None:
    """Time a cold audit, and then a fix that finds only that audit in the cache."""
    os.environ |= {"AUDITOR_CACHE": str(folder / "cache"), "XDG_DATA_HOME": str(folder)}
    configs = (
        resnet_config(rows, features, folder / "resnet"),
        demo.prepare(folder / "demo", Silent()),
    )
    for config in configs:
        cold = cpu_seconds("run", config, "--out", config.with_name("audit"))
        warm = cpu_seconds("fix", config, "--out", config.with_name("fix"))
        print(f"{config.parent.name}: audit {cold:.0f} CPU s, fix {warm:.0f} CPU s")
        print(json.loads((config.with_name("fix") / "fix.json").read_bytes())["gaps"], flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["planted", "resnet", "commands"])
    parser.add_argument("fairface", type=Path, nargs="?")
    parser.add_argument("--runs", type=int)
    parser.add_argument("--features", type=Path)
    parser.add_argument("--out", type=Path, help="Where to keep what the commands write.")
    args = parser.parse_args()
    if args.what == "planted":
        planted(args.runs or 100)
    elif args.what == "resnet":
        resnet(*read_faces(args.fairface, args.features), args.runs or 30)
    else:
        with tempfile.TemporaryDirectory() as folder:
            commands(*read_faces(args.fairface, args.features), args.out or Path(folder))


if __name__ == "__main__":
    main()
