"""Keeps a function's answers while an audit runs, so that a stopped run can go on."""

import hashlib
import time
from collections.abc import Sequence

import numpy as np
import safetensors.numpy

from auditor.data.examples import Example
from auditor.inference.caching import SAVE_SECONDS
from auditor.stats.contrasts import Floats
from auditor.store.cache import Cache

# Nothing tells when a vendor changes its model, so an older answer is never used.
MAX_AGE = 24 * 3600  # seconds


class Journal:
    """The answers of unfinished runs of one function. They are written every few seconds."""

    def __init__(self, cache: Cache, key: str) -> None:
        self._cache, self._key = cache, key
        self._unsaved: dict[bytes, Floats] = {}
        self._saved_at = time.time()

    def recall(self, examples: Sequence[Example]) -> dict[Example, Floats]:
        """Return the recent answers for any of these examples."""
        by_id: dict[bytes, Floats] = {}
        for entry in map(safetensors.numpy.load, self._cache.read(self._key)):
            if 0 <= time.time() - entry["time"][0] < MAX_AGE:
                by_id |= dict(zip(map(bytes, entry["ids"]), entry["values"], strict=True))
        if not by_id:
            self.forget()
            return {}
        return {example: by_id[key] for example in examples if (key := _id(example)) in by_id}

    def add(self, example: Example, values: Floats) -> None:
        self._unsaved[_id(example)] = values
        if time.time() - self._saved_at > SAVE_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self._unsaved:
            entry = {
                "ids": np.frombuffer(b"".join(self._unsaved), np.uint8).reshape(-1, 32),
                "values": np.array([*self._unsaved.values()]),
                "time": np.array([self._saved_at]),
            }
            self._cache.write(self._key, safetensors.numpy.save(entry))
        self._unsaved, self._saved_at = {}, time.time()

    def forget(self) -> None:
        self._unsaved = {}
        self._cache.forget(self._key)


def _id(example: Example) -> bytes:
    return hashlib.sha256(example.key.encode()).digest()
