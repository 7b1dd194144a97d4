"""Where a layer's features lie in the image, and moving maps between resolutions."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import torch
from torch import Tensor, nn
from torch.nn import functional

from auditor.models.layers import Layer, stages
from auditor.models.torch_model import DifferentiableModel, NoGradientError

MAX_SPECIAL_TOKENS = 8
CANDIDATES = 6  # of the last stages; norms and poolings can follow the last useful one


@dataclass(frozen=True, eq=False)
class Grid:
    layer: Layer
    index: Tensor
    """(channels, rows, columns): places in the flat layer. Class tokens are not among them."""

    @classmethod
    def of(cls, layer: Layer, size: Sequence[int]) -> "Grid | None":
        """None for a layer with no layout. `size` is the input's height and width."""
        index, aspect = layer.unflat(torch.arange(prod(layer.shape))[None])[0], size[1] / size[0]
        if index.ndim == 2:  # class and register tokens come first
            shapes = ((rows, round(rows * aspect)) for rows in range(size[0], 0, -1))
            shape = next((s for s in shapes if 0 < prod(s) <= len(index)), None)
            if shape is None or len(index) - prod(shape) > MAX_SPECIAL_TOKENS:
                return None
            index = index[-prod(shape) :].unflatten(0, shape).permute(2, 0, 1)
        elif index.ndim == 3:
            a, b, c = index.shape
            if abs(b / a - aspect) < abs(c / b - aspect) and c > b:  # Swin keeps channels last
                index = index.permute(2, 0, 1)
        return cls(layer, index) if index.ndim == 3 and index[0].numel() > 1 else None

    def __call__(self, flat: Tensor) -> Tensor:
        """From (images, features) to (images, channels, rows, columns)."""
        return flat[:, self.index.to(flat.device)]

    def flat(self, values: Tensor) -> Tensor:
        """The way back, with zeros in the features that have no place."""
        flat = values.new_zeros(len(values), prod(self.layer.shape))
        flat[:, self.index.to(flat.device)] = values
        return flat


def survey(
    network: DifferentiableModel, audited: Sequence[Layer], x: Tensor, target: int
) -> tuple[Grid | None, list[Grid]]:
    """The deepest grid that is fit for a class activation map, and those among `audited`."""

    def gridded(layers: Sequence[Layer]) -> list[Grid]:
        return [grid for layer in layers if (grid := Grid.of(layer, x.shape[-2:]))]

    found = {g.layer.name: g for g in gridded(stages(network.layers))[-CANDIDATES:]}
    found |= {g.layer.name: g for g in gridded(audited)}
    candidates = [found[name] for name in network.layers if name in found]
    # With no gradient anywhere the maps are drawn all the same, and called empty.
    grids = _with_gradient(network, candidates, x, target) or candidates
    fine = [grid for grid in grids if grid.index[0].numel() >= 9] or grids
    normed = gridded(_next_norm(network, fine[-1].layer)) if fine else []
    fine += _with_gradient(network, normed, x, target)
    names = {layer.name for layer in audited}
    return fine[-1] if fine else None, [grid for grid in grids if grid.layer.name in names]


def _next_norm(network: DifferentiableModel, layer: Layer) -> list[Layer]:
    """The norm that reads a layer of tokens. Before it, a token's size has no effect on the score,
    so weights times activations can take either sign."""
    order = list(network.layers)
    later = (network.layers[name] for name in order[order.index(layer.name) + 1 :])
    alike = next((other for other in later if other.shape == layer.shape), None)
    is_norm = alike and isinstance(alike.module, nn.LayerNorm | nn.RMSNorm)
    return [alike] if alike and is_norm and len(layer.shape) == 2 else []


def _with_gradient(
    network: DifferentiableModel, grids: list[Grid], x: Tensor, target: int
) -> list[Grid]:
    """After a ViT's last attention, only the class token has one."""
    if not grids:
        return []
    try:
        [gradients] = network.forward(x, [grid.layer for grid in grids], [target]).gradients
    except NoGradientError as error:
        rest = [grid for grid in grids if grid.layer.name not in error.layers]
        return _with_gradient(network, rest, x, target)
    return [grid for grid, g in zip(grids, gradients, strict=True) if grid(g).any()]


def resample(values: Tensor, size: Sequence[int]) -> Tensor:
    """A (rows, columns) map at another resolution, with about the same sum."""
    if values.numel() > prod(size):
        resized = functional.adaptive_avg_pool2d(values[None], (size[0], size[1]))[0]
    else:
        resized = functional.interpolate(values[None, None], tuple(size), mode="bilinear")[0, 0]
    return resized * (values.numel() / prod(size))


def coarse(size: Sequence[int], most: int) -> tuple[int, int]:
    """`size`, shrunk until neither side is over `most`."""
    scale = min(1, most / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
