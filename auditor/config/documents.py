"""Read settings from TOML, hash them, and describe what is wrong with them."""

import hashlib
import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import (
    ValidationError,
)

from auditor.errors import InputError
from auditor.text import read_text

MAX_PROBLEMS_SHOWN = 8


def read_toml(path: Path) -> dict[str, Any]:
    """Return the contents of a TOML file, or raise InputError."""
    try:
        return tomllib.loads(read_text(path))
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. `auditor init` writes a config."
        ) from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text goes in straight quotes, "
            "spaces are plain ones, decimals take a point, and paths use / and not \\."
        ) from None


def hash_settings(settings: Mapping[str, Any]) -> str:
    """Return the SHA-256 of settings, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


def describe_errors(error: ValidationError) -> str:
    """Return a line for each problem in a validation error, with the key that it concerns."""
    lines = []
    for problem in error.errors()[:MAX_PROBLEMS_SHOWN]:
        keys = (p for p in problem["loc"] if "[" not in str(p))  # without the types of a union
        where = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in keys)
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] not in ("value_error", "missing"):
            message += f", but got {problem['input']!r:.80}"
        lines.append(f"  {where[1:]}: {message}" if where else f"  {message}")
    return "\n".join(dict.fromkeys(lines))
