"""One result for each image: from the cache where it has one, else from this rank or another."""

import hashlib
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from auditor.errors import InputError
from auditor.inference.batches import View, feed
from auditor.inference.cache import Cache, fingerprint
from auditor.models.network import Network
from auditor.progress import Progress
from auditor.team import ALONE, Team

Arrays = dict[str, np.ndarray]
Step = Callable[[Sequence[View], Tensor], dict[str, Tensor]]

# A killed run loses at most this much.
SAVE_BYTES, SAVE_SECONDS = 50e6, 5.0
SPOT_CHECK = 4  # images


class Sweeper:
    """Runs views through the network. It remembers their logits, so none is run twice for them."""

    def __init__(
        self, network: Network, cache: Cache | None = None, team: Team = ALONE, series: bool = False
    ) -> None:
        """`series` is for many audits in a row: each stage's last entries stay in memory."""
        self.network, self.cache, self.team = network, cache or Cache(False), team
        self._series = series and self.cache.reading
        self._held: dict[str, _Held] = {}
        self._logits: dict[View, np.ndarray] = {}

    def key(self, *settings: object) -> str:
        return fingerprint(self.network.fingerprint, *settings) if self.cache.reading else ""

    def whole_key(self, views: Sequence[View], progress: Progress, *settings: object) -> str:
        """For a result that depends on all of `views` at once."""
        images = hashlib.sha256("".join(v.sha256 + v.tone for v in views).encode()).digest()
        # The logits are spot-checked, so they reveal a change in the model that no key sees.
        logits = hashlib.sha256(self.logits(views, progress).numpy().tobytes()).digest()
        return self.key(images, logits, *settings)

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

        `prepare` runs first, on every rank, unless the cache has it all.
        """
        mine = self.team.share(views)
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
        arrays = _interleave(self.team.gather(rows.arrays), len(views))
        self._logits.update(zip(views, arrays.get("logits", ()), strict=True))
        return arrays

    def logits(
        self, views: Sequence[View], progress: Progress, stage: str = "Scoring images"
    ) -> Tensor:
        """(views, outputs), in float64 on the CPU."""
        if new := sorted({*views} - self._logits.keys()):
            self.sweep(
                new, lambda _, x: {"logits": self.network.logits(x)}, self.key(), progress, stage
            )
        values = np.array([self._logits[view] for view in views], np.float64)
        return torch.from_numpy(values.reshape(len(views), self.network.head.width))

    def save_logits(self, views: Sequence[View]) -> None:
        """Cache on their own the logits that came with something bulkier."""
        if self.cache.writing:
            rows = _Rows(views)
            places = rows.put(views, {"logits": np.array([self._logits[view] for view in views])})
            self.cache.write(self.key(), safetensors.numpy.save(rows.stored(places)))

    def _recall(self, views: Sequence[View], key: str, stage: str) -> tuple["_Rows", "_Held"]:
        rows, held = _Rows(views), self._held.get(stage)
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
            rows, held = _Rows(views), _Held(key, [], set())
        if self._series:
            held.trusted.update(views)  # each has passed, or is about to be computed
            self._held[stage] = held
        return rows, held

    def _still_true(self, views: Sequence[View], rows: "_Rows", found: Sequence[int]) -> bool:
        """No key can see everything that Python code depends on, so run a few real images again."""
        places = list(found[:: max(1, len(found) // SPOT_CHECK)][:SPOT_CHECK])
        if not places:
            return True
        runs = feed(
            self.network, [views[i] for i in places], lambda _, x: self.network.logits(x).cpu()
        )
        fresh, stored = (
            torch.cat([logits for _, logits in runs]).numpy(),
            rows.arrays["logits"][places],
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
        def save(places: list[int]) -> None:
            self.cache.write(key, safetensors.numpy.save(rows.stored(places)))

        unsaved: list[int] = []
        saved_at = time.monotonic()
        with ThreadPoolExecutor(1) as writer:
            try:
                for run, result in feed(self.network, views, step, batches):
                    unsaved += rows.put(run, _on_host(run, result))
                    advance(len(run))
                    due = len(unsaved) * rows.row_bytes > SAVE_BYTES
                    if self.cache.writing and (due or time.monotonic() - saved_at > SAVE_SECONDS):
                        writer.submit(save, unsaved)
                        unsaved, saved_at = [], time.monotonic()
            finally:  # also on Ctrl-C, so that the next run goes on from here
                if self.cache.writing and unsaved:
                    writer.submit(save, unsaved)


@dataclass
class _Held:
    key: str
    entries: list[Arrays]
    trusted: set[View]


class _Rows:
    """Arrays with a row for each view, filled in any order."""

    def __init__(self, views: Sequence[View]) -> None:
        ids = [hashlib.sha256(f"{view.sha256}{view.tone}".encode()).digest() for view in views]
        self._ids = np.frombuffer(b"".join(ids), np.uint8).reshape(-1, 32)
        self._by_id = {key: i for i, key in enumerate(ids)}
        self._by_view = {view: i for i, view in enumerate(views)}
        self.done = np.zeros(len(views), bool)
        self.arrays: Arrays = {}

    @property
    def row_bytes(self) -> int:
        return sum(array[0].nbytes for array in self.arrays.values())

    def places(self, views: Sequence[View]) -> list[int]:
        return [self._by_view[view] for view in views]

    def put(self, views: Sequence[View], values: Arrays) -> list[int]:
        places = self.places(views)
        self._fill(np.array(places), values)
        return places

    def stored(self, places: list[int]) -> Arrays:
        return {name: array[places] for name, array in {**self.arrays, "ids": self._ids}.items()}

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
