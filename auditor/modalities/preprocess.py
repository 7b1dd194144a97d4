"""Turns a photo into a model's input, and an input back into a picture."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import floor
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from pydantic import ValidationError
from torch import Tensor
from torchvision import transforms

from auditor.config import PreprocessConfig, describe_errors
from auditor.config.inputs import DECODING_KEYS
from auditor.data.images import DEFAULT_DECODING, Decoding
from auditor.errors import InputError
from auditor.modalities.base import Keys

ESSENTIAL_KEYS = ("size", "mean", "std")
NO_PREPROCESSING = (
    "This model has no preprocessing of its own. Give size, mean and std as it is served, under "
    "[model.preprocess] or with --size, --mean and --std; or name your own function there."
)


@dataclass(frozen=True)
class Preprocess:
    """The steps from a decoded image to one model's input."""

    transform: Callable[[Image.Image], Image.Image | Tensor]
    """Resizes and crops. It may go on to normalise, and then returns a tensor."""
    mean: Sequence[float]
    """One value for each channel, for pixels from 0 to 1. A single one means grey input."""
    std: Sequence[float]
    description: str
    crop: float | None = None
    """The width over height of a centre crop that is made by default, without `fit` being set."""
    settings: str = ""
    """Whatever else decides the pixels, for the cache's key."""
    keys: Keys = field(default_factory=dict)
    """The same steps as [model.preprocess] keys, where they can be written so. It may also hold
    "crop_pct", the share of the resized side that a centre crop keeps."""
    bgr: bool = False
    decoding: Decoding = DEFAULT_DECODING

    def __call__(self, image: Image.Image) -> Tensor:
        return self.normalise(self.pixels(image))

    def pixels(self, image: Image.Image) -> Tensor:
        """Resize and crop to (height, width, channels): bytes, or floats if already normalised."""
        result = self.transform(image)
        if isinstance(result, Tensor):
            return result.movedim(0, -1).float()
        values = np.atleast_3d(np.asarray(result))
        if self.bgr:
            values = values[..., ::-1]
        if self.decoding.bit_depth:  # floats, which `normalise` takes as already normalised
            values = ((values / 255 - self.mean) / self.std).astype(np.float32)
        return torch.from_numpy(values.copy())

    def normalise(self, pixels: Tensor) -> Tensor:
        """Return the model's input, (..., channels, height, width), on the device of `pixels`."""
        if pixels.is_floating_point():
            return pixels.movedim(-1, -3)
        # A whole row at a time, since a loop over three channels cannot be vectorised.
        mean, std = (np.tile(values, pixels.shape[-2]) for values in (self.mean, self.std))
        scale, shift = torch.from_numpy(np.array([1 / (255 * std), -mean / std], np.float32)).to(
            pixels.device
        )
        return pixels.flatten(-2).float().mul_(scale).add_(shift).view(pixels.shape).movedim(-1, -3)

    def picture(self, x: Tensor) -> Tensor:
        """Undo the normalisation, giving (channels, height, width) with values from 0 to 1."""
        mean, std = (x.new_tensor(values).view(-1, 1, 1) for values in (self.mean, self.std))
        picture = (x * std + mean).clamp(0, 1)
        return picture.flip(-3) if self.bgr else picture


def amended(base: Preprocess | None, *changes: Keys) -> Preprocess:
    """Return `base` with each set of changes applied in turn."""
    if base and not any(changes):
        return base
    keys = dict(base.keys) if base else {}
    for change in changes:
        if "resize" in change or change.get("fit") not in (None, keys.get("fit", "crop")):
            keys = {k: v for k, v in keys.items() if k not in ("crop_pct", "resize")}
        if "mean" in change:
            keys.pop("range", None)
        keys = {key: value for key, value in (keys | change).items() if value is not None}
    if not keys.keys() >= {*ESSENTIAL_KEYS}:
        raise InputError(NO_PREPROCESSING)
    settings = dict(keys)
    if (share := settings.pop("crop_pct", 1)) < 1:
        settings["resize"] = tuple(floor(side / share + 1e-6) for side in sides(keys["size"]))
    try:
        return replace(from_config(PreprocessConfig(**settings)), keys=keys)
    except ValidationError as error:
        raise InputError(
            "The model's own preprocessing cannot be used with these settings:\n"
            f"{describe_errors(error)}\n"
            "Give size, mean and std under [model.preprocess]."
        ) from None


def sides(size: int | Sequence[int]) -> tuple[int, int]:
    """Return the height and width that a size stands for."""
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def from_config(config: PreprocessConfig) -> Preprocess:
    """Build the preprocessing that a config with size, mean and std describes."""
    assert config.size
    assert config.mean
    assert config.std
    height, width = sides(config.size)
    resize_height, resize_width = sides(config.resize or config.size)
    if resize_height < height or resize_width < width:
        raise InputError("Under [model.preprocess], resize is smaller than size. Swap them.")
    crop, grey = transforms.CenterCrop((height, width)), len(config.mean) == 1
    fit, interpolation = config.fit or "crop", config.interpolation or "bilinear"

    def transform(image: Image.Image) -> Image.Image:
        image = image.convert("L") if grey and image.mode != "F" else image
        (w, h), size = image.size, (resize_width, resize_height)
        if fit == "crop":
            # The long side rounds down, as in torchvision's Resize, which most models train with.
            size = (
                (resize_width, h * resize_width // w)
                if resize_width * h >= resize_height * w
                else (w * resize_height // h, resize_height)
            )
        elif fit == "pad":
            scale = min(resize_width / w, resize_height / h)
            size = max(round(w * scale), 1), max(round(h * scale), 1)
        image = _resize(image, size, interpolation, config.antialias is not False)
        if fit == "pad":
            fill = (config.fill or 0,) * len(image.getbands())
            image = ImageOps.pad(
                image, (resize_width, resize_height), color=fill if len(fill) > 1 else fill[0]
            )
        return image if image.size == (width, height) else crop(image)

    pixel_range = config.range or 1
    return Preprocess(
        transform,
        [value / pixel_range for value in config.mean],
        [value / pixel_range for value in config.std],
        _describe_steps(config, (height, width), (resize_height, resize_width)),
        None if config.fit else width / height,
        keys=config.given,
        bgr=config.channels == "bgr",
        decoding=decoding_of(config),
    )


def _resize(
    image: Image.Image, size: tuple[int, int], interpolation: str, antialias: bool
) -> Image.Image:
    if image.size == size:
        return image
    if antialias or interpolation == "area":
        return image.resize(
            size, Image.Resampling["BOX" if interpolation == "area" else interpolation.upper()]
        )
    # Pillow always antialiases. Without it, torch's kernels are OpenCV's.
    pixels = torch.from_numpy(np.atleast_3d(np.array(image, np.float32))).movedim(-1, 0)
    values = torch.nn.functional.interpolate(pixels[None], size[::-1], mode=interpolation)[0].clamp(
        0, 255
    )
    array = values.movedim(0, -1).squeeze(-1).numpy()
    return Image.fromarray(array if image.mode == "F" else array.round().astype(np.uint8))


def decoding_of(config: PreprocessConfig) -> Decoding:
    return Decoding(**{key: value for key, value in config.given.items() if key in DECODING_KEYS})


def decoding_notes(config: PreprocessConfig) -> list[str]:
    """List the ways in which decoding differs from the usual, in words for the report."""
    notes = {
        f"{config.bit_depth}-bit values": config.bit_depth,
        "no EXIF rotation": config.exif_rotation is False,
        "transparency ignored": config.transparency == "ignore",
    }
    return [note for note, applies in notes.items() if applies]


def _describe_steps(
    config: PreprocessConfig, size: tuple[int, int], resized: tuple[int, int]
) -> str:
    padding = f"grey {config.fill}" if config.fill else "black"
    how = {"stretch": "stretched", "pad": f"then padded with {padding}"}.get(config.fit or "")
    last = "to {} by {}".format(*size)
    if resized == size:
        steps = f"{how or 'then a centre crop'} {last}"
    else:
        steps = "{} {} by {}, then a centre crop {}".format(
            f"{how} to" if how else "to cover", *resized, last
        )
    notes = [f"As configured: {config.interpolation or 'bilinear'} resize, {steps}"]
    if config.antialias is False:
        notes.append("no antialiasing")
    if config.channels == "bgr":
        notes.append("BGR order")
    if config.range == 255:
        notes.append("pixels from 0 to 255")
    return "; ".join([*notes, *decoding_notes(config)])


def from_timm(module: torch.nn.Module) -> Preprocess:
    """Build the evaluation transform that timm gives this module."""
    from timm.data import create_transform, resolve_data_config

    config = resolve_data_config(model=module)
    # A model built with its own img_size or in_chans may still carry its tag's settings.
    built_size = getattr(getattr(module, "patch_embed", None), "img_size", None)
    height, width = sides(built_size or config["input_size"][1:])
    config["input_size"] = 3, height, width
    first_conv = next((m for m in module.modules() if isinstance(m, torch.nn.Conv2d)), None)
    grey = first_conv is not None and first_conv.in_channels == 1
    mean, std = ([np.mean(config[k]).item()] if grey else list(config[k]) for k in ("mean", "std"))
    text = (
        f"From timm: {config['interpolation']} resize, then a {config['crop_pct']:.1%} "
        f"{config['crop_mode'].replace('center', 'centre')} crop to {height} by {width}"
    )
    steps = create_transform(**config).transforms[:-2]  # up to ToTensor
    geometry = transforms.Compose([transforms.Grayscale(), *steps] if grey else steps)
    fit = {"squash": "stretch", "border": "pad"}.get(config["crop_mode"])
    keys = {"size": (height, width), "mean": mean, "std": std} | ({"fit": fit} if fit else {})
    keys |= {key: config[key] for key in ("interpolation", "crop_pct")}
    return Preprocess(geometry, mean, std, text, None if fit else width / height, keys=keys)


def from_torchvision(preset: Any) -> Preprocess:
    """Build the preprocessing of a torchvision weights' `transforms()` preset."""
    [size], [crop] = preset.resize_size, preset.crop_size
    geometry = transforms.Compose(
        [transforms.Resize(size, preset.interpolation), transforms.CenterCrop(crop)]
    )
    text = f"From torchvision: {preset.interpolation.value} resize to {size}, centre crop to {crop}"
    keys = {"size": crop, "mean": preset.mean, "std": preset.std, "crop_pct": crop / size}
    keys["interpolation"] = preset.interpolation.value
    return Preprocess(geometry, preset.mean, preset.std, text, crop=1, keys=keys)
