"""The passes over the images. Activations are reduced as they stream by, and never stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import IO

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from auditor.errors import InputError
from auditor.models.batches import Logits, check_finite, feed, views_of
from auditor.models.layers import Layer
from auditor.models.network import Network
from auditor.progress import Progress
from auditor.tcav.contrasts import Floats

SKETCH = 1024  # features kept for each image and layer
MAX_VECTOR_BYTES = 8e9
MAX_SPILL_BYTES = 50e9


def check_size(layers: Sequence[Layer], vectors: int, gradients: int) -> None:
    """`vectors` CAVs and mean gradients stay in memory, and `gradients` go to disk."""
    size = 4 * sum(prod(layer.shape) for layer in layers)
    for count, limit, where in (
        (vectors, MAX_VECTOR_BYTES, "memory"),
        (gradients, MAX_SPILL_BYTES, "disk"),
    ):
        if size * count > limit:
            raise InputError(
                f"These layers would take {size * count / 1e9:.0f} GB of {where}, over the limit "
                f"of {limit / 1e9:.0f} GB. Use later layers, or fewer groups or target images."
            )


class Gradients:
    """Each target image's gradient, for its classes, at each layer.

    Their means are needed during the pass over the packs, and the gradients themselves only after
    it, to meet the CAVs. Until then they wait in `spill`, an unnamed temporary file.
    """

    def __init__(
        self, network: Network, layers: Sequence[Layer], classes: int, spill: IO[bytes]
    ) -> None:
        self.network, self.layers, self._spill = network, layers, spill
        self.means = [torch.zeros(classes, prod(v.shape), device=network.device) for v in layers]
        """For each layer, (classes, features)."""
        self.nonzero = np.zeros((classes, len(layers)), bool)
        self._written: list[tuple[int, int]] = []

    def collect(
        self, targets: Mapping[int, pd.DataFrame], logits: Logits, progress: Progress
    ) -> None:
        """`targets` has each class's images. One that serves several still runs forward once."""
        classes = list(targets)
        rows = pd.concat([targets[k].assign(slot=i) for i, k in enumerate(classes)])
        serves = rows.groupby("identity").slot.agg(tuple)
        rows = rows.drop_duplicates("identity").sort_values("identity")
        advance = progress.stage("Taking gradients", len(rows))
        for slots, part in rows.groupby(rows.identity.map(serves)):
            views = views_of(part)

            def step(
                span: slice, x: Tensor, slots: tuple[int, ...] = slots, views: list = views
            ) -> None:
                reading = self.network.read(x, self.layers, [classes[slot] for slot in slots])
                check_finite([reading.logits], views[span], "outputs")
                for gradients in reading.gradients:
                    check_finite(gradients, views[span], "gradients")
                sums = [[g.sum(0) for g in gradients] for gradients in reading.gradients]
                logits.keep(views[span], reading.logits)
                for slot, gradients, totals in zip(slots, reading.gradients, sums, strict=True):
                    for i, (gradient, total) in enumerate(zip(gradients, totals, strict=True)):
                        self.means[i][slot].add_(total, alpha=1 / len(targets[classes[slot]]))
                        values = gradient.cpu().numpy()
                        self.nonzero[slot, i] |= values.any()
                        np.save(self._spill, values)
                        self._written.append((slot, i))

            feed(self.network, views, step, advance)

    def sensitivities(self, cavs: Sequence[Tensor]) -> dict[tuple[int, int], Floats]:
        """For each (class, layer), (CAVs, target images)."""
        parts: dict[tuple[int, int], list[Tensor]] = {}
        self._spill.seek(0)
        for slot, layer in self._written:
            gradient = torch.from_numpy(np.load(self._spill)).to(self.network.device)
            parts.setdefault((slot, layer), []).append((cavs[layer] @ gradient.T).cpu())
        return {key: torch.cat(values, 1).double().numpy() for key, values in parts.items()}


@dataclass(frozen=True)
class Streamed:
    cavs: list[Tensor]
    """For each hidden layer, (contrasts, features)."""
    projections: Floats
    """(images, classes, hidden layers): mean gradient times activation."""
    sketches: list[NDArray[np.float32]]
    """For each hidden layer and then the output, (images, features)."""


def stream(
    gradients: Gradients,
    rows: pd.DataFrame,
    weights: Floats,
    logits: Logits,
    seed: int,
    progress: Progress,
) -> Streamed:
    """The one pass over the packs. `weights` is (contrasts, rows), and gives the CAVs."""
    network, layers, views = gradients.network, gradients.layers, views_of(rows)
    device_weights = torch.tensor(weights, dtype=torch.float32, device=network.device)
    cavs = [mean.new_zeros(len(weights), mean.shape[1]) for mean in gradients.means]
    projections = np.empty((len(views), len(gradients.nonzero), len(layers)))
    sizes = [*(cav.shape[1] for cav in cavs), network.head.width]
    generator = torch.Generator().manual_seed(seed)
    signs = [
        (torch.randint(2, (n,), generator=generator) * 2.0 - 1).to(network.device) for n in sizes
    ]
    sketches = [np.empty((len(views), min(size, SKETCH)), np.float32) for size in sizes]

    def step(span: slice, x: Tensor) -> None:
        reading = network.read(x, layers)
        features = [*reading.activations, reading.logits]
        sketched = [_sketch(values, sign) for values, sign in zip(features, signs, strict=True)]
        check_finite(sketched, views[span], "outputs or activations")
        for sketch, values in zip(sketches, sketched, strict=True):
            sketch[span] = values.cpu().numpy()
        for i, (activation, mean) in enumerate(
            zip(reading.activations, gradients.means, strict=True)
        ):
            projections[span, :, i] = (activation @ mean.T).cpu().numpy()
        logits.keep(views[span], reading.logits)
        for cav, activation in zip(cavs, reading.activations, strict=True):
            cav.addmm_(device_weights[:, span], activation)

    feed(network, views, step, progress.stage("Running the model", len(views)))
    return Streamed(cavs, projections, sketches)


def _sketch(values: Tensor, signs: Tensor) -> Tensor:
    """A count sketch: random signs, then folded to SKETCH features. It preserves dot products."""
    signed = values * signs
    whole = len(signs) - len(signs) % SKETCH
    if not whole:
        return signed
    folded = signed[:, :whole].unflatten(1, (-1, SKETCH)).sum(1)
    folded[:, : len(signs) - whole] += signed[:, whole:]
    return folded
