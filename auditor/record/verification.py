"""What an audit of face verification adds to the rates in `outcomes`."""

from auditor.config.inputs import Distance
from auditor.record.base import Entry, Interval


class Spread(Entry):
    """NIST's summaries of one error rate over the groups that were tested. None if undefined."""

    metric: str
    groups: int
    max_over_min: float | None
    max_over_geometric_mean: float | None
    gini: float | None


class Curve(Entry):
    """One group's error rates at each of the attribute's thresholds, to two figures."""

    group: str
    fmr: list[float]
    fnmr: list[float] | None
    """None if the group has no pairs of one person, or if their results are withheld."""


class Unread(Entry):
    """How many of a group's photos, or of its rows of scores, gave no result."""

    group: str
    listed: int
    lost: int


class AttributeDetails(Entry):
    """The figures for one attribute that set no verdict."""

    attribute: str
    matched_on: list[str]
    """The columns by which pairs were weighted to one mix before groups were compared."""
    spreads: list[Spread]
    matrix_groups: list[str]
    matrix: list[list[float | None]]
    """The false match rate between each two of `matrix_groups`. None if withheld or unmeasured."""
    thresholds: list[float]
    curves: list[Curve]
    unread: list[Unread]


class ToneShift(Entry):
    """How far a face moves from itself when only its skin tone is changed."""

    people: int
    mean: float
    """The mean similarity or distance between the darker and the lighter version of a face."""
    ci: Interval
    strangers: float
    """The same mean for two different people."""
    unmatched: int
    """The number of faces whose two versions do not match at the threshold."""
    unmatched_ci: Interval
    """The interval of their share."""


class MateSensitivity(Entry):
    """A TCAV test: how a photo's score against its mate responds to one group's direction."""

    attribute: str
    group: str
    layer: str
    people: int
    """The number of people in the target photos. None of them went into the direction."""
    score: float
    """The share of them whose photo moves closer to its mate."""
    effect: float
    """The mean gain in similarity, or fall in distance, for the step from the rest to the group."""
    ci: Interval
    p_adjusted: float
    """From a t-test, with Holm's correction over all these tests."""


class VerificationSummary(Entry):
    """How faces were compared, and the figures that set no verdict."""

    distance: Distance
    """With "cosine", or scores from a table, a pair matches at the threshold or above. With
    "euclidean", it matches at the threshold or below."""
    threshold: float
    fitted_to: float | None
    """The overall false match rate to which the threshold was fitted. None if it was given."""
    all_pairs: bool
    """Whether every two photos were compared, and not only those in a list."""
    attributes: list[AttributeDetails]
    tone_shift: ToneShift | None = None
    sensitivities: list[MateSensitivity] = []
