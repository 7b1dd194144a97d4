"""A disk cache of results for each example, keyed by content. It holds personal data.

A file is named for the hash of its own bytes, and appears under that name only when whole. So two
runs at once, a kill or a damaged disk can cost time, and never give a wrong number.
"""

import contextlib
import hashlib
import logging
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from platformdirs import user_cache_path

log = logging.getLogger("auditor")

CACHE_FILE = re.compile(r"[0-9a-f]{32}-[0-9a-f]{32}\.safetensors|writing-\w+\.part")


def fingerprint(*parts: object) -> str:
    """Return a short hash of the reprs of `parts`, for use as a key."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class Cache:
    """Stores blocks of bytes under keys, and drops the least recently used when it is full.

    `setting` is a folder, True for the default folder, or False to turn the cache off.
    """

    def __init__(self, setting: Path | bool, limit_gb: float = 0) -> None:
        default = os.environ.get("AUDITOR_CACHE") or user_cache_path("concept-auditor")
        # A subfolder, so that making it private changes no folder of the user's.
        self.folder = Path(setting if isinstance(setting, Path) else default) / "activations"
        self.reading = self.writing = setting is not False
        self._max_bytes = self._bytes_left = limit_gb * 1e9

    def read(self, key: str) -> Iterator[bytes]:
        """Yield every block that is stored under `key`, and delete any that is damaged."""
        if not self.reading:
            return
        for path in sorted(self.folder.glob(f"{key}-*.safetensors")):
            try:
                data = path.read_bytes()
                if path.name != _file_name(key, data):
                    path.unlink()
                    continue
                path.touch()  # the least recently used go first
            except OSError:  # another run has just trimmed it
                continue
            yield data

    def write(self, key: str, data: bytes) -> None:
        """Add a block under `key`. If that fails, warn once and stop writing."""
        # A run larger than the cache stops adding to it, or it would push out its own results.
        self._bytes_left -= len(data)
        if not self.writing or self._bytes_left < 0:
            return
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            (self.folder / ".gitignore").write_text("*\n")
            self._trim(self._max_bytes - len(data))
            descriptor, temporary = tempfile.mkstemp(".part", "writing-", self.folder)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(data)
                Path(temporary).replace(self.folder / _file_name(key, data))
            finally:
                Path(temporary).unlink(missing_ok=True)
        except OSError as error:
            self.writing = False
            log.warning(f"The cache cannot be written, so the audit goes on without it: {error}")

    def forget(self, key: str) -> None:
        """Delete every block that is stored under `key`."""
        for path in self.folder.glob(f"{key}-*.safetensors"):
            with contextlib.suppress(OSError):
                path.unlink()

    def purge(self) -> int:
        """Delete every entry, and return the bytes freed."""
        return self._trim(-1)

    def _trim(self, limit: float) -> int:
        """Delete the oldest files until at most `limit` bytes remain. Return the bytes freed."""
        entries = []
        for path in self.folder.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                if CACHE_FILE.fullmatch(path.name):
                    entries.append((path.stat().st_mtime, path.stat().st_size, path))
        total, freed = sum(size for _, size, _ in entries), 0
        for _, size, path in sorted(entries):
            if total - freed <= limit:
                break
            path.unlink(missing_ok=True)
            freed += size
        return freed


def _file_name(key: str, data: bytes) -> str:
    return f"{key}-{fingerprint(key, hashlib.sha256(data).digest())}.safetensors"
