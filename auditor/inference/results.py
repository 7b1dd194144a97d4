"""The results of one pass, with a row for each example."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from auditor.data.examples import Example
from auditor.inference.rows import RowStore

Arrays = dict[str, np.ndarray]


class ResultTable:
    """Named arrays whose rows are filled in any order. A name in `stores` is kept there."""

    def __init__(self, examples: Sequence[Example], stores: Mapping[str, RowStore]) -> None:
        self.examples, self._stores = examples, stores
        self.kept: set[str] = set()
        """The stores that it has filled."""
        ids = [hashlib.sha256(example.key.encode()).digest() for example in examples]
        self._ids = np.frombuffer(b"".join(ids), np.uint8).reshape(-1, 32)
        self._by_id = {key: i for i, key in enumerate(ids)}
        self._by_example = {example: i for i, example in enumerate(examples)}
        self.done = np.zeros(len(examples), bool)
        self.arrays: Arrays = {}

    @property
    def row_bytes(self) -> int:
        kept = sum(4 * self._stores[name].width for name in self.kept)
        return kept + sum(array[0].nbytes for array in self.arrays.values())

    def indices(self, examples: Sequence[Example]) -> list[int]:
        return [self._by_example[example] for example in examples]

    def put(self, examples: Sequence[Example], values: Arrays) -> list[int]:
        indices = self.indices(examples)
        self._fill(np.array(indices), values)
        return indices

    def entry(self, indices: list[int]) -> Arrays:
        """Pack these rows for the cache, with an id for each."""
        examples = [self.examples[i] for i in indices]
        kept = {name: self._stores[name].get(examples) for name in self.kept}
        return kept | {n: array[indices] for n, array in {**self.arrays, "ids": self._ids}.items()}

    def restore(self, entry: Arrays) -> None:
        """Fill in whichever of a cache entry's rows belong to this table."""
        entry = dict(entry)
        indices = np.array(
            [self._by_id.get(key, -1) for key in entry.pop("ids").view("V32")[:, 0].tolist()]
        )
        wanted = indices >= 0
        if wanted.all():
            self._fill(indices, entry)
        elif wanted.any():
            self._fill(indices[wanted], {name: array[wanted] for name, array in entry.items()})

    def _fill(self, indices: np.ndarray, values: Arrays) -> None:
        for name, array in values.items():
            if name in self._stores:
                self._stores[name].put([self.examples[i] for i in indices.tolist()], array)
                self.kept.add(name)
                continue
            if name not in self.arrays:
                self.arrays[name] = np.empty((len(self.done), *array.shape[1:]), array.dtype)
            self.arrays[name][indices] = array
        self.done[indices] = True
