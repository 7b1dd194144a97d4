"""One loaded model, shared by any number of audits."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from auditor.config import ModelConfig, RunConfig
from auditor.config.inputs import PREDICTIONS
from auditor.data.scans import ScanCache
from auditor.distributed import init_distributed
from auditor.errors import InputError
from auditor.inference.journal import Journal
from auditor.inference.runner import InferenceRunner
from auditor.models.base import Model
from auditor.models.callable_model import CallableModel
from auditor.models.loading import LiveModel, open_model
from auditor.stages.fixed_models import FittedOn, fitted_on
from auditor.store.cache import Cache


@dataclass
class Session:
    """The model, and everything that one audit computed which the next can reuse."""

    runner: InferenceRunner
    scans: ScanCache
    live_type: str | None
    """The name of the model's type, if it was passed from Python."""
    _lap_started: float
    journal: Journal | None = None
    """Where a function's answers are kept until the session ends without an error."""
    fitted_on: FittedOn = field(default_factory=FittedOn)
    """The people whom audits leave out, because they fitted a fix of the model."""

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
    if config.source == PREDICTIONS and live is None:
        raise InputError(
            "This needs the model itself, and the config has only a table of its predictions. "
            "Those can be audited, compared and reviewed."
        )
    started = time.monotonic()
    with (
        init_distributed() as ranks,
        open_model(
            config, live, run.device, run.batch_size, ranks.local_rank, run.precision
        ) as model,
    ):
        cache = Cache(run.cache, run.cache_gb)
        runner = InferenceRunner(model, cache, ranks, series)
        live_type, journal = None if live is None else type(live).__name__, None
        if isinstance(model, CallableModel):
            if ranks.size > 1:
                raise InputError("A function is called from one process. Set model.calls.workers.")
            live_type, journal = live_type and model.name, Journal(cache, model.resume_key)
        yield Session(
            runner, ScanCache(cache), live_type, started, journal, fitted_on(config, model)
        )
        if journal:  # the next audit must ask again, since the model may have changed by then
            journal.forget()
