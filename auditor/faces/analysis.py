"""Decide whether a face can be edited, and work out once what all its edits need."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from auditor.data import skin
from auditor.data.skin_mask import Array
from auditor.faces import masks
from auditor.faces.boxes import Box
from auditor.faces.face import Colour, Donor, Face, Mask, Unusable
from auditor.faces.geometry import Detection, coordinates, cut, to_pixels, warp

MIN_SIDE = 24  # pixels
MIN_SHARE = 0.05  # of the photo's side; less is a few pixels once the model has resized it
MIN_INSIDE = 0.85  # of the box's area
MAX_TURN = 0.12  # how far the nose may lie to one side, in face coordinates
MAX_NOD = 0.11
MAX_TILT = 30  # degrees
MIN_SKIN = 0.75  # of the middle of the face
MAX_OFF_CENTRE = 0.11  # of the box's width; the features move to one side as the head turns
MAX_OWN_CONTRAST = 0.45  # as MAX_CONTRAST, for the face that is edited

# Limits on a donor's log brightness, over the eyes, nose and mouth.
MAX_CONTRAST = 0.36  # more is harsh light or sunglasses
MAX_ASYMMETRY = 0.26  # more is a turned head, light from the side, or something in the way
MIN_LIKENESS = 0.5  # less is a turned head, or something small in the way
MIN_FOREHEAD = -0.1  # less is a fringe or a brim, which would be pasted in with the face

DONOR_SIDE = 112  # pixels
DONOR_SPAN = 1.1  # in face coordinates
DONOR_TO_FACE = to_pixels((-1, -1, 1, 1), (DONOR_SIDE, DONOR_SIDE)) * np.array(
    [[DONOR_SPAN / 2], [DONOR_SPAN / 2], [1]]
)


def placement_problem(box: Box, size: tuple[int, int]) -> Unusable | None:
    """Return why a face in this box cannot be edited in a photo of this size, or else None."""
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
    if _is_turned(face):
        return Unusable.PROFILE
    # A box alone does not give the pose, but a turned face is far from symmetrical in it.
    guessed = face == Detection.frontal(face.box)
    lighting = _lighting(_aligned(image, face))
    if lighting.contrast > MAX_OWN_CONTRAST or (guessed and lighting.asymmetry > MAX_ASYMMETRY):
        return Unusable.UNCLEAR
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
    if _is_turned(face):
        return Unusable.PROFILE
    aligned = _aligned(image, face)
    contrast, asymmetry, likeness, forehead = _lighting(aligned)
    harsh = contrast > MAX_CONTRAST or asymmetry > MAX_ASYMMETRY
    if harsh or likeness < MIN_LIKENESS or forehead < MIN_FOREHEAD:
        return Unusable.UNCLEAR
    outlined = _outline(image, face)
    if isinstance(outlined, Unusable):
        return outlined
    colour, head, _ = outlined
    mask = Image.fromarray(head.values)
    to_mask = np.linalg.inv(to_pixels(head.bounds, mask.size)) @ face.to_photo @ DONOR_TO_FACE
    pixels = np.dstack([np.asarray(aligned), np.asarray(warp(mask, to_mask, aligned.size))])
    return Donor(key, face.pose, colour, pixels)


def middle_of_face(x: Array, y: Array) -> Array:
    """Return a distance in face coordinates, which is 1 just outside the brows and the mouth."""
    half_width = np.maximum(0.31 - 0.22 * y, 0.1)
    return (np.abs(x / half_width) ** 3 + np.abs((y + 0.02) / 0.39) ** 3) ** (1 / 3)


class _Lighting(NamedTuple):
    """Measures of log brightness. It is relative to the face's own, so dark skin fares no worse."""

    contrast: float
    asymmetry: float
    likeness: float
    """The correlation of the features with their mirror image."""
    forehead: float


def _lighting(aligned: Image.Image) -> _Lighting:
    grey = np.asarray(aligned.convert("L").reduce(4), float) + 1
    x, y = coordinates(DONOR_TO_FACE * [4, 4, 1], (grey.shape[1], grey.shape[0]))
    middle = middle_of_face(x, y) < 0.95
    light = np.log(grey / np.median(grey[middle]) + 0.25)
    detail = light - ndimage.gaussian_filter(light, 4)
    mirrors = [np.roll(detail[:, ::-1], shift, axis=1)[middle] for shift in range(-2, 3)]
    with np.errstate(invalid="ignore", divide="ignore"):  # a blank has no correlation
        likeness = np.nan_to_num(np.corrcoef(detail[middle], mirrors)[0, 1:]).max()
    return _Lighting(
        likeness=likeness,
        contrast=light[middle].std(),
        asymmetry=(light - light[:, ::-1])[middle].std(),
        forehead=np.percentile(light[(np.abs(x) < 0.16) & (y > -0.42) & (y < -0.32)], 20),
    )


def _aligned(image: Image.Image, face: Detection) -> Image.Image:
    return warp(image, face.to_photo @ DONOR_TO_FACE, (DONOR_SIDE, DONOR_SIDE))


def _outline(image: Image.Image, face: Detection) -> tuple[Colour, Mask, Mask] | Unusable:
    """Return the skin's colour, and the masks of the head and of its features."""
    bounds = masks.head_bounds(face)
    part = cut(image, bounds, masks.HEAD_SIDE)
    if not skin.has_natural_colour(part):
        return Unusable.COLOUR
    if (outlined := masks.outline_head(part, face, bounds)) is None:
        return Unusable.OUTLINE
    head, features = outlined
    x, y = coordinates(face.to_face @ to_pixels(bounds, part.size), part.size)
    middle = np.hypot(x / 0.3, (y + 0.05) / 0.3) < 1
    bare = middle & (head > 0.6) & (features < 0.5)
    if not bare.any() or head[middle].mean() < MIN_SKIN:
        return Unusable.UNCLEAR
    red, green, blue = (np.median(np.asarray(part)[bare], axis=0) / 255).clip(0.01, 0.99).tolist()
    return (
        (red, green, blue),
        Mask(bounds, masks.to_bytes(head)),
        Mask(bounds, masks.to_bytes(features)),
    )


def _is_turned(face: Detection) -> bool:
    (across_x, across_y), (turn, nod) = face.to_photo[:2, 0], face.pose
    tilt = np.degrees(np.arctan2(across_y, across_x))
    # In profile the eyes close up, and the landmarks no longer fix the face's coordinates.
    narrow = np.linalg.det(face.to_photo) < 0.4 * face.box.side**2
    off_centre = abs(face.to_photo[0, 2] - face.box.centre[0]) > MAX_OFF_CENTRE * face.box.width
    askew = abs(turn) > MAX_TURN or abs(nod - 0.02) > MAX_NOD or abs(tilt) > MAX_TILT
    return bool(narrow or off_centre or askew)
