"""The CAVs themselves. The statistics do without them, but maps and drift need them whole."""

import hashlib
from collections.abc import Sequence
from math import prod

import safetensors.torch
import torch
from torch import Tensor

from auditor.data.examples import Example
from auditor.inference.batches import feed
from auditor.inference.runner import InferenceRunner
from auditor.models.base import differentiable
from auditor.models.layers import Layer
from auditor.progress import Progress
from auditor.stats.contrasts import Floats


class Cavs:
    """Weighted sums of activations, gathered as the pass goes by. `weights` is (CAVs, views)."""

    def __init__(
        self,
        runner: InferenceRunner,
        layers: Sequence[Layer],
        examples: list[Example],
        weights: Floats,
    ) -> None:
        self.runner, self.layers, self.examples = runner, layers, examples
        device = runner.model.device
        self._weights = torch.from_numpy(weights).float()
        self._sums = [torch.zeros(len(weights), prod(v.shape), device=device) for v in layers]
        self._waiting = dict(
            runner.process_group.share([(example, i) for i, example in enumerate(examples)])
        )

    def add(self, examples: Sequence[Example], activations: Sequence[Tensor]) -> None:
        weights = self._weights[:, [self._waiting[example] for example in examples]].to(
            activations[0].device
        )
        for total, activation in zip(self._sums, activations, strict=True):
            total.addmm_(weights, activation)
        for example in examples:
            del self._waiting[example]

    def finish(self, progress: Progress) -> list[Tensor]:
        """For each layer, (CAVs, features). Views that came from the cache are run after all."""
        runner, network, process_group = (
            self.runner,
            differentiable(self.runner.model),
            self.runner.process_group,
        )
        weights = hashlib.sha256(self._weights.numpy().tobytes()).digest()
        names = [layer.name for layer in self.layers]
        key = runner.whole_key(
            self.examples, progress, "cavs", names, weights, process_group.rank, process_group.size
        )
        if data := next(runner.cache.read(key), None):
            share = safetensors.torch.load(data)
        else:
            if examples := list(self._waiting):
                advance = progress.stage("Building CAVs", len(examples))
                for run, reading in feed(
                    network, examples, lambda _, x: network.forward(x, self.layers)
                ):
                    self.add(run, reading.activations)
                    advance(len(run))
            share = {str(i): total.cpu() for i, total in enumerate(self._sums)}
            if runner.cache.writing:
                runner.cache.write(key, safetensors.torch.save(share))
        shares = process_group.gather(share)
        totals = (
            torch.stack([each[str(i)] for each in shares]).sum(0) for i in range(len(self.layers))
        )
        return [total.to(network.device) for total in totals]
