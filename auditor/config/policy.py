"""The limits that a model is held to."""

import datetime
import re
from typing import Annotated, Literal

from pydantic import (
    Field,
    PositiveFloat,
    field_validator,
)

from auditor.config.base import (
    Declaration,
    Name,
    Section,
    Share,
)

Correction = Literal["max-t", "holm", "bonferroni", "fdr_bh", "fdr_by"]

DEFAULT_TOLERANCE = 0.223  # an odds ratio of 1.25


class LimitConfig(Section):
    """Replaces the metric's default limit. With neither bound, the metric only describes."""

    metric: Name
    attribute: Name | None = None
    """One of data.groups. By default, all of them."""
    min_ratio: float | None = Field(default=None, gt=0, le=1)
    max_gap: float | None = Field(default=None, ge=0)


class WaiverConfig(Section):
    """Accepts one finding for a time. It stays in the report, and stops failing the run."""

    finding: Name
    """Its id, as the report prints it."""
    reason: Name
    approver: Name
    expires: datetime.date
    """The last day on which it holds, in UTC."""
    worst: float | Annotated[dict[Literal["ratio", "gap", "value"], float], Field(min_length=1)]
    """The worst value accepted: an odds ratio, a regression's difference, or what an outcome's
    limit is set on. A table names the measures of an outcome that has several limits."""

    @field_validator("finding")
    @classmethod
    def _an_id(cls, finding: str) -> str:
        if not re.fullmatch(r"[TO]-[0-9A-F]{8}", finding.upper()):
            raise ValueError(f'"{finding}" is not a finding\'s id, which looks like T-765f7219.')
        return finding.capitalize()


class PolicyConfig(Section):
    alpha: float = Field(default=0.05, ge=1e-4, lt=0.5)
    tolerance: PositiveFloat | None = None
    """The largest acceptable effect. By default 0.223 in log-odds; a regression needs its own."""
    correction: Correction = "max-t"
    favourable: int | str | None = None
    """The class that people want, for outcome metrics."""
    threshold: float | None = None
    """The lowest probability of that class which selects. By default 0.5, or the top class."""
    min_accuracy: Share | None = None
    limits: list[LimitConfig] = []
    rationale: Declaration = None
    """Why these limits suit the intended use."""
    owner: Declaration = None
    date: datetime.date | None = None
    """When the limits were fixed."""
    waivers: list[WaiverConfig] = []
    review_days: int | None = Field(default=None, ge=1, le=3660)
    """The most days from one review to the next. By default 35."""

    @field_validator("waivers")
    @classmethod
    def _one_each(cls, waivers: list[WaiverConfig]) -> list[WaiverConfig]:
        ids = [waiver.finding for waiver in waivers]
        if twice := [finding for finding in ids if ids.count(finding) > 1]:
            raise ValueError(f"{twice[0]} has two waivers. Keep the one that should hold.")
        return waivers
