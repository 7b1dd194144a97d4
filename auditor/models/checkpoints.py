"""Checkpoint files, read without running pickled code: their weights, classes and settings."""

import argparse
import json
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from auditor.config.inputs import OTHER_FORMATS
from auditor.errors import InputError, nearest, quoted
from auditor.modalities.base import Keys

State = dict[str, Tensor]

WAY_FORWARD = (
    "Save the weights alone, with torch.save(model.state_dict(), FILE) or safetensors, and build "
    'the model with source = "python:model.py:build" or a timm, torchvision or hf name.'
)
_scalar, _array = np.float64(0).__reduce__()[0], np.zeros(1).__reduce__()[0]
# Training scripts save their arguments and best scores beside the weights. These hold no code.
HARMLESS: list[Any] = [
    *(argparse.Namespace, np.dtype, np.ndarray, _scalar, _array),
    (_scalar, "numpy.core.multiarray.scalar"),
    (_array, "numpy.core.multiarray._reconstruct"),
    *(type(np.dtype(kind)) for kind in "? u1 i1 i2 i4 i8 u4 u8 f2 f4 f8 U O".split()),  # noqa: SIM905
]
# No training script saves these, so a file that calls them is not to be trusted at all.
RUNS_CODE = ("builtins.eval", "builtins.exec", "builtins.__import__", "subprocess.", "runpy.")
# Entries that hold tensors and are no model.
NOT_WEIGHTS = ("optim", "sched", "scaler", "callback", "loop", "rng", "criterion", "loss", "metric")
SETTINGS = (
    "args",
    "hyper_parameters",
    "datamodule_hyper_parameters",
    "hparams",
    "data",
    "dataset",
    "config",
    "cfg",
    "meta",
    "dataset_meta",
    "pretrained_cfg",
)
CLASS_KEYS = (
    *("classes", "class_names", "class_to_idx", "idx_to_class"),
    *("label_names", "id2label", "label2id", "labels"),
)
FOLDER_FILES = ("model*.safetensors", "pytorch_model*.bin")


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    state: State
    classes: list[str] | None
    preprocess: Keys
    """What its training arguments say."""
    folder: Path | None
    """Its folder, if that has a config.json as timm and transformers write it."""


class _Inert:
    """Stands in for any other class or function that a file names, which is never imported."""

    def __new__(cls, *args: object) -> Any:
        return OrderedDict()  # the one type that torch's loader will give both items and attributes


def read(path: Path, key: str | None) -> Checkpoint:
    """`path` is a file, or a folder as save_pretrained writes it."""
    files = [path]
    if path.is_dir():
        files = next(filter(None, (sorted(path.glob(name)) for name in FOLDER_FILES)), [])
        if not files:
            raise InputError(f"{path} is a folder. Set model.weights to the checkpoint in it.")
        if len(files) > 1 and not all("-of-" in file.name for file in files):
            raise InputError(f"{path} holds several checkpoints. Set model.weights to one of them.")
    saved = _read(files[0])
    for shard in files[1:]:
        saved |= _read(shard)
    beside = _config_beside(files[0])
    settings = [*_settings(saved), *_settings(beside)]
    classes = next(
        filter(None, (class_names(s.get(k)) for s in settings for k in CLASS_KEYS)), None
    )
    preprocess: Keys = {}
    for each in reversed(settings):
        preprocess |= _preprocess(each)
    return Checkpoint(
        path, _chosen(saved, key, path), classes, preprocess, files[0].parent if beside else None
    )


def class_names(value: object) -> list[str] | None:
    """From a list, or a table of names by index, or of indices by name."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping) and value:
        by_name = all(isinstance(index, int) for index in value.values())
        table = {
            str(k): v for k, v in (((v, k) for k, v in value.items()) if by_name else value.items())
        }
        value = [table.get(str(index)) for index in range(len(table))]
    named = isinstance(value, list | tuple) and value and all(isinstance(v, str) for v in value)
    return list(value) if named else None  # type: ignore[call-overload]


def _chosen(saved: Any, key: str | None, path: Path) -> State:
    """`key` names an entry, or the prefix of the model's keys in it, or both with a dot between."""
    sets = dict(_sets(saved, ""))
    if not sets:
        whole = "_modules" in getattr(saved, "__dict__", ()) or any(
            "_modules" in getattr(each, "__dict__", ())
            for each in (saved.values() if isinstance(saved, Mapping) else ())
        )
        what = "is a whole pickled model, which is refused" if whole else "holds no weights"
        raise InputError(f"{path} {what}. {WAY_FORWARD}")
    if key in sets:
        return sets[key]
    if key is None and len(sets) > 1:
        raise InputError(
            f"{path} holds several sets of weights: {quoted(sets)}. "
            "Set model.weights_key to the one that is deployed."
        )
    if key is None:
        return next(iter(sets.values()))
    for name, state in sets.items():
        prefix = f"{key.removeprefix(f'{name}.') if name else key}."
        if (len(sets) == 1 or key.startswith(f"{name}.")) and (part := under(state, prefix)):
            return part
    prefixes = {name.partition(".")[0] for state in sets.values() for name in state}
    offered = [*filter(None, sets), *(sorted(prefixes) if len(sets) == 1 else ())]
    raise InputError(f'{path} has no weights under "{key}". {nearest(key, offered)}')


def under(state: State, prefix: str) -> State:
    return {k.removeprefix(prefix): value for k, value in state.items() if k.startswith(prefix)}


def _sets(value: object, name: str) -> Iterator[tuple[str, State]]:
    if not isinstance(value, Mapping) or not value or name.count(".") > 1:
        return
    if all(isinstance(k, str) and isinstance(item, Tensor) for k, item in value.items()):
        yield name, dict(value)
        return
    for key, item in value.items():
        if key not in SETTINGS and not any(word in str(key).lower() for word in NOT_WEIGHTS):
            yield from _sets(item, f"{name}.{key}" if name else str(key))


def _settings(value: object, depth: int = 2) -> Iterator[Mapping[str, Any]]:
    """The checkpoint's own entries, then those of the arguments that it holds."""
    entries = value if isinstance(value, Mapping) and value else getattr(value, "__dict__", {})
    yield {str(key).lower(): item for key, item in entries.items()}
    for name in SETTINGS if depth and entries else ():
        yield from _settings(entries.get(name), depth - 1)


def _config_beside(path: Path) -> Any:
    """What timm and transformers write beside the weights."""
    config = path.with_name("config.json")
    if not (any(map(path.match, FOLDER_FILES)) and config.is_file()):
        return {}
    try:
        return json.loads(config.read_bytes())
    except ValueError as error:
        raise InputError(f"{config} is not valid JSON: {error}.") from None


def _preprocess(args: Mapping[str, Any]) -> Keys:
    """From the names that timm's and torchvision's training scripts use."""

    def numbers(*names: str) -> list[Any]:
        for value in map(args.get, names):
            values = list(value) if isinstance(value, list | tuple) else [value]
            if values and all(type(each) in (int, float) for each in values):
                return values
        return []

    keys: Keys = {}
    shape = numbers("input_size", "img_size", "val_crop_size", "image_size")
    if shape:
        keys["size"] = (shape[-2:] * 2)[0], shape[-1]
    grey = (shape[:1] if len(shape) == 3 else numbers("in_chans")) == [1]
    mean, std = numbers("mean"), numbers("std")
    if mean and std:
        keys["mean"], keys["std"] = (v * 3 if len(v) == 1 and not grey else v for v in (mean, std))
        keys |= {"range": 255} if max(mean + std) > 2 else {}
    if shape and (resized := numbers("val_resize_size")):
        keys["crop_pct"] = shape[-1] / resized[0]
    elif share := numbers("crop_pct"):
        keys["crop_pct"] = share[0]
    if args.get("interpolation") in ("nearest", "bilinear", "bicubic", "lanczos"):
        keys["interpolation"] = args["interpolation"]
    return keys | ({"fit": "stretch"} if args.get("crop_mode") == "squash" else {})


def _read(path: Path) -> Any:
    if path.suffix == ".pt2":
        raise InputError(f"{path} is an exported program, whose loader unpickles. {WAY_FORWARD}")
    if path.suffix.lower() in OTHER_FORMATS:
        raise InputError(
            f"{path} is not for PyTorch: {path.suffix} is not supported. {WAY_FORWARD}"
        )
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(HARMLESS):
            others = _other_globals(path) if zipfile.is_zipfile(path) else []
            with torch.serialization.safe_globals([(_Inert, name) for name in others]):
                return torch.load(path, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except (pickle.UnpicklingError, TypeError, ValueError):
        raise InputError(
            f"{path} is a whole pickled model, or holds more than weights. Loading it could run "
            f"code, so it is refused. {WAY_FORWARD}"
        ) from None
    except (SafetensorError, RuntimeError, OSError, EOFError, LookupError) as error:
        raise InputError(f"{path} is not a weights file that can be read: {error}") from None


def _other_globals(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        if any(name.endswith("/constants.pkl") for name in archive.namelist()):
            raise InputError(f"{path} is TorchScript, which hides its layers. {WAY_FORWARD}")
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    return [name for name in names if not name.startswith(RUNS_CODE)]
