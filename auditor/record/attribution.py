"""The attribution results in the record: averaged maps and scores, which show no individual."""

from typing import Annotated

from pydantic import StringConstraints

from auditor.record.base import Entry

MIN_AVERAGED = 20  # every map in the record averages at least this many people
MIN_IN_BACKDROP = 50  # people; so many that the average picture shows none of them
MIN_SCORED = 5  # people; with fewer, no result could reach SIGNIFICANCE
SIGNIFICANCE = 0.05

Cells = list[list[float]]
"""A coarse map, as rows from the top. Each value is the total for its part of the image."""


class MethodScore(Entry):
    """How faithful one attribution method is to this model.

    `deletion`, `insertion` and `random` are changes in the score, from that of the whole image.
    They and `p` are None if fewer than 5 people were scored.
    """

    method: str
    images: int
    """The number of samples that the method ran on, or tried to."""
    people: int
    """The number of people whose maps were scored."""
    layers: list[str]
    """The layers at which the method made its maps. Empty if it works on the input."""
    deletion: float | None = None
    """The mean change in score as the map's top cells are removed. Lower is better."""
    insertion: float | None = None
    """The mean change in score as only the map's top cells are kept. Higher is better."""
    random: float | None = None
    """The mean change for a random map, whose deletion and insertion have the same expectation."""
    p: float | None = None
    """The one-sided, uncorrected p-value for insertion exceeding deletion by more than at random.
    """
    completeness_error: float | None = None
    """How far the maps' sums miss the score changes that they should equal, as a share of those."""
    fit: float | None = None
    """The mean R squared of the method's surrogate model, on perturbations it was not fitted to."""
    problems: dict[str, int]
    """Each reason that a sample has no map or no score, with the number of such samples."""

    @property
    def beats_random(self) -> bool | None:
        return None if self.p is None else self.p <= SIGNIFICANCE


class Topic(Entry):
    """The comparison and class that a set of maps illustrates."""

    finding: str | None
    """The id of the concept finding or outcome, if there is one."""
    flagged: bool
    """Whether that finding is flagged."""
    attribute: str
    group: str
    versus: str
    """The group that is compared with, or "rest" for all the others."""
    target: str


class GroupMaps(Entry):
    """One method's maps, averaged over each side of a comparison."""

    topic: Topic
    method: str
    people: int
    """The number of people averaged on each side."""
    group: Cells
    """The group's mean map, as rows from the top. Each value is the total for that cell."""
    versus: Cells
    """The other side's mean map."""
    difference: Cells
    """The group's map minus the other side's."""
    noise: float
    """If the sides were alike, some cell's difference would exceed this one time in twenty."""


class ConceptMap(Entry):
    """Where a flagged finding's sensitivity arises, averaged over people from the packs."""

    topic: Topic
    layer: str
    people: int
    cells: Cells
    """The mean map, as rows from the top. Each value is the total for that cell."""
    placed: float
    """The part of those people's mean sensitivity that the cells show."""
    unplaced: float
    """The remainder, which is in class and register tokens and so has no place in the image."""


class Backdrop(Entry):
    """A small, grey average of many people's images, on which their maps are drawn."""

    topics: list[Topic]
    """The topics whose maps average these images."""
    people: int
    rows: list[Annotated[str, StringConstraints(pattern="^([0-9a-f]{2})+$")]]
    """The pixels, as rows from the top, with two hexadecimal digits for each."""


class Attribution(Entry):
    """The averaged attribution maps, and how far each method can be trusted."""

    samples: int
    """The number of images in the annex."""
    in_report: bool
    """Whether the settings asked for the samples to appear in the report itself."""
    baseline: str
    """What replaces the parts of an image that a method hides."""
    instead_of: str | None
    """The class that the maps contrast each target with, if one was set."""
    path_steps: int
    """The smallest number of steps that Integrated Gradients used."""
    curve_points: int
    """The number of points on each deletion and insertion curve."""
    methods: list[MethodScore]
    groups: list[GroupMaps]
    concepts: list[ConceptMap]
    backdrops: list[Backdrop] = []
    notes: list[str]
    """What could not be drawn, and why."""
