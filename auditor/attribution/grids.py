"""Finds where a layer's features lie in the image, and moves maps between resolutions."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import torch
from torch import Tensor, nn
from torch.nn import functional

from auditor.attribution.failures import NotApplicableError, model_call
from auditor.models.base import DifferentiableModel, ForwardResult
from auditor.models.errors import NoGradientError
from auditor.models.layers import Layer, stages

MAX_SPECIAL_TOKENS = 8
CANDIDATE_STAGES = 6  # the last few, since norms and poolings can follow the last useful one
MIN_CAM_CELLS = 9  # a coarser grid is used only if there is no other


@dataclass(frozen=True, eq=False)
class Grid:
    """A layer whose features are laid out in rows and columns over the image."""

    layer: Layer
    index: Tensor
    """(channels, rows, columns): indices into the flat layer. Class tokens are left out."""

    @classmethod
    def of(cls, layer: Layer, size: Sequence[int]) -> "Grid | None":
        """Return the layer's grid, if it has one. `size` is the input's height and width."""
        index = layer.unflat(torch.arange(prod(layer.shape))[None])[0]
        aspect = size[1] / size[0]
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
        """Arrange (images, features) as (images, channels, rows, columns)."""
        return flat[:, self.index.to(flat.device)]

    def flat(self, values: Tensor) -> Tensor:
        """Return (images, features) again, with zeros in the features that are off the grid."""
        flat = values.new_zeros(len(values), prod(self.layer.shape))
        flat[:, self.index.to(flat.device)] = values
        return flat


def choose_grids(
    model: DifferentiableModel, audited: Sequence[Layer], x: Tensor, target: int
) -> tuple[Grid | None, list[Grid]]:
    """Return the deepest grid that suits a class activation map, and the grids of `audited`."""

    def grids_of(layers: Sequence[Layer]) -> list[Grid]:
        return [grid for layer in layers if (grid := Grid.of(layer, x.shape[-2:]))]

    last_stages = grids_of(stages(model.layers))[-CANDIDATE_STAGES:]
    by_name = {grid.layer.name: grid for grid in [*last_stages, *grids_of(audited)]}
    candidates = [by_name[name] for name in model.layers if name in by_name]
    # With no gradient anywhere the maps are drawn all the same, and reported as empty.
    grids = _with_gradient(model, candidates, x, target) or candidates
    if not grids:
        return None, []
    deepest = ([grid for grid in grids if grid.index[0].numel() >= MIN_CAM_CELLS] or grids)[-1]
    norms = _with_gradient(model, grids_of(_next_norm(model, deepest.layer)), x, target)
    audited_names = {layer.name for layer in audited}
    audited_grids = [grid for grid in grids if grid.layer.name in audited_names]
    return (norms[0] if norms else deepest), audited_grids


def forward_at(
    model: DifferentiableModel, x: Tensor, grids: Sequence[Grid], classes: Sequence[int] = ()
) -> ForwardResult:
    """Return the flat activations at the grids' layers, and each class's gradients there."""
    layers = [grid.layer for grid in grids]
    with model_call(model):
        result = model.forward(x, layers, classes)
    for layer, activations in zip(layers, result.activations, strict=True):
        if activations.shape != (len(x), prod(layer.shape)):
            raise NotApplicableError(f'the size of "{layer.name}" depends on the image')
    return result


def _next_norm(model: DifferentiableModel, layer: Layer) -> list[Layer]:
    """Return the norm that reads a layer of tokens, as a list of one or none.

    Before the norm, a token's size has no effect on the score, so weights times activations can
    take either sign.
    """
    order = list(model.layers)
    later = (model.layers[name] for name in order[order.index(layer.name) + 1 :])
    same_shape = next((other for other in later if other.shape == layer.shape), None)
    is_norm = same_shape and isinstance(same_shape.module, nn.LayerNorm | nn.RMSNorm)
    return [same_shape] if same_shape and is_norm and len(layer.shape) == 2 else []


def _with_gradient(
    model: DifferentiableModel, grids: list[Grid], x: Tensor, target: int
) -> list[Grid]:
    """Keep the grids where the score has a gradient.

    After a ViT's last attention, for example, only the class token has one.
    """
    if not grids:
        return []
    try:
        [gradients] = forward_at(model, x, grids, [target]).gradients
    except NoGradientError as error:
        rest = [grid for grid in grids if grid.layer.name not in error.layers]
        return _with_gradient(model, rest, x, target)
    return [grid for grid, g in zip(grids, gradients, strict=True) if grid(g).any()]


def resample(values: Tensor, size: Sequence[int]) -> Tensor:
    """Return a (rows, columns) map at another resolution, with about the same sum."""
    if values.numel() > prod(size):
        resized = functional.adaptive_avg_pool2d(values[None], (size[0], size[1]))[0]
    else:
        resized = functional.interpolate(values[None, None], tuple(size), mode="bilinear")[0, 0]
    return resized * (values.numel() / prod(size))


def shrink_size(size: Sequence[int], max_side: int) -> tuple[int, int]:
    """Shrink a height and width in proportion until neither is over `max_side`."""
    scale = min(1, max_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
