"""What only the annex may show: pictures of people, and the names of files."""

from dataclasses import dataclass, field

from auditor.record.attribution import Topic


@dataclass(frozen=True)
class Map:
    jpeg: bytes | None
    """None where there is no map to show; `note` says why."""
    note: str = ""
    limit: float = 0.0
    """The value shown in full colour. It is the same for all of one method's maps."""


@dataclass(frozen=True)
class Sample:
    pair: int
    """Samples with the same number are shown side by side."""
    topic: Topic
    group: str
    simulated: bool
    target: str
    prediction: float
    top: str | None
    """The most probable class, where there are more than two and an image is of only one."""
    label: str
    wrong: bool
    jpeg: bytes
    maps: dict[str, Map]
    """By method."""


@dataclass(frozen=True)
class Exclusion:
    source: str
    file: str
    group: str
    reason: str


@dataclass(frozen=True)
class Annex:
    samples: list[Sample] = field(default_factory=list)
    exclusions: list[Exclusion] = field(default_factory=list)
