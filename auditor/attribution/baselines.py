"""Baselines: what stands in for a missing part of an image."""

from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from auditor.attribution.grids import shrink_size
from auditor.modalities.base import Modality
from auditor.models.errors import external_call

BLUR_SIGMA = 1 / 20  # of the short side: about Fong and Vedaldi's 10 pixels in 224
INPAINTED_SIZE = 64  # the filling is smooth, so it loses little by being solved small
TILES_PER_SIDE = 6


def make_baseline(kind: str, x: Tensor, modality: Modality) -> Tensor:
    """Return the "blur", "black", "mean" or "inpainting" baseline of a batch of inputs."""
    if kind == "blur":
        return blur(x, BLUR_SIGMA * min(x.shape[-2:]))
    if kind == "black":
        return modality.blank(x)
    if kind == "mean":
        return x.mean((2, 3), keepdim=True).expand_as(x).clone()
    return torch.stack([_inpaint_every_tile(image) for image in x])


def blur(x: Tensor, sigma: float) -> Tensor:
    values = ndimage.gaussian_filter(x.cpu().numpy(), sigma, axes=(-2, -1))
    return torch.from_numpy(values).to(x.device)


def inpaint(image: Tensor, holes: Iterable[Tensor]) -> Iterator[Tensor]:
    """Yield `image` with each (height, width) hole in turn filled from what lies around it."""
    from skimage.restoration import inpaint_biharmonic

    size, small_size = image.shape[-2:], shrink_size(image.shape[-2:], INPAINTED_SIZE)
    small = functional.adaptive_avg_pool2d(image.cpu(), small_size).double().numpy()
    for hole in holes:
        # Any small pixel that touches the hole is unknown, so that nothing in it leaks through.
        unknown = functional.adaptive_max_pool2d(hole[None].float(), small_size)[0].numpy() > 0
        with external_call():  # it fails on an image so small that no pixel is known
            values = inpaint_biharmonic(small, unknown, channel_axis=0).astype(np.float32)
        filling = functional.interpolate(torch.from_numpy(values)[None], size, mode="bilinear")[0]
        yield torch.where(hole.to(image.device), filling.to(image.device), image)


def _inpaint_every_tile(image: Tensor) -> Tensor:
    """Fill each tile from its neighbours. Tiles that do not touch are solved together."""
    rows, columns = (torch.arange(n) * TILES_PER_SIDE // n % 2 for n in image.shape[-2:])
    holes = [(rows == i)[:, None] & (columns == j) for i, j in product((0, 1), repeat=2)]
    return image + torch.stack([filled - image for filled in inpaint(image, holes)]).sum(0)
