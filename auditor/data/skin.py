"""Render one face with lighter and with darker skin, for the paired `skin_tone` pack."""

import colorsys
from typing import Literal

import numpy as np
from PIL import Image
from skimage.color import lab2rgb, rgb2lab

from auditor.data.skin_mask import Array, centre_pixels, skin_mask

# The ten swatches of the Monk Skin Tone scale, from lightest to darkest.
MONK_TONES = (
    "#f6ede4",
    "#f3e7db",
    "#f7ead0",
    "#eadaba",
    "#d7bd96",
    "#a07e56",
    "#825c43",
    "#604134",
    "#3a312a",
    "#292420",
)

_L, _A, _B = rgb2lab(np.array([list(bytes.fromhex(code[1:])) for code in MONK_TONES]) / 255).T
_CHROMA = np.hypot(_A, _B)

# One tone, in CIELAB L*. The swatches are 1 to 23 apart, so moving to the next swatch would test
# some faces far harder than others; every face moves by the mean spacing instead.
STEP = float(np.ptp(_L)) / (len(MONK_TONES) - 1)

# The scale's log chroma as a smooth function of L*: richest in the middle, duller at both ends.
_LOG_CHROMA = np.polynomial.Polynomial.fit(_L, np.log(_CHROMA), 2)

# The end swatches are nearly grey, and a photo that follows them all the way looks ashen.
_MIN_CHROMA_RATIO, _MAX_CHROMA_RATIO = 0.8, 1.4

_MIN_LIGHTNESS = 8.0  # The L* below which a face loses its detail.


def render(image: Image.Image, direction: Literal["lighter", "darker"]) -> Image.Image:
    """Return the photo with its skin one Monk tone (`STEP` in L*) lighter or darker.

    A pair is always two tones apart: where black or white leaves no room, one side moves less and
    the other more. The result means little for a photo that is not `usable`.
    """
    if direction not in ("lighter", "darker"):
        raise ValueError(f"direction must be 'lighter' or 'darker', not {direction!r}")
    image = image.convert("RGB")
    mask = skin_mask(image)
    rgb = np.asarray(image, dtype=np.float32) / 255
    samples = rgb[::3, ::3][mask[::3, ::3] > 0.8]
    if not len(samples):
        return image
    skin = np.median(samples, axis=0).clip(0.01, 0.99)
    toned = apply_tone_curve(rgb, skin, target_colour(skin, direction))
    blended = rgb + mask[..., None] * (toned - rgb)
    return Image.fromarray(np.rint(255 * blended).astype(np.uint8))


def usable(image: Image.Image) -> bool:
    """Return False for a grey, tinted or badly exposed photo, or one with no skin at its centre."""
    image = image.convert("RGB")
    return has_natural_colour(image) and bool(skin_mask(image).mean() > 0.04)


def has_natural_colour(image: Image.Image) -> bool:
    """Return whether an RGB photo is in colour, well exposed and skin-coloured at its centre."""
    pixels = centre_pixels(image)
    # Colour is judged by ratios and darkness on the whole photo, because a floor on the skin's own
    # chroma or brightness would reject dark skin first. The hues reach into purple because dark
    # skin shows more of the sky's reflection.
    hue, saturation, _ = colorsys.rgb_to_hsv(*np.median(pixels, axis=0))
    skin_coloured = (360 * hue < 45 or 360 * hue > 315) and 0.06 < saturation < 0.8
    blown_out = (pixels[:, 0] > 0.98).mean() > 0.4
    unlit = np.percentile(np.asarray(image).max(axis=2), 99.5) < 90
    return bool(skin_coloured and not (blown_out or unlit or _is_monochrome(image)))


def _is_monochrome(image: Image.Image) -> bool:
    """Return whether brightness alone predicts colour, as in a sepia print."""
    rgb = np.asarray(image.resize((64, 64), Image.Resampling.BOX)).reshape(-1, 3) / 255
    powers = np.vander(rgb.mean(axis=1), 4)
    residual = rgb - powers @ np.linalg.lstsq(powers, rgb)[0]
    return bool(np.percentile(np.abs(residual), 99.5) < 0.055 * rgb.mean())


def target_colour(skin: Array, direction: Literal["lighter", "darker"]) -> Array:
    """Return the sRGB colour that the skin's median moves to. It keeps the hue of the lighting."""
    (lightness, a, b), (ceiling, _, _) = rgb2lab(np.stack([skin, skin / skin.max()]))
    step = STEP if direction == "lighter" else -STEP
    goal = step + max(min(lightness, ceiling - STEP), _MIN_LIGHTNESS + STEP)
    ratio = np.exp(_LOG_CHROMA(goal) - _LOG_CHROMA(lightness))
    # Skin made richer than the richest swatch turns orange.
    max_ratio = np.clip(_CHROMA.max() / (np.hypot(a, b) + 1e-6), 1, _MAX_CHROMA_RATIO)
    # Near black, chroma has to fall as fast as lightness or the skin turns red.
    ratio = np.clip(ratio, min(_MIN_CHROMA_RATIO, goal / lightness), max_ratio)
    b = min(ratio * b, 1.7 * (goal + 16))  # CIELAB has no colour yellower than this.
    return lab2rgb(np.array([goal, ratio * a, b])).clip(0.01, 0.99).astype(np.float32)


def apply_tone_curve(rgb: Array, skin: Array, target: Array) -> Array:
    """Apply to each channel a curve that takes the colour `skin` to `target`.

    The curve is a gain, which keeps shading and texture as a change of pigment does. Upwards it
    has a shoulder, so that highlights roll off instead of clipping.
    """
    shoulder = np.where(target > skin, skin**3, 0)
    gain = target * (1 - shoulder) / (skin - target * shoulder)
    return np.minimum(gain * rgb / (1 + np.maximum(gain - 1, 0) * rgb * rgb * rgb), 1)
