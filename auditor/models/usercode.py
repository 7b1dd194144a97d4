"""Imports the objects that a config names from the user's own files or modules."""

import hashlib
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from auditor.errors import InputError, suggest_names

_OPEN: ContextVar[tuple[str, tuple[Any, str | None]] | None] = ContextVar("open", default=None)


@contextmanager
def import_object(name: str) -> Iterator[tuple[Any, str | None]]:
    """Yield the object that FILE.py:NAME or MODULE:NAME names, and the SHA-256 of its file.

    Within the block, the file can import its neighbours, and the same name gives the same object.
    """
    if (outer := _OPEN.get()) and outer[0] == name:
        yield outer[1]
        return
    location, _, function = name.rpartition(":")
    path = Path(location) if location.endswith(".py") else None
    original_path = sys.path[:]
    sys.path.insert(0, _folder_of(name))
    try:
        namespace, sha256 = _execute_file(path) if path else _import_module(location)
        if function not in namespace:
            offered = [key for key, value in namespace.items() if callable(value)]
            raise InputError(
                f'{location} defines no "{function}". {suggest_names(function, offered)}'
            )
        imported = namespace[function], sha256
        _OPEN.set((name, imported))
        yield imported
    finally:
        _OPEN.set(outer)
        sys.path[:] = original_path


@contextmanager
def neighbours_importable(name: str) -> Iterator[None]:
    """Let a function import its neighbours when it is called, without their hiding any library."""
    original_path = sys.path[:]
    sys.path.append(_folder_of(name))
    try:
        yield
    finally:
        sys.path[:] = original_path


def _folder_of(name: str) -> str:
    location = name.rpartition(":")[0]
    return str(Path(location).parent if location.endswith(".py") else Path.cwd())


def _import_module(name: str) -> tuple[dict[str, Any], str | None]:
    namespace = vars(importlib.import_module(name))
    file = namespace.get("__file__")
    return namespace, file and hashlib.sha256(Path(file).read_bytes()).hexdigest()


def _execute_file(path: Path) -> tuple[dict[str, Any], str]:
    # Compiled from the bytes that are hashed, so that no stale .pyc can stand in for them.
    code = path.read_bytes()
    digest = hashlib.sha256(code).hexdigest()
    module = sys.modules[f"audited_{digest}"] = type(sys)(f"audited_{digest}")
    module.__file__ = str(path)
    exec(compile(code, path, "exec"), vars(module))
    return vars(module), digest
