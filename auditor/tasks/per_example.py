"""The few numbers that outcome metrics need about each evaluation example."""

from dataclasses import dataclass

import numpy as np

from auditor.tasks.metrics import Rate


@dataclass(frozen=True)
class PerExample:
    """Arrays with one entry for each example."""

    score: np.ndarray
    """The favourable class's prediction, or zeros if there is none. NaN for a lost example."""
    top: np.ndarray
    """The class with the highest prediction, or -1 for a lost example."""
    label: np.ndarray
    """NaN where unknown, so that it equals no class."""
    scored: np.ndarray
    """False for an example that was lost before the model saw it."""
    tags: np.ndarray
    """The result of `Predictions.pack_decisions`."""
    index: np.ndarray
    """The example's position in the `Predictions`."""

    def take(self, rows: np.ndarray) -> "PerExample":
        return PerExample(*(each[rows] for each in vars(self).values()))

    def counts(self, given: np.ndarray) -> tuple[int, int]:
        """Count the scored examples that get a class, and those that do not."""
        return int((given & self.scored).sum()), int((~given & self.scored).sum())

    def rate(self, name: str, chosen: np.ndarray, target: str | None = None) -> Rate:
        """Build the share of all examples that are `chosen`."""
        lost = ~self.scored
        return Rate(name, chosen & ~lost, ~chosen & ~lost, lost, lost, target)

    def rate_among(
        self, name: str, chosen: np.ndarray, among: np.ndarray, target: str | None = None
    ) -> Rate:
        """Build the share that are `chosen` among examples with some true label."""
        unknown = np.isnan(self.label)
        lost = ~self.scored & (among | unknown)
        hit, miss = chosen & self.scored, ~chosen & self.scored
        maybe_hit, maybe_miss = (unknown & hit) | lost, (unknown & miss) | lost
        return Rate(name, among & hit, among & miss, maybe_hit, maybe_miss, target)
