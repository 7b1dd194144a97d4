"""The record of an audit. audit.json is its dump, and every report is rendered from it."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, ClassVar, Literal

from pydantic import AwareDatetime, ConfigDict, PrivateAttr, model_validator

from auditor.record import migrations
from auditor.record.attribution import Attribution
from auditor.record.base import MIN_CLEAR, MIN_TESTED, Document, Verdict, finding_id
from auditor.record.batch import Scores, Sensitivity
from auditor.record.blockers import Blocker
from auditor.record.header import Header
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

__all__ = [
    "MIN_CLEAR",
    "MIN_TESTED",
    "REST",
    "Blocker",
    "Finding",
    "GroupCount",
    "ImageSummary",
    "Method",
    "ModelSummary",
    "Outcome",
    "Overlap",
    "PackSummary",
    "Record",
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


class Record(Document):
    """The contents of audit.json. `auditor.AuditRecord` adds saving and plotting to it."""

    model_config = ConfigDict(title="AuditRecord")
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

    _sealed: bytes = PrivateAttr(b"")

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, data: Any) -> Any:
        old = isinstance(data, dict) and data.get("format") == 1
        return migrations.from_format_1(data) if old else data

    def __eq__(self, other: object) -> bool:
        # The annex travels with a fresh record, but is no part of it.
        return isinstance(other, Record) and dict(self) == dict(other)

    @property
    def header(self) -> Header:
        return Header(
            model=self.model.name,
            created=self.created,
            version=self.run.versions["concept-auditor"],
            presentation=self.presentation,
        )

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

    def __repr__(self) -> str:
        found = Counter(overall(v) for v in self._verdicts_by_finding().values())
        counts = ", ".join(
            f"{found[verdict]} {verdict}" for verdict in ("flagged", "inconclusive", "clear")
        )
        return f"<{type(self).__name__} of {self.model.name!r}: {self.verdict} ({counts})>"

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
