"""Decides which sums can be published without revealing a few people's results by subtraction.

People fall into cells, and each cell's total is an unknown. Every published sum is an equation,
which removes one free unknown. A cell is disclosed once no free unknown is left in it.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

PRIME = 2**61 - 1  # Arithmetic modulo a large prime is exact, and faster than fractions.

Terms = Mapping[Any, int]
"""A weighted sum of cells: each cell's weight."""
Expression = dict[Hashable, int]
"""The part of a total that is still unknown: each free unknown's factor, modulo `PRIME`."""


class Disclosure:
    """Tracks what a reader could work out from the sums published so far, by Gaussian elimination.

    `minimum` is the fewest people whose total may be known. A cell with fewer is *small*.
    """

    def __init__(self, minimum: int) -> None:
        self._minimum = minimum
        self._expressions: dict[Hashable, Expression] = {}
        self._cells_using: dict[Hashable, set[Hashable]] = defaultdict(set)
        self._small: dict[Hashable, int] = {}
        """The number of people in each cell that must stay undisclosed."""
        self._proportional: dict[Hashable, set[Hashable]] = defaultdict(set)
        """By `_direction`, the cells that are small enough to be too few even as a pair."""

    def __contains__(self, cell: Hashable) -> bool:
        return cell in self._expressions

    def add(self, cell: Hashable, people: int) -> None:
        """Add a cell of this many people, with a total that is not yet known."""
        if people < self._minimum:
            self._small[cell] = people
        self._set_expression(cell, {cell: 1})

    def protect(self, name: Hashable, terms: Terms) -> None:
        """Keep a sum of several cells undisclosed too."""
        self._small[name] = self._minimum  # so that it pairs with no cell
        self._set_expression(name, self._expand(terms))

    def publish(self, terms: Terms) -> bool:
        """Publish this sum of cells unless it would disclose a small one. Return whether it was."""
        changed = self._eliminate(terms)
        if self._disclosed_by(changed):
            return False
        for cell, expression in changed.items():
            self._set_expression(cell, expression)
        return True

    def assume(self, terms: Terms) -> set[Hashable]:
        """Take this sum as known, whatever follows. Return the small cells that it discloses."""
        changed = self._eliminate(terms)
        disclosed = self._disclosed_by(changed)
        for cell, expression in changed.items():
            self._set_expression(cell, expression)
        return disclosed

    def _expand(self, terms: Terms) -> Expression:
        """Rewrite a sum of cells in terms of the free unknowns."""
        total: Expression = defaultdict(int)
        for cell, weight in terms.items():
            for unknown, factor in self._expressions[cell].items():
                total[unknown] += weight * factor
        return {unknown: factor % PRIME for unknown, factor in total.items() if factor % PRIME}

    def _eliminate(self, terms: Terms) -> dict[Hashable, Expression]:
        """Use this sum to eliminate one unknown, and return the expressions that would change."""
        if not (equation := self._expand(terms)):
            return {}
        pivot = min(equation, key=lambda unknown: len(self._cells_using[unknown]))
        inverse, changed = pow(equation[pivot], -1, PRIME), {}
        for cell in self._cells_using[pivot]:
            new = dict(self._expressions[cell])
            scale = new[pivot] * inverse
            for unknown, factor in equation.items():
                new[unknown] = (new.get(unknown, 0) - scale * factor) % PRIME
            changed[cell] = {unknown: factor for unknown, factor in new.items() if factor}
        return changed

    def _disclosed_by(self, changed: Mapping[Hashable, Expression]) -> set[Hashable]:
        """Return the small cells that these new expressions would disclose.

        A cell is disclosed alone if its total is known. Two cells that are too few even together
        are disclosed if a weighted sum or difference of them becomes known.
        """
        disclosed: set[Hashable] = set()
        newly_proportional: dict[Hashable, set[Hashable]] = defaultdict(set)
        for cell in changed.keys() & self._small.keys():
            if not changed[cell]:
                disclosed.add(cell)
            elif self._small[cell] < self._minimum - 1:
                direction, before = _direction(changed[cell]), _direction(self._expressions[cell])
                for other in newly_proportional[direction] | (
                    self._proportional[direction] - changed.keys()
                ):
                    too_few = self._small[cell] + self._small[other] < self._minimum
                    if too_few and other not in self._proportional[before]:
                        disclosed |= {cell, other}
                newly_proportional[direction].add(cell)
        return disclosed

    def _set_expression(self, cell: Hashable, expression: Expression) -> None:
        old = self._expressions.get(cell, {})
        for unknown in old.keys() - expression.keys():
            self._cells_using[unknown].discard(cell)
        for unknown in expression:
            self._cells_using[unknown].add(cell)
        if self._small.get(cell, self._minimum) < self._minimum - 1:
            self._proportional[_direction(old)].discard(cell)
            self._proportional[_direction(expression)].add(cell)
        self._expressions[cell] = expression


def _direction(expression: Expression) -> Hashable:
    """Return a key that two expressions share if one is a multiple of the other."""
    if not expression:
        return None
    inverse = pow(expression[min(expression, key=hash)], -1, PRIME)
    return hash(
        frozenset((unknown, factor * inverse % PRIME) for unknown, factor in expression.items())
    )


@dataclass(frozen=True)
class SharedSums:
    """The sets of evaluation examples for which the concept tests also publish a total."""

    cells: np.ndarray
    """(examples,): examples with the same number are in the same sets."""
    sets_for_class: Callable[[str], Sequence[np.ndarray]]
    """Returns the sets published for a class, each as a mask over the cells."""
