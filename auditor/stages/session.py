"""One loaded model, shared by any number of audits."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from auditor.config import ModelConfig, RunConfig
from auditor.data.scans import ScanCache
from auditor.distributed import init_distributed
from auditor.inference.runner import InferenceRunner
from auditor.models.base import Model
from auditor.models.loading import LiveModel, open_model
from auditor.store.cache import Cache


@dataclass
class Session:
    """The model, and everything that one audit computed which the next can reuse."""

    runner: InferenceRunner
    scans: ScanCache
    live_type: str | None
    """The name of the model's type, if it was passed from Python."""
    _lap_started: float

    @property
    def model(self) -> Model:
        return self.runner.model

    def lap(self) -> float:
        """Return the seconds since the last call, or since the model began to load."""
        started, self._lap_started = self._lap_started, time.monotonic()
        return self._lap_started - started


@contextmanager
def open_session(
    config: ModelConfig, run: RunConfig, live: LiveModel | None, series: bool = False
) -> Iterator[Session]:
    """Join any other ranks, and load the model. `series` says that several audits will follow."""
    started = time.monotonic()
    with (
        init_distributed() as ranks,
        open_model(config, live, run.device, run.batch_size, ranks.local_rank) as model,
    ):
        cache = Cache(run.cache, run.cache_gb)
        runner = InferenceRunner(model, cache, ranks, series)
        yield Session(
            runner, ScanCache(cache), None if live is None else type(live).__name__, started
        )
