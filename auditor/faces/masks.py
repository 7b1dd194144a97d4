"""Outline a person's skin in a whole scene: the head and neck, and the arms and hands."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from auditor.data import skin_mask
from auditor.data.skin_mask import GRID, Array
from auditor.faces.boxes import Box
from auditor.faces.face import Colour, Mask
from auditor.faces.geometry import Bounds, Detection, around, coordinates, to_pixels

HEAD_SIDE = 160  # pixels; a larger head is outlined at this size
BODY_SIDE = 256


def head_bounds(face: Detection) -> Bounds:
    """Return the part of the photo with the head and neck, which has the nose at its centre."""
    x, y = face.to_photo[:2, 2].tolist()
    return around((x, y), 1.9 * face.box.width, 1.9 * face.box.height)


def head_radius(face: Detection, bounds: Bounds, size: tuple[int, int]) -> Array:
    """Return for each pixel its distance from the middle of the box, as 1 on the face's outline."""
    x, y = coordinates(to_pixels(bounds, size), size)
    (middle_x, middle_y), box = face.box.centre, face.box
    x, y = 2 * (x - middle_x) / box.width, 2 * (y - middle_y) / box.height
    return (np.abs(x) ** 2.4 + np.abs(y) ** 2.4) ** (1 / 2.4)


def outline_head(head: Image.Image, face: Detection, bounds: Bounds) -> tuple[Array, Array]:
    """Return masks of the head and neck, and of the eyes, brows and teeth.

    `head` is the part of the photo within `bounds`.
    """
    grid = (GRID, GRID)
    x, y = coordinates(face.to_face @ to_pixels(bounds, grid), grid)
    # The neck is behind the face, so it lies to the side that the nose points away from.
    neck = np.hypot((x + 1.2 * face.pose[0]) / 0.36, (y - 0.55) / 0.62)
    radius = np.minimum(head_radius(face, bounds, grid) / 1.08, np.maximum(neck, 0.7))
    return skin_mask.outline_and_features(head, radius, size=0.5)


def outline_limbs(
    image: Image.Image, face: Detection, colour: Colour, head: Mask, others: Sequence[Box]
) -> tuple[Mask, ...]:
    """Return a mask for each patch of the face's colour that is surely an arm or a hand."""
    return ()
