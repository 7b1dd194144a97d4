"""Cuts an image into segments at several scales, and prepares each to be shown to the model."""

import numpy as np
import torch
from scipy import ndimage
from skimage import color, segmentation
from torch import Tensor
from torch.nn import functional

from auditor.attribution.grids import shrink_size

SIDE = 64  # images are segmented at about this size
SUPERPIXELS = (5, 12)  # about how many there are at each of the coarser scales
MOST_SALIENT = 8
MOST_SEGMENTS = 28
SMALLEST_SALIENT, LARGEST_SALIENT = 0.003, 0.2  # shares of the image


def segment(picture: Tensor) -> tuple[Tensor, Tensor]:
    """Return MOST_SEGMENTS masks, of which the unused ones are empty, and their mean colours.

    `picture` is (channels, height, width), from 0 to 1.
    """
    size = shrink_size(picture.shape[-2:], SIDE)
    small = functional.adaptive_avg_pool2d(picture.cpu().expand(3, -1, -1), size)
    rgb = small.permute(1, 2, 0).numpy()
    lab = color.rgb2lab(rgb)
    scales = [_salient_regions(rgb, torch.from_numpy(lab).movedim(-1, 0))]
    for count in SUPERPIXELS:
        labels = segmentation.slic(
            lab, count, 20 / max(np.ptp(lab), 1), max_num_iter=4, sigma=1, convert2lab=False
        )
        scales.append(_masks_of(labels))
    masks = torch.cat([*scales, torch.zeros(MOST_SEGMENTS, *size, dtype=torch.bool)])[
        :MOST_SEGMENTS
    ]
    return masks, masked_means(small, masks)


def _masks_of(labels: np.ndarray) -> Tensor:
    return torch.from_numpy(np.equal.outer(np.unique(labels), labels))


def _salient_regions(rgb: np.ndarray, lab: Tensor) -> Tensor:
    """Return the few small regions that differ most from their surroundings.

    They are the finest scale. ACE keeps all of its superpixels, each of which costs a forward
    pass, but a small cue is found just as well among these.
    """
    smallest = max(4, round(SMALLEST_SALIENT * rgb[..., 0].size))
    masks = _masks_of(segmentation.felzenszwalb(rgb, scale=120, sigma=0.3, min_size=smallest))
    around = torch.from_numpy(ndimage.maximum_filter(masks.numpy(), (1, 5, 5))) & ~masks
    areas = masks.float().mean((1, 2))
    salience = (masked_means(lab, masks) - masked_means(lab, around)).norm(dim=1) * areas**0.25
    order = salience.argsort(descending=True, stable=True)
    return masks[order[areas[order] <= LARGEST_SALIENT][:MOST_SALIENT]]


def masked_means(maps: Tensor, masks: Tensor) -> Tensor:
    """Average (channels, rows, columns), at any resolution, to (masks, channels)."""
    weights = masks.to(maps)
    if weights.shape[1:] != maps.shape[1:]:
        weights = functional.adaptive_avg_pool2d(weights, (maps.shape[1], maps.shape[2]))
    return functional.normalize(weights.flatten(1), p=1) @ maps.flatten(1).T


def enlarge(masks: Tensor, x: Tensor) -> Tensor:
    """Return the masks at the size of the image `x`, and on its device."""
    return functional.interpolate(masks[None].float(), x.shape[-2:])[0].bool().to(x.device)


def isolate(x: Tensor, mask: Tensor) -> Tensor:
    """Put a segment on the mean colour, which is 0, and stretch it to fill the input, as in ACE."""
    rows, columns = (mask.any(axis).nonzero()[:, 0].tolist() for axis in (1, 0))
    box = (x * mask)[None, :, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return functional.interpolate(box, x.shape[-2:], mode="bilinear")[0]


def concept_regions(masks: Tensor, mask_concepts: np.ndarray, concepts: np.ndarray) -> Tensor:
    """Return a mask of each of `concepts`, given the concept of each segment's mask.

    A segment gives up the pixels of much smaller segments of other concepts. Otherwise a
    background would get the credit for a cue that lies on it.
    """
    pixels, labels = masks.flatten(1), torch.from_numpy(mask_concepts)
    areas = pixels.sum(1)
    yields_to = (areas[None] * 3 < areas[:, None]) & (labels[None] != labels[:, None])
    retained = pixels & ~(yields_to.float() @ pixels.float()).bool()
    membership = torch.from_numpy(concepts[:, None] == mask_concepts)
    return (membership.float() @ retained.float()).bool().unflatten(1, masks.shape[1:])
