"""The record of an audit. audit.json is its dump, and every report is rendered from it."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import AwareDatetime, PrivateAttr, ValidationError

from auditor.config import describe
from auditor.errors import InputError
from auditor.record.annex import Annex
from auditor.record.attribution import Attribution
from auditor.record.base import MIN_CLEAR, MIN_TESTED, Entry, Verdict, finding_id
from auditor.record.inputs import GroupCount, ImageSummary, ModelSummary, PackSummary, Run
from auditor.record.outcomes import Outcome, OutcomeOverview
from auditor.record.policy import Declared, Policy, Presentation
from auditor.record.tcav import REST, Finding, Method, Overlap, Target

__all__ = [
    "MIN_CLEAR",
    "MIN_TESTED",
    "REST",
    "AuditRecord",
    "Finding",
    "GroupCount",
    "ImageSummary",
    "Method",
    "ModelSummary",
    "Outcome",
    "Overlap",
    "PackSummary",
    "Run",
    "Target",
    "Verdict",
    "finding_id",
    "overall",
]

FORMAT = 1
RECORD = "audit.json"


def overall(verdicts: Iterable[Verdict | None]) -> Verdict:
    found = set(verdicts) - {None}
    return "flagged" if "flagged" in found else "clear" if found == {"clear"} else "inconclusive"


class AuditRecord(Entry):
    format: Literal[1] = 1
    verdict: Verdict
    created: AwareDatetime
    model: ModelSummary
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

    _annex: Annex | None = PrivateAttr(None)
    _templates: Path | None = PrivateAttr(None)

    def __eq__(self, other: object) -> bool:
        # The annex travels with a fresh record, but is no part of it.
        return isinstance(other, AuditRecord) and dict(self) == dict(other)

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the record, the reports and the annex. An earlier audit there is kept."""
        from auditor.report.folder import save

        return save(self, Path(folder), self._annex, self._templates)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read audit.json, or the folder that holds it."""
        path = Path(path) / RECORD if Path(path).is_dir() else Path(path)
        try:
            data = json.loads(path.read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON: {error}.") from None
        version = data.get("format") if isinstance(data, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise InputError(f"{path} has format {version}. Upgrade concept-auditor to read it.")
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InputError(f"{path} is not an audit record:\n{describe(error)}") from None
