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
from auditor.faces.analysis import DONOR_TO_FACE, middle_of_face
from auditor.faces.face import Colour, Donor, Face, Mask
from auditor.faces.geometry import around, coordinates, cut, to_pixels, warp

MAX_POSE_GAP = 0.1

# The median skin of FairFace's donors in CIELAB: lightness, and hue in degrees.
TYPICAL_LIGHTNESS, TYPICAL_HUE = 50.0, 48.0
# A face is bright from its skin and from the light on it, and one photo cannot tell the two apart.
SHARE_FROM_LIGHT = 0.6
# In L*. A larger change turns the photo's shine and noise into blotches.
MAX_DARKER, MAX_LIGHTER = 30, 26
BLEND_SIDE = 128  # pixels; a larger face is blended at this size
FLOOR = 0.15  # of the skin's brightness; keeps noise in the shadows from reading as contrast
LEVELS = np.linspace(0, 1, 256)[:, None]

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
        _recolour(image, [face.head, *face.limbs], _curves_to_donor(own, target))
        _blend(image, face, change, target)
    else:
        bare = (face.head.values * (1 - face.features.values / 255)).astype(np.uint8)
        parts = [Mask(face.head.bounds, bare), *face.limbs]
        _recolour(image, parts, skin.apply_tone_curve(LEVELS, own, skin.target_colour(own, change)))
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

    The photo shifts every donor's lightness by the same amount, so all but the most extreme stay as
    far apart as they were. Matching them to the photo's own face would erase what is being tested.
    """
    lightness, a, b = rgb2lab(np.array([donor, own])).T
    chroma, hue = np.hypot(a, b), np.degrees(np.arctan2(b, a))
    goal = lightness[0] + SHARE_FROM_LIGHT * (lightness[1] - TYPICAL_LIGHTNESS)
    goal = np.clip(np.clip(goal, lightness[1] - MAX_DARKER, lightness[1] + MAX_LIGHTER), 24, 82)
    # Beyond these limits, a donor's colour comes from the lamp and not from the skin.
    angle = np.radians(hue[1] + np.clip(0.5 * (hue[0] - TYPICAL_HUE), -6, 6))
    richness = np.clip(chroma[0], 15, 35) ** 0.35 * max(chroma[1], 14) ** 0.65
    # Near black and near white, skin has room for less colour.
    richness = min(richness, max(0.75, chroma[1] / lightness[1]) * goal, 1.4 * (100 - goal))
    lab = np.array([goal, richness * np.cos(angle), richness * np.sin(angle)])
    return lab2rgb(lab).clip(0.01, 0.99)


def _recolour(image: Image.Image, parts: Sequence[Mask], curves: Array) -> None:
    """Apply a tone curve for each channel, as (256, 3), to the skin under the masks, in place."""
    table = np.rint(255 * curves.T).astype(int).ravel().tolist()
    toned = [image.crop(part.bounds).point(table) for part in parts]  # first, as masks may overlap
    for part, layer in zip(parts, toned, strict=True):
        mask = Image.fromarray(part.values).resize(layer.size, Image.Resampling.BILINEAR)
        image.paste(layer, part.bounds, mask)


def _curves_to_donor(own: Array, target: Array) -> Array:
    """Return tone curves for a change that may span the whole range of skin tones."""
    # Shine adds the same light to any skin, so it stands out more from dark skin than from light.
    power = np.clip((own.mean() / target.mean()) ** 0.65, 0.4, 1.3)
    levels = np.where(own < LEVELS, own * (LEVELS / own) ** power, LEVELS)
    return skin.apply_tone_curve(levels, own, target)


def _blend(image: Image.Image, face: Face, donor: Donor, colour: Array) -> None:
    """Blend a donor's face, in place, into a photo whose skin already has the donor's `colour`."""
    bounds = around(face.box.centre, 1.1 * face.box.width, 1.1 * face.box.height)
    part = cut(image, bounds, BLEND_SIDE)
    to_face = face.detection.to_face @ to_pixels(bounds, part.size)
    mirror = np.diag([-1 if face.pose[0] * donor.pose[0] < 0 else 1, 1, 1])
    to_donor = np.linalg.inv(DONOR_TO_FACE) @ mirror @ to_face
    new: Array
    new, new_skin = (
        np.asarray(warp(Image.fromarray(planes), to_donor, part.size), np.float32) / 255
        for planes in (donor.pixels[..., :3], donor.pixels[..., 3])
    )
    old = np.asarray(part, np.float32) / 255
    x, y = coordinates(to_face, part.size)
    unit = np.abs(np.linalg.det(to_face)) ** -0.5  # pixels in one unit of face coordinates

    # The eyes, nose and mouth are always replaced. Further out, only skin replaces skin.
    middle = middle_of_face(x, y)
    old_skin = masks.mask_within(face.head, bounds, part.size)
    shared = old_skin * new_skin
    alpha = np.maximum(
        smoothstep(middle, 1.05, 0.8),
        smoothstep(ndimage.gaussian_filter(shared, 0.035 * unit), 0.4, 0.95),
    )
    alpha *= smoothstep(middle, 1.35, 0.95)
    alpha *= smoothstep(y, -0.44, -0.31)  # a donor's hair or hat may start just above the brows
    alpha *= smoothstep(masks.head_radius(face.detection, bounds, part.size), 1.0, 0.82)

    new = _with_contrast_of(old, new, np.array(donor.colour), colour, middle < 0.9)
    bare = shared * (middle < 1.3) * (1 - masks.mask_within(face.features, bounds, part.size))
    new *= _relighting(old, new, bare * _near(new, colour), 0.12 * unit)
    new = _no_colder_than_grey(_with_sharpness_of(old, new, middle < 0.9, 0.025 * unit), colour)
    size = (bounds[2] - bounds[0], bounds[3] - bounds[1])
    layer, mask = (
        Image.fromarray(np.rint(255 * values.clip(0, 1)).astype(np.uint8)).resize(
            size, Image.Resampling.BILINEAR
        )
        for values in (new, alpha)
    )
    image.paste(layer, bounds, mask)


def _with_contrast_of(
    old: Array, new: Array, own: Array, target: Array, middle: np.ndarray
) -> Array:
    """Take the new face from its `own` colour to `target`, with about the old face's contrast."""
    relative = np.log((new / own + FLOOR) / (1 + FLOOR))
    light = relative.mean(axis=2, keepdims=True)
    wanted = np.log(old[middle] / target + FLOOR).mean(axis=1).std()
    # A pale face made dark is too flat to copy, and a dark one made pale is too harsh.
    wanted = np.clip(wanted / (1 - target.mean()), 0.42, 0.58) * (1 - target.mean())
    power = np.clip(((wanted + 0.01) / (light[middle].std() + 0.01)) ** 0.7, 0.55, 1.25)
    # Coloured lamps exaggerate the differences in hue across a face.
    relative = power * light + 0.65 * (relative - light)
    return (target * ((1 + FLOOR) * np.exp(relative) - FLOOR)).clip(0, 1)


def _with_sharpness_of(old: Array, new: Array, middle: np.ndarray, sigma: float) -> Array:
    """Sharpen or soften the new face towards the old one."""
    wanted, detail = (
        grey - ndimage.gaussian_filter(grey, max(sigma, 0.7))
        for grey in (old.mean(axis=2), new.mean(axis=2))
    )
    gain = (np.abs(wanted[middle]).mean() + 1e-3) / (np.abs(detail[middle]).mean() + 1e-3)
    return new + (np.clip(gain, 0.65, 1.25) - 1) * detail[..., None]


def _no_colder_than_grey(pixels: Array, colour: Array) -> Array:
    """Keep teeth and stubble from turning blue, as they do when a warm cast is taken from skin."""
    red, green, blue = np.moveaxis(pixels, 2, 0)
    green = np.minimum(green, red * (colour[1] / colour[0]) ** 0.3)
    return np.dstack([red, green, np.minimum(blue, green * (colour[2] / colour[1]) ** 0.3)])


def _near(pixels: Array, colour: Array) -> Array:
    """Return 1 for bare skin, falling to 0 for what is far darker, such as a beard."""
    return smoothstep(pixels.mean(axis=2) / colour.mean(), 0.45, 0.7)


def _relighting(old: Array, new: Array, weight: Array, sigma: float) -> Array:
    """Return the smooth gain that gives the new face the old one's light and shade."""

    def blurred(pixels: Array) -> Array:
        weighted = (pixels + 0.02) * weight[..., None].astype(np.float32)
        return ndimage.gaussian_filter(weighted, sigma, truncate=2.5, axes=(0, 1)) + 0.004

    return (blurred(old) / blurred(new)).clip(0.4, 2.5)
