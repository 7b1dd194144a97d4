"""Maps as pictures. The legend in templates/maps.html uses the same colours."""

import io
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from auditor.attribution.baselines import blurred
from auditor.attribution.grids import resample
from auditor.attribution.methods import Method

# Orange and blue stay apart under every common colour blindness.
RAISES, LOWERS = (torch.tensor(c).view(3, 1, 1) / 255 for c in ((200, 70, 0), (0, 90, 170)))
OPACITY = 0.9
SIDE = 320
SMOOTHING = 1 / 75  # of the short side


def shown(method: Method, values: Tensor, size: Sequence[int]) -> Tensor:
    """One value a pixel, in the legend's units: an additive map's are per 1% of the image."""
    values = resample(values, size)
    if method.speckled:
        values = blurred(values, SMOOTHING * min(size))
    return values * (values.numel() / 100 if method.additive else 1)


def colour_limit(maps: Sequence[Tensor]) -> float:
    """One for all of a method's maps. A few extreme pixels must not wash out the rest."""
    sizes = np.abs(np.concatenate([values.numpy().ravel() for values in maps]))
    return float(f"{np.quantile(sizes[sizes > 0], 0.995):.2g}")


def overlay(values: Tensor, limit: float, picture: Tensor) -> bytes:
    # Grey and pale, so that skin is not mistaken for the map's orange.
    pale = picture.mean(0).sqrt() * 0.65 + 0.35
    strength = (values.abs() / limit).clamp(max=1) * OPACITY
    return jpeg(pale * (1 - strength) + torch.where(values > 0, RAISES, LOWERS) * strength)


def jpeg(picture: Tensor) -> bytes:
    pixels = (picture.expand(3, -1, -1) * 255).round().byte().permute(1, 2, 0).numpy()
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    width, height = (max(1, round(side * SIDE / max(image.size))) for side in image.size)
    image.resize((width, height)).save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
