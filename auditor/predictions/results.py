"""The `Results` type: all that an audit without a model needs to know."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from auditor.config import AuditConfig
from auditor.data.tables import Table
from auditor.outcomes.arguments import AssessArguments
from auditor.record import Blocker, ImageSummary
from auditor.record.annex import Exclusion
from auditor.tasks.base import Task
from auditor.tasks.recorded import RecordedScores


@dataclass(frozen=True)
class Results:
    """A model's recorded results, ready to be assessed. Each kind of file has a reader for it."""

    config: AuditConfig
    """The user's settings, with anything that the file made clear filled in."""
    task: Task
    description: str
    """How the results were read, in sentences for the report."""
    arguments: AssessArguments
    table: Table
    """Has a row for each example, and may have protected columns that the config does not list."""
    data: ImageSummary
    sha256: str
    """The hash of the results, with their groups and labels, whatever their order or format."""
    scores: RecordedScores | None = None
    person_ids: Sequence[str] | None = None
    """Each example's person, by an id that means the same person in a later audit."""
    exclusions: list[Exclusion] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    """What is wrong with the results themselves."""
    if_labels_contradict: str | None = None
    """The error to raise if the labels oppose the results, where their meaning was assumed."""
