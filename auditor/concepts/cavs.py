"""Build the CAVs as vectors. The tests do without them, but concept maps and drift need them."""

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


class CavAccumulator:
    """Accumulates CAVs, as weighted sums of activations, while a pass runs.

    `weights` is (CAVs, examples).
    """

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
        self._sums = [
            torch.zeros(len(weights), prod(layer.shape), device=device) for layer in layers
        ]
        columns = [(example, i) for i, example in enumerate(examples)]
        self._waiting = dict(runner.process_group.share(columns))
        """This process's examples that are not yet added, and their columns of the weights."""

    def add(self, examples: Sequence[Example], activations: Sequence[Tensor]) -> None:
        """Add one batch's activations, which have a tensor for each layer."""
        columns = [self._waiting[example] for example in examples]
        weights = self._weights[:, columns].to(activations[0].device)
        for total, activation in zip(self._sums, activations, strict=True):
            total.addmm_(weights, activation)
        for example in examples:
            del self._waiting[example]

    def finish(self, progress: Progress) -> list[Tensor]:
        """Return each layer's CAVs, as (CAVs, features), summed over all the processes."""
        runner, process_group = self.runner, self.runner.process_group
        model = differentiable(runner.model)
        digest = hashlib.sha256(self._weights.numpy().tobytes()).digest()
        names = [layer.name for layer in self.layers]
        key = runner.whole_key(
            self.examples, progress, "cavs", names, digest, process_group.rank, process_group.size
        )
        if cached := next(runner.cache.read(key), None):
            sums = safetensors.torch.load(cached)
        else:
            self._add_waiting(progress)
            sums = {str(i): total.cpu() for i, total in enumerate(self._sums)}
            if runner.cache.writing:
                runner.cache.write(key, safetensors.torch.save(sums))
        by_process = process_group.gather({name: part.numpy() for name, part in sums.items()})
        return [
            torch.as_tensor(sum(part[str(i)] for part in by_process)).to(model.device)
            for i in range(len(self.layers))
        ]

    def _add_waiting(self, progress: Progress) -> None:
        """Run the examples that no pass has added, such as those that it found in the cache."""
        if not (examples := list(self._waiting)):
            return
        model = differentiable(self.runner.model)
        advance = progress.stage("Building CAVs", len(examples))
        for batch, result in feed(model, examples, lambda _, x: model.forward(x, self.layers)):
            self.add(batch, result.activations)
            advance(len(batch))
