"""Decode any photo to upright 8-bit RGB, or refuse it with a reason."""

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
THUMBNAIL_SIDE = 8  # pixels
# Naming the formats keeps Pillow from handing a file to an outside program such as Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000", "HEIF")

pi_heif.register_heif_opener(thumbnails=False)

# Pillow warns of odd metadata, and of sizes that `_open_header` refuses anyway.
warnings.filterwarnings("ignore", module=r"PIL\.")

Tone = Literal["lighter", "darker"]


class UnreadableError(Exception):
    """A photo cannot be used. The message is one of a few fixed reasons, safe to print."""


@dataclass(frozen=True, slots=True)
class Decoding:
    """Options for decoding a photo, which should match those of the served model's own reader."""

    bit_depth: int | None = None
    """The bits in use in a 16-bit file. If it is set, a grey file keeps its precision, as floats
    from 0 to 255."""
    exif_rotation: bool = True
    transparency: Literal["white", "ignore"] = "white"


DEFAULT_DECODING = Decoding()


@dataclass(frozen=True, slots=True)
class Photo:
    """A photo: a file, or the bytes that a table holds in its place."""

    location: str
    data: bytes | None = field(default=None, repr=False)

    def read(self) -> bytes:
        """Return the photo's bytes, or raise UnreadableError."""
        if self.data is not None:
            return self.data
        # pathlib would take as long as decoding a small photo does.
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

    def open(self, tone: Tone | None = None, decoding: Decoding = DEFAULT_DECODING) -> Image.Image:
        """Return the decoded image, with its skin made lighter or darker if `tone` is given."""
        data = self.read()
        image = _pixels(_open_header(data), data, decoding)[0]
        if tone is None:
            return image
        from auditor.data import skin

        return skin.render(image.convert("RGB"), tone)


@dataclass(frozen=True, slots=True)
class Scan:
    """What is known of a photo before the model sees it."""

    problem: str = ""
    """Why the photo cannot be used, or "" if it can."""
    sha256: str = ""
    """The hash of the file's bytes."""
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
def refuse_truncated() -> Iterator[None]:
    """Make Pillow refuse truncated files.

    Importing WeasyPrint, like much training code, tells Pillow to fill them in.
    """
    previous, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, False
    try:
        yield
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = previous


def scan(photo: Photo, known: Mapping[str, Scan] | None = None) -> Scan:
    """Decode a photo and describe it, unless `known` has a scan under the hash of its file."""
    try:
        data = photo.read()
        sha256 = hashlib.sha256(data).hexdigest()
        if known and sha256 in known:
            return known[sha256]
        image = _open_header(data)
        pixels = image.width * image.height
        tables = getattr(image, "quantization", None) or {0: [0]}
        # A large JPEG decodes several times faster at reduced scale, and damage still shows.
        image.draft(None, (512, 512))
        image, peak = _pixels(image, data, DEFAULT_DECODING)
        if 0 < peak < 2**15:  # stretch a dark 16-bit file, or all such files would look alike
            image = _pixels(_open_header(data), data, Decoding(peak.bit_length()))[0].convert("RGB")
    except UnreadableError as error:
        return Scan(problem=str(error))
    identity = hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()
    thumbnail = image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR).tobytes()
    return Scan(
        sha256=sha256,
        identity=identity,
        pixels=pixels,
        quantisation=statistics.fmean(tables[min(tables)]),
        aspect=image.width / image.height,
        thumbnail=thumbnail,
        peak=peak,
    )


def _open_header(data: bytes) -> Image.Image:
    """Open an image without decoding its pixels, and refuse one that is too large."""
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
    """Return the decoded image, and its largest value if the file has 16 bits or else 0."""
    low_bytes = _low_bytes(image, data)
    peak = 0
    try:
        for part in filter(None, (image, low_bytes)):
            part.load()
            if decoding.exif_rotation:
                ImageOps.exif_transpose(part, in_place=True)
    except Exception:  # as in `_open_header`
        raise UnreadableError("unreadable") from None
    if low_bytes or image.mode.startswith("I") or image.mode == "F":
        # convert("RGB") would clip these to white.
        values = np.asarray(image, np.float32)
        full_scale = 1.0 if image.mode == "F" else 65535.0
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
    if image.mode != "RGB":
        image = image.convert("RGB")
    return image, peak


def _low_bytes(image: Image.Image, data: bytes) -> Image.Image | None:
    """Return an image of the low bytes of a 16-bit colour file, or None for any other file.

    Pillow keeps only the high bytes. Reading in the other byte order gives the low ones.
    """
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
