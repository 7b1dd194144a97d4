"""What the user fixed or declared before the audit. None means not declared."""

import datetime
from typing import Literal

from pydantic import Field

from auditor.config import DEFAULT_LIMITS, Correction, Paper, WaivedMeasure
from auditor.record.base import Entry


class PolicyLimit(Entry):
    metric: str
    attribute: str | None
    min_ratio: float | None
    max_gap: float | None


class Waiver(Entry):
    finding: str
    reason: str
    approver: str
    expires: datetime.date
    worst: float | dict[WaivedMeasure, float]


class WaiverState(Waiver):
    state: Literal["waived", "expired", "exceeded", "unneeded", "unmatched"]
    note: str
    """The state, in words."""

    @property
    def reopened(self) -> bool:
        return self.state in ("expired", "exceeded")


class Policy(Entry):
    alpha: float
    tolerance: float
    """On concept effects: in log-odds, or in a regression's own units."""
    correction: Correction
    favourable: int | str | None
    threshold: float | None
    min_accuracy: float | None
    limits: list[PolicyLimit]
    rationale: str | None
    owner: str | None
    date: datetime.date | None
    waivers: list[Waiver] = []
    review_days: int | None = None
    min_rate_ratio: float = DEFAULT_LIMITS["min_rate_ratio"]
    max_rate_gap: float = DEFAULT_LIMITS["max_rate_gap"]
    severe_rate_ratio: float = DEFAULT_LIMITS["severe_rate_ratio"]
    negligible_rate_gap: float = DEFAULT_LIMITS["negligible_rate_gap"]
    max_rank_gap: float = DEFAULT_LIMITS["max_rank_gap"]
    max_paired_rate_gap: float = DEFAULT_LIMITS["max_paired_rate_gap"]
    max_paired_rank_gap: float = DEFAULT_LIMITS["max_paired_rank_gap"]
    min_coverage: float = DEFAULT_LIMITS["min_coverage"]
    sha256: str
    """Of the other fields, as JSON with sorted keys. From `waivers` on, defaults are left out."""


class Declared(Entry):
    intended_use: str | None
    data_period: str | None
    data_origin: str | None


class Presentation(Entry):
    paper: Paper
    logo: str | None = Field(pattern=r"^[A-Za-z0-9+/=]+$")
    """A PNG, in base64."""
