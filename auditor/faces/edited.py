"""A photo together with the change to make to its face. The edited pixels are never stored."""

from dataclasses import dataclass, field

from PIL import Image

from auditor.data.images import DEFAULT_DECODING, Decoding, Photo, Tone
from auditor.faces.editing import edit
from auditor.faces.face import Donor, Face


@dataclass(frozen=True, slots=True, kw_only=True)
class EditedPhoto(Photo):
    """The source of an example whose variant is a changed face. It reads as the original file."""

    face: Face = field(repr=False)
    change: Tone | Donor = field(repr=False)

    @property
    def variant(self) -> str:
        """Names everything that decides the edit, so that cached results are of this very edit."""
        change = self.change if isinstance(self.change, str) else self.change.key
        return f"/{self.face.key}/{change}"

    def open(self, tone: str | None = None, decoding: Decoding = DEFAULT_DECODING) -> Image.Image:
        """Return the edited image if an example's variant is given, and otherwise the original."""
        image = Photo.open(self, None, decoding)
        return edit(image, self.face, self.change) if tone else image
