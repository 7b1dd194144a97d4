"""The demo's inputs: drawn portraits, a model with a planted bias, and a config to audit it."""

import csv
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
from safetensors.torch import save_file

from auditor.demo.network import EXAMPLES, taught, train
from auditor.demo.portraits import Person, draw, someone
from auditor.errors import InputError
from auditor.progress import Progress

LIGHT_AND_DARK = (1, 2, 3, 8, 9, 10)


def prepare(folder: Path, progress: Progress, seed: int = 0) -> Path:
    """Write everything into `folder`, and return the config's path."""
    config, text = folder / "audit.toml", (files("auditor.templates") / "demo.toml").read_bytes()
    if folder.exists() and not (config.is_file() and text.startswith(config.read_bytes())):
        raise InputError(f"{folder} holds files that the demo would overwrite. Use another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    config.write_bytes(text)
    rng = np.random.default_rng(seed)
    examples = [someone(rng) for _ in range(EXAMPLES)]
    save_file(train(examples, rng, progress).state_dict(), folder / "model.safetensors")
    _write(folder, "skin_tone", [someone(rng, LIGHT_AND_DARK) for _ in range(1200)])
    people = [someone(rng) for _ in range(600)]
    _write(folder, "glasses", [replace(p, glasses=on) for p in people for on in (False, True)])
    _write(folder, "applicants", [someone(rng, LIGHT_AND_DARK) for _ in range(1200)])
    # The network learns from probabilities. A label is one draw from them.
    _write(folder, "training", examples, rng.random(EXAMPLES) < taught(examples).numpy())
    return config


def _write(
    folder: Path, name: str, people: Sequence[Person], accepted: np.ndarray | None = None
) -> None:
    """By default, those who smile are labelled as accepted."""
    (folder / name).mkdir(exist_ok=True)
    with (folder / f"{name}.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["file", "person", "skin_tone", "glasses", "smile", "label"])
        for i, person in enumerate(people):
            draw(person).save(folder / name / f"{i}.png")
            tone = "light skin" if person.tone <= 5 else "dark skin"
            glasses = "glasses" if person.glasses else "no glasses"
            smiles = person.smile > 0.5
            smile = "smile" if smiles else "no smile"
            label = "accept" if (smiles if accepted is None else accepted[i]) else "reject"
            table.writerow([f"{name}/{i}.png", person.looks, tone, glasses, smile, label])
