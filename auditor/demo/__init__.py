"""The demo's inputs: drawn portraits, a model with a planted bias, and a config to audit it."""

import csv
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
from safetensors.torch import save_file

from auditor.demo.network import TRAINING_SIZE, target_probabilities, train
from auditor.demo.portraits import Person, draw, random_person
from auditor.errors import InputError
from auditor.progress import Progress

LIGHT_AND_DARK = (1, 2, 3, 8, 9, 10)  # tones of the Monk scale


def prepare(folder: Path, progress: Progress, seed: int = 0) -> Path:
    """Write the portraits and a trained model into `folder`, and return the config's path."""
    config = folder / "audit.toml"
    text = (files("auditor.templates") / "demo.toml").read_bytes()
    from_earlier_demo = config.is_file() and text.startswith(config.read_bytes())
    if folder.exists() and not from_earlier_demo:
        raise InputError(f"{folder} holds files that the demo would overwrite. Use another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    config.write_bytes(text)
    rng = np.random.default_rng(seed)
    training_set = [random_person(rng) for _ in range(TRAINING_SIZE)]
    save_file(train(training_set, rng, progress).state_dict(), folder / "model.safetensors")
    _write_portraits(folder, "skin_tone", [random_person(rng, LIGHT_AND_DARK) for _ in range(1200)])
    people = [random_person(rng) for _ in range(600)]
    _write_portraits(
        folder, "glasses", [replace(p, glasses=on) for p in people for on in (False, True)]
    )
    applicants = [random_person(rng, LIGHT_AND_DARK) for _ in range(1200)]
    # The model learns from probabilities, and each label is one draw from them.
    accepted = rng.random(TRAINING_SIZE) < target_probabilities(training_set).numpy()
    _write_portraits(folder, "training", training_set, accepted)
    # It takes 1,200 to clear a fair model, and a fix is tested on only half of the people.
    applicants += [random_person(rng, LIGHT_AND_DARK) for _ in range(1200)]
    _write_portraits(folder, "applicants", applicants)
    return config


def _write_portraits(
    folder: Path, name: str, people: Sequence[Person], accepted: np.ndarray | None = None
) -> None:
    """Write a folder of portraits and its table. By default, those who smile are accepted."""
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
            is_accepted = smiles if accepted is None else accepted[i]
            label = "accept" if is_accepted else "reject"
            table.writerow([f"{name}/{i}.png", person.seed, tone, glasses, smile, label])
