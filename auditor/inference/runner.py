"""One result for each image: from the cache where it has one, else from this rank or another."""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from auditor.distributed import SINGLE_PROCESS, ProcessGroup
from auditor.errors import InputError
from auditor.inference.batches import Example, feed
from auditor.inference.outputs import Outputs
from auditor.inference.rows import RowStore, chunks
from auditor.models.torch_model import TorchModel
from auditor.progress import Progress
from auditor.store.cache import Cache, fingerprint

Arrays = dict[str, np.ndarray]
Step = Callable[[Sequence[Example], Tensor], dict[str, Tensor]]

# A killed run loses at most this much.
SAVE_BYTES, SAVE_SECONDS = 50e6, 5.0
SPOT_CHECK = 4  # images
SCORING = "Scoring images"
HELD_CLASSES = 1000  # a series reads wider logits from the cache again


class InferenceRunner:
    """Runs views through the network. It remembers their logits and features, so that none is run
    twice for them."""

    def __init__(
        self,
        model: TorchModel,
        cache: Cache | None = None,
        process_group: ProcessGroup = SINGLE_PROCESS,
        series: bool = False,
    ) -> None:
        """`series` is for many audits in a row: each stage's last entries stay in memory."""
        self.model, self.cache, self.process_group = model, cache or Cache(False), process_group
        self._series = series and self.cache.reading and model.task.width <= HELD_CLASSES
        self.uncacheable = self.cache.reading and model.computation_sha256 is None
        """No key could cover all that the model computes, so no other run's results are used."""
        if self.uncacheable:
            self.cache = Cache(False)
        self._outputs: Outputs | None = None
        self._held: dict[str, _Held] = {}
        self._stores = {name: RowStore(width) for name, width in model.widths.items()}

    def key(self, *settings: object) -> str:
        return fingerprint(self.model.fingerprint if self.cache.reading else "", *settings)

    def whole_key(self, examples: Sequence[Example], progress: Progress, *settings: object) -> str:
        """For a result that depends on all of `views` at once."""
        return self.key(self.outputs_sha256(examples, progress), *settings)

    def outputs_sha256(self, examples: Sequence[Example], progress: Progress) -> str:
        """Of each image with its logits."""
        self._score(examples, "logits", progress)
        digest = hashlib.sha256(
            "".join(example.sha256 + example.tone for example in examples).encode()
        )
        for run in chunks(examples, self.model.task.width):
            digest.update(self._stores["logits"].get(run).data)
        return digest.hexdigest()

    def map(
        self,
        examples: Sequence[Example],
        step: Step,
        key: str,
        progress: Progress,
        stage: str,
        batches: int = 1,
        prepare: Callable[[], None] = lambda: None,
    ) -> Arrays:
        """`step` gives "logits" and whatever else, a row an image. `key` covers its settings.

        `prepare` runs first, on every rank, unless the cache has it all. Logits and features are
        left out of the result: `outputs`, `logits` and `features` give them.
        """
        mine, self._outputs = self.process_group.share(examples), None
        rows, held = self._recall(mine, key, stage)
        missing = [example for example, done in zip(mine, rows.done, strict=True) if not done]
        if len(missing) < len(mine):
            progress.say(
                f"{stage}: {len(mine) - len(missing):,} of {len(mine):,} found in the cache"
            )
        if any(self.process_group.gather(bool(missing))):
            prepare()
        if missing:
            self._compute(missing, rows, step, key, progress.stage(stage, len(missing)), batches)
            if self._series:
                held.entries.append(rows.stored(rows.indices(missing)))
        if self.process_group.size > 1:
            self._exchange(examples, rows)
        return _interleave(self.process_group.gather(rows.arrays), len(examples))

    def outputs(
        self, examples: Sequence[Example], progress: Progress, stage: str = SCORING
    ) -> Outputs:
        self._score(examples, "logits", progress, stage)
        # Packs often share their images, and a softmax over many classes is slow to summarise.
        if not self._outputs or self._outputs.examples != examples:
            self._outputs = Outputs(self._stores["logits"], examples, self.model.task)
        return self._outputs

    def logits(
        self, examples: Sequence[Example], progress: Progress, stage: str = SCORING
    ) -> Tensor:
        """(views, outputs), in float64 on the CPU. For many views, `outputs` takes less memory."""
        self._score(examples, "logits", progress, stage)
        return torch.from_numpy(self._stores["logits"].get(examples)).double()

    def features(self, examples: Sequence[Example], name: str, progress: Progress) -> np.ndarray:
        """(views, features): "pooled" or "thumbnail"."""
        self._score(examples, name, progress)
        return self._stores[name].get(examples)

    def save_outputs(self, examples: Sequence[Example]) -> None:
        """Cache on their own the logits and features that came with something bulkier."""
        if self.cache.writing:
            rows = _Rows(examples, self._stores)
            rows.kept = set(self._stores)
            self.cache.write(
                self.key(), safetensors.numpy.save(rows.stored(rows.indices(examples)))
            )

    def _score(
        self, examples: Sequence[Example], name: str, progress: Progress, stage: str = SCORING
    ) -> None:
        def step(_: object, x: Tensor) -> dict[str, Tensor]:
            reading = self.model.read_with_features(x, [])
            return {"logits": reading.logits, **reading.features}

        if new := sorted({example for example in examples if example not in self._stores[name]}):
            self.map(new, step, self.key(), progress, stage)

    def _exchange(self, examples: Sequence[Example], rows: "_Rows") -> None:
        """Hand this rank's logits and features to the others, a chunk at a time."""
        process_group = self.process_group
        for run in chunks(
            range(0, len(examples), process_group.size), sum(self.model.widths.values())
        ):
            part = examples[run[0] : run[-1] + process_group.size]
            own = {name: self._stores[name].get(process_group.share(part)) for name in rows.kept}
            for rank, share in enumerate(process_group.gather(own)):
                for name, values in share.items():
                    self._stores[name].put(part[rank :: process_group.size], values)

    def _recall(self, examples: Sequence[Example], key: str, stage: str) -> tuple["_Rows", "_Held"]:
        rows, held = _Rows(examples, self._stores), self._held.get(stage)
        if held and held.key == key:
            for entry in held.entries:
                rows.restore(entry)
        else:
            held = _Held(key, [], set())
            for entry in map(safetensors.numpy.load, self.cache.read(key)):
                rows.restore(entry)
                held.entries += [entry] * self._series
        unchecked = [
            i for i in np.flatnonzero(rows.done).tolist() if examples[i] not in held.trusted
        ]
        if not self._still_true(examples, rows, unchecked):
            self.cache.forget(key)
            rows, held = _Rows(examples, self._stores), _Held(key, [], set())
        if self._series:
            held.trusted.update(examples)  # each has passed, or is about to be computed
            self._held[stage] = held
        return rows, held

    def _still_true(self, examples: Sequence[Example], rows: "_Rows", found: Sequence[int]) -> bool:
        """A second guard, for code that keeps state between calls: run a few real images again."""
        indices = list(found[:: max(1, len(found) // SPOT_CHECK)][:SPOT_CHECK])
        if not indices:
            return True
        runs = feed(
            self.model, [examples[i] for i in indices], lambda _, x: self.model.logits(x).cpu()
        )
        fresh, stored = (
            torch.cat([logits for _, logits in runs]).numpy(),
            self._stores["logits"].get([examples[i] for i in indices]),
        )
        return bool(np.abs(fresh - stored).max() <= 1e-4 * (1 + np.abs(stored).max()))

    def _compute(
        self,
        examples: Sequence[Example],
        rows: "_Rows",
        step: Step,
        key: str,
        advance: Callable[[int], None],
        batches: int,
    ) -> None:
        def save(entry: Arrays) -> None:
            self.cache.write(key, safetensors.numpy.save(entry))

        unsaved: list[int] = []
        saved_at = time.monotonic()
        with ThreadPoolExecutor(1) as writer:
            try:
                for run, result in feed(self.model, examples, step, batches):
                    unsaved += rows.put(run, _on_host(run, result))
                    advance(len(run))
                    due = len(unsaved) * rows.row_bytes > SAVE_BYTES
                    if self.cache.writing and (due or time.monotonic() - saved_at > SAVE_SECONDS):
                        writer.submit(save, rows.stored(unsaved))
                        unsaved, saved_at = [], time.monotonic()
            finally:  # also on Ctrl-C, so that the next run goes on from here
                if self.cache.writing and unsaved:
                    writer.submit(save, rows.stored(unsaved))


@dataclass
class _Held:
    key: str
    entries: list[Arrays]
    trusted: set[Example]


class _Rows:
    """Arrays with a row for each view, filled in any order. Those that have a store go there."""

    def __init__(self, examples: Sequence[Example], stores: Mapping[str, RowStore]) -> None:
        self._examples, self._stores = examples, stores
        self.kept: set[str] = set()
        """The stores that it has filled."""
        ids = [
            hashlib.sha256(f"{example.sha256}{example.tone}".encode()).digest()
            for example in examples
        ]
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

    def stored(self, indices: list[int]) -> Arrays:
        examples = [self._examples[place] for place in indices]
        kept = {name: self._stores[name].get(examples) for name in self.kept}
        return kept | {n: array[indices] for n, array in {**self.arrays, "ids": self._ids}.items()}

    def restore(self, stored: Arrays) -> None:
        stored = dict(stored)
        indices = np.array(
            [self._by_id.get(key, -1) for key in stored.pop("ids").view("V32")[:, 0].tolist()]
        )
        wanted = indices >= 0
        if wanted.all():
            self._fill(indices, stored)
        elif wanted.any():
            self._fill(indices[wanted], {name: array[wanted] for name, array in stored.items()})

    def _fill(self, indices: np.ndarray, values: Arrays) -> None:
        for name, array in values.items():
            if name in self._stores:
                self._stores[name].put([self._examples[place] for place in indices.tolist()], array)
                self.kept.add(name)
                continue
            if name not in self.arrays:
                self.arrays[name] = np.empty((len(self.done), *array.shape[1:]), array.dtype)
            self.arrays[name][indices] = array
        self.done[indices] = True


def _on_host(examples: Sequence[Example], result: dict[str, Tensor]) -> Arrays:
    # Leaving out an image that fails would hide a failure that may fall on one group.
    sums = torch.stack([value.flatten(1).sum(1) for value in result.values()]).sum(0)
    good = sums.isfinite().cpu()
    if not good.all():
        photo = examples[int(good.int().argmin())].photo
        raise InputError(f"The model gave NaN or infinite values for {photo.location}.")
    return {name: value.cpu().numpy() for name, value in result.items()}


def _interleave(shares: list[Arrays], count: int) -> Arrays:
    if len(shares) == 1:
        return shares[0]
    whole = {n: np.empty((count, *a.shape[1:]), a.dtype) for n, a in shares[0].items()}
    for rank, share in enumerate(shares):
        for name, array in share.items():
            whole[name][rank :: len(shares)] = array
    return whole
