"""The record of an audit. audit.json is its dump, and every report is rendered from it."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import AwareDatetime, PrivateAttr, model_validator

from auditor.record import migrations
from auditor.record.annex import Annex
from auditor.record.attribution import Attribution
from auditor.record.base import MIN_CLEAR, MIN_TESTED, Document, Verdict, finding_id
from auditor.record.batch import Scores, Sensitivity
from auditor.record.blockers import Blocker
from auditor.record.inputs import (
    GroupCount,
    ImageSummary,
    ModelSummary,
    PackSummary,
    Reproduction,
    Run,
)
from auditor.record.outcomes import Outcome, OutcomeOverview
from auditor.record.policy import Declared, Policy, Presentation, WaiverState
from auditor.record.tcav import REST, Finding, Method, Overlap, Subgroup, Target

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

__all__ = [
    "MIN_CLEAR",
    "MIN_TESTED",
    "REST",
    "AuditRecord",
    "Blocker",
    "Finding",
    "GroupCount",
    "ImageSummary",
    "Method",
    "ModelSummary",
    "Outcome",
    "Overlap",
    "PackSummary",
    "Run",
    "Subgroup",
    "Target",
    "Verdict",
    "finding_id",
    "overall",
]

RECORD = "audit.json"


def overall(verdicts: Iterable[Verdict | None]) -> Verdict:
    found = set(verdicts) - {None}
    return "flagged" if "flagged" in found else "clear" if found == {"clear"} else "inconclusive"


class AuditRecord(Document):
    what: ClassVar[str] = "an audit record"
    format: Literal[2] = 2
    rule: Literal["decisions", "log-odds"] = "decisions"
    """What gave the verdicts. Up to release 0.2.0 it was the mean log-odds, at every layer."""
    verdict: Verdict
    blockers: list[Blocker] = []
    """What keeps it from being clear, whatever the intervals say."""
    created: AwareDatetime
    model: ModelSummary
    reproduction: Reproduction | None = None
    """None where the served model's results were not given, and so not checked."""
    declared: Declared
    policy: Policy
    method: Method
    packs: list[PackSummary]
    data: ImageSummary | None
    tcav: list[Finding]
    overlaps: list[Overlap]
    outcomes: list[Outcome]
    outcome_overview: OutcomeOverview | None
    attribution: Attribution | None
    config: dict[str, Any]
    """The settings that differ from the defaults, with paths cut down to their last parts."""
    config_sha256: str
    run: Run
    presentation: Presentation
    waivers: list[WaiverState] = []
    """What became of each of the policy's waivers, on the day of the audit."""
    scores: Scores | None = None
    """Of the evaluation images as a whole, for drift."""
    sensitivities: list[Sensitivity] = []
    """Likewise. Only a review measures them."""

    _annex: Annex | None = PrivateAttr(None)
    _templates: Path | None = PrivateAttr(None)
    _sealed: bytes = PrivateAttr(b"")

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, data: Any) -> Any:
        old = isinstance(data, dict) and data.get("format") == 1
        return migrations.from_format_1(data) if old else data

    def __eq__(self, other: object) -> bool:
        # The annex travels with a fresh record, but is no part of it.
        return isinstance(other, AuditRecord) and dict(self) == dict(other)

    @property
    def deciding(self) -> list[Finding | Outcome]:
        """The rows that count towards the verdict."""
        return [*self.method.deciding(self.tcav), *(row for row in self.outcomes if row.verdict)]

    @property
    def waived(self) -> dict[str, WaiverState]:
        """The waivers in force, by finding."""
        return {each.finding: each for each in self.waivers if each.state == "waived"}

    @property
    def status(self) -> Verdict:
        """The verdict with waived findings set aside. It sets the exit status."""
        if not (waived := self.waived):
            return self.verdict
        verdicts = ["clear" if row.id in waived else row.verdict for row in self.deciding]
        blocked = self.model.untrained or any(
            not blocker.findings or {*blocker.findings} - waived.keys() for blocker in self.blockers
        )
        return overall([*verdicts, "inconclusive" if blocked else None])

    def to_frame(self) -> "DataFrame":
        """Return a DataFrame with one row for each finding, indexed by id, flagged ones first.

        A concept finding's `gap` is its group's value less the other side's. An outcome's is how
        far its group falls short of the best-off one. `gap_low` and `gap_high` are the interval.
        `value` and `value_versus` are the two sides' own. Withheld figures are NaN.
        """
        from auditor.report import notebook

        return notebook.to_frame(self)

    def plot(self, most: int = 25) -> "Figure":
        """Return a matplotlib figure of the `most` worst findings' gaps, with their intervals."""
        from auditor.report import notebook

        return notebook.plot(self, most)

    def _repr_html_(self) -> str:
        from auditor.report import notebook

        return notebook.to_html(self)

    def __repr__(self) -> str:
        found = Counter(overall(v) for v in self._verdicts_by_finding().values())
        counts = ", ".join(
            f"{found[verdict]} {verdict}" for verdict in ("flagged", "inconclusive", "clear")
        )
        return f"<AuditRecord of {self.model.name!r}: {self.verdict} ({counts})>"

    __str__ = __repr__

    def _verdicts_by_finding(self) -> dict[str, list[Verdict | None]]:
        found = defaultdict(list)
        for row in self.deciding:
            found[row.id].append(row.verdict)
        return found

    def seal(self) -> None:
        """Vouch for it as it now is: it comes from an audit, or from a file that is unchanged."""
        self._sealed = hashlib.sha256(self.dump()).digest()

    def is_sealed(self, dump: bytes) -> bool:
        return self._sealed == hashlib.sha256(dump).digest()

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the record, the reports and the annex. An earlier audit there is kept."""
        from auditor.report.folder import save

        return save(self, Path(folder), self._annex, self._templates)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read audit.json, or the folder that holds it."""
        from auditor.store.storage import matches

        file = Path(path) / RECORD if Path(path).is_dir() else Path(path)
        record = cls.read(file)
        if matches(file.parent, file.name):
            record.seal()
        return record
