"""The limits that a model is held to."""

import datetime
from typing import Literal

from pydantic import (
    Field,
    PositiveFloat,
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
