"""The CAVs themselves. The statistics do without them, but maps and drift need them whole."""

import hashlib
from collections.abc import Sequence
from math import prod

import safetensors.torch
import torch
from torch import Tensor

from auditor.inference.batches import View, feed
from auditor.inference.sweeps import Sweeper
from auditor.models.layers import Layer
from auditor.progress import Progress
from auditor.stats.contrasts import Floats


class Cavs:
    """Weighted sums of activations, gathered as the pass goes by. `weights` is (CAVs, views)."""

    def __init__(
        self, sweeper: Sweeper, layers: Sequence[Layer], views: list[View], weights: Floats
    ) -> None:
        self.sweeper, self.layers, self.views = sweeper, layers, views
        device = sweeper.network.device
        self._weights = torch.from_numpy(weights).float()
        self._sums = [torch.zeros(len(weights), prod(v.shape), device=device) for v in layers]
        self._waiting = dict(sweeper.team.share([(view, i) for i, view in enumerate(views)]))

    def add(self, views: Sequence[View], activations: Sequence[Tensor]) -> None:
        weights = self._weights[:, [self._waiting[view] for view in views]].to(
            activations[0].device
        )
        for total, activation in zip(self._sums, activations, strict=True):
            total.addmm_(weights, activation)
        for view in views:
            del self._waiting[view]

    def finish(self, progress: Progress) -> list[Tensor]:
        """For each layer, (CAVs, features). Views that came from the cache are run after all."""
        sweeper, network, team = self.sweeper, self.sweeper.network, self.sweeper.team
        weights = hashlib.sha256(self._weights.numpy().tobytes()).digest()
        names = [layer.name for layer in self.layers]
        key = sweeper.whole_key(self.views, progress, "cavs", names, weights, team.rank, team.size)
        if data := next(sweeper.cache.read(key), None):
            share = safetensors.torch.load(data)
        else:
            if views := list(self._waiting):
                advance = progress.stage("Building CAVs", len(views))
                for run, reading in feed(network, views, lambda _, x: network.read(x, self.layers)):
                    self.add(run, reading.activations)
                    advance(len(run))
            share = {str(i): total.cpu() for i, total in enumerate(self._sums)}
            if sweeper.cache.writing:
                sweeper.cache.write(key, safetensors.torch.save(share))
        shares = team.gather(share)
        totals = (
            torch.stack([each[str(i)] for each in shares]).sum(0) for i in range(len(self.layers))
        )
        return [total.to(network.device) for total in totals]
