"""What changed between two audits. compare.json is the dump of a Comparison."""

import os
from collections import Counter
from pathlib import Path
from typing import Literal, Self

from pydantic import AwareDatetime, PrivateAttr

from auditor.record import Finding, Outcome, Record
from auditor.record.base import Document, Entry, Interval, Measure, Verdict
from auditor.record.policy import WaiverState

Unit = Literal["log-odds", "ratio", "share", "rank", "units"]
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
    """For a concept test: a group, or "rest"."""
    target: str | None
    metric: str | None
    """For an outcome check."""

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
    """For a gap in a subgroup, which one."""
    unit: Unit
    value: float
    ci: Interval
    limit: float | None


class Change(Entry):
    question: Question
    status: Status
    reason: str
    verdict_before: Verdict | None
    verdict_after: Verdict | None
    waived: bool
    """By the later audit's policy."""
    before: Reading | None
    after: Reading | None
    difference: float | None = None
    """After minus before. None where they cannot be subtracted."""
    ci: Interval | None = None
    """The difference's interval, at the level 1 - alpha."""
    p: float | None = None
    p_adjusted: float | None = None
    """By Holm's method, over every difference in the comparison."""
    out_of_sight: bool = False
    """It was flagged at a layer or in a subgroup that is not compared, and is not flagged now."""

    @property
    def fails(self) -> bool:
        return self.status in ("new", "worse") and not self.waived

    @property
    def lost(self) -> bool:
        """A flag that has dropped out of sight, and so is neither standing nor resolved."""
        dropped = self.verdict_before == "flagged" and self.verdict_after != "flagged"
        return self.out_of_sight or (dropped and self.status in ("vanished", "unlike"))


class Shift(Entry):
    """One test of whether two batches of images differ."""

    kind: Literal["group mix", "unknown share", "scores", "concept sensitivity"]
    subject: str
    unit: Literal["share", "units"]
    before: float
    after: float
    ci: Interval
    """Of after minus before, at the level 1 - alpha."""
    p: float
    p_adjusted: float = 1
    """By Holm's method, over every test of drift."""
    shifted: bool = False


class Drift(Entry):
    shifts: list[Shift]
    not_assessed: list[str]

    @property
    def shifted(self) -> list[Shift]:
        return [shift for shift in self.shifts if shift.shifted]

    @property
    def kinds(self) -> list[str]:
        """Those in which something shifted."""
        return list(dict.fromkeys(shift.kind for shift in self.shifted))


class Side(Entry):
    """One of the two audits."""

    name: str
    """Its folder's."""
    model: str
    created: AwareDatetime
    verdict: Verdict
    sha256: str
    """Of its audit.json."""


class Comparison(Document):
    format: Literal[1, 2] = 2
    """Format 2 only adds to format 1."""
    old: Side
    new: Side
    alpha: float
    changed: dict[Part, str]
    """The inputs that differ, and how."""
    output_only: bool
    """The architectures differ, so no hidden layer is compared."""
    notices: list[str]
    """Loosened limits, vanished groups, and whatever else a reader must not miss."""
    findings: list[Change]
    """The most pressing first."""
    drift: Drift
    waivers: list[WaiverState]
    """The later audit's."""

    _record: Record | None = PrivateAttr(None)

    @property
    def failed(self) -> bool:
        """Whether anything is new or worse, and not waived."""
        return any(change.fails for change in self.findings)

    @property
    def lost(self) -> bool:
        return any(change.lost for change in self.findings)

    @property
    def news(self) -> list[Change]:
        """Those that are flagged in either audit, or that have changed."""
        return [change for change in self.findings if change.status not in ("steady", "added")]

    @property
    def counts(self) -> Counter[Status]:
        return Counter(change.status for change in self.findings)

    def save(
        self, folder: str | os.PathLike[str], templates: Path | None = None, *, pdf: bool = True
    ) -> list[Path]:
        """Write the comparison and its reports. An earlier one there is kept."""
        from auditor.report.folder import save_comparison

        return save_comparison(self, self._record, Path(folder), templates, pdf)
