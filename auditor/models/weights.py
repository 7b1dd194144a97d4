"""Checkpoints: read without running pickled code, and loaded strictly."""

import argparse
import hashlib
import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from auditor.errors import InputError, nearest, quoted

State = dict[str, Tensor]

WAY_FORWARD = (
    "Save the weights alone, with torch.save(model.state_dict(), FILE) or safetensors, and build "
    'the model with source = "python:model.py:build" or a timm, torchvision or hf name.'
)
# Training scripts save their arguments and best scores beside the weights. These hold no code.
HARMLESS: list[Any] = [
    argparse.Namespace,
    np.dtype,
    np.float64(0).__reduce__()[0],
    (np.float64(0).__reduce__()[0], "numpy.core.multiarray.scalar"),
    *(type(np.dtype(kind)) for kind in ("f4", "f8", "i4", "i8")),
]


def read_weights(path: Path, key: str | None) -> State:
    saved = _read(path)
    if _is_state(saved):
        return dict(saved)
    entries = saved if isinstance(saved, Mapping) else {}
    sets = {str(name): value for name, value in entries.items() if _is_state(value)}
    if key is not None and key not in sets:
        raise InputError(f'{path} has no weights under "{key}". {nearest(key, sets)}')
    if key is None and len(sets) > 1:
        raise InputError(
            f"{path} holds several sets of weights: {quoted(sets)}. "
            "Set model.weights_key to the one that is deployed."
        )
    if not sets:
        raise InputError(f"{path} holds no weights. {WAY_FORWARD}")
    return dict(sets[key or next(iter(sets))])


def _is_state(value: object) -> bool:
    return (
        isinstance(value, Mapping)
        and len(value) > 0
        and all(isinstance(item, Tensor) for item in value.values())
    )


def _read(path: Path) -> Any:
    if path.suffix == ".pt2":
        raise InputError(f"{path} is an exported program, whose loader unpickles. {WAY_FORWARD}")
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if any(name.endswith("/constants.pkl") for name in archive.namelist()):
                    raise InputError(
                        f"{path} is TorchScript, which hides its layers. {WAY_FORWARD}"
                    )
        with torch.serialization.safe_globals(HARMLESS):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is a whole pickled model, or holds more than weights. Loading it could run "
            f"code, so it is refused. {WAY_FORWARD}"
        ) from None
    except (SafetensorError, RuntimeError, OSError, EOFError, LookupError) as error:
        raise InputError(f"{path} is not a weights file that can be read: {error}") from None


def align(state: State, module: nn.Module) -> State:
    """Take off the prefixes that torch.compile, DataParallel and training wrappers add."""
    wanted = module.state_dict().keys()
    options = [{name.replace("_orig_mod.", ""): value for name, value in state.items()}]
    while len({name.partition(".")[0] for name in options[-1]}) == 1 and "." in min(options[-1]):
        options.append({name.partition(".")[2]: value for name, value in options[-1].items()})
    return max(options, key=lambda option: len(wanted & option.keys()))


def load_weights(module: nn.Module, state: State, path: Path) -> None:
    try:
        module.load_state_dict(align(state, module), strict=True)
    except RuntimeError as error:
        problems = [f"\n  {line.strip():.240}" for line in str(error).splitlines()[1:5]]
        raise InputError(f"{path} does not fit the model:{''.join(problems)}") from None


def hash_weights(module: nn.Module) -> str:
    """The same for the same numbers, whichever file or device they came from."""
    digest = hashlib.sha256()
    for name, value in sorted(module.state_dict().items()):
        if isinstance(value, Tensor):
            digest.update(f"{name} {value.dtype} {tuple(value.shape)}".encode())
            digest.update(value.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
