"""Runs a model over many examples, and remembers its outputs."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from auditor.data.examples import Example
from auditor.distributed import SINGLE_PROCESS, ProcessGroup
from auditor.errors import InputError
from auditor.inference import sharding
from auditor.inference.batches import feed
from auditor.inference.caching import ResultCache
from auditor.inference.outputs import Outputs
from auditor.inference.results import Arrays, ResultTable
from auditor.inference.rows import RowStore, chunks
from auditor.models.base import Model
from auditor.progress import Progress
from auditor.store.cache import Cache, fingerprint

Step = Callable[[Sequence[Example], Tensor], dict[str, Tensor]]
"""Takes a batch of examples and the model's input for them. Returns "logits" and any other named
tensors, each with a row for every example."""


class InferenceRunner:
    """Gets each example's result from the cache, from this rank or from another.

    It keeps every example's logits and features, so that none is run twice for those.
    """

    def __init__(
        self,
        model: Model,
        cache: Cache | None = None,
        process_group: ProcessGroup = SINGLE_PROCESS,
        series: bool = False,
    ) -> None:
        self.model, self.cache, self.process_group = model, cache or Cache(False), process_group
        self.uncacheable = self.cache.reading and model.fingerprint is None
        """Whether the cache was turned off because no key could cover all that the model does."""
        if self.uncacheable:
            self.cache = Cache(False)
        self._stores = {name: RowStore(width) for name, width in model.widths.items()}
        self._results = ResultCache(model, self.cache, self._stores, series)
        self._last_outputs: Outputs | None = None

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
        """Apply `step` to every example, and return its results apart from logits and features.

        `key` must cover every setting that `step` depends on. `prepare` runs first, on every rank,
        unless the cache has all the results.
        """
        ranks, self._last_outputs = self.process_group, None
        own = ranks.share(examples)
        table = self._results.recall(own, key, stage)
        missing = [example for example, done in zip(own, table.done, strict=True) if not done]
        if len(missing) < len(own):
            progress.say(f"{stage}: {len(own) - len(missing):,} of {len(own):,} found in the cache")
        if any(ranks.gather_json(bool(missing), bool)):
            prepare()
        if missing:
            advance = progress.stage(stage, len(missing))
            ordered = self.model.modality.batch_order(missing)
            with self._results.saving(table, key, stage) as save:
                for run, result in feed(self.model, ordered, step, batches):
                    save(table.put(run, _to_host(run, result)))
                    advance(len(run))
        sharding.exchange_rows(ranks, examples, self._stores, table.kept)
        return sharding.gather_arrays(ranks, table.arrays, len(examples))

    def outputs(
        self, examples: Sequence[Example], progress: Progress, stage: str | None = None
    ) -> Outputs:
        """Return the examples' outputs, from which scores and decisions are read."""
        self._observe(examples, "logits", progress, stage)
        # Packs often share their images, and a softmax over many classes is slow to summarise.
        if not self._last_outputs or self._last_outputs.examples != examples:
            self._last_outputs = Outputs(self._stores["logits"], examples, self.model.task)
        return self._last_outputs

    def logits(
        self, examples: Sequence[Example], progress: Progress, stage: str | None = None
    ) -> Tensor:
        """Return (examples, outputs) in float64. For many examples, `outputs` needs less memory."""
        self._observe(examples, "logits", progress, stage)
        return torch.from_numpy(self._stores["logits"].get(examples)).double()

    def features(self, examples: Sequence[Example], name: str, progress: Progress) -> np.ndarray:
        """Return the "pooled" or "raw_input" features of `Model.observe`."""
        self._observe(examples, name, progress)
        return self._stores[name].get(examples)

    def key(self, *settings: object) -> str:
        """Make a cache key from the model and these settings."""
        model = self.model.fingerprint if self.cache.reading else ""
        return fingerprint(model, self.model.precision, *settings)

    def whole_key(self, examples: Sequence[Example], progress: Progress, *settings: object) -> str:
        """Make a cache key for a result that depends on all of `examples` at once."""
        return self.key(self.outputs_sha256(examples, progress), *settings)

    def outputs_sha256(self, examples: Sequence[Example], progress: Progress) -> str:
        """Hash the examples together with their logits."""
        self._observe(examples, "logits", progress)
        digest = hashlib.sha256("".join(example.key for example in examples).encode())
        for run in chunks(examples, self.model.task.width):
            digest.update(self._stores["logits"].get(run).data)
        return digest.hexdigest()

    def save_outputs(self, examples: Sequence[Example]) -> None:
        """Cache logits and features on their own, after a pass that stored bulkier results."""
        if self.cache.writing:
            table = ResultTable(examples, self._stores)
            table.kept = set(self._stores)
            self._results.save(self.key(), table.entry(table.indices(examples)))

    def _observe(
        self, examples: Sequence[Example], name: str, progress: Progress, stage: str | None = None
    ) -> None:
        if new := sorted({example for example in examples if example not in self._stores[name]}):
            stage = stage or f"Scoring {self.model.modality.noun.plural}"
            self.map(new, self.model.observe_examples, self.key(), progress, stage)


def _to_host(examples: Sequence[Example], result: dict[str, Tensor]) -> Arrays:
    # Leaving out an example that fails would hide a failure that may fall on one group.
    sums = torch.stack([value.flatten(1).sum(1) for value in result.values()]).sum(0)
    finite = sums.isfinite().cpu()
    if not finite.all():
        source = examples[int(finite.int().argmin())].source
        raise InputError(f"The model gave NaN or infinite values for {source.location}.")
    return {name: value.cpu().numpy() for name, value in result.items()}
