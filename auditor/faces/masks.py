"""Outline a person's skin in a whole scene: the head and neck, and the arms and hands."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from auditor.data import skin_mask
from auditor.data.skin_mask import GRID, Array, smoothstep
from auditor.faces.boxes import Box
from auditor.faces.face import Colour, Mask
from auditor.faces.geometry import Bounds, Detection, around, coordinates, cut, to_pixels, warp

HEAD_SIDE = 160  # pixels; a larger head is outlined at this size
BODY_SIDE = 224
MAX_SPILL = 0.3  # of a ring just outside the head
MAX_LOOKALIKE = 1.0  # in areas of the face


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


def outline_head(head: Image.Image, face: Detection, bounds: Bounds) -> tuple[Array, Array] | None:
    """Return masks of the head and neck, and of the eyes, brows and teeth.

    `head` is the part of the photo within `bounds`. The result is None if the skin has no outline,
    as against a wall of the same colour, where an edit would spill.
    """
    radius = _head_and_neck(face, bounds, head.size)
    colour = np.median(skin_mask.centre_pixels(head), axis=0)
    odds, brightness = skin_mask.colour_likeness(head, colour)
    alike = (odds > 0.5) & (np.abs(brightness) < 0.3)
    if alike[(radius > 1.05) & (radius < 1.3)].mean() > MAX_SPILL:
        return None
    outline, features = skin_mask.outline_and_features(
        head, _head_and_neck(face, bounds, (GRID, GRID)), size=0.5
    )
    # Away from the middle of the face, what has another colour is a collar, a hat or hair.
    foreign = smoothstep(ndimage.uniform_filter(odds, 3), -1, -3) * smoothstep(
        brightness, -0.5, -0.1
    )
    foreign *= smoothstep(head_radius(face, bounds, head.size), 0.85, 1.05)
    return outline * smoothstep(radius, 1.25, 1.05) * (1 - foreign), features


def _head_and_neck(face: Detection, bounds: Bounds, size: tuple[int, int]) -> Array:
    """Return a distance for each pixel, which is 1 where the outline of the skin is expected."""
    x, y = coordinates(face.to_face @ to_pixels(bounds, size), size)
    # The neck is behind the face, so it lies to the side that the nose points away from.
    neck = np.hypot((x + 1.2 * face.pose[0]) / 0.36, (y - 0.55) / 0.62)
    return np.minimum(head_radius(face, bounds, size) / 1.08, np.maximum(neck, 0.7))


def outline_limbs(
    image: Image.Image, face: Detection, colour: Colour, head: Mask, others: Sequence[Box]
) -> tuple[Mask, ...]:
    """Return a mask for each patch of skin that has the place, size and shape of an arm or a hand.

    Wood, sand and card have the colour of skin too. So a scene that has much of that colour
    anywhere else gets no masks, and its arms and hands stay as they are.
    """
    bounds, size = (0, 0, *image.size), (min(image.width, BODY_SIDE), min(image.height, BODY_SIDE))
    to_photo = to_pixels(bounds, size)
    odds, brightness = skin_mask.colour_likeness(cut(image, bounds, BODY_SIDE), np.array(colour))
    odds = ndimage.uniform_filter(odds - 4 * smoothstep(np.abs(brightness + 0.1), 0.6, 1), 3)
    in_head = mask_within(head, bounds, size) > 0.5
    labels, _ = ndimage.label((odds > -0.6) & ~in_head)
    x, y = coordinates(face.to_face @ to_photo, size)
    in_reach = (np.abs(x) < 3) & (y > 0.3) & (y < 5.5)
    in_reach[[0, -1]] = in_reach[:, [0, -1]] = False  # floors and tables run out of the photo
    across = coordinates(to_photo, size)[0]
    for other in others:
        in_reach &= np.abs(across - face.box.centre[0]) < np.abs(across - other.centre[0])

    face_area = face.box.side**2 / np.linalg.det(to_photo)
    areas = np.bincount(labels.ravel()) / face_area
    areas[0] = 0
    limbs = np.zeros(labels.shape, bool)
    for label, window in enumerate(ndimage.find_objects(labels), 1):
        if not 0.06 < areas[label] < 2.5:
            continue
        patch = labels[window] == label
        thickness = 2 * ndimage.distance_transform_edt(np.pad(patch, 1)).max() / face_area**0.5
        alike = odds[window][patch].mean() > 0.45
        if alike and 0.16 < thickness < 0.85 and in_reach[window][patch].all():
            limbs[window] |= patch
    elsewhere = (odds > 0) & ~ndimage.maximum_filter(limbs | in_head, 7)
    if elsewhere.sum() > MAX_LOOKALIKE * face_area or limbs.sum() > 4 * face_area:
        return ()
    soft = ndimage.maximum_filter(limbs, 3) * smoothstep(odds, -2.5, -0.6)
    values = to_bytes(soft)
    masks = []
    for rows, columns in ndimage.find_objects(ndimage.label(values)[0]):
        corners = to_photo[:2] @ [[columns.start, columns.stop], [rows.start, rows.stop], [1, 1]]
        left, top, right, bottom = np.rint(corners.T).astype(int).ravel().tolist()
        masks.append(Mask((left, top, right, bottom), values[rows, columns].copy()))
    return tuple(masks)


def mask_within(mask: Mask, bounds: Bounds, size: tuple[int, int]) -> Array:
    """Return a mask's values from 0 to 1, for an image of `size` that covers `bounds`."""
    values = Image.fromarray(mask.values)
    matrix = np.linalg.inv(to_pixels(mask.bounds, values.size)) @ to_pixels(bounds, size)
    return np.asarray(warp(values, matrix, size), np.float32) / 255


def to_bytes(mask: Array) -> np.ndarray:
    return np.rint(255 * skin_mask.without_traces(mask)).astype(np.uint8)
