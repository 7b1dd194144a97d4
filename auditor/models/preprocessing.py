"""Chooses a model's preprocessing from what its source, its checkpoint and the config give."""

import logging
from dataclasses import replace

import numpy as np

from auditor.config import PreprocessConfig
from auditor.modalities.base import Keys
from auditor.modalities.preprocess import ESSENTIAL_KEYS, Preprocess, amended, from_config
from auditor.models.user_transform import from_function

log = logging.getLogger("auditor")


def choose_preprocess(
    default: Preprocess | None, trained: Keys, config: PreprocessConfig | None
) -> Preprocess:
    """Override the source's `default` with the checkpoint's `trained` keys, then the config's."""
    if config and config.function:
        return from_function(config)
    given = config.given if config else {}
    if config and given.keys() >= {*ESSENTIAL_KEYS}:
        chosen = from_config(config)
    else:
        chosen = _merge(default, trained, given)
    if conflicts := _describe_conflicts(given, trained):
        log.warning(f"The config's preprocessing is used, but the checkpoint gives {conflicts}.")
        return replace(
            chosen, description=f"{chosen.description}. The checkpoint gives {conflicts}"
        )
    return chosen


def _merge(default: Preprocess | None, trained: Keys, given: Keys) -> Preprocess:
    default_keys = default.keys if default else {}
    differs = any(default_keys.get(key) != value for key, value in trained.items())
    merged = amended(default, trained if differs else {}, given)
    if not trained:
        return merged
    origin = "From the checkpoint and the config" if given else "From the checkpoint"
    return replace(merged, description=merged.description.replace("As configured", origin))


def _describe_conflicts(given: Keys, trained: Keys) -> str:
    """List the checkpoint's size, mean and std where they differ from the config's."""

    def value(keys: Keys, name: str) -> np.ndarray:
        return np.array(keys[name]) / (1 if name == "size" else keys.get("range", 1))

    shared = (name for name in ESSENTIAL_KEYS if name in given and name in trained)
    different = (n for n in shared if not np.allclose(value(given, n), value(trained, n), 0, 1e-3))
    return ", ".join(f"{name} {list(trained[name])}" for name in different)
