"""What the hidden layers say about each finding: where a flagged gap shows, and the leads."""

from collections.abc import Iterable
from dataclasses import dataclass

from auditor.record import Finding, Record


@dataclass(frozen=True)
class Trace:
    """One comparison and class, followed through the hidden layers to the output."""

    rows: dict[str, Finding]
    """The row for each layer, ending with the output."""

    @property
    def output(self) -> Finding:
        return list(self.rows.values())[-1]

    @property
    def tested(self) -> bool:
        """Whether the hidden layers have tests, and not only estimates."""
        return not self.output.layer_effects

    @property
    def confirmed(self) -> list[Finding]:
        """The hidden layers at which the effect is more than chance, earliest first."""
        hidden = list(self.rows.values())[:-1]
        return [row for row in hidden if row.significant or row.verdict == "flagged"]

    @property
    def flagged(self) -> bool:
        return any(row.verdict == "flagged" for row in self.rows.values())

    @property
    def first_layer(self) -> str | None:
        """The earliest hidden layer with a confirmed effect in the direction of the output's.

        Without tests, it is the earliest whose effect is at least half of the output's.
        """
        gap = self.output.effect or 0
        if self.tested:
            return next((r.layer for r in self.confirmed if (r.effect or 0) * gap > 0), None)
        effects = self.output.layer_effects.items()
        return next((layer for layer, effect in effects if gap and effect / gap >= 0.5), None)

    @property
    def strength(self) -> float:
        """The size of the largest confirmed effect at a hidden layer."""
        return max((abs(row.effect or 0) for row in self.confirmed), default=0)


def traces(record: Record) -> dict[str, Trace]:
    """Return the trace of each finding that was measured at a hidden layer, by its id."""
    rows: dict[str, dict[str, Finding]] = {}
    for row in record.tcav:
        by_layer = rows.setdefault(row.id, {})
        for layer, effect in row.layer_effects.items():
            by_layer[layer] = row.model_copy(update={"effect": effect, "verdict": None})
        by_layer[row.layer] = row
    return {
        finding_id: Trace(by_layer)
        for finding_id, by_layer in rows.items()
        if any(row.effect is not None for row in list(by_layer.values())[:-1])
    }


def leads(candidates: Iterable[Trace], tolerance: float) -> list[Trace]:
    """Return the unflagged traces with a confirmed effect past the tolerance, strongest first."""
    found = [trace for trace in candidates if not trace.flagged and trace.strength > tolerance]
    return sorted(found, key=lambda trace: -trace.strength)
