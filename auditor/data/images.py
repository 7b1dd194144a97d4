"""The one image reader: any photo becomes upright 8-bit RGB, or is refused with a reason."""

import hashlib
import io
import os
import stat
import statistics
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pi_heif
from PIL import Image, ImageFile, ImageOps

MAX_PIXELS = 80_000_000
MAX_BYTES = 500_000_000
MISSING = "file missing"
THUMBNAIL = 8  # pixels a side
# Naming the formats keeps Pillow from handing a file to an outside program such as Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000", "HEIF")

pi_heif.register_heif_opener(thumbnails=False)

# Pillow warns of odd metadata, and of sizes that `_header` refuses anyway.
warnings.filterwarnings("ignore", module=r"PIL\.")

Tone = Literal["lighter", "darker"]


class UnreadableError(Exception):
    """The message is one of a few fixed reasons, safe to print in a report."""


@dataclass(frozen=True, slots=True)
class Decoding:
    """The choices that a served model's own reader may make otherwise."""

    bit_depth: int | None = None
    """Where it is given, a 16-bit grey file keeps its precision, as floats from 0 to 255."""
    exif_rotation: bool = True
    transparency: Literal["white", "ignore"] = "white"


USUAL = Decoding()


@dataclass(frozen=True, slots=True)
class Photo:
    """A file, or the bytes that a parquet table holds in its place."""

    location: str
    data: bytes | None = field(default=None, repr=False)

    def read(self) -> bytes:
        if self.data is not None:
            return self.data
        # Not pathlib, which would take as long as decoding a small photo does.
        try:
            status = os.stat(self.location)  # noqa: PTH116
            if not stat.S_ISREG(status.st_mode):
                raise UnreadableError(MISSING)
            if status.st_size > MAX_BYTES:
                raise UnreadableError("oversized")
            with io.FileIO(self.location) as file:
                return file.readall()
        except (FileNotFoundError, NotADirectoryError):
            raise UnreadableError(MISSING) from None
        except (OSError, ValueError):
            raise UnreadableError("unreadable") from None

    def open(self, tone: Tone | None = None, decoding: Decoding = USUAL) -> Image.Image:
        data = self.read()
        image = _pixels(_header(data), data, decoding)[0]
        if tone is None:
            return image
        from auditor.data import skin

        return skin.render(image.convert("RGB"), tone)


@dataclass(frozen=True, slots=True)
class Scan:
    """What is known of a photo before the model sees it."""

    problem: str = ""
    sha256: str = ""
    identity: str = ""
    """A hash of the pixels, so that a copy with other metadata is still the same photo."""
    pixels: int = 0
    quantisation: float = 0.0
    """The mean step of a JPEG's luminance table; 0 for other formats."""
    aspect: float = 1.0
    """Width over height, when upright."""
    thumbnail: bytes = b""
    """8 by 8 pixels, which a copy at another size or quality shares."""
    peak: int = 0
    """The largest value in a 16-bit file; 0 for any other."""


@contextmanager
def strictly() -> Iterator[None]:
    """Importing WeasyPrint, like much training code, tells Pillow to fill in truncated files."""
    before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, False
    try:
        yield
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = before


def scan(photo: Photo, known: Mapping[str, Scan] | None = None) -> Scan:
    """`known` has earlier scans, by the hash of the file."""
    try:
        data = photo.read()
        sha256 = hashlib.sha256(data).hexdigest()
        if known and sha256 in known:
            return known[sha256]
        image = _header(data)
        pixels = image.width * image.height
        tables = getattr(image, "quantization", None) or {0: [0]}
        # A large JPEG decodes several times faster at reduced scale, and damage still shows.
        image.draft(None, (512, 512))
        image, peak = _pixels(image, data, USUAL)
        if 0 < peak < 2**15:  # or dark files would all look alike
            image = _pixels(_header(data), data, Decoding(peak.bit_length()))[0].convert("RGB")
    except UnreadableError as error:
        return Scan(problem=str(error))
    identity = hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()
    step = statistics.fmean(tables[min(tables)])
    thumbnail = image.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR).tobytes()
    return Scan("", sha256, identity, pixels, step, image.width / image.height, thumbnail, peak)


def _header(data: bytes) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise UnreadableError("oversized") from None
    except Exception:  # each decoder has its own errors for a damaged file
        raise UnreadableError("unreadable") from None
    # A sliver would grow without bound when its short side is scaled up for the model.
    if image.width * image.height > MAX_PIXELS or max(image.size) > 100 * min(image.size):
        raise UnreadableError("oversized")
    return image


def _pixels(image: Image.Image, data: bytes, decoding: Decoding) -> tuple[Image.Image, int]:
    """The picture, and the largest value if the file has 16 bits."""
    low_bytes, peak = _low_bytes(image, data), 0
    try:
        for each in filter(None, (image, low_bytes)):
            each.load()
            if decoding.exif_rotation:
                ImageOps.exif_transpose(each, in_place=True)
    except Exception:  # as in `_header`
        raise UnreadableError("unreadable") from None
    if low_bytes or image.mode.startswith("I") or image.mode == "F":
        # convert("RGB") would clip these to white.
        values, full_scale = np.asarray(image, np.float32), 1.0 if image.mode == "F" else 65535.0
        if low_bytes:
            values = values * 256 + np.asarray(low_bytes)
        if not (values.min() >= 0 and values.max() <= full_scale):
            raise UnreadableError("unreadable")
        if image.mode != "F":
            peak, full_scale = int(values.max()), 2 ** (decoding.bit_depth or 16) - 1
        values = (values / full_scale * 255).clip(max=255)
        if decoding.bit_depth and values.ndim == 2:
            return Image.fromarray(values), peak
        image = Image.fromarray(values.round().astype(np.uint8))
    if image.has_transparency_data and decoding.transparency == "white":
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB"), peak


def _low_bytes(image: Image.Image, data: bytes) -> Image.Image | None:
    """Pillow keeps the high byte of 16-bit colour. The other byte order gives the low one."""
    swapped = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B", "RGB;16N": "RGB;16B"}
    tiles = []
    for tile in getattr(image, "tile", []):
        mode, *rest = tile.args if isinstance(tile.args, tuple) and tile.args else [tile.args]
        if not isinstance(mode, str) or mode not in swapped:
            return None
        tiles.append(tile._replace(args=(swapped[mode], *rest) if rest else swapped[mode]))
    if not tiles:
        return None
    other = Image.open(io.BytesIO(data), formats=FORMATS)
    other.tile = tiles
    return other
