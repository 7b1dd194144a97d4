"""Text as people save and type it."""

import re
import unicodedata
from pathlib import Path

from charset_normalizer import from_bytes

from auditor.errors import InputError

CROSS = " \N{MULTIPLICATION SIGN} "  # joins the names in an intersection
# In characters. Longer ones do not fit a page, and take minutes to lay out.
LONGEST_NAME, LONGEST_TEXT = 200, 5000
# In order of preference. Left to rank them, the library takes short UTF-8 Chinese for Western text.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2013\u2014\u2212", "-"))
STRAY = " ,;:'\"‘’“”"  # noqa: RUF001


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


def name_key(text: str) -> str:
    """The key under which two typed names count as the same."""
    return tidy(unicodedata.normalize("NFKC", text).replace("_", " ")).casefold()


def label_key(value: str) -> str:
    """The key under which two cells of a table name the same group or class."""
    key = re.sub(r"(?<=[^\W\d])-(?=[^\W\d])", " ", name_key(value)).translate(DASHES)
    key = re.sub(r"(?<=\d) ?- ?(?=\d)", "-", key)
    return whole_number(key.rstrip(STRAY + ".").lstrip(STRAY) or key)


def whole_number(value: str) -> str:
    """Integers beside a blank come out of pandas as 1.0, 2.0. Three zeros may be thousands."""
    return re.sub(r"^(-?\d+)[.,](0|00|0{4,})$", r"\1", value)


def shortened(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 1]}…"


def words(name: str) -> str:
    """For finding one name in another: "isRejected" holds "reject"."""
    parts = re.findall(r"\w+", name_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))
    return " ".join(re.sub(r"(?<=\w{3})(ed|es|e|s)$", "", part) for part in parts)
