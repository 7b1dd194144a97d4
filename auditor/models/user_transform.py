"""Preprocesses images with the user's own function."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from auditor.config import PreprocessConfig
from auditor.errors import InputError
from auditor.modalities.preprocess import Preprocess, decoding_notes, decoding_of
from auditor.models.usercode import import_object

REPEATS = 24  # enough calls to reveal a random flip that happens half of the time


def from_function(config: PreprocessConfig) -> Preprocess:
    """Load the function that the config names, and check that it gives repeatable inputs."""
    assert config.function
    name = Path(config.function).name
    try:
        with import_object(config.function) as (function, sha256):
            pass
    except InputError:
        raise
    except Exception as error:  # the user's code
        raise InputError(f"Could not load {name}: {type(error).__name__}: {error}") from error

    def call(image: Image.Image) -> Tensor:
        try:
            return _as_input(function(image.convert("RGB")))
        except Exception as error:
            raise InputError(
                f"{name} failed on an image of {image.width} by {image.height} pixels: "
                f"{type(error).__name__}: {error}\nIt must take an RGB image from Pillow, and "
                "return the model's input as a tensor or an array."
            ) from error

    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(300, 400, 3), dtype="u1"))
    first = call(noise)
    if any(not torch.equal(first, call(noise)) for _ in range(REPEATS)):
        raise InputError(
            f"{name} gives another result each time, as a transform for training does. Name the "
            "one that is used for evaluation."
        )

    def transform(image: Image.Image) -> Tensor:
        if (x := call(image)).shape != first.shape:
            raise InputError(f"{name} must give every photo the same size. Have it resize them.")
        return x

    text = f"The user’s own function, {name}" + (f" (SHA-256 {sha256[:12]})" if sha256 else "")
    text = "; ".join([text, *decoding_notes(config)])
    preprocess = Preprocess(
        transform, [], [], text, settings=sha256 or "", decoding=decoding_of(config)
    )
    return _infer_normalisation(preprocess, call, first)


def _as_input(value: object) -> Tensor:
    """Return (channels, height, width), from any form that transforms and processors return."""
    if isinstance(value, Mapping):
        value = value["pixel_values" if "pixel_values" in value else "image"]
    if isinstance(value, Image.Image):
        raise TypeError("it returned a picture, and not numbers")
    x = value.detach().cpu() if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
    if x.ndim == 4 and len(x) == 1:
        x = x[0]
    elif x.ndim == 2:
        x = x[None]
    if x.ndim == 3 and len(x) not in (1, 3):
        x = x.movedim(-1, 0)
    if x.ndim != 3 or len(x) not in (1, 3):
        raise TypeError(f"its result has shape {tuple(x.shape)}, and not one or three channels")
    return x.float()


def _infer_normalisation(
    preprocess: Preprocess, call: Callable[[Image.Image], Tensor], noise: Tensor
) -> Preprocess:
    """Add the mean, std and channel order that turn an input back into a picture.

    They are measured on plain colours or, failing that, from the range of the preprocessed noise.
    """
    pixels = np.zeros((300, 400, 3), np.uint8)
    # A few pixels of each extreme, so that a function which rescales each image divides by no zero.
    pixels[:8], pixels[-8:] = 0, 255

    def centre(colour: tuple[int, int, int]) -> Tensor:
        pixels[8:-8] = colour
        x = call(Image.fromarray(pixels))
        return x[:, x.shape[1] // 2, x.shape[2] // 2].double()

    black, white, red = centre((0, 0, 0)), centre((255, 255, 255)), centre((255, 0, 0))
    if not (white - black > 1e-6).all():
        black, white = noise.amin((1, 2)).double(), noise.amax((1, 2)).double() + 1e-6
    std = 1 / (white - black)
    bgr = int(((red - black) * std).argmax()) == 2
    # Adding zero turns -0.0 into 0.0.
    means, stds = (
        [float(f"{v:.6g}") + 0 for v in values.tolist()] for values in (-black * std, std)
    )
    return replace(preprocess, mean=means, std=stds, bgr=bgr)
