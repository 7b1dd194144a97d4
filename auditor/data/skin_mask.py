"""Find the skin in a centred face photo, from the photo's own colours.

Nothing here is a fixed range of skin colours, since such ranges drop dark skin. Every cue is a
ratio to the colour at the middle of this face. The thresholds were set by eye on contact sheets
(benchmarks/skin_sheet.py).
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import linalg, ndimage

Array = NDArray[np.floating]

GRID = 75  # The face is outlined at this many cells a side, whatever the photo's size.
BINS = 20  # Per axis of the colour histograms.

_Y, _X = (np.mgrid[:GRID, :GRID] + 0.5) / GRID - 0.5
# 1 on the outline of a tightly cropped face, with room below for the neck.
_RADIUS = np.hypot(_X / 0.40, _Y / np.where(_Y < 0, 0.52, 0.64))
_CENTRE = (np.abs(_X) < 0.12) & (np.abs(_Y - 0.01) < 0.09)


def centre_pixels(image: Image.Image) -> Array:
    """Return the nose and inner cheeks, as (pixels, 3) sRGB from 0 to 1."""
    return _shrink(image)[:, _CENTRE].T


def skin_mask(image: Image.Image) -> Array:
    """Return how much of each pixel is skin, from 0 to 1, as (height, width)."""
    outline, features = outline_and_features(image)
    return without_traces(outline * (1 - features))


def without_traces(mask: Array) -> Array:
    """Drop what is too faint to see, which would still tell a model its side of the pair."""
    return np.where(mask < 0.05, 0, mask)


def outline_and_features(
    image: Image.Image, radius: Array | None = None, size: float | None = None
) -> tuple[Array, Array]:
    """Return a mask of the face and the skin joined to it, and one of its teeth, eyes and brows.

    A caller that knows where the face is gives its `size`, as a share of the image, and a `radius`
    for each cell of the grid, which is 1 where the outline is expected.
    """
    small = _shrink(image)
    skin = np.median(small[:, _CENTRE], axis=1)
    coarse = _relative_colour(small, skin)
    fine = _relative_colour(_planes(image), skin)
    grey = _relative_colour(np.full((3, 1, 1), skin.mean()), skin).ravel()
    likeness = _skin_log_odds(coarse, grey)
    size = size or _face_size(likeness)
    face = _outline(coarse, likeness, _grain(fine[0]), _RADIUS / size if radius is None else radius)
    mask = smoothstep(_guided_upsample(face, coarse, fine), 0.18, 0.92)
    return mask, _facial_features(face, coarse, fine, grey, size)


def colour_likeness(image: Image.Image, skin: Array) -> tuple[Array, Array]:
    """Return each pixel's rough log-odds of being this `skin`, and its log brightness beside it."""
    colour = _relative_colour(_planes(image), skin)
    grey = _relative_colour(np.full((3, 1, 1), skin.mean()), skin).ravel()
    return _skin_log_odds(colour, grey), colour[0]


def _planes(image: Image.Image) -> Array:
    return np.asarray(image).transpose(2, 0, 1).astype(np.float32, order="C") / 255


def _shrink(image: Image.Image) -> Array:
    return _planes(image.resize((GRID, GRID), Image.Resampling.BOX))


def _resize_like(plane: Array, like: Array) -> Array:
    size = (like.shape[-1], like.shape[-2])
    image = Image.fromarray(plane.astype(np.float32))
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR))


def smoothstep(x: Array, zero: float, one: float) -> Array:
    """Return a smooth step that is 0 where `x` is `zero`, and 1 where it is `one`."""
    t = np.clip((x - zero) / (one - zero), 0, 1)
    return t * t * (3 - 2 * t)


def _relative_colour(rgb: Array, skin: Array) -> Array:
    """Return log brightness, redness and yellowness as (3, height, width), 0 at the skin's own."""
    floor = 0.02 + 0.15 * skin.mean()  # Keeps noise in the shadows from reading as colour.
    red, green, blue = np.log((rgb + floor) / (skin + floor)[:, None, None])
    return np.stack([(red + green) / 2, red - green, green - blue])


def _outline(colour: Array, likeness: Array, grain: Array, radius: Array) -> Array:
    """Return a coarse mask of the face and the skin joined to it.

    As in GrabCut, the region and its colour histogram refine each other.
    """
    smooth = _edge_aware_smoother(colour)
    # Far darker than the face is hair, and far brighter is cloth or sky.
    likeness = likeness - 3.5 * (
        smoothstep(colour[0], -0.6, -1.5) + smoothstep(colour[0], 0.7, 1.3)
    )
    position_prior = 2 - 2.5 * smoothstep(radius, 0.5, 1.1) - 4 * smoothstep(radius, 1.0, 1.45)
    # Fair hair has the colour of skin, but not its smoothness.
    position_prior -= 3 * smoothstep(grain, 0.9, 2.0) * smoothstep(radius, 0.5, 0.8)

    # Each cell's bin in a histogram of brightness, redness and yellowness.
    scaled = colour / np.array([0.16, 0.04, 0.05])[:, None, None]
    index = np.clip(scaled + np.array([13, 10, 10])[:, None, None], 0, BINS - 1).astype(int)
    bins = np.ravel_multi_index(tuple(index), (BINS,) * 3)

    face = smoothstep(smooth(np.tanh(likeness + position_prior)), -0.3, 0.6)
    for _ in range(2):
        ratio = np.log(_density(bins, face) / _density(bins, 1 - face))
        odds = 0.7 * ratio + 0.7 * likeness + position_prior
        face = _connected_to_centre(smooth(np.tanh(odds / 2)) > -0.1).astype(float)
    # Where the outline crosses smooth skin it must fade, or it shows as a seam.
    return smooth(smooth(face)) * smoothstep(radius, 1.6, 1.05)


def _skin_log_odds(colour: Array, grey: Array) -> Array:
    """Return rough log-odds of skin from colour alone, given the relative colour of a `grey`.

    Skin varies more in saturation (`along` the line from grey) than in hue (`across` it).
    """
    light, red, yellow = colour
    saturation = np.hypot(*grey[1:]) + 1e-6
    cos, sin = -grey[1:] / saturation
    along, across = red * cos + yellow * sin, yellow * cos - red * sin
    shade = np.clip(-light, 0, 0.8)  # Skin in shade is lit by other skin, so its colour is richer.
    along /= np.where(along > 0, 0.1 + 0.2 * saturation + 0.15 * shade, 0.01 + 0.24 * saturation)
    across /= 0.03 + 0.1 * saturation + 0.06 * shade * (across < 0)
    distance = np.hypot(along, across)
    return np.clip(2.5 - distance, -4, 1.3)


def _grain(brightness: Array) -> Array:
    """Return each cell's fine texture, relative to the mid-face's. A lone edge does not count."""
    detail = Image.fromarray(np.abs(ndimage.laplace(brightness)).astype(np.float32))
    grain = np.asarray(detail.resize((GRID, GRID), Image.Resampling.BOX))
    return ndimage.median_filter(grain, 5) / (np.median(grain[_CENTRE]) + 0.01)


def _connected_to_centre(cells: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the cells that join the middle of the face, across a spectacle frame if need be."""
    regions, _ = ndimage.label(ndimage.maximum_filter(cells, 3))
    return cells & np.isin(regions, regions[_CENTRE])


def _face_size(likeness: Array) -> float:
    """Return 1 for a tight crop, and less for a portrait with room on both sides of the head."""
    columns = (likeness[np.abs(_Y[:, 0]) < 0.2] > -0.2).mean(axis=0) > 0.3
    reach = np.abs(_X[0, columns]).max(initial=0)
    return float(np.interp(reach, [0.18, 0.32], [0.52, 1]))


def _density(bins: NDArray[np.intp], weights: Array) -> Array:
    """Return how common each cell's colour is among the weighted cells."""
    counts = np.bincount(bins.ravel(), weights.ravel(), BINS**3).reshape((BINS,) * 3)
    counts = ndimage.gaussian_filter(counts, 0.8, radius=2)
    return counts.ravel()[bins] / (weights.sum() + 1) + 1e-4


def _edge_aware_smoother(colour: Array) -> Callable[[Array], Array]:
    """Return a weighted least-squares smoother, which spreads values up to the edges in colour."""
    scaled = colour * np.array([1, 2.5, 1.5])[:, None, None]
    down, right = np.zeros((2, GRID, GRID))
    for links, axis in ((down[:-1], 1), (right[:, :-1], 2)):
        edge = (np.diff(scaled, axis=axis) ** 2).sum(axis=0)
        links[:] = 40 / (1 + edge / 0.06**2) ** 2
    bands = np.zeros((GRID + 1, GRID * GRID), order="F")
    bands[0] = (1 + down + right + np.roll(down, 1, 0) + np.roll(right, 1, 1)).ravel()
    bands[1], bands[GRID] = -right.ravel(), -down.ravel()
    factor = linalg.cholesky_banded(bands, lower=True, overwrite_ab=True, check_finite=False)

    def smooth(values: Array) -> Array:
        solved = linalg.cho_solve_banded((factor, True), values.ravel(), check_finite=False)
        return solved.reshape(GRID, GRID)

    return smooth


def _guided_upsample(face: Array, coarse: Array, fine: Array) -> Array:
    """Enlarge the mask with a guided filter, so that its edge is the photo's and leaves no halo."""

    def mean(planes: Array) -> Array:
        return ndimage.uniform_filter(planes, 3, axes=(-2, -1))

    centre, level = mean(coarse), mean(face)
    spread = mean(coarse[:, None] * coarse) - centre[:, None] * centre
    shared = mean(coarse * face) - centre * level
    slopes = np.linalg.solve(spread.T + 5e-4 * np.eye(3), shared.T[..., None])[..., 0].T
    mask = _resize_like(mean(level - (slopes * centre).sum(axis=0)), fine)
    for slope, plane in zip(mean(slopes), fine, strict=True):
        mask = mask + _resize_like(slope, fine) * plane
    return mask


def _facial_features(face: Array, coarse: Array, fine: Array, grey: Array, size: float) -> Array:
    """Return a mask of the teeth, eyes and brows.

    They are too small for the outline, and are found by their contrast with the skin around them.
    """
    weight = ndimage.gaussian_filter(face, 4 * size) + 1e-3
    light, red = (
        _resize_like(ndimage.gaussian_filter(plane * face, 4 * size) / weight, fine)
        for plane in coarse[:2]
    )
    scale = size * min(fine.shape[1:]) / 224
    brightness, redness = ndimage.gaussian_filter(fine[:2], 0.8 * scale, axes=(1, 2))
    dark = smoothstep(brightness - light, -0.35, -0.8)
    pale = smoothstep((red - redness) / (np.maximum(red - grey[1], 0) + 0.08), 0.13, 0.28)
    # Shine on the skin is pale too, but has no lashes or mouth line beside it.
    window = 2 * round(7 * scale) + 1
    depth = ndimage.grey_closing(brightness, window) - brightness
    rim = ndimage.uniform_filter(ndimage.maximum_filter(depth, window), window // 2 | 1)
    return np.maximum(dark, pale * smoothstep(rim, 0.15, 0.4))
