"""Which sums can be published, so that no few people's results follow from them by subtraction.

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
Expression = dict[Hashable, int]


class Disclosure:
    def __init__(self, minimum: int) -> None:
        """`minimum` is the fewest people whose total may be known."""
        self._minimum = minimum
        self._expressions: dict[Hashable, Expression] = {}
        self._users: dict[Hashable, set[Hashable]] = defaultdict(set)
        self._small: dict[Hashable, int] = {}
        self._proportional: dict[Hashable, set[Hashable]] = defaultdict(set)

    def __contains__(self, cell: Hashable) -> bool:
        return cell in self._expressions

    @property
    def has_small_cells(self) -> bool:
        return bool(self._small)

    def add(self, cell: Hashable, people: int) -> None:
        if people < self._minimum:
            self._small[cell] = people
        self._set(cell, {cell: 1})

    def protect(self, name: Hashable, terms: Terms) -> None:
        """Keep a sum of several cells undisclosed too."""
        self._small[name] = self._minimum  # so that it pairs with no cell
        self._set(name, self._expanded(terms))

    def publish(self, terms: Terms) -> bool:
        """Publish this sum of cells, unless it would disclose something."""
        changed = self._solved(terms)
        if self._disclosed(changed):
            return False
        for cell, expression in changed.items():
            self._set(cell, expression)
        return True

    def assume(self, terms: Terms) -> set[Hashable]:
        """Take this sum as known, whatever follows. Returns the small cells that it discloses."""
        changed = self._solved(terms)
        disclosed = self._disclosed(changed)
        for cell, expression in changed.items():
            self._set(cell, expression)
        return disclosed

    def _expanded(self, terms: Terms) -> Expression:
        total: Expression = defaultdict(int)
        for cell, weight in terms.items():
            for unknown, factor in self._expressions[cell].items():
                total[unknown] += weight * factor
        return {unknown: factor % PRIME for unknown, factor in total.items() if factor % PRIME}

    def _solved(self, terms: Terms) -> dict[Hashable, Expression]:
        """The cells' new expressions, once one unknown is eliminated through this sum."""
        if not (equation := self._expanded(terms)):
            return {}
        pivot = min(equation, key=lambda unknown: len(self._users[unknown]))
        inverse, changed = pow(equation[pivot], -1, PRIME), {}
        for cell in self._users[pivot]:
            new = dict(self._expressions[cell])
            scale = new[pivot] * inverse
            for unknown, factor in equation.items():
                new[unknown] = (new.get(unknown, 0) - scale * factor) % PRIME
            changed[cell] = {unknown: factor for unknown, factor in new.items() if factor}
        return changed

    def _disclosed(self, changed: Mapping[Hashable, Expression]) -> set[Hashable]:
        """Alone, or in pairs that are too few even together: their sum or difference is known."""
        found: set[Hashable] = set()
        fresh: dict[Hashable, set[Hashable]] = defaultdict(set)
        for cell in changed.keys() & self._small.keys():
            if not changed[cell]:
                found.add(cell)
            elif self._small[cell] < self._minimum - 1:
                direction, before = _direction(changed[cell]), _direction(self._expressions[cell])
                for other in fresh[direction] | (self._proportional[direction] - changed.keys()):
                    few = self._small[cell] + self._small[other] < self._minimum
                    if few and other not in self._proportional[before]:
                        found |= {cell, other}
                fresh[direction].add(cell)
        return found

    def _set(self, cell: Hashable, expression: Expression) -> None:
        old = self._expressions.get(cell, {})
        for unknown in old.keys() - expression.keys():
            self._users[unknown].discard(cell)
        for unknown in expression:
            self._users[unknown].add(cell)
        if self._small.get(cell, self._minimum) < self._minimum - 1:
            self._proportional[_direction(old)].discard(cell)
            self._proportional[_direction(expression)].add(cell)
        self._expressions[cell] = expression


def _direction(expression: Expression) -> Hashable:
    """The same for two expressions if one is a multiple of the other."""
    if not expression:
        return None
    inverse = pow(expression[min(expression, key=hash)], -1, PRIME)
    return hash(frozenset((unknown, f * inverse % PRIME) for unknown, f in expression.items()))


@dataclass(frozen=True)
class SharedSums:
    """Sets of the same photos, for which the concept tests publish a total."""

    cells: np.ndarray
    """(photos,): photos with the same number are in the same sets."""
    of_class: Callable[[str], Sequence[np.ndarray]]
    """The sets published for a class, each as whether it holds each cell."""
