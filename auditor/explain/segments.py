"""An image's segments at several scales, and each one alone as the model would be shown it."""

import numpy as np
import torch
from scipy import ndimage
from skimage import color, segmentation
from torch import Tensor
from torch.nn import functional

from auditor.attribution.grids import coarse

SIDE = 64  # images are segmented at about this size
SUPERPIXELS = (5, 12)
STANDING_OUT = 8
MOST = 28
SMALLEST, LARGEST = 0.003, 0.2  # shares of the image, for a segment that stands out


def segment(picture: Tensor) -> tuple[Tensor, Tensor]:
    """From (channels, height, width), 0 to 1, to MOST masks and their mean colours.

    The unused masks are empty.
    """
    size = coarse(picture.shape[-2:], SIDE)
    small = functional.adaptive_avg_pool2d(picture.cpu().expand(3, -1, -1), size)
    rgb = small.permute(1, 2, 0).numpy()
    lab = color.rgb2lab(rgb)
    scales = [_standing_out(rgb, torch.from_numpy(lab).movedim(-1, 0))]
    for count in SUPERPIXELS:
        labels = segmentation.slic(
            lab, count, 20 / max(np.ptp(lab), 1), max_num_iter=4, sigma=1, convert2lab=False
        )
        scales.append(_masks(labels))
    masks = torch.cat([*scales, torch.zeros(MOST, *size, dtype=torch.bool)])[:MOST]
    return masks, averaged(small, masks)


def _masks(labels: np.ndarray) -> Tensor:
    return torch.from_numpy(np.equal.outer(np.unique(labels), labels))


def _standing_out(rgb: np.ndarray, lab: Tensor) -> Tensor:
    """The finest scale. ACE keeps all of its superpixels, each of which costs a forward pass. A
    small cue is found as well among the few regions that differ most from what is around them."""
    smallest = max(4, round(SMALLEST * rgb[..., 0].size))
    masks = _masks(segmentation.felzenszwalb(rgb, scale=120, sigma=0.3, min_size=smallest))
    around = torch.from_numpy(ndimage.maximum_filter(masks.numpy(), (1, 5, 5))) & ~masks
    areas = masks.float().mean((1, 2))
    salience = (averaged(lab, masks) - averaged(lab, around)).norm(dim=1) * areas**0.25
    order = salience.argsort(descending=True, stable=True)
    return masks[order[areas[order] <= LARGEST][:STANDING_OUT]]


def averaged(maps: Tensor, masks: Tensor) -> Tensor:
    """(masks, channels), from (channels, rows, columns) at any resolution."""
    weights = masks.to(maps)
    if weights.shape[1:] != maps.shape[1:]:
        weights = functional.adaptive_avg_pool2d(weights, (maps.shape[1], maps.shape[2]))
    return functional.normalize(weights.flatten(1), p=1) @ maps.flatten(1).T


def enlarged(masks: Tensor, x: Tensor) -> Tensor:
    """Masks at the size of the image `x`, and on its device."""
    return functional.interpolate(masks[None].float(), x.shape[-2:])[0].bool().to(x.device)


def patch(x: Tensor, mask: Tensor) -> Tensor:
    """As in ACE: the segment on the mean colour, which is 0, stretched to the input's size."""
    rows, columns = (mask.any(axis).nonzero()[:, 0].tolist() for axis in (1, 0))
    box = (x * mask)[None, :, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return functional.interpolate(box, x.shape[-2:], mode="bilinear")[0]


def regions(masks: Tensor, clusters: np.ndarray, concepts: np.ndarray) -> Tensor:
    """Each concept's pixels. A segment yields those of much smaller ones of other concepts, or a
    background would get the credit for a cue that lies on it."""
    areas, labels = masks.flatten(1).sum(1), torch.from_numpy(clusters)
    inside = (areas[None] * 3 < areas[:, None]) & (labels[None] != labels[:, None])
    own = masks.flatten(1) & ~(inside.float() @ masks.flatten(1).float()).bool()
    members = torch.from_numpy(concepts[:, None] == clusters)
    return (members.float() @ own.float()).bool().unflatten(1, masks.shape[1:])
