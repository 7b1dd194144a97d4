"""What only the annex may show: pictures of people, and the names of files."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Map:
    method: str
    jpeg: bytes | None
    """None where there is no map to show; `note` says why."""
    note: str = ""


@dataclass(frozen=True)
class Sample:
    attribute: str
    group: str
    target: str
    prediction: float
    jpeg: bytes
    maps: list[Map]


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
