"""Where a face is and which way it points, and the coordinates that all faces share.

In face coordinates the eyes are at (-0.2, -0.2) and (0.2, -0.2), and the middle of the mouth is at
(0, 0.2). A face is then about one unit across.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from PIL import Image

from auditor.data.skin_mask import Array
from auditor.faces.boxes import Box

Point = tuple[float, float]
Bounds = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""

# The eyes, the tip of the nose and the corners of the mouth of an upright, frontal face, as shares
# of its box. They are the medians of the detector's results on FairFace, made symmetrical.
FRONTAL = ((0.26, 0.37), (0.74, 0.37), (0.5, 0.55), (0.3, 0.73), (0.7, 0.73))


@dataclass(frozen=True)
class Detection:
    """A face's box, from hairline to chin, and its five landmarks in the order of `FRONTAL`."""

    box: Box
    landmarks: tuple[Point, ...]

    @classmethod
    def mean(cls, views: Sequence["Detection"]) -> Self:
        return cls.from_row(np.mean([view.row for view in views], axis=0))

    @classmethod
    def frontal(cls, box: Box) -> Self:
        """Return the landmarks that an upright, frontal face would have in this box."""
        return cls(box, tuple((box.x + x * box.width, box.y + y * box.height) for x, y in FRONTAL))

    @classmethod
    def from_row(cls, row: Array) -> Self:
        """Return the detection with these 14 numbers: the box, and then each landmark."""
        values = row.tolist()
        return cls(Box(*values[:4]), tuple(zip(values[4:14:2], values[5:14:2], strict=True)))

    @property
    def row(self) -> Array:
        return np.array([*self.box, *np.ravel(self.landmarks)])

    @cached_property
    def to_photo(self) -> Array:
        """The affine map from face coordinates to pixels, as a 3 by 3 matrix."""
        left, right, _, *corners = np.array(self.landmarks)
        eyes, mouth = (left + right) / 2, np.mean(corners, axis=0)
        columns = [(right - left) / 0.4, (mouth - eyes) / 0.4, (eyes + mouth) / 2]
        return np.vstack([np.column_stack(columns), [0, 0, 1]])

    @cached_property
    def to_face(self) -> Array:
        return np.linalg.pinv(self.to_photo)

    @property
    def pose(self) -> Point:
        """The tip of the nose in face coordinates. It moves as the head turns or nods."""
        x, y, _ = self.to_face @ (*self.landmarks[2], 1)
        return float(x), float(y)


def to_pixels(bounds: Bounds, size: tuple[int, int]) -> Array:
    """Return the affine map from an image of `size` to the `bounds` that it covers in a photo."""
    left, top, right, bottom = bounds
    return np.array(
        [[(right - left) / size[0], 0, left], [0, (bottom - top) / size[1], top], [0, 0, 1]]
    )


def coordinates(matrix: Array, size: tuple[int, int]) -> tuple[Array, Array]:
    """Return x and y of the centre of each pixel of an image of `size`, after an affine map."""
    x = np.arange(size[0], dtype=np.float32) + 0.5
    y = np.arange(size[1], dtype=np.float32)[:, None] + 0.5
    (a, b, c), (d, e, f) = matrix[:2].tolist()
    return a * x + b * y + c, d * x + e * y + f


def warp(image: Image.Image, matrix: Array, size: tuple[int, int]) -> Image.Image:
    """Return an image of `size`, in which each pixel is read from where `matrix` maps it."""
    # Pillow's affine transform does not average, so a large image is first made smaller.
    steps = np.maximum(np.hypot(matrix[:2, 0], matrix[:2, 1]) / 1.3, 1)
    smaller = np.maximum(np.rint(image.size / steps), 1).astype(int)
    matrix = np.diag([*(smaller / image.size), 1]) @ matrix
    image = image.resize(tuple(smaller.tolist()), Image.Resampling.HAMMING)
    affine = matrix[:2].ravel().tolist()
    return image.transform(size, Image.Transform.AFFINE, affine, Image.Resampling.BICUBIC)


def around(centre: Point, width: float, height: float) -> Bounds:
    """Return the bounds of a rectangle with this centre and size."""
    x, y = centre
    return round(x - width / 2), round(y - height / 2), round(x + width / 2), round(y + height / 2)


def cut(image: Image.Image, bounds: Bounds, side: int) -> Image.Image:
    """Return part of a photo, at most `side` pixels each way. Beyond the photo it is grey."""
    left, top, right, bottom = bounds
    part = Image.new("RGB", (right - left, bottom - top), "grey")
    part.paste(image, (-left, -top))
    size = (min(part.width, side), min(part.height, side))
    return part.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)
