"""Reads and writes a model's per-example results in the cache."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import safetensors.numpy
import torch

from auditor.data.examples import Example
from auditor.inference.batches import feed
from auditor.inference.results import Arrays, ResultTable
from auditor.inference.rows import RowStore
from auditor.models.base import Model
from auditor.store.cache import Cache

# A run that is killed loses at most this much work.
SAVE_BYTES, SAVE_SECONDS = 50e6, 5.0
SPOT_CHECK = 4  # examples
# Rounding depends on an example's place in its batch.
SPOT_TOLERANCE = {"float32": 1e-4, "tf32": 5e-3, "bfloat16": 3e-2}
HELD_CLASSES = 1000  # results with more logits than this are too large to hold in memory


@dataclass
class _Held:
    """The entries under one key, kept in memory for the next audit of a series."""

    key: str
    entries: list[Arrays] = field(default_factory=list)
    trusted: set[Example] = field(default_factory=set)
    """The examples that need no further spot check."""


class ResultCache:
    """Results under one key at a time. In a `series` of audits, each stage's stay in memory too."""

    def __init__(
        self, model: Model, cache: Cache, stores: Mapping[str, RowStore], series: bool
    ) -> None:
        self._model, self._cache, self._stores = model, cache, stores
        self._series = series and cache.reading and model.task.width <= HELD_CLASSES
        self._held: dict[str, _Held] = {}

    def recall(self, examples: Sequence[Example], key: str, stage: str) -> ResultTable:
        """Return a table for these examples, filled in wherever the cache can be trusted."""
        table, held = ResultTable(examples, self._stores), self._held.get(stage)
        if held and held.key == key:
            for entry in held.entries:
                table.restore(entry)
        else:
            held = _Held(key)
            for entry in map(safetensors.numpy.load, self._cache.read(key)):
                table.restore(entry)
                if self._series:
                    held.entries.append(entry)
        found = (examples[i] for i in np.flatnonzero(table.done).tolist())
        if not self._passes_spot_check([each for each in found if each not in held.trusted]):
            self._cache.forget(key)
            table, held = ResultTable(examples, self._stores), _Held(key)
        if self._series:
            held.trusted.update(examples)  # each has passed, or is about to be computed
            self._held[stage] = held
        return table

    @contextmanager
    def saving(
        self, table: ResultTable, key: str, stage: str
    ) -> Iterator[Callable[[list[int]], None]]:
        """Yield a function to call with newly filled rows. They are written in the background."""
        rows: list[int] = []
        saved, saved_at = 0, time.monotonic()

        def flush() -> None:
            nonlocal saved, saved_at
            if self._cache.writing and rows[saved:]:
                writer.submit(self.save, key, table.entry(rows[saved:]))
            saved, saved_at = len(rows), time.monotonic()

        def add(new: list[int]) -> None:
            rows.extend(new)
            unsaved_bytes = (len(rows) - saved) * table.row_bytes
            if unsaved_bytes > SAVE_BYTES or time.monotonic() - saved_at > SAVE_SECONDS:
                flush()

        with ThreadPoolExecutor(1) as writer:
            try:
                yield add
            finally:  # also on Ctrl-C, so that the next run goes on from here
                flush()
        if self._series:
            self._held[stage].entries.append(table.entry(rows))

    def save(self, key: str, entry: Arrays) -> None:
        self._cache.write(key, safetensors.numpy.save(entry))

    def _passes_spot_check(self, cached: Sequence[Example]) -> bool:
        """Run a few examples again. No key can cover a model that keeps state between calls."""
        sample = cached[:: max(1, len(cached) // SPOT_CHECK)][:SPOT_CHECK]
        if not sample:
            return True
        runs = feed(self._model, sample, lambda _, x: self._model.predict(x).cpu())
        fresh = torch.cat([logits for _, logits in runs]).numpy()
        stored = self._stores["logits"].get(sample)
        tolerance = SPOT_TOLERANCE[self._model.precision]
        return bool(np.abs(fresh - stored).max() <= tolerance * (1 + np.abs(stored).max()))
