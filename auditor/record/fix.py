"""The record of a fix. It is stored as fix.json, and holds no concept vector."""

from typing import ClassVar, Literal

from pydantic import AwareDatetime

from auditor.record.base import Document, Entry, Interval, Verdict
from auditor.record.header import Header

Remedy = Literal["erase", "refit", "retrain"]
Result = Literal["fixed", "no gap", "no remedy", "too costly", "failed test"]


class People(Entry):
    """Those for whom a cost is measured."""

    kind: Literal["everyone", "class", "rare classes", "group"]
    attribute: str | None = None
    name: str | None = None
    """The class or the group."""


class Trial(Entry):
    """One remedy at one strength, cross-fitted on the fitting people."""

    remedy: Remedy
    """"erase" only takes the cross-fitted step. Before that step, "refit" refits the last layer
    under a penalty on the gaps, and "retrain" without the most influential training examples."""
    strength: float
    """The share of the step that is taken. Erasing at 0 is the original model."""
    gap: float
    """The largest that is left of the flagged gaps in decision rate or in rank, in points."""
    flagged: int
    """The number of findings that would be flagged, old and new."""
    closes: bool
    """Whether it removes enough of the gaps to count as a remedy."""
    accuracy: float
    """The overall accuracy or, with no labels, the share of decisions that stay as they were."""
    worst_loss: float
    """The most that everyone, a class or a group loses of that."""
    worst_hit: People
    affordable: bool
    """Whether `worst_loss` is within the limit."""
    chosen: bool = False


class Accuracy(Entry):
    """The accuracy of both models for some held-out people, each of whom weighs the same.

    With no labels it is the share of the original's decisions that a model keeps.
    """

    who: People
    people: int
    before: float
    after: float
    ci: Interval
    """The 95% interval of `after - before`."""

    @property
    def loss(self) -> float:
        return self.before - self.after


class GapReading(Entry):
    """One audit's result for a concept finding. A gap is the group's value minus the other's."""

    verdict: Verdict | None
    rate_group: float | None
    rate_versus: float | None
    rate_ci: Interval | None
    rank_gap: float | None
    rank_ci: Interval | None


class GapChange(Entry):
    """One concept finding among the held-out people. A reading is None if its audit lacks it."""

    id: str
    attribute: str
    group: str
    versus: str
    target: str
    before: GapReading | None
    after: GapReading | None


class OutcomeReading(Entry):
    """One audit's result for an outcome finding."""

    verdict: Verdict | None
    value: float | None
    gap: float | None
    """How far the value falls short of the best-off group's."""
    gap_ci: Interval | None


class OutcomeChange(Entry):
    """One outcome metric of one group of the held-out people."""

    id: str
    attribute: str
    group: str
    metric: str
    target: str | None
    before: OutcomeReading | None
    after: OutcomeReading | None


class AuditReference(Entry):
    """One of the two audits of the held-out people."""

    verdict: Verdict
    status: Verdict
    """The verdict with waived findings counted as clear."""
    sha256: str
    """The hash of its audit.json."""
    weights_sha256: str


class FixRecord(Document):
    """The contents of fix.json."""

    what: ClassVar[str] = "the record of a fix"
    format: Literal[2] = 2
    header: Header
    created: AwareDatetime
    seconds: float
    result: Result
    """Only "fixed" has a model. With "no gap", nothing was flagged among the fitting people. With
    "no remedy", nothing closed the gaps, and with "too costly", nothing did within the limit. With
    "failed test", the chosen remedy passed the limit among the held-out people."""
    model_file: str | None
    """The name of the fixed model's file or folder."""
    fitting_people: int
    held_out_people: int
    flagged_attributes: list[str]
    """The attributes that were flagged among the fitting people."""
    unlike_inputs: list[str]
    """The packs that fitted nothing, because they are not known to be like the model's inputs."""
    favourable: str | None
    """The class that the policy declares favourable."""
    labelled: bool
    """Whether the costs are in accuracy. If not, they are in changed decisions."""
    limit: float
    """The most that everyone, a class or a group may lose."""
    trials: list[Trial]
    before: AuditReference
    after: AuditReference | None
    """None unless there is a fixed model."""
    gaps: list[GapChange]
    outcomes: list[OutcomeChange]
    accuracy: list[Accuracy]
    """Overall, by class and by group, less any that would reveal a few people's results."""
    accuracy_withheld: int
    """The number of such figures that are left out. The limit holds for them too."""
    changed: float | None
    """The share of the held-out evaluation examples whose decision changed."""
    changed_in_packs: bool
    """Whether `changed` is of the packs' examples, because there is no evaluation set."""

    @property
    def status(self) -> Verdict:
        """The status of the model that the user is left with. It sets the exit status."""
        if self.after:
            return self.after.status
        return self.before.status if self.result == "no gap" else "flagged"

    @property
    def chosen(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.chosen), None)
