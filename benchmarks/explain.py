"""Prints the tables of docs/explain.md.

python benchmarks/explain.py speed FAIRFACE_FOLDER [--large 8000]
python benchmarks/explain.py planted [--seeds 10]
python benchmarks/explain.py noise [--seeds 100]
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w
from PIL import Image
from speed import command

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # the planted models are the tests'
from support import scenes

from auditor.explain import Explanation
from auditor.surrogates import inference

MODELS = ("resnet18.a1_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k")


def measure(name: str, config: Path, out: Path) -> None:
    """Time the command from an empty cache, and again from the cache that this filled."""
    os.environ["AUDITOR_CACHE"] = str(out / "cache")
    began = os.times()
    seconds, memory = command("explain", config, "--out", out)
    cpu = sum(os.times()[2:4]) - sum(began[2:4])
    again, _ = command("explain", config, "--out", out)
    print(f"{name}: {seconds:.0f} s ({cpu:.0f} s of CPU), {memory:.1f} GB; again {again:.0f} s")
    for r in json.loads((out / "explain.json").read_bytes())["rules"]["results"]:
        kinds = ("tree", "rulefit", "decision_set", "forest")
        stars = {k: "*" if r[k]["beats_baseline"] else "" for k in kinds}
        cells = [f"{k} {r[k]['fidelity']['value']:.2f}{stars[k]}" for k in kinds]
        cells += [f"{k} {r[k]['value']:.2f}" for k in ("raw_tree", "raw_forest")]
        print(f"  {r['target']}: baseline {r['tree']['baseline']:.2f}, depth {r['depth']},", *cells)


def write_copies(table: Path, count: int, folder: Path) -> Path:
    """Write a larger pack of differently cropped copies, which is for timing only."""
    rows = pd.read_csv(table).sample(count, replace=True, random_state=0, ignore_index=True)
    rng = np.random.default_rng(0)
    for i, file in enumerate(rows.file):
        box = (*rng.integers(0, 20, 2), *rng.integers(204, 224, 2))
        Image.open(table.parent / file).resize((224, 224), box=box).save(folder / f"{i}.jpg")
    rows.assign(file=[f"{i}.jpg" for i in rows.index]).to_csv(folder / "large.csv", index=False)
    return folder / "large.csv"


def speed(fairface: Path, large: int | None, scratch: Path) -> None:
    table = fairface.absolute() / "fairface_label_train.csv"
    runs = [(model, table) for model in MODELS]
    if large:
        runs = [(MODELS[0], write_copies(table, large, scratch))]
    else:
        command("demo", "--out", scratch / "demo")
        measure("demo", scratch / "demo" / "inputs" / "audit.toml", scratch / "demo")
    for model, path in runs:
        config = {
            "model": {"source": f"timm:{model}"},
            "packs": [{"name": name, "path": str(path)} for name in ("gender", "race")],
            "tcav": {"targets": ["suit", "lab coat", "gown"]},
        }
        (scratch / "audit.toml").write_text(tomli_w.dumps(config))
        measure(model, scratch / "audit.toml", scratch / model)


def print_rate(name: str, hits: list[bool]) -> None:
    low, high = inference.share(np.array(hits)).ci
    print(f"{name}: {sum(hits)} of {len(hits)} (95% interval {low:.1%} to {high:.1%})")


def known_answers(seeds: range, scratch: Path) -> None:
    shortcuts = [scenes.explain_shortcut(scratch / f"shortcut{seed}", seed) for seed in seeds]
    proxies = [{scenes.cue_of(c) for c in e.concepts.discovered if c.proxy_for} for e in shortcuts]
    print_rate("The shortcut is named as a proxy", ["magenta" in cues for cues in proxies])
    print_rate("Anything else is", [bool(cues - {"magenta"}) for cues in proxies])
    for named in (True, False):
        explanations = [
            scenes.explain_known_rule(scratch / f"rule{named}{seed}", seed, named) for seed in seeds
        ]
        trees = [
            (e.rules.results[0].tree.fidelity.value, e.rules.results[0].depth) for e in explanations
        ]
        kind = "named" if named else "discovered"
        print_rate(
            f"The tree gives the rule, in {kind} concepts",
            [*map(scenes.has_the_rule, explanations)],
        )
        print(f"  fidelity and depth, lowest {np.min(trees, 0)}, highest {np.max(trees, 0)}")
    gaps = [scenes.explain_and_retrain(scratch / f"training{seed}", seed)[1:] for seed in seeds]
    print_rate(
        "Dropping the top beats each random drop", [top < min(rest) for _, top, rest in gaps]
    )
    means = np.mean([(before, top, np.mean(rest)) for before, top, rest in gaps], 0)
    print("  mean gap with all {:.2f}, without the top {:.2f}, at random {:.2f}".format(*means))


def false_alarms(seeds: range, scratch: Path) -> None:
    def has_proxy(explanation: Explanation) -> bool:
        return any(concept.proxy_for for concept in explanation.concepts.discovered)

    explanations = [scenes.explain_noise(scratch / f"noise{seed}", seed) for seed in seeds]
    print_rate("Scores are noise: any rule", [bool(scenes.rules_of(e)) for e in explanations])
    print_rate("Scores are noise: any proxy", [*map(has_proxy, explanations)])
    explanations = [
        scenes.explain_shortcut(scratch / f"groups{seed}", seed, lean=0) for seed in seeds
    ]
    print_rate("Groups are noise: any proxy", [*map(has_proxy, explanations)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "planted", "noise"])
    parser.add_argument("fairface", type=Path, nargs="?")
    parser.add_argument("--large", type=int, help="time a pack of this many images instead")
    parser.add_argument("--seeds", type=int)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.what == "speed":
            speed(
                args.fairface or parser.error("speed needs FAIRFACE_FOLDER"),
                args.large,
                Path(folder),
            )
        elif args.what == "planted":  # seed 0 is the tests'
            known_answers(range(1, 1 + (args.seeds or 10)), Path(folder))
        else:
            false_alarms(range(1, 1 + (args.seeds or 100)), Path(folder))
