"""What went into an audit: the model, the data and the machine."""

from auditor.config import Returns, TaskName
from auditor.nouns import InputKind
from auditor.record.base import Entry
from auditor.record.columns import Switch
from auditor.record.terms import TermSummary


class Calls(Entry):
    """What an audit asked of a function that stands for the model."""

    made: int
    """The number of calls, with retries."""
    inputs: int
    """The number of distinct examples for which an answer was needed."""
    lost: int
    """How many of those got no answer."""
    resumed: int
    """How many of those had their answer from a stopped run, and were not asked for again."""
    altered: int
    """The number of altered inputs that were sent for attribution."""
    returns: Returns | None
    """How the answers were read. None for a regression's."""


class ModelSummary(Entry):
    """The audited model, with hashes that identify it."""

    name: str
    input: InputKind = "image"
    """The kind of input that was audited."""
    predictions_only: bool = False
    """Whether only a table of the model's predictions was audited, and no model was run."""
    weights_sha256: str
    """The SHA-256 of the loaded tensors, with their names, types and shapes. For an ONNX model it
    is that of its files, and for a function that of its code."""
    code_sha256: str | None
    """The SHA-256 of the file that builds a python: model. None for other sources."""
    computation_sha256: str | None = None
    """The SHA-256 of the steps of a forward pass, with their constants. None if the steps can
    depend on the input."""
    outputs_sha256: str | None = None
    """The SHA-256 of the logits of every audited example. Another device or batch size changes
    their rounding, and so this hash."""
    untrained: bool
    """Whether it is a python: model with no checkpoint, whose weights differ at each build."""
    parameters: int
    """The number of parameters."""
    task: TaskName
    """How the model's outputs were read."""
    classes: int
    """The number of classes, or of a regression's outputs."""
    input_shape: list[int]
    """The shape of one preprocessed input."""
    preprocessing: str
    """A description of how inputs were preprocessed."""
    mean: list[float]
    """The mean of each channel that was used to normalise inputs."""
    std: list[float]
    """The standard deviation of each channel that was used to normalise inputs."""
    access: str | None = None
    """For an ONNX model or an estimator, sentences on how it was run and what was audited."""
    calls: Calls | None = None
    """For a function, how it was called. The model behind it cannot be identified."""

    @property
    def decisions_only(self) -> bool:
        """Whether a function gave no scores, so that rank gaps and effects mean nothing."""
        return self.calls is not None and self.calls.returns == "decisions"


class Reproduction(Entry):
    """The check that the audited model gives the served model's scores or decisions."""

    columns: list[str]
    """The columns of the evaluation table that hold the served results."""
    decisions: bool
    """Whether one of the columns holds decisions. Scores alone do not show the threshold."""
    images: int
    """The number of examples that were compared."""
    differing: int
    """How many of those had a different result."""


class GroupCount(Entry):
    """How many of one group's examples were listed, used and left out."""

    group: str | None
    """The group's name. None for the examples that have no group."""
    listed: int
    """The number of examples listed, which is `used` plus all of `excluded`."""
    used: int
    subjects: int
    """The number of people in the examples that were used."""
    excluded: dict[str, int]
    """The number of examples left out, by reason."""


class ImageSummary(Entry):
    """A set of examples: where it came from, and how much of it was used."""

    name: str
    origin: str
    """Where the set was read from."""
    sha256: str
    """The SHA-256 of every example's bytes and labels. It does not depend on their order."""
    labelled_by: str | None
    """Who made the labels and how, if that was declared."""
    subject: str | None
    """The column that identifies each person, if there is one."""
    groups: list[GroupCount]
    notes: list[str]
    """Remarks for the reader on how the set was read."""


class FaceEdits(Entry):
    """How a pack was made by changing the faces in evaluation photos."""

    attribute: str
    """The attribute that was changed. If the audit did so unasked, a pack of this name has the
    results on its own images."""
    people: int
    """The number of people in the evaluation set."""
    examined: int
    """The number of photos, each of another person, in which a face was sought."""
    usable: int
    """How many of those had a face that could be changed."""
    unusable: dict[str, int]
    """The number of the others, by reason."""
    found_by: str
    """Where the positions of the faces came from."""
    labelled_needed: int | None = None
    """About how many real photos, labelled by group, it would take to clear a model with no gap."""


class PackSummary(ImageSummary):
    """A concept pack: a set of examples sorted into the groups of one attribute."""

    columns: list[str]
    """The columns that give the groups."""
    match: list[str]
    """The columns that were matched on. Groups are compared only where these are equal."""
    reference: str | None
    """The group that the others are compared with, if one was set."""
    simulated: bool
    """Whether the groups were rendered onto the same faces, as skin tones are."""
    version: str | None
    """The version of a shipped pack. None for the user's own."""
    card: dict[str, str]
    """A shipped pack's data card, as text by heading."""
    coverage: float | None = None
    """The share of the evaluation set within the pack's range. None if it was not measured."""
    representative: bool = False
    """Whether the user declared that the pack is like the model's real inputs."""
    subgroups: dict[str, list[str]] = {}
    """The groups of other attributes within which the comparisons were repeated, by attribute."""
    within: bool = False
    """Whether the examples are edited versions of the evaluation examples."""
    matched_sets: int | None = None
    """The number of sets of faces or names, one of each group, that were put into the examples."""
    edits: FaceEdits | None = None
    """How the faces were found and changed, if the examples are edited evaluation photos."""
    terms: TermSummary | None = None
    """How names or other terms were put into texts, if the examples are such texts."""
    from_data: bool = False
    """Whether the examples are the rows of a tabular model's evaluation set."""
    read_by_model: bool = False
    """Whether a tabular model is given a column that holds the attribute."""
    switch: Switch | None = None
    """Which columns were changed, if the rows are another pack's with their group switched."""


class PrecisionCheck(Entry):
    """How far the audited predictions are from those in float32, on a random sample."""

    examples: int
    mean_difference: float
    """The mean, over the examples, of each one's largest difference in any output."""
    largest_difference: float
    changed_decisions: int | None
    """How many of the examples get another decision. None for a regression."""


class Run(Entry):
    """How and where the audit ran."""

    seed: int
    device: str
    precision: str
    precision_check: PrecisionCheck | None = None
    """None in float32."""
    batch_size: int
    seconds: float
    """How long the audit took."""
    versions: dict[str, str]
    """The versions of concept-auditor, Python and the main libraries."""
