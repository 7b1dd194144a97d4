"""Text as people save and type it."""

import unicodedata
from pathlib import Path

from charset_normalizer import from_bytes

from auditor.errors import InputError

CROSS = " \N{MULTIPLICATION SIGN} "  # joins the names in an intersection
# Left to choose among all code pages, the library misreads short Western files.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(path: Path) -> str:
    text = from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=10).best()
    if text is None:
        raise InputError(f"{path} is not text that can be read. Save it as UTF-8.")
    return str(text)


def tidy(text: str) -> str:
    """One spelling for accents and white space, without invisible marks."""
    visible = text.encode(errors="replace").decode().replace("\u200b", "").replace("\ufeff", "")
    return " ".join(unicodedata.normalize("NFC", visible).split())


def fold(text: str) -> str:
    """The key under which two typed names count as the same."""
    return tidy(text.replace("_", " ")).casefold()
