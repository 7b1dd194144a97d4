"""The settings of the policy: the limits that a model is held to, and waivers."""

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
    Text,
)

Correction = Literal["max-t", "holm", "bonferroni", "fdr_bh", "fdr_by"]

DEFAULT_TOLERANCE = 0.223  # an odds ratio of 1.25
NIST_MULTIPLE = 1.25  # SP 800-63A's limit on a group's error rate, over the overall rate


# The limits on concept findings and on error rates. Rates are shares, and ranks are percentiles.
DEFAULT_LIMITS = {
    "min_rate_ratio": 0.8,
    "max_rate_gap": 0.05,
    "severe_rate_ratio": 0.5,
    "negligible_rate_gap": 0.01,
    "max_rank_gap": 7.0,
    "max_paired_rate_gap": 0.03,
    "max_paired_rank_gap": 3.0,
    "min_coverage": 0.8,
}

WaivedMeasure = Literal[
    "ratio",
    "gap",
    "value",
    "multiple",
    "rate_gap",
    "rate_ratio",
    "rank_gap",
    "odds_ratio",
    "effect",
    "subgroup_rate_gap",
    "subgroup_rate_ratio",
    "subgroup_rank_gap",
    "subgroup_effect",
]
RankPoints = Annotated[float, Field(ge=0.5, lt=50)]


class LimitConfig(Section):
    """A limit that replaces an outcome metric's default.

    With neither `min_ratio` nor `max_gap`, the metric is reported but not judged.
    """

    metric: Name
    """The outcome metric, such as "fpr"."""
    attribute: Name | None = None
    """The one of data.groups that the limit applies to. By default, all of them."""
    min_ratio: float | None = Field(default=None, gt=0, le=1)
    """The lowest acceptable ratio between a group's value and the best-off group's."""
    max_gap: float | None = Field(default=None, ge=0)
    """The largest acceptable difference between a group's value and the best-off group's."""


class WaiverConfig(Section):
    """Accepts one finding for a time. It stays in the report, but no longer fails the run."""

    finding: Name
    """The finding's id, as the report prints it."""
    reason: Text
    """Why the finding is accepted."""
    approver: Name
    """Who accepts it."""
    expires: datetime.date
    """The last day on which the waiver holds, in UTC."""
    worst: float | Annotated[dict[WaivedMeasure, float], Field(min_length=1)]
    """The worst values that are accepted. Give a table of a concept finding's rate_gap, rate_ratio
    and rank_gap, or of an outcome's measures. A single number is a regression's difference, or an
    outcome's ratio."""

    @field_validator("finding")
    @classmethod
    def _check_finding_id(cls, finding: str) -> str:
        if not re.fullmatch(r"[TO]-[0-9A-F]{8}", finding.upper()):
            raise ValueError(f'"{finding}" is not a finding\'s id, which looks like T-765f7219.')
        return finding.capitalize()


class PolicyConfig(Section):
    """The limits that the model is held to, and who set them."""

    alpha: float = Field(default=0.05, ge=1e-4, lt=0.5)
    """The significance level."""
    tolerance: PositiveFloat | None = None
    """For a regression, the largest acceptable gap in the output's units. For a classifier, an
    additional limit in log-odds, where 0.223 counts as unset."""
    min_rate_ratio: Share = DEFAULT_LIMITS["min_rate_ratio"]
    """Two rates are past the limit if their ratio is below this, unless their gap is negligible."""
    max_rate_gap: Share = DEFAULT_LIMITS["max_rate_gap"]
    """Below this gap (0.05 is 5 points), two rates can be clear at any ratio that is not severe."""
    severe_rate_ratio: float = Field(default=DEFAULT_LIMITS["severe_rate_ratio"], ge=0, lt=1)
    """Below this ratio, two rates are past the limit however small their gap."""
    negligible_rate_gap: float = Field(default=DEFAULT_LIMITS["negligible_rate_gap"], ge=0, lt=1)
    """Below this gap, two rates can be clear at any ratio."""
    max_rank_gap: RankPoints = DEFAULT_LIMITS["max_rank_gap"]
    """The limit on the rank gap, in percentile points."""
    max_paired_rate_gap: Share = DEFAULT_LIMITS["max_paired_rate_gap"]
    """The net share of decisions that may change, for a pack with the same people on both sides."""
    max_paired_rank_gap: RankPoints = DEFAULT_LIMITS["max_paired_rank_gap"]
    """The limit on the rank gap, for a pack with the same people on both sides."""
    min_coverage: float = Field(default=DEFAULT_LIMITS["min_coverage"], ge=0, le=0.95)
    """The share of the evaluation images that must lie within a pack's range for the pack to be
    cleared."""
    correction: Correction = "max-t"
    """The multiple-comparison correction for the concept tests."""
    favourable: int | str | None = None
    """The class that people want to get. Without it, both results of a binary decision are
    judged."""
    threshold: float | None = None
    """The lowest probability at which an image gets the favourable class, or any independent label.
    By default 0.5, or the top class. For a regression, the lowest output that counts as
    selected. For verification, the similarity or distance at which two faces match."""
    fmr: float | None = Field(default=None, gt=0, lt=0.5)
    """For verification, in place of a threshold: the overall false match rate to fit one to."""
    max_error_multiple: float | None = Field(default=None, gt=1, lt=2)
    """For verification, the most that a group's error rate may be, as a multiple of the overall
    rate. By default 1.25."""
    min_accuracy: Share | None = None
    """The lowest acceptable accuracy, for each group and overall."""
    limits: list[LimitConfig] = []
    rationale: Declaration = None
    """Why these limits suit the intended use. Printed in the report."""
    owner: Declaration = None
    """Who set the limits."""
    date: datetime.date | None = None
    """When the limits were set."""
    waivers: list[WaiverConfig] = []
    review_days: int | None = Field(default=None, ge=1, le=3660)
    """The maximum number of days between reviews. By default 35."""

    @field_validator("waivers")
    @classmethod
    def _check_distinct_findings(cls, waivers: list[WaiverConfig]) -> list[WaiverConfig]:
        ids = [waiver.finding for waiver in waivers]
        if repeated := [finding for finding in ids if ids.count(finding) > 1]:
            raise ValueError(f"{repeated[0]} has two waivers. Keep the one that should hold.")
        return waivers
