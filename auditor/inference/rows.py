"""Holds and processes a row of numbers for each example, in bounded memory."""

import tempfile
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import IO, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")

MEMORY_BYTES = 128e6
CHUNK = 2_000_000  # numbers handled at a time


class RowStore:
    """Rows of float32 by key. Past a memory budget, further rows go to a temporary file."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._rows: dict[Hashable, NDArray[np.float32]] = {}
        self._offsets: dict[Hashable, int] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._rows or key in self._offsets

    def put(self, keys: Sequence[Hashable], values: np.ndarray) -> None:
        size = 4 * self.width
        for key, row in zip(keys, values.astype(np.float32, copy=False), strict=True):
            if key in self._rows or len(self._rows) * size < MEMORY_BYTES:
                self._rows[key] = row.copy()
            else:
                self._file.seek(self._offsets.setdefault(key, len(self._offsets) * size))
                self._file.write(row.tobytes())

    def get(self, keys: Sequence[Hashable], columns: slice = slice(None)) -> NDArray[np.float32]:
        """Return a (keys, columns) array, for a slice of neighbouring columns."""
        start, stop, _ = columns.indices(self.width)
        values = np.empty((len(keys), stop - start), np.float32)
        for row, key in zip(values, keys, strict=True):
            if key in self._rows:
                row[:] = self._rows[key][start:stop]
            else:
                self._file.seek(self._offsets[key] + 4 * start)
                row[:] = np.frombuffer(self._file.read(row.nbytes), np.float32)
        return values

    @cached_property
    def _file(self) -> IO[bytes]:
        # Only its owner can read it, and it is gone when the process ends.
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


def chunks(items: Sequence[T], width: int) -> Iterator[Sequence[T]]:
    """Split items into chunks small enough to hold at once, at `width` numbers for each item."""
    size = max(CHUNK // max(width, 1), 1)
    return (items[start : start + size] for start in range(0, len(items), size))


def by_chunk(
    function: Callable[[Sequence[T]], np.ndarray], items: Sequence[T], width: int
) -> np.ndarray:
    """Apply `function` to each chunk, and join the rows that it returns.

    They go straight into one array. Small results that are kept between large temporary ones split
    up the heap, which then grows by a chunk each time.
    """
    runs = chunks(items, width)
    first = function(next(runs, items))
    result, done = np.empty((len(items), *first.shape[1:]), first.dtype), len(first)
    result[:done] = first
    for run in runs:
        result[done : done + len(run)] = function(run)
        done += len(run)
    return result
