"""Reads a checkpoint: its weights, and the classes and preprocessing that it was trained with."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from auditor.errors import InputError, quoted, suggest_names
from auditor.modalities.base import Keys
from auditor.models.fix_marks import read_mark
from auditor.models.safe_loading import HOW_TO_SAVE, load_safely
from auditor.models.training_settings import SETTINGS_KEYS, training_settings

StateDict = dict[str, Tensor]

# Entries that hold tensors and are no model.
NOT_WEIGHTS = ("optim", "sched", "scaler", "callback", "loop", "rng", "criterion", "loss", "metric")
FOLDER_FILES = ("model*.safetensors", "pytorch_model*.bin")


@dataclass(frozen=True)
class Checkpoint:
    """The weights chosen from a file or folder, and what it says about using them."""

    path: Path
    state: StateDict
    classes: list[str] | None
    preprocess: Keys
    """The preprocessing that its training arguments give."""
    folder: Path | None
    """Its folder, if that has a config.json as timm and transformers write it."""


def read_checkpoint(path: Path, key: str | None) -> Checkpoint:
    """Read a file, or a folder as save_pretrained writes it. `key` is model.weights_key."""
    first, *shards = _files_in(path) if path.is_dir() else [path]
    saved = load_safely(first)
    for shard in shards:
        saved |= load_safely(shard)
    config = _config_beside(first)
    classes, preprocess = training_settings(saved, config)
    if mark := read_mark(first):  # a fix carries over what the original checkpoint declared
        classes, preprocess = mark.get("classes"), mark.get("preprocess", {})
        preprocess |= {"size": tuple(preprocess["size"])} if "size" in preprocess else {}
    folder = first.parent if config else None
    return Checkpoint(path, _choose_state(saved, key, path), classes, preprocess, folder)


def _files_in(folder: Path) -> list[Path]:
    """Return the folder's one weights file, or all the shards of it."""
    files = next(filter(None, (sorted(folder.glob(name)) for name in FOLDER_FILES)), [])
    if not files:
        raise InputError(f"{folder} is a folder. Set model.weights to the checkpoint in it.")
    if len(files) > 1 and not all("-of-" in file.name for file in files):
        raise InputError(f"{folder} holds several checkpoints. Set model.weights to one of them.")
    return files


def _choose_state(saved: Any, key: str | None, path: Path) -> StateDict:
    """Return the set of weights that `key` names, or the only one.

    `key` names an entry, or the prefix of the model's keys in it, or both with a dot between.
    """
    states = dict(_state_dicts(saved, ""))
    if not states:
        entries = [saved, *saved.values()] if isinstance(saved, Mapping) else [saved]
        whole = any("_modules" in getattr(entry, "__dict__", ()) for entry in entries)
        what = "is a whole pickled model, which is refused" if whole else "holds no weights"
        raise InputError(f"{path} {what}. {HOW_TO_SAVE}")
    if key in states:
        return states[key]
    if key is None and len(states) > 1:
        raise InputError(
            f"{path} holds several sets of weights: {quoted(states)}. "
            "Set model.weights_key to the one that is deployed."
        )
    if key is None:
        return next(iter(states.values()))
    for name, state in states.items():
        if len(states) > 1 and not key.startswith(f"{name}."):
            continue
        prefix = key.removeprefix(f"{name}.") if name else key
        if part := with_prefix_removed(state, f"{prefix}."):
            return part
    prefixes = {name.partition(".")[0] for state in states.values() for name in state}
    offered = [*filter(None, states), *(sorted(prefixes) if len(states) == 1 else ())]
    raise InputError(f'{path} has no weights under "{key}". {suggest_names(key, offered)}')


def with_prefix_removed(state: StateDict, prefix: str) -> StateDict:
    """Return the entries whose names start with `prefix`, without it."""
    return {k.removeprefix(prefix): value for k, value in state.items() if k.startswith(prefix)}


def _state_dicts(value: object, name: str) -> Iterator[tuple[str, StateDict]]:
    """Yield each set of weights in a checkpoint, with its dotted name."""
    if not isinstance(value, Mapping) or not value or name.count(".") > 1:
        return
    if all(isinstance(k, str) and isinstance(item, Tensor) for k, item in value.items()):
        yield name, dict(value)
        return
    for key, item in value.items():
        if key not in SETTINGS_KEYS and not any(word in str(key).lower() for word in NOT_WEIGHTS):
            yield from _state_dicts(item, f"{name}.{key}" if name else str(key))


def _config_beside(path: Path) -> Any:
    """Return the config.json that timm and transformers write beside the weights, if any."""
    config = path.with_name("config.json")
    if not (any(map(path.match, FOLDER_FILES)) and config.is_file()):
        return {}
    try:
        return json.loads(config.read_bytes())
    except ValueError as error:
        raise InputError(f"{config} is not valid JSON: {error}.") from None
