"""What went into an audit: the model, the images and the machine."""

from auditor.config import TaskName
from auditor.record.base import Entry


class ModelSummary(Entry):
    name: str
    weights_sha256: str
    """Of the loaded tensors, with their names, types and shapes."""
    code_sha256: str | None
    """Of the file that builds a python: model."""
    computation_sha256: str | None = None
    """Of each step of a forward pass, with its constants. None if they can depend on the image."""
    outputs_sha256: str | None = None
    """Of the logits of every audited image. Another device or batch size changes their rounding."""
    untrained: bool
    """A python: model with no checkpoint, whose weights differ each time it is built."""
    parameters: int
    task: TaskName
    classes: int
    input_shape: list[int]
    preprocessing: str
    mean: list[float]
    std: list[float]


class Reproduction(Entry):
    """The audited model against the served one's scores or decisions."""

    columns: list[str]
    decisions: bool
    """Whether one of them holds decisions. Scores alone do not show the threshold."""
    images: int
    """Those that were compared."""
    differing: int


class GroupCount(Entry):
    group: str | None
    """None for images with no group."""
    listed: int
    """`used` plus all of `excluded`."""
    used: int
    subjects: int
    excluded: dict[str, int]
    """By reason."""


class ImageSummary(Entry):
    name: str
    origin: str
    sha256: str
    """Of each image's bytes with its labels, in no particular order."""
    labelled_by: str | None
    subject: str | None
    """The column that tells people apart."""
    groups: list[GroupCount]
    notes: list[str]


class PackSummary(ImageSummary):
    columns: list[str]
    """Those that give the groups."""
    match: list[str]
    reference: str | None
    simulated: bool
    version: str | None
    """A shipped pack's."""
    card: dict[str, str]
    """A shipped pack's data card, by heading."""
    coverage: float | None = None
    """The share of the evaluation images within the pack's range. None if it was not measured."""
    representative: bool = False
    """The user's word that the pack is like the model's inputs."""
    subgroups: dict[str, list[str]] = {}
    """The other attributes' groups within which its comparisons were tested too."""


class Run(Entry):
    seed: int
    device: str
    precision: str
    batch_size: int
    seconds: float
    versions: dict[str, str]
