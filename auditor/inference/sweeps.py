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

from auditor.errors import InputError
from auditor.inference.batches import View, feed
from auditor.inference.cache import Cache, fingerprint
from auditor.inference.outputs import Outputs
from auditor.inference.store import RowStore, chunks
from auditor.models.network import Network
from auditor.progress import Progress
from auditor.team import ALONE, Team

Arrays = dict[str, np.ndarray]
Step = Callable[[Sequence[View], Tensor], dict[str, Tensor]]

# A killed run loses at most this much.
SAVE_BYTES, SAVE_SECONDS = 50e6, 5.0
SPOT_CHECK = 4  # images
SCORING = "Scoring images"
HELD_CLASSES = 1000  # a series reads wider logits from the cache again


class Sweeper:
    """Runs views through the network. It remembers their logits and features, so that none is run
    twice for them."""

    def __init__(
        self, network: Network, cache: Cache | None = None, team: Team = ALONE, series: bool = False
    ) -> None:
        """`series` is for many audits in a row: each stage's last entries stay in memory."""
        self.network, self.cache, self.team = network, cache or Cache(False), team
        self._series = series and self.cache.reading and network.head.width <= HELD_CLASSES
        self.uncacheable = self.cache.reading and network.computation_sha256 is None
        """No key could cover all that the model computes, so no other run's results are used."""
        if self.uncacheable:
            self.cache = Cache(False)
        self._outputs: Outputs | None = None
        self._held: dict[str, _Held] = {}
        self._stores = {name: RowStore(width) for name, width in network.widths.items()}

    def key(self, *settings: object) -> str:
        return fingerprint(self.network.fingerprint if self.cache.reading else "", *settings)

    def whole_key(self, views: Sequence[View], progress: Progress, *settings: object) -> str:
        """For a result that depends on all of `views` at once."""
        return self.key(self.outputs_sha256(views, progress), *settings)

    def outputs_sha256(self, views: Sequence[View], progress: Progress) -> str:
        """Of each image with its logits."""
        self._score(views, "logits", progress)
        digest = hashlib.sha256("".join(view.sha256 + view.tone for view in views).encode())
        for run in chunks(views, self.network.head.width):
            digest.update(self._stores["logits"].get(run).data)
        return digest.hexdigest()

    def sweep(
        self,
        views: Sequence[View],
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
        mine, self._outputs = self.team.share(views), None
        rows, held = self._recall(mine, key, stage)
        missing = [view for view, done in zip(mine, rows.done, strict=True) if not done]
        if len(missing) < len(mine):
            progress.say(
                f"{stage}: {len(mine) - len(missing):,} of {len(mine):,} found in the cache"
            )
        if any(self.team.gather(bool(missing))):
            prepare()
        if missing:
            self._compute(missing, rows, step, key, progress.stage(stage, len(missing)), batches)
            if self._series:
                held.entries.append(rows.stored(rows.places(missing)))
        if self.team.size > 1:
            self._exchange(views, rows)
        return _interleave(self.team.gather(rows.arrays), len(views))

    def outputs(self, views: Sequence[View], progress: Progress, stage: str = SCORING) -> Outputs:
        self._score(views, "logits", progress, stage)
        # Packs often share their images, and a softmax over many classes is slow to summarise.
        if not self._outputs or self._outputs.views != views:
            self._outputs = Outputs(self._stores["logits"], views, self.network.head)
        return self._outputs

    def logits(self, views: Sequence[View], progress: Progress, stage: str = SCORING) -> Tensor:
        """(views, outputs), in float64 on the CPU. For many views, `outputs` takes less memory."""
        self._score(views, "logits", progress, stage)
        return torch.from_numpy(self._stores["logits"].get(views)).double()

    def features(self, views: Sequence[View], name: str, progress: Progress) -> np.ndarray:
        """(views, features): "pooled" or "thumbnail"."""
        self._score(views, name, progress)
        return self._stores[name].get(views)

    def save_outputs(self, views: Sequence[View]) -> None:
        """Cache on their own the logits and features that came with something bulkier."""
        if self.cache.writing:
            rows = _Rows(views, self._stores)
            rows.kept = set(self._stores)
            self.cache.write(self.key(), safetensors.numpy.save(rows.stored(rows.places(views))))

    def _score(
        self, views: Sequence[View], name: str, progress: Progress, stage: str = SCORING
    ) -> None:
        def step(_: object, x: Tensor) -> dict[str, Tensor]:
            reading = self.network.read_with_features(x, [])
            return {"logits": reading.logits, **reading.features}

        if new := sorted({view for view in views if view not in self._stores[name]}):
            self.sweep(new, step, self.key(), progress, stage)

    def _exchange(self, views: Sequence[View], rows: "_Rows") -> None:
        """Hand this rank's logits and features to the others, a chunk at a time."""
        team = self.team
        for run in chunks(range(0, len(views), team.size), sum(self.network.widths.values())):
            part = views[run[0] : run[-1] + team.size]
            own = {name: self._stores[name].get(team.share(part)) for name in rows.kept}
            for rank, share in enumerate(team.gather(own)):
                for name, values in share.items():
                    self._stores[name].put(part[rank :: team.size], values)

    def _recall(self, views: Sequence[View], key: str, stage: str) -> tuple["_Rows", "_Held"]:
        rows, held = _Rows(views, self._stores), self._held.get(stage)
        if held and held.key == key:
            for entry in held.entries:
                rows.restore(entry)
        else:
            held = _Held(key, [], set())
            for entry in map(safetensors.numpy.load, self.cache.read(key)):
                rows.restore(entry)
                held.entries += [entry] * self._series
        unchecked = [i for i in np.flatnonzero(rows.done).tolist() if views[i] not in held.trusted]
        if not self._still_true(views, rows, unchecked):
            self.cache.forget(key)
            rows, held = _Rows(views, self._stores), _Held(key, [], set())
        if self._series:
            held.trusted.update(views)  # each has passed, or is about to be computed
            self._held[stage] = held
        return rows, held

    def _still_true(self, views: Sequence[View], rows: "_Rows", found: Sequence[int]) -> bool:
        """A second guard, for code that keeps state between calls: run a few real images again."""
        places = list(found[:: max(1, len(found) // SPOT_CHECK)][:SPOT_CHECK])
        if not places:
            return True
        runs = feed(
            self.network, [views[i] for i in places], lambda _, x: self.network.logits(x).cpu()
        )
        fresh, stored = (
            torch.cat([logits for _, logits in runs]).numpy(),
            self._stores["logits"].get([views[i] for i in places]),
        )
        return bool(np.abs(fresh - stored).max() <= 1e-4 * (1 + np.abs(stored).max()))

    def _compute(
        self,
        views: Sequence[View],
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
                for run, result in feed(self.network, views, step, batches):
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
    trusted: set[View]


class _Rows:
    """Arrays with a row for each view, filled in any order. Those that have a store go there."""

    def __init__(self, views: Sequence[View], stores: Mapping[str, RowStore]) -> None:
        self._views, self._stores = views, stores
        self.kept: set[str] = set()
        """The stores that it has filled."""
        ids = [hashlib.sha256(f"{view.sha256}{view.tone}".encode()).digest() for view in views]
        self._ids = np.frombuffer(b"".join(ids), np.uint8).reshape(-1, 32)
        self._by_id = {key: i for i, key in enumerate(ids)}
        self._by_view = {view: i for i, view in enumerate(views)}
        self.done = np.zeros(len(views), bool)
        self.arrays: Arrays = {}

    @property
    def row_bytes(self) -> int:
        kept = sum(4 * self._stores[name].width for name in self.kept)
        return kept + sum(array[0].nbytes for array in self.arrays.values())

    def places(self, views: Sequence[View]) -> list[int]:
        return [self._by_view[view] for view in views]

    def put(self, views: Sequence[View], values: Arrays) -> list[int]:
        places = self.places(views)
        self._fill(np.array(places), values)
        return places

    def stored(self, places: list[int]) -> Arrays:
        views = [self._views[place] for place in places]
        kept = {name: self._stores[name].get(views) for name in self.kept}
        return kept | {n: array[places] for n, array in {**self.arrays, "ids": self._ids}.items()}

    def restore(self, stored: Arrays) -> None:
        stored = dict(stored)
        places = np.array(
            [self._by_id.get(key, -1) for key in stored.pop("ids").view("V32")[:, 0].tolist()]
        )
        wanted = places >= 0
        if wanted.all():
            self._fill(places, stored)
        elif wanted.any():
            self._fill(places[wanted], {name: array[wanted] for name, array in stored.items()})

    def _fill(self, places: np.ndarray, values: Arrays) -> None:
        for name, array in values.items():
            if name in self._stores:
                self._stores[name].put([self._views[place] for place in places.tolist()], array)
                self.kept.add(name)
                continue
            if name not in self.arrays:
                self.arrays[name] = np.empty((len(self.done), *array.shape[1:]), array.dtype)
            self.arrays[name][places] = array
        self.done[places] = True


def _on_host(views: Sequence[View], result: dict[str, Tensor]) -> Arrays:
    # Leaving out an image that fails would hide a failure that may fall on one group.
    sums = torch.stack([value.flatten(1).sum(1) for value in result.values()]).sum(0)
    good = sums.isfinite().cpu()
    if not good.all():
        photo = views[int(good.int().argmin())].photo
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
