"""What changed between two audits. compare.json is the dump of a Comparison."""

from collections import Counter
from typing import Any, Literal, Self

from pydantic import AwareDatetime

from auditor import __version__
from auditor.record import Finding, Outcome
from auditor.record.base import Document, Entry, Interval, Measure, Verdict
from auditor.record.header import Header
from auditor.record.policy import Presentation, WaiverState

Unit = Literal["log-odds", "ratio", "share", "rank", "units", "small rate", "multiple"]
# In the order that reports list them.
Status = Literal[
    "new", "worse", "continuing", "vanished", "unlike", "better", "resolved", "added", "steady"
]
Part = Literal["model", "data", "packs", "policy"]


class Question(Entry):
    """What a finding is about."""

    id: str
    attribute: str
    group: str
    versus: str | None
    """For a concept test, the other side: a group, or "rest"."""
    target: str | None
    metric: str | None
    """For an outcome check, its metric. None for a concept test."""

    @classmethod
    def of(cls, row: Finding | Outcome) -> Self:
        return cls(
            id=row.id,
            attribute=row.attribute,
            group=row.group,
            versus=row.versus if isinstance(row, Finding) else None,
            target=row.target,
            metric=row.metric if isinstance(row, Outcome) else None,
        )


class Reading(Entry):
    """A number that a limit can be set on."""

    measure: Measure
    layer: str | None
    where: str | None = None
    """The subgroup that the gap was measured in, if any."""
    unit: Unit
    value: float
    ci: Interval
    limit: float | None


class Change(Entry):
    """What became of one finding between two audits."""

    question: Question
    status: Status
    reason: str
    verdict_before: Verdict | None
    verdict_after: Verdict | None
    waived: bool
    """Whether the later audit's policy waives the finding."""
    before: Reading | None
    after: Reading | None
    difference: float | None = None
    """After minus before. None where they cannot be subtracted."""
    ci: Interval | None = None
    """The difference's interval, at the level 1 - alpha."""
    p: float | None = None
    p_adjusted: float | None = None
    """The p-value after Holm's correction over every difference in the comparison."""
    out_of_sight: bool = False
    """Whether a flag has gone only because its layer or subgroup is no longer compared."""
    moved: bool = False
    """Whether the gap has moved by more than chance and may be past its limit, although the audits
    cannot tell if it has grown or shrunk. It fails no comparison."""

    @property
    def fails(self) -> bool:
        """Whether the finding is new or worse, and not waived."""
        return self.status in ("new", "worse") and not self.waived

    @property
    def newly_flagged(self) -> bool:
        """Whether only the later audit flags the finding, even if the change could be chance."""
        return self.verdict_after == "flagged" and self.verdict_before != "flagged"

    @property
    def lost(self) -> bool:
        """Whether an earlier flag can no longer be checked, so is neither standing nor resolved."""
        dropped = self.verdict_before == "flagged" and self.verdict_after != "flagged"
        return self.out_of_sight or (dropped and self.status in ("vanished", "unlike"))


class Shift(Entry):
    """One test of whether two batches of images, or the model's results on them, differ."""

    kind: Literal["group mix", "unknown share", "scores", "concept sensitivity", "accuracy"]
    subject: str
    unit: Literal["share", "units", "small rate"]
    before: float
    after: float
    ci: Interval
    """The interval of after minus before, at the level 1 - alpha."""
    p: float
    p_adjusted: float = 1
    """The p-value after Holm's correction over every test of drift, or of accuracy."""
    shifted: bool = False
    """Whether it changed by more than chance. For accuracy, only a change for the worse counts."""


class Drift(Entry):
    """A family of tests of whether two batches of images, or the results on them, differ."""

    shifts: list[Shift]
    not_assessed: list[str]
    """What could not be tested, and why."""

    @property
    def shifted(self) -> list[Shift]:
        """The tests that found a change."""
        return [shift for shift in self.shifts if shift.shifted]

    @property
    def kinds(self) -> list[str]:
        """The kinds of test that found a change."""
        return list(dict.fromkeys(shift.kind for shift in self.shifted))


class Side(Entry):
    """One of the two audits."""

    name: str
    """The name of the audit's folder."""
    model: str
    created: AwareDatetime
    verdict: Verdict
    sha256: str
    """The hash of its audit.json."""


class Comparison(Document):
    """The contents of compare.json. `AuditComparison` adds saving and loading to it."""

    format: Literal[1, 2] = 2
    """Format 2 only adds to format 1."""
    old: Side
    new: Side
    alpha: float
    changed: dict[Part, str]
    """The inputs that differ, and how."""
    predictions_only: bool = False
    """Whether either audit is of a table of predictions. A change under "model" then means that
    the predictions differ, which they may although the model is the same."""
    output_only: bool
    """Whether the architectures differ, so that no hidden layer is compared."""
    notices: list[str]
    """Loosened limits, vanished groups, and whatever else a reader must not miss."""
    findings: list[Change]
    """The change in each finding, with the most pressing first."""
    drift: Drift
    accuracy: Drift = Drift(shifts=[], not_assessed=[])
    """The tests of whether accuracy fell, overall and for each class. They fail no comparison."""
    waivers: list[WaiverState]
    """The state of each of the later audit's waivers."""
    header: Header | None = None
    """What the frame around the reports shows, taken from the later audit. It is left out of
    review.json, which is rendered with its own audit, and of files from earlier releases."""

    @property
    def failed(self) -> bool:
        """Whether anything is new or worse, and not waived."""
        return any(change.fails for change in self.findings)

    @property
    def lost(self) -> bool:
        """Whether any earlier flag can no longer be checked."""
        return any(change.lost for change in self.findings)

    @property
    def notable(self) -> list[Change]:
        """The findings that are flagged in either audit, or that have changed."""
        return [
            change
            for change in self.findings
            if change.moved or change.status not in ("steady", "added")
        ]

    @property
    def counts(self) -> Counter[Status]:
        """The number of findings with each status."""
        return Counter(change.status for change in self.findings)


def add_default_header(comparison: dict[str, Any]) -> dict[str, Any]:
    """Migrate the contents of a compare.json that an earlier release wrote without a header.

    The later audit's logo, paper size and release were not stored, so the reports get no logo,
    the default paper, and the number of the release that renders them.
    """
    later = Side.model_validate(comparison.get("new"))
    header = Header(
        model=later.model,
        created=later.created,
        version=__version__,
        presentation=Presentation(paper="A4", logo=None),
    )
    return comparison | {"format": 2, "header": header}
