"""Finds class names and preprocessing among the settings that training scripts save."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from auditor.modalities.base import Keys

# Entries of a checkpoint that hold settings.
SETTINGS_KEYS = (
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


def training_settings(*contents: object) -> tuple[list[str] | None, Keys]:
    """Return the class names and preprocessing in these files' contents. The first found wins."""
    tables = [table for content in contents for table in _settings_tables(content)]
    candidates = (class_names(table.get(key)) for table in tables for key in CLASS_KEYS)
    preprocess: Keys = {}
    for table in reversed(tables):
        preprocess |= _preprocess_keys(table)
    return next(filter(None, candidates), None), preprocess


def class_names(value: object) -> list[str] | None:
    """Read class names from a list, a table of names by index, or a table of indices by name."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping) and value:
        if all(isinstance(index, int) for index in value.values()):
            by_index = {str(index): name for name, index in value.items()}
        else:
            by_index = {str(index): name for index, name in value.items()}
        value = [by_index.get(str(index)) for index in range(len(by_index))]
    if isinstance(value, list | tuple) and value and all(isinstance(name, str) for name in value):
        return list(value)
    return None


def _settings_tables(value: object, depth: int = 2) -> Iterator[Mapping[str, Any]]:
    """Yield the checkpoint's own entries, then those of the training arguments that it holds."""
    entries = value if isinstance(value, Mapping) and value else getattr(value, "__dict__", {})
    yield {str(key).lower(): item for key, item in entries.items()}
    if depth and entries:
        for name in SETTINGS_KEYS:
            yield from _settings_tables(entries.get(name), depth - 1)


def _preprocess_keys(args: Mapping[str, Any]) -> Keys:
    """Translate the arguments of timm's and torchvision's training scripts to our keys."""

    def numbers(*names: str) -> list[Any]:
        for value in map(args.get, names):
            values = list(value) if isinstance(value, list | tuple) else [value]
            if values and all(type(number) in (int, float) for number in values):
                return values
        return []

    keys: Keys = {}
    shape = numbers("input_size", "img_size", "val_crop_size", "image_size")
    if shape:
        keys["size"] = tuple(shape[-2:]) if len(shape) > 1 else (shape[0], shape[0])
    grey = (shape[:1] if len(shape) == 3 else numbers("in_chans")) == [1]
    mean, std = numbers("mean"), numbers("std")
    if mean and std:
        keys["mean"], keys["std"] = (v * 3 if len(v) == 1 and not grey else v for v in (mean, std))
        if max(mean + std) > 2:
            keys["range"] = 255
    if shape and (resized := numbers("val_resize_size")):
        keys["crop_pct"] = shape[-1] / resized[0]
    elif share := numbers("crop_pct"):
        keys["crop_pct"] = share[0]
    if args.get("interpolation") in ("nearest", "bilinear", "bicubic", "lanczos"):
        keys["interpolation"] = args["interpolation"]
    if args.get("crop_mode") == "squash":
        keys["fit"] = "stretch"
    return keys
