"""The record of an audit. It is stored as audit.json, and every report is rendered from it."""

import hashlib
from collections import Counter, defaultdict
from typing import Any, ClassVar, Literal

from pydantic import AwareDatetime, ConfigDict, PrivateAttr, model_validator

from auditor.record.attribution import Attribution
from auditor.record.base import VERDICTS, Document, Verdict, overall
from auditor.record.batch import Scores, Sensitivity
from auditor.record.blockers import Blocker
from auditor.record.columns import ColumnResults
from auditor.record.header import Header
from auditor.record.inputs import (
    ImageSummary,
    ModelSummary,
    PackSummary,
    Reproduction,
    Run,
)
from auditor.record.migrations import migrate
from auditor.record.outcomes import Outcome, OutcomeOverview
from auditor.record.policy import Declared, Policy, Presentation, WaiverState
from auditor.record.replicates import ReplicatesByFinding
from auditor.record.tcav import Finding, Method, Overlap
from auditor.record.verification import VerificationSummary
from auditor.text import CROSS, name_key

RECORD = "audit.json"


class Record(Document):
    """The contents of audit.json. `auditor.AuditRecord` adds saving and plotting to it."""

    model_config = ConfigDict(title="AuditRecord")
    what: ClassVar[str] = "an audit record"
    format: Literal[2] = 2
    """The version of this schema. Records in an earlier format are converted as they are read."""
    rule: Literal["decisions", "log-odds"] = "decisions"
    """The rule that gave the verdicts. "decisions" judges the model's output. "log-odds", used up
    to release 0.2.0, judged the mean log-odds at every layer."""
    verdict: Verdict
    """"flagged" if any finding is flagged, "clear" if every finding is clear and nothing blocks a
    clear, and otherwise "inconclusive". Waivers do not change it."""
    blockers: list[Blocker] = []
    """The problems that keep the audit from being clear, whatever its intervals say."""
    created: AwareDatetime
    """When the audit was made."""
    model: ModelSummary
    reproduction: Reproduction | None = None
    """The check against the served model's results. None if those were not given."""
    declared: Declared
    policy: Policy
    method: Method
    packs: list[PackSummary]
    """The concept packs that were tested."""
    data: ImageSummary | None
    """The evaluation set. None if there was none."""
    tcav: list[Finding]
    """The concept tests, with one row for each comparison, class and layer."""
    overlaps: list[Overlap]
    """The most similar pairs of concepts from different packs, strongest first."""
    outcomes: list[Outcome]
    """The outcome metrics on the evaluation set, with one row for each metric and group."""
    outcome_overview: OutcomeOverview | None
    """What applies to all the outcome metrics. None if none were measured."""
    verification: VerificationSummary | None = None
    """For face verification, the threshold and the figures that set no verdict."""
    attribution: Attribution | None
    """The averaged attribution maps, and how faithful they are. None if attribution was off."""
    columns: ColumnResults | None = None
    """For a tabular model, each column's share of the main gaps, partial dependence and rules."""
    config: dict[str, Any]
    """The settings that differ from the defaults, with paths cut down to their last parts."""
    config_sha256: str
    """The SHA-256 of the audit's settings."""
    run: Run
    presentation: Presentation
    waivers: list[WaiverState] = []
    """The state of each of the policy's waivers on the day of the audit."""
    scores: Scores | None = None
    """The distribution of scores on the evaluation set, which is used to detect drift."""
    sensitivities: list[Sensitivity] = []
    """Concept sensitivities on the evaluation set, also for drift. Only a review measures them."""
    replicates: ReplicatesByFinding = {}
    """By finding id and measure, 16 coarsely rounded bootstrap replicates, one letter for each.
    They show how much sampling error two audits share. Only large groups have them. Other ids
    stand for accuracy over all groups, and for the people of a pack or of the evaluation set."""

    _sealed_sha256: bytes = PrivateAttr(b"")

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, data: Any) -> Any:
        return migrate(data) if isinstance(data, dict) else data

    def __eq__(self, other: object) -> bool:
        # The annex travels with a fresh record, but is no part of it.
        return isinstance(other, Record) and dict(self) == dict(other)

    @property
    def header(self) -> Header:
        return Header(
            model=self.model.name,
            input=self.model.input,
            created=self.created,
            version=self.run.versions["concept-auditor"],
            presentation=self.presentation,
        )

    @property
    def deciding(self) -> list[Finding | Outcome]:
        """The rows that count towards the verdict."""
        return [*self.method.deciding(self.tcav), *(row for row in self.outcomes if row.verdict)]

    @property
    def pack_attributes(self) -> dict[str, str]:
        """For each pack that is about one of the outcomes' attributes, that attribute."""
        unpaired, pairs = list(dict.fromkeys(row.attribute for row in self.outcomes)), {}
        for pack in self.packs:
            names = {name_key(pack.name), name_key(CROSS.join(pack.columns))}
            if attribute := next((name for name in unpaired if name_key(name) in names), None):
                pairs[pack.name] = attribute
                unpaired.remove(attribute)
        return pairs

    @property
    def waived(self) -> dict[str, WaiverState]:
        """The waivers in force, by finding id."""
        return {waiver.finding: waiver for waiver in self.waivers if waiver.state == "waived"}

    @property
    def status(self) -> Verdict:
        """The verdict with waived findings counted as clear. It sets the exit status."""
        if not (waived := self.waived):
            return self.verdict
        verdicts = ["clear" if row.id in waived else row.verdict for row in self.deciding]
        # Waivers lift a blocker only if it names findings, and all of those are waived.
        blocked = self.model.untrained or any(
            not blocker.findings or {*blocker.findings} - waived.keys() for blocker in self.blockers
        )
        return overall([*verdicts, "inconclusive" if blocked else None])

    def __repr__(self) -> str:
        tally = Counter(map(overall, self._verdicts_by_finding().values()))
        counts = ", ".join(f"{tally[verdict]} {verdict}" for verdict in VERDICTS)
        return f"<{type(self).__name__} of {self.model.name!r}: {self.verdict} ({counts})>"

    __str__ = __repr__

    def _verdicts_by_finding(self) -> dict[str, list[Verdict | None]]:
        verdicts = defaultdict(list)
        for row in self.deciding:
            verdicts[row.id].append(row.verdict)
        return verdicts

    def seal(self) -> None:
        """Mark the current contents as authentic: fresh from an audit, or from an unedited file."""
        self._sealed_sha256 = hashlib.sha256(self.dump()).digest()

    def is_sealed(self, dump: bytes) -> bool:
        """Return whether `dump` holds exactly the contents that were sealed."""
        return self._sealed_sha256 == hashlib.sha256(dump).digest()
