"""An image's segments at several scales, and each one alone as the model would be shown it."""

import numpy as np
import torch
from skimage import color, segmentation
from torch import Tensor
from torch.nn import functional

from auditor.attribution.grids import coarse

SIDE = 64  # images are segmented at about this size
SUPERPIXELS = (5, 12)
STANDING_OUT = 8
MOST = 28
SMALLEST, LARGEST = 0.003, 0.2  # shares of the image, for a segment that stands out


def segment(picture: Tensor) -> Tensor:
    """From (channels, height, width), 0 to 1, to MOST masks. The unused ones are empty."""
    size = coarse(picture.shape[-2:], SIDE)
    small = functional.adaptive_avg_pool2d(picture.cpu().expand(3, -1, -1), size)
    rgb = small.permute(1, 2, 0).double().numpy()
    masks = _standing_out(rgb)
    for count in SUPERPIXELS:
        labels = segmentation.slic(rgb, count, compactness=20, sigma=1, start_label=0)
        masks += [labels == label for label in np.unique(labels)]
    padded = torch.zeros(MOST, *size, dtype=torch.bool)
    padded[: len(masks)] = torch.from_numpy(np.array(masks[:MOST]))
    return padded


def _standing_out(rgb: np.ndarray) -> list[np.ndarray]:
    """The finest scale. ACE keeps all of its superpixels, each of which costs a forward pass. A
    small cue is found as well among the few regions that differ most from what is around them."""
    smallest = max(4, round(SMALLEST * rgb[..., 0].size))
    labels = segmentation.felzenszwalb(rgb, scale=120, sigma=0.3, min_size=smallest)
    lab, found = color.rgb2lab(rgb), []
    for label in np.unique(labels):
        mask = labels == label
        if mask.mean() <= LARGEST:
            around = segmentation.expand_labels(mask * 1, 2).astype(bool) & ~mask
            contrast = np.linalg.norm(lab[mask].mean(0) - lab[around].mean(0))
            found.append((contrast * mask.sum() ** 0.25, mask))
    return [mask for _, mask in sorted(found, key=lambda pair: -pair[0])[:STANDING_OUT]]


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
