"""Draws maps as pictures. The legend in templates/maps.html uses the same colours."""

import io
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from auditor.attribution.baselines import blur
from auditor.attribution.grids import resample
from auditor.attribution.methods import AttributionMethod

# Orange and blue stay apart under every common colour blindness.
RAISES, LOWERS = (torch.tensor(c).view(3, 1, 1) / 255 for c in ((200, 70, 0), (0, 90, 170)))
OPACITY = 0.9
LONG_SIDE = 320
SMOOTHING = 1 / 75  # of the short side


def display_values(method: AttributionMethod, values: Tensor, size: Sequence[int]) -> Tensor:
    """Return a value for each pixel in the legend's units: per 1% of the image, if additive."""
    values = resample(values, size)
    if method.pixel_gradient:
        values = blur(values, SMOOTHING * min(size))
    return values * (values.numel() / 100) if method.additive else values


def colour_limit(maps: Sequence[Tensor]) -> float:
    """Return the value shown in full colour, which a few extreme pixels must not decide."""
    sizes = np.abs(np.concatenate([values.numpy().ravel() for values in maps]))
    if not sizes.any():  # tiny values can underflow on their way to the legend's units
        return 1.0
    return float(f"{np.quantile(sizes[sizes > 0], 0.995):.2g}")


def overlay(values: Tensor, limit: float, picture: Tensor) -> bytes:
    """Return a JPEG of the map in colour, over the picture in grey."""
    # Grey and pale, so that skin is not mistaken for the map's orange.
    pale = picture.mean(0).sqrt() * 0.65 + 0.35
    strength = (values.abs() / limit).clamp(max=1) * OPACITY
    return jpeg(pale * (1 - strength) + torch.where(values > 0, RAISES, LOWERS) * strength)


def jpeg(picture: Tensor) -> bytes:
    """Encode a (channels, height, width) picture, with values from 0 to 1, at a standard size."""
    pixels = (picture.expand(3, -1, -1) * 255).round().byte().permute(1, 2, 0).numpy()
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    width, height = (max(1, round(side * LONG_SIDE / max(image.size))) for side in image.size)
    image.resize((width, height)).save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
