"""Summaries of a whole evaluation set, for detecting drift. They describe no single example."""

from auditor.record.base import Entry

SCORE_BANDS = 5


class Moments(Entry):
    """The mean and standard deviation of a value over people."""

    people: int
    mean: float
    sd: float


class Scores(Entry):
    """The distribution of the model's scores, using one photo of each person."""

    target: str | None
    """The favourable class, whose score this is. None for each photo's most probable class."""
    moments: Moments
    """The scores' moments, in log-odds or in a regression's own units."""
    bands: list[int]
    """The number of people in each equal band of probability, from 0 up. Empty for a regression."""
    effective_images: float
    """Kish's effective sample size: how many independent photos the set is worth."""


class Sensitivity(Entry):
    """How one class's score responds along one group's CAV, over the evaluation set."""

    attribute: str
    group: str
    target: str
    layer: str
    signed: Moments
    """The moments of the sensitivities."""
    size: Moments
    """The moments of their absolute values."""
