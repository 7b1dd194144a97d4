"""What drift is judged on: the evaluation images as a whole, with nothing about any one of them."""

from auditor.record.base import Entry

SCORE_BANDS = 5


class Moments(Entry):
    people: int
    mean: float
    sd: float


class Scores(Entry):
    """The model's scores, on one photo of each person."""

    target: str | None
    """The favourable class. None for whichever class is the most probable."""
    moments: Moments
    """In log-odds, or in a regression's own units."""
    bands: list[int]
    """People in each equal band of probability, from 0 up. Empty for a regression."""
    effective_images: float
    """Kish's sample size: the number of independent photos that these are worth."""


class Sensitivity(Entry):
    """How one class's score responds along one group's CAV, over a batch of images."""

    attribute: str
    group: str
    target: str
    layer: str
    signed: Moments
    size: Moments
    """Of the absolute values."""
