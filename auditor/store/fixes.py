"""Remembers where each of this user's fixes was saved, by the hash of its weights.

So a fixed model is recognised even after it has been loaded in Python or saved in another format.
"""

import logging
import os
from pathlib import Path

from platformdirs import user_data_path

log = logging.getLogger("auditor")


def remember_fix(weights_sha256: str, annex: Path) -> None:
    """Note where the list of the people who fitted this model is."""
    try:
        _folder().mkdir(parents=True, exist_ok=True)
        (_folder() / weights_sha256).write_bytes(os.fsencode(annex.absolute()))
    except OSError as error:
        log.warning(f"Later audits will recognise this fix only by its own file: {error}")


def annex_of_fix(weights_sha256: str) -> Path | None:
    """Return where a fixed model's list was saved, or None if no such fix was made here."""
    try:
        return Path(os.fsdecode((_folder() / weights_sha256).read_bytes()))
    except OSError:
        return None


def _folder() -> Path:
    return user_data_path("concept-auditor") / "fixes"
