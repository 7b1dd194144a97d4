"""The one image reader: any photo becomes upright 8-bit RGB, or is refused with a reason."""

import hashlib
import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image, ImageFile, ImageOps

MAX_PIXELS = 80_000_000
MAX_BYTES = 500_000_000
THUMBNAIL = 8  # pixels a side
# Naming the formats keeps Pillow from handing a file to an outside program such as Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")

# Pillow warns of odd metadata, and of sizes that `_header` refuses anyway.
warnings.filterwarnings("ignore", module=r"PIL\.")

Tone = Literal["lighter", "darker"]


class UnreadableError(Exception):
    """The message is one of a few fixed reasons, safe to print in a report."""


@dataclass(frozen=True, slots=True)
class Photo:
    """A file, or the bytes that a parquet table holds in its place."""

    location: str
    data: bytes | None = field(default=None, repr=False)

    def read(self) -> bytes:
        if self.data is not None:
            return self.data
        path = Path(self.location)
        try:
            if not path.is_file():
                raise UnreadableError("file missing")
            if path.stat().st_size > MAX_BYTES:
                raise UnreadableError("oversized")
            return path.read_bytes()
        except (OSError, ValueError):
            raise UnreadableError("unreadable") from None

    def open(self, tone: Tone | None = None, sha256: str | None = None) -> Image.Image:
        data = self.read()
        if sha256 and hashlib.sha256(data).hexdigest() != sha256:
            raise UnreadableError("changed")
        image = _pixels(_header(data))
        if tone is None:
            return image
        from auditor.data import skin

        return skin.render(image, tone)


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
        image = _pixels(image)
    except UnreadableError as error:
        return Scan(problem=str(error))
    identity = hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()
    step = float(np.mean(tables[min(tables)]))
    thumbnail = image.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR).tobytes()
    return Scan("", sha256, identity, pixels, step, image.width / image.height, thumbnail)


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


def _pixels(image: Image.Image) -> Image.Image:
    try:
        ImageOps.exif_transpose(image, in_place=True)
    except Exception:  # as in `_header`; this call also decodes
        raise UnreadableError("unreadable") from None
    if image.mode.startswith("I") or image.mode == "F":
        # convert("RGB") would clip these to white.
        full_scale = 1.0 if image.mode == "F" else 65535.0
        values = np.asarray(image, dtype=np.float32) / full_scale
        if not (values.min() >= 0 and values.max() <= 1):
            raise UnreadableError("unreadable")
        image = Image.fromarray((values * 255).round().astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
