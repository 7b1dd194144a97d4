"""From a photo to a model's input, and back to a picture."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor
from torchvision import transforms

from auditor.config import PreprocessConfig


@dataclass(frozen=True)
class Preprocess:
    transform: Callable[[Image.Image], Tensor]
    mean: Sequence[float]
    """One value a channel. A single one means grey input."""
    std: Sequence[float]
    description: str

    def __call__(self, image: Image.Image) -> Tensor:
        return self.transform(image.convert("L") if len(self.mean) == 1 else image)

    def picture(self, x: Tensor) -> Tensor:
        """Undo the normalisation: (channels, height, width), from 0 to 1."""
        mean, std = (x.new_tensor(values).view(-1, 1, 1) for values in (self.mean, self.std))
        return (x * std + mean).clamp(0, 1)


def from_config(config: PreprocessConfig) -> Preprocess:
    height, width = (config.size, config.size) if isinstance(config.size, int) else config.size
    finish = transforms.Compose(
        [
            transforms.CenterCrop((height, width)),
            transforms.ToTensor(),
            transforms.Normalize(config.mean, config.std),
        ]
    )

    def transform(image: Image.Image) -> Tensor:
        # The long side rounds down, as in torchvision's Resize, which most models train with.
        w, h = image.size
        size = (width, h * width // w) if width * h >= height * w else (w * height // h, height)
        return finish(image.resize(size, Image.Resampling.BILINEAR))

    text = f"as configured: bilinear resize, then a centre crop to {height} by {width}"
    return Preprocess(transform, config.mean, config.std, text)


def from_timm(module: torch.nn.Module) -> Preprocess:
    from timm.data import create_transform, resolve_data_config

    config = resolve_data_config(model=module)
    _, height, width = config["input_size"]
    text = (
        f"timm's own: {config['interpolation']} resize, then a {config['crop_pct']:.1%} "
        f"{config['crop_mode']} crop to {height} by {width}"
    )
    return Preprocess(create_transform(**config), config["mean"], config["std"], text)
