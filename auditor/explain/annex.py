"""What only the restricted annex may show: pictures of people, and the names of files."""

from dataclasses import dataclass, field

from auditor.record.base import Entry
from auditor.record.rules import RuleCondition


@dataclass(frozen=True)
class LocalRule:
    """The rule that describes the model's decision on one image."""

    target: str
    file: str
    jpeg: bytes
    selected: bool
    """Whether the model gives the image the class."""
    rule: list[RuleCondition] | None
    """None unless the local tree beats its baseline, and agrees with the model on this image."""
    counterfactual: list[RuleCondition]
    """What would have to hold for the tree to decide otherwise."""


@dataclass(frozen=True)
class InfluentialExamples:
    """The training images that contribute most to one finding's gap."""

    finding: str
    files: list[str]
    """Their names, sorted so that the order says nothing of any one person."""
    jpegs: list[bytes]
    labels: list[str] = field(default_factory=list)
    """The training label of each of `files`."""


class InfluentialFile(Entry):
    """One row of the annex's table of influential training files."""

    finding: str
    file: str
    label: str


@dataclass
class ExplanationAnnex:
    """The annex's contents, which each method adds to as it runs. Pictures are JPEG files."""

    patches: dict[str, list[bytes]] = field(default_factory=dict)
    """The most typical segments of each discovered concept."""
    sortings: dict[str, list[bytes]] = field(default_factory=dict)
    """For each concept, images that run from the least of it to the most."""
    clusters: list[list[bytes]] = field(default_factory=list)
    """The images nearest to the centre of each cluster in the record."""
    local: list[LocalRule] = field(default_factory=list)
    influential: list[InfluentialExamples] = field(default_factory=list)
    simulated: bool = False
    """Whether some of the pictures may be evaluation photos in which the face was changed."""
