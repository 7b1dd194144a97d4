"""Scores every pair of embeddings, a block at a time on the device, and keeps only the closest."""

from math import isqrt

import numpy as np
import torch
from torch import Tensor

from auditor.config.inputs import Distance
from auditor.errors import InputError
from auditor.stats.contrasts import Floats, Ints
from auditor.tasks.verification import similarity
from auditor.verification.pairs import Pairs, count_non_mated

BLOCK_ON_CPU, BLOCK_ON_GPU = 1024, 8192  # faces a side. On a CPU, a block must fit the cache.
USUALLY_KEPT, MOST_KEPT = 1_000_000, 25_000_000  # pairs
SPARE = 3  # times as many pairs are kept as match, for the curves and for a fitted threshold
LISTED_AT_ONCE = 20_000


class Embeddings:
    """The faces' embeddings, on the device that compares them."""

    def __init__(self, values: Tensor, people: Ints, distance: Distance) -> None:
        self._values, self._people, self._distance = values.float(), people, distance
        # Either way a block is one matrix product. For distances, it gives minus their squares.
        if distance == "cosine":
            self._left = self._right = torch.nn.functional.normalize(self._values)
        else:
            centred = self._values - self._values.mean(0)  # or the squares would lose their digits
            squares = centred.square().sum(1, keepdim=True)
            self._left = torch.cat([2 * centred, -squares, -torch.ones_like(squares)], 1)
            self._right = torch.cat([centred, torch.ones_like(squares), squares], 1)

    def score(self, first: Ints, second: Ints) -> Pairs:
        """Score the listed pairs."""
        ends = torch.from_numpy(np.stack([first, second])).to(self._values.device)
        scores = [
            similarity(self._values[a], self._values[b], self._distance)
            for a, b in ends.split(LISTED_AT_ONCE, 1)
        ]
        return Pairs(first, second, torch.cat(scores).cpu().numpy().astype(float))

    def mated(self) -> Pairs:
        """Score every two photos of one person."""
        sizes = np.bincount(self._people)
        if (total := int((sizes * (sizes - 1) // 2).sum())) > MOST_KEPT:
            raise InputError(
                f"There are {total:,} pairs of photos of one person, and the limit is "
                f"{MOST_KEPT:,}. Check the column of people, or use fewer photos of each."
            )
        order = np.argsort(self._people, kind="stable")
        later = np.cumsum(sizes)[self._people[order]] - np.arange(len(order)) - 1
        first = np.repeat(np.arange(len(order)), later)
        step = np.arange(total) - np.repeat(np.cumsum(later) - later, later) + 1
        return self.score(order[first], order[first + step])

    def closest(self, threshold: float | None, fmr: float | None) -> tuple[Pairs, float]:
        """Return the non-mated pairs that score above some floor, and that floor.

        They include all that match at `threshold` or, without one, at the rate `fmr`.
        """
        total = count_non_mated(self._people)
        if total <= USUALLY_KEPT:
            return self._above(-np.inf), -np.inf
        sample = self._sample()
        matching = (fmr or 0) if threshold is None else float((sample >= threshold).mean())
        if matching * total > MOST_KEPT:
            raise _too_many_matches()
        share = min(max(SPARE * matching * total, USUALLY_KEPT), MOST_KEPT / 2) / total
        while True:
            floor = float(np.quantile(sample, 1 - share)) if share < 1 else -np.inf
            floor = floor if threshold is None else min(floor, threshold)
            pairs = self._above(floor)
            if threshold is not None or len(pairs) > matching * total + 1 or share >= 1:
                return pairs, floor
            share *= 2  # the sample had more close pairs than the whole

    def _sample(self) -> Floats:
        """Return the scores of the non-mated pairs among some evenly spaced faces."""
        count = len(self._people)
        chosen = np.linspace(0, count - 1, min(isqrt(2 * USUALLY_KEPT), count)).astype(int)
        indices, people = torch.from_numpy(chosen).to(self._left.device), self._people[chosen]
        products = (self._left[indices] @ self._right[indices].T).cpu().numpy()
        return self._scores(products[people[:, None] < people])

    def _above(self, floor: float) -> Pairs:
        count, on_cpu = len(self._people), self._left.device.type == "cpu"
        side = BLOCK_ON_CPU if on_cpu else BLOCK_ON_GPU
        least = floor if self._distance == "cosine" else -(floor**2)
        least -= 1e-6 * abs(least)  # so that rounding loses no pair at the floor itself
        found, kept = [], 0
        for top in range(0, count, side):
            for left in range(top, count, side):
                block = self._left[top : top + side] @ self._right[left : left + side].T
                places, products = _at_least(block.flatten(), least)
                rows, columns = np.divmod(places.astype(np.int32), block.shape[1])
                first, second = rows + top, columns + left
                wanted = (first < second) & (self._people[first] != self._people[second])
                found.append((first[wanted], second[wanted], self._scores(products[wanted])))
                if (kept := kept + int(wanted.sum())) > MOST_KEPT:
                    raise _too_many_matches()
        return Pairs(*map(np.concatenate, zip(*found, strict=True)))

    def _scores(self, products: Floats) -> Floats:
        products = products.astype(float)
        return products if self._distance == "cosine" else -np.sqrt(np.maximum(-products, 0))


def _at_least(values: Tensor, least: float) -> tuple[Ints, Floats]:
    """Return the places and values that reach `least`. On a CPU, NumPy finds them far sooner."""
    if values.device.type == "cpu":
        places = np.flatnonzero(values.numpy() >= least)
        return places, values.numpy()[places]
    found = (values >= least).nonzero()[:, 0]
    return found.cpu().numpy(), values[found].cpu().numpy()


def _too_many_matches() -> InputError:
    return InputError(
        f"Over {MOST_KEPT:,} pairs of different people match, which is the limit. Check "
        "policy.threshold and model.distance, or set a lower policy.fmr, or use fewer photos."
    )
