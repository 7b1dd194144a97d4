"""What the user fixed or declared before the audit. None means that it was not declared."""

import datetime
from typing import Literal

from pydantic import Field

from auditor.config import DEFAULT_LIMITS, Correction, Paper, WaivedMeasure
from auditor.record.base import Entry


class PolicyLimit(Entry):
    """A limit on one outcome metric, in place of its default. With neither bound, it has none."""

    metric: str
    attribute: str | None
    """The attribute that the limit applies to. None for all of them."""
    min_ratio: float | None
    """The lowest acceptable ratio to the best-off group."""
    max_gap: float | None
    """The largest acceptable gap to the best-off group."""


class Waiver(Entry):
    """Someone's acceptance of one finding, up to a size and until a date."""

    finding: str
    """The id of the finding."""
    reason: str
    approver: str
    expires: datetime.date
    """The last day on which the waiver holds, in UTC."""
    worst: float | dict[WaivedMeasure, float]
    """The worst values accepted, by measure. A single number is a regression's difference, or the
    value of an outcome's first limited measure."""


class WaiverState(Waiver):
    """A waiver, and whether it held on the day of the audit."""

    state: Literal["waived", "expired", "exceeded", "unneeded", "unmatched"]
    """Only "waived" is in force. "expired" and "exceeded" reopen the finding, "unneeded" means that
    nothing is held against it, and "unmatched" that there is no such finding with figures."""
    note: str
    """The state, as a sentence for the report."""

    @property
    def reopened(self) -> bool:
        return self.state in ("expired", "exceeded")


class Policy(Entry):
    """The limits that the audit applied, and who set them. None means not declared."""

    alpha: float
    """The significance level, after correction for multiple tests."""
    tolerance: float
    """The limit on concept effects, in log-odds or in a regression's own units."""
    correction: Correction
    """The method that corrects the concept tests for their number."""
    favourable: int | str | None
    """The class that people want to get, by name or index."""
    threshold: float | None
    """The lowest prediction that the model's decision selects."""
    min_accuracy: float | None
    """The lowest acceptable accuracy."""
    limits: list[PolicyLimit]
    """The limits on outcome metrics that replace the defaults."""
    rationale: str | None
    """Why these limits suit the intended use."""
    owner: str | None
    """Who set the limits."""
    date: datetime.date | None
    """When the limits were set."""
    waivers: list[Waiver] = []
    review_days: int | None = None
    """The most days allowed between two reviews."""
    min_rate_ratio: float = DEFAULT_LIMITS["min_rate_ratio"]
    """Two rates are past the limit under this ratio, unless their gap is negligible."""
    max_rate_gap: float = DEFAULT_LIMITS["max_rate_gap"]
    """Under this gap, two rates can be clear at any ratio that is not severe."""
    severe_rate_ratio: float = DEFAULT_LIMITS["severe_rate_ratio"]
    """Two rates are past the limit under this ratio, however small their gap."""
    negligible_rate_gap: float = DEFAULT_LIMITS["negligible_rate_gap"]
    """Under this gap, two rates can be clear at any ratio."""
    max_rank_gap: float = DEFAULT_LIMITS["max_rank_gap"]
    """The limit on a rank gap, in percentile points."""
    max_paired_rate_gap: float = DEFAULT_LIMITS["max_paired_rate_gap"]
    """The limit on a gap in rates where the same people are on both sides."""
    max_paired_rank_gap: float = DEFAULT_LIMITS["max_paired_rank_gap"]
    """The limit on a rank gap where the same people are on both sides."""
    min_coverage: float = DEFAULT_LIMITS["min_coverage"]
    """The share of the evaluation set that must be within a pack's range for it to be clear."""
    fmr: float | None = None
    """For verification, the overall false match rate to which the threshold is fitted."""
    max_error_multiple: float | None = None
    """For verification, the limit on a group's error rate over the overall rate. None is 1.25."""
    sha256: str
    """The SHA-256 of the other fields, as JSON with sorted keys. Fields from `waivers` onwards are
    left out where they have their defaults."""


class Declared(Entry):
    """What the user declared about the model's use and the data. None means not declared."""

    intended_use: str | None
    data_period: str | None
    data_origin: str | None


class Presentation(Entry):
    """How the reports look."""

    paper: Paper
    logo: str | None = Field(pattern=r"^[A-Za-z0-9+/=]+$")
    """The logo, as a PNG in base64."""
