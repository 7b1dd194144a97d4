"""From a photo to a model's input, and back to a picture."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torchvision import transforms

from auditor.config import PreprocessConfig


@dataclass(frozen=True)
class Preprocess:
    transform: Callable[[Image.Image], Image.Image | Tensor]
    """Resizes and crops. It may go on to normalise, and then returns a tensor."""
    mean: Sequence[float]
    """One value a channel. A single one means grey input."""
    std: Sequence[float]
    description: str
    crop: float | None = None
    """Width over height of a centre crop that nobody asked for by name."""
    settings: str = ""
    """Whatever else decides the pixels, for the cache's key."""

    def __call__(self, image: Image.Image) -> Tensor:
        return self.normalise(self.pixels(image))

    def pixels(self, image: Image.Image) -> Tensor:
        """(height, width, channels)."""
        result = self.transform(image.convert("L") if len(self.mean) == 1 else image)
        if isinstance(result, Tensor):
            return result.movedim(0, -1).float()
        return torch.from_numpy(np.atleast_3d(np.array(result)))

    def normalise(self, pixels: Tensor) -> Tensor:
        """(..., channels, height, width), on the device that `pixels` is on."""
        if pixels.is_floating_point():
            return pixels.movedim(-1, -3)
        # A whole row at a time, since a loop over three channels cannot be vectorised.
        mean, std = (np.tile(values, pixels.shape[-2]) for values in (self.mean, self.std))
        scale, shift = torch.from_numpy(np.array([1 / (255 * std), -mean / std], np.float32)).to(
            pixels.device
        )
        return pixels.flatten(-2).float().mul_(scale).add_(shift).view(pixels.shape).movedim(-1, -3)

    def picture(self, x: Tensor) -> Tensor:
        """Undo the normalisation: (channels, height, width), from 0 to 1."""
        mean, std = (x.new_tensor(values).view(-1, 1, 1) for values in (self.mean, self.std))
        return (x * std + mean).clamp(0, 1)


def from_config(config: PreprocessConfig) -> Preprocess:
    height, width = (config.size, config.size) if isinstance(config.size, int) else config.size
    crop = transforms.CenterCrop((height, width))

    def transform(image: Image.Image) -> Image.Image:
        # The long side rounds down, as in torchvision's Resize, which most models train with.
        w, h = image.size
        size = (width, h * width // w) if width * h >= height * w else (w * height // h, height)
        return crop(image.resize(size, Image.Resampling.BILINEAR))

    def stretch(image: Image.Image) -> Image.Image:
        return image.resize((width, height), Image.Resampling.BILINEAR)

    def pad(image: Image.Image) -> Image.Image:
        return ImageOps.pad(image, (width, height), Image.Resampling.BILINEAR)

    geometry, how = {
        "crop": (transform, "then a centre crop"),
        "stretch": (stretch, "stretched"),
        "pad": (pad, "then padded with black"),
    }[config.fit or "crop"]
    text = f"As configured: bilinear resize, {how} to {height} by {width}"
    return Preprocess(
        geometry, config.mean, config.std, text, None if config.fit else width / height
    )


def from_timm(module: torch.nn.Module) -> Preprocess:
    from timm.data import create_transform, resolve_data_config

    config = resolve_data_config(model=module)
    _, height, width = config["input_size"]
    text = (
        f"From timm: {config['interpolation']} resize, then a {config['crop_pct']:.1%} "
        f"{config['crop_mode'].replace('center', 'centre')} crop to {height} by {width}"
    )
    geometry = transforms.Compose(create_transform(**config).transforms[:-2])  # up to ToTensor
    crop = width / height if config["crop_mode"] == "center" else None
    return Preprocess(geometry, config["mean"], config["std"], text, crop)


def from_torchvision(preset: Any) -> Preprocess:
    [size], [crop] = preset.resize_size, preset.crop_size
    geometry = transforms.Compose(
        [transforms.Resize(size, preset.interpolation), transforms.CenterCrop(crop)]
    )
    text = f"From torchvision: {preset.interpolation.value} resize to {size}, centre crop to {crop}"
    return Preprocess(geometry, preset.mean, preset.std, text, crop=1)
