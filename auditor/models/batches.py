"""Feed photos to a model: decoded ahead on threads, in batches that shrink to fit."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from auditor.data.images import WORKERS, Photo, Tone, UnreadableError
from auditor.errors import InputError
from auditor.models.devices import out_of_memory
from auditor.models.network import Network
from auditor.progress import Advance, Progress

DECODED_TOGETHER = 8


@dataclass(frozen=True, slots=True)
class View:
    """A photo as the model sees it. Copies of one photo are the same view."""

    identity: str
    tone: Tone | None
    photo: Photo = field(compare=False)


def views_of(rows: pd.DataFrame) -> list[View]:
    columns = rows[["identity", "tone", "photo"]].itertuples(index=False)
    return [View(identity, tone or None, photo) for identity, tone, photo in columns]


class Logits:
    """The model's outputs so far, so that no view has to be run for them again."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._rows: dict[View, np.ndarray] = {}

    def keep(self, views: Sequence[View], logits: Tensor) -> None:
        self._rows.update(zip(views, logits.cpu().numpy().copy(), strict=True))

    def of(self, rows: pd.DataFrame, progress: Progress, stage: str = "Scoring images") -> Tensor:
        """(rows, outputs), in float64 on the CPU."""
        views = views_of(rows)
        new = sorted({*views} - self._rows.keys(), key=lambda v: (v.identity, v.tone or ""))

        def step(span: slice, x: Tensor) -> None:
            logits = self.network.logits(x)
            check_finite([logits], new[span], "outputs")
            self.keep(new[span], logits)

        if new:
            feed(self.network, new, step, progress.stage(stage, len(new)))
        values = np.array([self._rows[view] for view in views], np.float64)
        return torch.from_numpy(values.reshape(len(views), self.network.head.width))


def load(network: Network, views: Sequence[View]) -> Tensor:
    inputs = []
    for view in views:
        try:
            inputs.append(network.preprocess(view.photo.open(view.tone)))
        except UnreadableError as error:
            raise InputError(f"{view.photo.location} changed during the audit: {error}.") from None
    return torch.stack(inputs).float()


def feed(
    network: Network, views: Sequence[View], step: Callable[[slice, Tensor], None], advance: Advance
) -> None:
    """Call `step` once on each run of `views`. It must change nothing before it can run short."""
    done = 0
    with closing(_decoded(network, views)) as batches:
        for x in batches:
            while len(x):
                part = x[: network.batch_size]
                try:
                    step(slice(done, done + len(part)), part)
                except RuntimeError as error:
                    if not out_of_memory(error):
                        raise
                    if len(part) == 1:
                        raise InputError(
                            f"{network.device} has too little memory for even one image. "
                            'Try device = "cpu", or fewer layers.'
                        ) from error
                    network.batch_size = len(part) // 2
                else:
                    done, x = done + len(part), x[len(part) :]
                    advance(len(part))


def _decoded(network: Network, views: Sequence[View]) -> Generator[Tensor, None, None]:
    chunks = -(-network.batch_size // DECODED_TOGETHER)
    ahead: deque[Future[Tensor]] = deque()

    def batch() -> Tensor:
        return torch.cat([ahead.popleft().result() for _ in range(min(chunks, len(ahead)))])

    with ThreadPoolExecutor(WORKERS) as pool:
        for start in range(0, len(views), DECODED_TOGETHER):
            ahead.append(pool.submit(load, network, views[start : start + DECODED_TOGETHER]))
            if len(ahead) >= chunks + 2 * WORKERS:
                yield batch()
        while ahead:
            yield batch()


def check_finite(values: Sequence[Tensor], views: Sequence[View], what: str) -> None:
    """Leaving such images out would hide a failure that may fall on one group."""
    good = torch.stack([value.isfinite().flatten(1).all(1) for value in values]).all(0)
    if not good.all():
        photo = views[int(good.int().argmin())].photo
        raise InputError(f"The model gave NaN or infinite {what} for {photo.location}.")
