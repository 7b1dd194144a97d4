"""Decide whether a face can be edited, and work out once what all its edits need."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from auditor.data import skin
from auditor.data.skin_mask import Array, without_traces
from auditor.faces import masks
from auditor.faces.boxes import Box
from auditor.faces.face import Colour, Donor, Face, Mask, Unusable
from auditor.faces.geometry import Detection, coordinates, cut, to_pixels, warp

MIN_SIDE = 24  # pixels
MIN_SHARE = 0.05  # of the photo's side; less is a few pixels once the model has resized it
MIN_INSIDE = 0.85  # of the box's area
MAX_TURN = 0.16  # how far the nose may lie to one side, in face coordinates
MAX_NOD = 0.11
MAX_TILT = 30  # degrees
MIN_SKIN = 0.75  # of the middle of the face

DONOR_SIDE = 112  # pixels
DONOR_SPAN = 1.1  # in face coordinates
DONOR_TO_FACE = to_pixels((-1, -1, 1, 1), (DONOR_SIDE, DONOR_SIDE)) * np.array(
    [[DONOR_SPAN / 2], [DONOR_SPAN / 2], [1]]
)


def placement_problem(box: Box, size: tuple[int, int]) -> Unusable | None:
    """Return why a face in this box cannot be edited in a photo of this size, if there is a why."""
    photo = Box(0, 0, *size)
    if box.share_inside(photo) < MIN_INSIDE:
        return Unusable.CUT_OFF
    if box.side < max(MIN_SIDE, MIN_SHARE * photo.side) or min(box[2:]) < MIN_SIDE / 2:
        return Unusable.TINY
    return None


def describe_face(
    image: Image.Image, face: Detection, others: Sequence[Box], key: str
) -> Face | Unusable:
    """Return what is needed to edit this face of an upright RGB photo."""
    if problem := placement_problem(face.box, image.size):
        return problem
    outlined = _outline(image, face)
    if isinstance(outlined, Unusable):
        return outlined
    colour, head, features = outlined
    limbs = masks.outline_limbs(image, face, colour, head, others)
    return Face(key, face, colour, head, features, limbs, len(others))


def describe_donor(image: Image.Image, face: Detection, key: str) -> Donor | Unusable:
    """Return this face of an upright RGB photo, cut out and aligned."""
    if face.box.side < MIN_SIDE:
        return Unusable.TINY
    outlined = _outline(image, face)
    if isinstance(outlined, Unusable):
        return outlined
    colour, head, _ = outlined
    size, to_photo = (DONOR_SIDE, DONOR_SIDE), face.to_photo @ DONOR_TO_FACE
    mask = Image.fromarray(head.values)
    to_mask = np.linalg.inv(to_pixels(head.bounds, mask.size)) @ to_photo
    pixels = np.dstack([warp(image, to_photo, size), warp(mask, to_mask, size)])
    return Donor(key, face.pose, colour, pixels)


def _outline(image: Image.Image, face: Detection) -> tuple[Colour, Mask, Mask] | Unusable:
    """Return the skin's colour, and the masks of the head and of its features."""
    if _is_turned(face):
        return Unusable.PROFILE
    bounds = masks.head_bounds(face)
    part = cut(image, bounds, masks.HEAD_SIDE)
    if not skin.has_natural_colour(part):
        return Unusable.COLOUR
    head, features = masks.outline_head(part, face, bounds)
    x, y = coordinates(face.to_face @ to_pixels(bounds, part.size), part.size)
    middle = np.hypot(x / 0.3, (y + 0.05) / 0.3) < 1
    bare = middle & (head > 0.6) & (features < 0.5)
    if not bare.any() or head[middle].mean() < MIN_SKIN:
        return Unusable.COVERED
    red, green, blue = (np.median(np.asarray(part)[bare], axis=0) / 255).clip(0.01, 0.99).tolist()
    return (red, green, blue), Mask(bounds, _bytes(head)), Mask(bounds, _bytes(features))


def _is_turned(face: Detection) -> bool:
    (across_x, across_y), (turn, nod) = face.to_photo[:2, 0], face.pose
    tilt = np.degrees(np.arctan2(across_y, across_x))
    # In profile the eyes close up, and the landmarks no longer fix the face's coordinates.
    narrow = np.linalg.det(face.to_photo) < 0.4 * face.box.side**2
    return bool(narrow or abs(turn) > MAX_TURN or abs(nod - 0.02) > MAX_NOD or abs(tilt) > MAX_TILT)


def _bytes(mask: Array) -> np.ndarray:
    return np.rint(255 * without_traces(mask)).astype(np.uint8)
