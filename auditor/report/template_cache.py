"""Keeps the shipped templates compiled between commands, as Python does with its modules."""

import contextlib
import sys
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket

from auditor import __version__


class _ShippedOnly(jinja2.FileSystemBytecodeCache):
    """Jinja's own cache: a private temporary folder, checked against each template's source."""

    def __init__(self, shipped: Path) -> None:
        versions = f"{__version__}-{jinja2.__version__}-{sys.implementation.cache_tag}"
        super().__init__(pattern=f"concept-auditor-{versions}-%s.cache")
        self._shipped = shipped

    def dump_bytecode(self, bucket: Bucket) -> None:
        # A user's template may hold private text, which must not be left behind.
        if bucket.code and Path(bucket.code.co_filename).is_relative_to(self._shipped):
            with contextlib.suppress(OSError):  # a full disk
                super().dump_bytecode(bucket)


def template_cache(shipped: Path) -> jinja2.BytecodeCache | None:
    """Return a cache for the templates in a folder, or None if there is no safe place for one."""
    try:
        return _ShippedOnly(shipped)
    except (OSError, RuntimeError):
        return None
