"""Concepts cut into levels, rules over those levels, and the rules that a fitted tree holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from auditor.record.rules import ConditionKind, RuleCondition
from auditor.report.formats import plain_name
from auditor.stats.contrasts import Floats, Ints
from auditor.surrogates.inference import Bools

LEVELS = 20  # for a graded concept
# A concept is simply present or absent if that explains this share of its variance, and if the
# rarer of the two has this share of the people.
BIMODAL_VARIANCE = 0.85
RAREST_PRESENCE = 0.05

Box = tuple[tuple[int, int, int], ...]
"""A rule's conditions. Each is a feature's index, its lowest level and its highest level."""


@dataclass(frozen=True)
class Feature:
    """A concept or a group as the surrogates see it: a small number of ordered levels."""

    name: str
    kind: ConditionKind
    cuts: Floats
    """The values that separate the levels."""
    group: tuple[str, str] = ("", "")
    """A group's attribute and name."""

    @classmethod
    def from_responses(cls, name: str, values: Floats) -> "Feature":
        """Cut a detector's responses at zero if they form two clusters, or else at percentiles."""
        share = (values > 0).mean()
        if min(share, 1 - share) >= RAREST_PRESENCE:
            separation = values[values > 0].mean() - values[values <= 0].mean()
            if share * (1 - share) * separation**2 >= BIMODAL_VARIANCE * values.var():
                return cls(name, "presence", np.zeros(1))
        return cls(name, "level", np.quantile(values, np.arange(1, LEVELS) / LEVELS))

    @classmethod
    def from_areas(cls, name: str, shares: Floats) -> "Feature":
        """Cut areas into absent, small and large, or only into two if the size barely varies."""
        low, middle, high = (
            np.quantile(shares[shares > 0], [0.25, 0.5, 0.75]) if shares.any() else [0] * 3
        )
        if high <= 1.5 * low or middle < 0.02:
            return cls(name, "presence", np.zeros(1))
        return cls(name, "area", np.array([0, round(middle, 2)]))

    def levels(self, values: Floats) -> Ints:
        return np.searchsorted(self.cuts, values)

    def condition(self, low: int, high: int) -> RuleCondition:
        """Describe the levels from `low` to `high`, inclusive."""
        if self.kind == "level":
            span = 100 * low // LEVELS, 100 * (min(high, LEVELS - 1) + 1) // LEVELS
            text = self._percentiles_text(*span)
        else:
            span = low, min(high, len(self.cuts))
            text = self._category_text(*span)
        return RuleCondition(concept=self.name, kind=self.kind, span=span, text=text)

    def _percentiles_text(self, low: int, high: int) -> str:
        if low == 0:
            return f"“{self.name}” is in the bottom {high}%"
        if high == 100:
            return f"“{self.name}” is in the top {100 - low}%"
        return f"“{self.name}” is between the bottom {low}% and the top {100 - high}%"

    def _category_text(self, low: int, high: int) -> str:
        if self.kind == "group":
            attribute, group = map(plain_name, self.group)
            return f"{attribute} is {'' if low else 'not '}“{group}”"
        if self.kind == "area" and (low == 2 or high == 1):
            verb = ("covers at most", "is present but covers at most", "covers over")[low]
            return f"“{self.name}” {verb} {self.cuts[1]:.0%} of the image"
        return f"“{self.name}” is {'present' if low else 'absent'}"


def conditions(box: Box, features: Sequence[Feature]) -> list[RuleCondition]:
    return [features[feature].condition(low, high) for feature, low, high in box]


def covers(box: Box, levels: Ints) -> Bools:
    """Return which rows of `levels`, shaped (people, features), meet every condition."""
    covered = np.ones(len(levels), bool)
    for feature, low, high in box:
        covered &= (levels[:, feature] >= low) & (levels[:, feature] <= high)
    return covered


def _children(tree: Any, node: int, box: Box) -> list[tuple[int, Box]]:
    """Return a node's children with their rules. `tree` is a scikit-learn estimator's `tree_`."""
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


def node_rules(tree: Any, node: int = 0, box: Box = ()) -> Iterator[Box]:
    """Yield the rule of every node below the root."""
    for child, narrower in _children(tree, node, box):
        yield narrower
        yield from node_rules(tree, child, narrower)


def leaf_rules(tree: Any, node: int = 0, box: Box = ()) -> list[tuple[Box, bool]]:
    """Return each leaf's rule and decision. A branch whose leaves all agree counts as one leaf."""
    below = [leaf for child in _children(tree, node, box) for leaf in leaf_rules(tree, *child)]
    if len({selects for _, selects in below}) > 1:
        return below
    return [(box, below[0][1] if below else bool(tree.value[node, 0].argmax()))]


def counterfactual(start: Box, others: Sequence[Box]) -> Box:
    """Find the nearest of `others` to `start`, and return its conditions that `start` breaks."""
    spans = {feature: (low, high) for feature, low, high in start}

    def unmet(other: Box) -> Box:
        # A condition that `start` leaves open has to be stated too.
        broken = []
        for feature, low, high in other:
            start_low, start_high = spans.get(feature, (0, LEVELS))
            if start_low < low or start_high > high:
                broken.append((feature, low, high))
        return tuple(broken)

    def levels_away(box: Box) -> int:
        return sum(
            max(low - spans[f][1], spans[f][0] - high, 0) for f, low, high in box if f in spans
        )

    return min(map(unmet, others), key=lambda box: (len(box), levels_away(box)), default=())
