"""What the columns of a table do in a tabular model. No verdict depends on these results."""

from typing import Literal

from auditor.record.base import Entry, Interval
from auditor.record.rules import Surrogate

Role = Literal["protected", "proxy", "other"]
SurrogateKind = Literal["tree", "rulefit", "decision_set"]
GapScale = Literal["log-odds", "probability", "output"]


class Switch(Entry):
    """How a pack was made by giving each row every group's value of an attribute in turn."""

    attribute: str
    """The name of the pack whose rows were switched. Its findings are the total gaps."""
    columns: list[str]
    """The model's columns that were changed."""


class ColumnShare(Entry):
    """The part of a gap that one column, or one block of columns, carries."""

    name: str
    columns: list[str]
    value: float
    """Its Shapley value, on the gap's scale. The values of all the columns add up to the gap."""
    ci: Interval
    """The 95% interval of the value, not corrected for the number of columns."""
    role: Role
    """"protected" if it holds the attribute itself. "proxy" if it is shown to carry a tenth or more
    of a gap that is more than chance."""


class GapShares(Entry):
    """One finding's gap in mean score over its whole pack, shared out among the columns."""

    finding: str
    scale: GapScale
    """"probability" where the model gives probabilities of 0 or 1, which have no log-odds."""
    gap: float
    significant: bool
    """Whether the gap is more than chance. If not, a column's fraction of it means little."""
    pairs: int
    """The number of pairs of rows between which columns were swapped."""
    shares: list[ColumnShare]
    """With the one that adds most to the gap first."""


class Dependence(Entry):
    """The partial dependence of one class's prediction on a column, or on a block of columns."""

    name: str
    ordered: bool
    """Whether the values are numbers in rising order, and not categories."""
    means: list[tuple[str, float]]
    """Each value, with the mean prediction when every row is given it."""


class ColumnResults(Entry):
    """The shares of the main gaps, and how the model's result for one class follows its columns."""

    target: str
    """The class that `dependence` and `surrogates` describe."""
    gaps: list[GapShares]
    dependence: list[Dependence]
    surrogates: dict[SurrogateKind, Surrogate]
    """Rules that imitate who gets the class or, for a regression, an output above the median."""
    notes: list[str]
    """What could not be measured, and why."""
