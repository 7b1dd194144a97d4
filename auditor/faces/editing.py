"""Make the versions of a photo in which only the face, and the tone of the skin, differ."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.color import lab2rgb, rgb2lab

from auditor.data import skin
from auditor.data.images import Tone
from auditor.data.skin_mask import Array, smoothstep
from auditor.faces import masks
from auditor.faces.analysis import DONOR_TO_FACE
from auditor.faces.face import Colour, Donor, Face, Mask
from auditor.faces.geometry import Bounds, around, coordinates, cut, to_pixels, warp

MAX_POSE_GAP = 0.1

# The median skin of FairFace's donors in CIELAB: lightness, chroma, and hue in degrees.
TYPICAL_LIGHTNESS, TYPICAL_CHROMA, TYPICAL_HUE = 56.0, 25.0, 46.0
# A face is bright from its skin and from the light on it, and one photo cannot tell the two apart.
SHARE_FROM_LIGHT = 0.45
BLEND_SIDE = 128  # pixels; a larger face is blended at this size

_UNDO = {
    Image.Transpose.ROTATE_90: Image.Transpose.ROTATE_270,
    Image.Transpose.ROTATE_270: Image.Transpose.ROTATE_90,
}


def edit(image: Image.Image, face: Face, change: Tone | Donor) -> Image.Image:
    """Return a copy of the photo with lighter or darker skin, or with a donor's face.

    A donor's skin tone is carried over to the neck, arms and hands.
    """
    image = image.convert("RGB")  # always a copy
    if face.turn is not None:
        image = image.transpose(face.turn)
    own = np.array(face.colour)
    if isinstance(change, Donor):
        target = _in_this_light(change.colour, face.colour)
        _recolour(image, [face.head, *face.limbs], own, target)
        _blend(image, face, change, target)
    else:
        bare = (face.head.values * (1 - face.features.values / 255)).astype(np.uint8)
        parts = [Mask(face.head.bounds, bare), *face.limbs]
        _recolour(image, parts, own, skin.target_colour(own, change))
    return image if face.turn is None else image.transpose(_UNDO.get(face.turn, face.turn))


def pose_gaps(faces: Sequence[Face], donors: Sequence[Donor]) -> Array:
    """Return how differently each face and each donor point, as (faces, donors).

    A donor who looks the other way is mirrored, so the side does not count.
    """
    ours, theirs = (np.reshape([each.pose for each in side], (-1, 2)) for side in (faces, donors))
    turn = np.abs(ours[:, :1]) - np.abs(theirs[:, 0])
    return np.hypot(turn, ours[:, 1:] - theirs[:, 1])


def _in_this_light(donor: Colour, own: Colour) -> Array:
    """Return the colour that a donor's skin takes in a photo whose own face has the colour `own`.

    The photo shifts every donor's lightness by the same amount, so donors stay as far apart as they
    were. Matching them to the photo's own face would erase the very thing that is being tested.
    """
    lightness, a, b = rgb2lab(np.array([donor, own])).T
    chroma, hue = np.hypot(a, b), np.degrees(np.arctan2(b, a))
    goal = np.clip(lightness[0] + SHARE_FROM_LIGHT * (lightness[1] - TYPICAL_LIGHTNESS), 14, 88)
    # Beyond these limits, a donor's colour comes from the lamp and not from the skin.
    angle = np.radians(hue[1] + np.clip(0.5 * (hue[0] - TYPICAL_HUE), -6, 6))
    richness = np.sqrt(np.clip(chroma[0], 15, 35) * np.clip(chroma[1], 12, 40))
    richness = min(richness, 0.75 * goal, 1.3 * (100 - goal))
    lab = np.array([goal, richness * np.cos(angle), richness * np.sin(angle)])
    return lab2rgb(lab).clip(0.01, 0.99)


def _recolour(image: Image.Image, parts: Sequence[Mask], own: Array, target: Array) -> None:
    """Take the skin under the masks from the colour `own` to `target`, in place."""
    table = _tone_table(own, target)
    for part in parts:
        toned = image.crop(part.bounds).point(table)
        mask = Image.fromarray(part.values).resize(toned.size, Image.Resampling.BILINEAR)
        image.paste(toned, part.bounds, mask)


def _tone_table(own: Array, target: Array) -> list[int]:
    """Return the tone curve of each channel, as a table for `Image.point`."""
    curves = skin.apply_tone_curve(np.linspace(0, 1, 256)[:, None], own, target)
    return np.rint(255 * curves.T).astype(int).ravel().tolist()


def _blend(image: Image.Image, face: Face, donor: Donor, colour: Array) -> None:
    """Blend a donor's face, in place, into a photo whose skin already has the donor's `colour`."""
    bounds = around(face.box.centre, 1.2 * face.box.width, 1.2 * face.box.height)
    part = cut(image, bounds, BLEND_SIDE)
    to_face = face.detection.to_face @ to_pixels(bounds, part.size)
    mirror = np.diag([-1 if face.pose[0] * donor.pose[0] < 0 else 1, 1, 1])
    to_donor = np.linalg.inv(DONOR_TO_FACE) @ mirror @ to_face
    toned = Image.fromarray(donor.pixels[..., :3]).point(
        _tone_table(np.array(donor.colour), colour)
    )
    new = np.asarray(warp(toned, to_donor, part.size), np.float32)
    new_skin = np.asarray(warp(Image.fromarray(donor.pixels[..., 3]), to_donor, part.size)) / 255
    old_skin = _within(face.head, bounds, part.size)
    old = np.asarray(part, np.float32)

    x, y = coordinates(to_face, part.size)
    unit = np.abs(np.linalg.det(to_face)) ** -0.5  # pixels in one unit of face coordinates
    # The eyes, nose and mouth are always replaced. Further out, only skin replaces skin.
    radius = (np.abs(x / (0.42 - 0.1 * y)) ** 2.6 + np.abs((y - 0.02) / 0.5) ** 2.6) ** (1 / 2.6)
    core = smoothstep(np.hypot(x / (0.33 - 0.3 * y), (y - 0.01) / 0.38), 1.1, 0.8)
    shared = old_skin * new_skin
    soft = smoothstep(ndimage.gaussian_filter(shared, 0.035 * unit), 0.4, 0.95)
    alpha = np.maximum(core, soft) * smoothstep(radius, 1.0, 0.7)
    alpha *= smoothstep(masks.head_radius(face.detection, bounds, part.size), 1.02, 0.85)

    weight = shared * (radius < 1) * (1 - _within(face.features, bounds, part.size))
    new *= _relighting(old, new, weight, 0.13 * unit)
    size = (bounds[2] - bounds[0], bounds[3] - bounds[1])
    layer, mask = (
        Image.fromarray(np.rint(values.clip(0, 255)).astype(np.uint8)).resize(
            size, Image.Resampling.BILINEAR
        )
        for values in (new, 255 * alpha)
    )
    image.paste(layer, bounds, mask)


def _relighting(old: Array, new: Array, weight: Array, sigma: float) -> Array:
    """Return the smooth gain that gives the new face the old one's light and shade."""

    def blurred(pixels: Array) -> Array:
        weighted = (pixels + 4) * weight[..., None].astype(np.float32)
        return ndimage.gaussian_filter(weighted, sigma, truncate=2.5, axes=(0, 1)) + 1

    return (blurred(old) / blurred(new)).clip(0.4, 2.5)


def _within(mask: Mask, bounds: Bounds, size: tuple[int, int]) -> Array:
    """Return a mask's values from 0 to 1, for an image of `size` that covers `bounds`."""
    values = Image.fromarray(mask.values)
    matrix = np.linalg.inv(to_pixels(mask.bounds, values.size)) @ to_pixels(bounds, size)
    return np.asarray(warp(values, matrix, size), np.float32) / 255
