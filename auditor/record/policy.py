"""What the user fixed or declared before the audit. None means not declared."""

import datetime

from pydantic import Field

from auditor.config import Correction, Paper
from auditor.record.base import Entry


class PolicyLimit(Entry):
    metric: str
    attribute: str | None
    min_ratio: float | None
    max_gap: float | None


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
    sha256: str
    """Of the other fields, as JSON with sorted keys."""


class Declared(Entry):
    intended_use: str | None
    data_period: str | None
    data_origin: str | None


class Presentation(Entry):
    paper: Paper
    logo: str | None = Field(pattern=r"^[A-Za-z0-9+/=]+$")
    """A PNG, in base64."""
