"""Concepts as levels, rules over them, and the rules that trees hold. No model is in sight."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from auditor.explain.inference import Bools
from auditor.explain.record import Condition
from auditor.stats.contrasts import Floats, Ints

LEVELS = 20
TWO_KINDS = 0.85  # of the variance, between present and absent
RAREST = 0.05

Box = tuple[tuple[int, int, int], ...]
"""A rule's conditions: each a feature, and its lowest and highest level."""


@dataclass(frozen=True)
class Feature:
    name: str
    kind: Literal["group", "presence", "area", "level"]
    cuts: Floats
    group: tuple[str, str] = ("", "")
    """A group's attribute and name."""

    @classmethod
    def of(cls, name: str, values: Floats) -> "Feature":
        """Present above zero, where a detector's values fall into two kinds. Else by percentile."""
        share = (values > 0).mean()
        if min(share, 1 - share) >= RAREST:
            apart = values[values > 0].mean() - values[values <= 0].mean()
            if share * (1 - share) * apart**2 >= TWO_KINDS * values.var():
                return cls(name, "presence", np.zeros(1))
        return cls(name, "level", np.quantile(values, np.arange(1, LEVELS) / LEVELS))

    @classmethod
    def area(cls, name: str, shares: Floats) -> "Feature":
        """Absent, small or large. Just present or absent, where its size barely varies."""
        low, middle, high = (
            np.quantile(shares[shares > 0], [0.25, 0.5, 0.75]) if shares.any() else [0] * 3
        )
        if high <= 1.5 * low or middle < 0.02:
            return cls(name, "presence", np.zeros(1))
        return cls(name, "area", np.array([0, round(middle, 2)]))

    def levels(self, values: Floats) -> Ints:
        return np.searchsorted(self.cuts, values)

    def condition(self, low: int, high: int) -> Condition:
        if self.kind == "level":
            low, high = 100 * low // LEVELS, 100 * (min(high, LEVELS - 1) + 1) // LEVELS
            text = f"“{self.name}” is between percentiles {low} and {high}"
            if low == 0 or high == 100:
                part = f"top {100 - low}" if low else f"bottom {high}"
                text = f"“{self.name}” is in the {part}%"
            return Condition(concept=self.name, kind=self.kind, span=(low, high), text=text)
        high = min(high, len(self.cuts))
        text = f"“{self.name}” is {'present' if low else 'absent'}"
        if self.kind == "area" and (low == 2 or high == 1):
            verb = ("covers at most", "is present, on at most", "covers over")[low]
            text = f"“{self.name}” {verb} {self.cuts[1]:.0%} of the image"
        if self.kind == "group":
            text = f"{self.group[0]} is {'' if low else 'not '}“{self.group[1]}”"
        return Condition(concept=self.name, kind=self.kind, span=(low, high), text=text)


def conditions(box: Box, features: Sequence[Feature]) -> list[Condition]:
    return [features[feature].condition(low, high) for feature, low, high in box]


def covers(box: Box, levels: Ints) -> Bools:
    covered = np.ones(len(levels), bool)
    for feature, low, high in box:
        covered &= (levels[:, feature] >= low) & (levels[:, feature] <= high)
    return covered


def _children(tree: Any, node: int, box: Box) -> list[tuple[int, Box]]:
    """`tree` is a scikit-learn estimator's `tree_`."""
    if tree.children_left[node] < 0:
        return []
    spans = {feature: (low, high) for feature, low, high in box}
    feature, cut = int(tree.feature[node]), int(tree.threshold[node])
    low, high = spans.get(feature, (0, LEVELS))
    sides = {tree.children_left[node]: (low, cut), tree.children_right[node]: (cut + 1, high)}
    return [
        (child, tuple((f, *span) for f, span in (spans | {feature: side}).items()))
        for child, side in sides.items()
    ]


def nodes(tree: Any, node: int = 0, box: Box = ()) -> Iterator[Box]:
    """The rule of every node below the root."""
    for child, narrower in _children(tree, node, box):
        yield narrower
        yield from nodes(tree, child, narrower)


def leaves(tree: Any, node: int = 0, box: Box = ()) -> list[tuple[Box, bool]]:
    """Each leaf's rule and decision. A branch whose leaves all agree counts as one leaf."""
    below = [leaf for child in _children(tree, node, box) for leaf in leaves(tree, *child)]
    if len({selects for _, selects in below}) > 1:
        return below
    return [(box, below[0][1] if below else bool(tree.value[node, 0].argmax()))]


def counterfactual(start: Box, others: Sequence[Box]) -> Box:
    """The conditions that `start` breaks, of the nearest among `others`."""
    spans = {feature: (low, high) for feature, low, high in start}

    def unmet(other: Box) -> Box:
        # A condition that `start` leaves open has to be stated too.
        known = ((f, low, high, *spans.get(f, (0, LEVELS))) for f, low, high in other)
        return tuple((f, low, high) for f, low, high, a, b in known if a < low or b > high)

    def steps(box: Box) -> int:
        return sum(
            max(low - spans[f][1], spans[f][0] - high, 0) for f, low, high in box if f in spans
        )

    return min(map(unmet, others), key=lambda box: (len(box), steps(box)), default=())
