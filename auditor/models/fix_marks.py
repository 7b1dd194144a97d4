"""The mark by which a fixed model's files say that they were fixed. Loaders ignore it."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

MARK = "concept_auditor_fix"  # a key of a safetensors header, or of a transformers config


def read_mark(weights: Path) -> dict[str, Any]:
    """Return the mark of a safetensors file, or nothing if it has none.

    It holds the fixed model's `weights_sha256`, and any `classes` and `preprocess` that the
    original checkpoint declared.
    """
    if weights.suffix != ".safetensors":
        return {}
    try:
        with safe_open(weights, "numpy") as file:
            return json.loads((file.metadata() or {}).get(MARK, "{}"))
    except (SafetensorError, OSError, ValueError):  # loading the weights reports a damaged file
        return {}
