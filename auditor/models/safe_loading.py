"""Loads weights files without running any code that was pickled in them."""

import argparse
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from auditor.config.inputs import OTHER_FORMATS
from auditor.errors import InputError

HOW_TO_SAVE = (
    "Save the weights alone, with torch.save(model.state_dict(), FILE) or safetensors, and build "
    'the model with source = "python:model.py:build" or a timm, torchvision or hf name.'
)

_scalar, _array = np.float64(0).__reduce__()[0], np.zeros(1).__reduce__()[0]

# Training scripts save their arguments and best scores beside the weights. These hold no code.
HARMLESS_GLOBALS: list[Any] = [
    *(argparse.Namespace, np.dtype, np.ndarray, _scalar, _array),
    (_scalar, "numpy.core.multiarray.scalar"),
    (_array, "numpy.core.multiarray._reconstruct"),
    *(type(np.dtype(kind)) for kind in "? u1 i1 i2 i4 i8 u4 u8 f2 f4 f8 U O".split()),  # noqa: SIM905
]

# No training script saves these, so a file that calls them is not to be trusted at all.
RUNS_CODE = ("builtins.eval", "builtins.exec", "builtins.__import__", "subprocess.", "runpy.")


class _Inert:
    """Stands in for any other class or function that a file names, which is never imported."""

    def __new__(cls, *args: object) -> Any:
        return OrderedDict()  # the one type that torch's loader will give both items and attributes


def load_safely(path: Path) -> Any:
    """Return a file's contents, or raise InputError if loading it could run code."""
    if path.suffix == ".pt2":
        raise InputError(f"{path} is an exported program, whose loader unpickles. {HOW_TO_SAVE}")
    if path.suffix.lower() in OTHER_FORMATS:
        raise InputError(
            f"{path} is not for PyTorch: {path.suffix} is not supported. {HOW_TO_SAVE}"
        )
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(HARMLESS_GLOBALS):
            others = _globals_to_replace(path) if zipfile.is_zipfile(path) else []
            with torch.serialization.safe_globals([(_Inert, name) for name in others]):
                return torch.load(path, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except (pickle.UnpicklingError, TypeError, ValueError):
        raise InputError(
            f"{path} is a whole pickled model, or holds more than weights. Loading it could run "
            f"code, so it is refused. {HOW_TO_SAVE}"
        ) from None
    except (SafetensorError, RuntimeError, OSError, EOFError, LookupError) as error:
        raise InputError(f"{path} is not a weights file that can be read: {error}") from None


def _globals_to_replace(path: Path) -> list[str]:
    """List the classes and functions that a file names, for which `_Inert` can stand in."""
    with zipfile.ZipFile(path) as archive:
        if any(name.endswith("/constants.pkl") for name in archive.namelist()):
            raise InputError(f"{path} is TorchScript, which hides its layers. {HOW_TO_SAVE}")
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    return [name for name in names if not name.startswith(RUNS_CODE)]
