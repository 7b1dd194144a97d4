"""Text as people save and type it."""

import unicodedata
from pathlib import Path

from charset_normalizer import from_bytes

from auditor.errors import InputError

CROSS = " \N{MULTIPLICATION SIGN} "  # joins the names in an intersection
# In order of preference. Left to rank them, the library takes short UTF-8 Chinese for Western text.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(path: Path) -> str:
    readings = from_bytes(
        path.read_bytes(), cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False
    )
    if not readings:
        raise InputError(f"{path} is not text that can be read. Save it as UTF-8.")
    return str(min(readings, key=lambda reading: ENCODINGS.index(reading.encoding)))


def tidy(text: str) -> str:
    """One spelling for accents and white space, without invisible marks."""
    visible = text.encode(errors="replace").decode().replace("\u200b", "").replace("\ufeff", "")
    return " ".join(unicodedata.normalize("NFC", visible).split())


def fold(text: str) -> str:
    """The key under which two typed names count as the same."""
    return tidy(text.replace("_", " ")).casefold()
