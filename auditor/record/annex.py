"""Personal data that only the annex may show: pictures of people, their texts, and file names."""

from dataclasses import dataclass, field

from auditor.record.attribution import Topic


@dataclass(frozen=True)
class Map:
    """One method's attribution map for one sample."""

    jpeg: bytes | None
    """The map drawn over the sample. None if there is no map to show, and `note` then says why."""
    note: str = ""
    limit: float = 0.0
    """The value that is shown in full colour. It is the same for all of one method's maps."""


@dataclass(frozen=True)
class Sample:
    """One image in the annex, with the model's prediction and its attribution maps."""

    pair: int
    """Samples with the same number are shown side by side."""
    topic: Topic
    group: str
    simulated: bool
    """Whether the group was rendered onto the image, as a skin tone is."""
    target: str
    prediction: float
    top: str | None
    """The most probable class. None unless there are over two classes that exclude one another."""
    label: str
    wrong: bool
    """Whether the prediction counts as one of the model's errors."""
    jpeg: bytes
    maps: dict[str, Map]
    """The attribution maps, by the name of their method."""


@dataclass(frozen=True)
class TextSample:
    """One text in the annex. The fields that it shares with `Sample` mean the same."""

    pair: int
    topic: Topic
    group: str
    target: str
    prediction: float
    label: str
    wrong: bool
    parts: list[tuple[str, float]]
    """Each word or run of words, with the fall in the target's score when it is taken out."""
    cut: bool
    """Whether the model read only these parts of a longer text."""

    @property
    def largest(self) -> float:
        """The size of the largest effect."""
        return max(abs(effect) for _, effect in self.parts)


Samples = list[Sample] | list[TextSample]


@dataclass(frozen=True)
class Exclusion:
    """A file that was left out of the audit, and why."""

    source: str
    """The name of the pack or evaluation set that lists the file."""
    file: str
    group: str
    reason: str


@dataclass(frozen=True)
class ImpactRow:
    """One group's rate, and its ratio to the highest rate of a group large enough to test."""

    group: str
    people: int
    rate: float
    ratio: float | None


@dataclass(frozen=True)
class ImpactTable:
    """One attribute's selection or scoring rates, with nothing withheld."""

    attribute: str
    metric: str
    rows: list[ImpactRow]


@dataclass(frozen=True)
class Annex:
    """The contents of the restricted annex. They are never stored in the record."""

    samples: Samples = field(default_factory=list[Sample])
    exclusions: list[Exclusion] = field(default_factory=list)
    impact: list[ImpactTable] = field(default_factory=list)
