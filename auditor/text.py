"""Read and normalise text as people save and type it."""

import re
import unicodedata
from pathlib import Path

from charset_normalizer import from_bytes

from auditor.errors import InputError

CROSS = " \N{MULTIPLICATION SIGN} "  # joins the names in an intersection
# In characters. Longer names and texts do not fit a page, and take minutes to lay out.
MAX_NAME_LENGTH, MAX_TEXT_LENGTH = 200, 5000
# In order of preference, since charset_normalizer takes short UTF-8 Chinese for Western text.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2013\u2014\u2212", "-"))
STRAY_PUNCTUATION = " ,;:'\"‘’“”"  # noqa: RUF001
NO_LABEL = "none"  # the image has none of the labels. A blank cell means that they are unknown.
YES_OR_NO = {
    **dict.fromkeys(("1", "true", "yes", "y", "t"), 1),
    **dict.fromkeys(("0", "false", "no", "n", "f"), 0),
}


def read_text(path: Path) -> str:
    """Return a file's text, whichever of the usual encodings it was saved in."""
    decodings = from_bytes(
        path.read_bytes(), cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False
    )
    if not decodings:
        raise InputError(f"{path} is not text that can be read. Save it as UTF-8.")
    return str(min(decodings, key=lambda decoding: ENCODINGS.index(decoding.encoding)))


def tidy(text: str) -> str:
    """Return `text` with one form for accents and white space, and without invisible marks."""
    visible = text.encode(errors="replace").decode().replace("\u200b", "").replace("\ufeff", "")
    return " ".join(unicodedata.normalize("NFC", visible).split())


def name_key(text: str) -> str:
    """Return a key that is equal for two names that differ only in case, spacing or "_"."""
    return tidy(unicodedata.normalize("NFKC", text).replace("_", " ")).casefold()


def label_key(value: str) -> str:
    """Return a key that is equal for two cells that name the same group or class."""
    key = re.sub(r"(?<=[^\W\d])-(?=[^\W\d])", " ", name_key(value)).translate(DASHES)
    key = re.sub(r"(?<=\d) ?- ?(?=\d)", "-", key)
    return strip_zero_decimals(key.rstrip(STRAY_PUNCTUATION + ".").lstrip(STRAY_PUNCTUATION) or key)


def strip_zero_decimals(value: str) -> str:
    """Turn "1.0", as pandas writes an integer in a column with blanks, into "1".

    Exactly three zeros are kept, since "1.000" may mean a thousand.
    """
    return re.sub(r"^(-?\d+)[.,](0|00|0{4,})$", r"\1", value)


def shortened(name: str) -> str:
    """Return `name`, cut short with an ellipsis if it is too long for a page."""
    return name if len(name) <= MAX_NAME_LENGTH else f"{name[: MAX_NAME_LENGTH - 1]}…"


def word_stems(name: str) -> str:
    """Return the stems of the words in a name, so that "reject" is found in "isRejected"."""
    parts = re.findall(r"\w+", name_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))
    return " ".join(re.sub(r"(?<=\w{3})(ed|es|e|s)$", "", part) for part in parts)
