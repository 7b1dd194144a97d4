"""The types of this package: a face that can be edited, a donor, and why a photo has neither."""

import hashlib
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from pathlib import Path

import numpy as np
import PIL
from numpy.typing import NDArray
from PIL import Image

from auditor.data import skin, skin_mask
from auditor.faces.boxes import Box
from auditor.faces.geometry import Bounds, Detection, Point

Colour = tuple[float, float, float]
"""Red, green and blue in sRGB, from 0 to 1."""


class Unusable(StrEnum):
    """Why a photo has no face to edit. The values are printed in reports."""

    NO_FACE = "no face found"
    SEVERAL = "several faces of similar size"
    TINY = "face too small"
    PROFILE = "face turned away"
    CUT_OFF = "face partly outside the photo"
    COLOUR = "grey, tinted or badly exposed"
    UNCLEAR = "face covered or unclear"
    OUTLINE = "skin too like its surroundings"


@dataclass(frozen=True)
class Mask:
    """How much each pixel of a part of a photo belongs to something, from 0 to 255."""

    bounds: Bounds
    values: NDArray[np.uint8]
    """Stretched over `bounds`, so it may have fewer pixels than they do."""


@dataclass(frozen=True)
class Face:
    """The face to edit in one photo, with everything that its edits share."""

    key: str
    """A hash of the photo, of where the face is, and of the code that edits it."""
    detection: Detection = field(compare=False, repr=False)
    colour: Colour = field(compare=False, repr=False)
    """The median colour of the skin."""
    head: Mask = field(compare=False, repr=False)
    """The face, ears and neck."""
    features: Mask = field(compare=False, repr=False)
    """The eyes, brows and teeth, over the same pixels as `head`."""
    limbs: tuple[Mask, ...] = field(compare=False, repr=False)
    """The arms and hands that could be told from their surroundings."""
    others: int = 0
    """The number of other faces found in the photo, which are left as they are."""
    turn: Image.Transpose | None = None
    """What turns the model's view of the photo upright, if the model ignores EXIF turns."""

    @property
    def box(self) -> Box:
        return self.detection.box

    @property
    def pose(self) -> Point:
        return self.detection.pose


@dataclass(frozen=True)
class Donor:
    """A face from a pack, cut out and aligned, to be blended into other photos."""

    key: str
    """A hash of the photo, of where the face is, and of the code that edits it."""
    pose: Point = field(compare=False, repr=False)
    colour: Colour = field(compare=False, repr=False)
    """The median colour of the skin."""
    pixels: NDArray[np.uint8] = field(compare=False, repr=False)
    """A square around the origin of face coordinates: RGB, and then how much of it is face."""


@cache
def code_version() -> str:
    """Return a hash of the code that finds and edits faces, so that no stale result is reused."""
    files = [*sorted(Path(__file__).parent.glob("*.py")), Path(skin.__file__)]
    files.append(Path(skin_mask.__file__))
    code = b"".join(file.read_bytes() for file in files)
    return hashlib.sha256(code + PIL.__version__.encode()).hexdigest()
