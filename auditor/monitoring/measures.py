"""The one form in which findings are compared: readings with standard errors, and their limits."""

from dataclasses import dataclass, field, replace

from scipy import special

from auditor.policy.limits import RateLimits
from auditor.record import Subgroup, Verdict
from auditor.record.base import Interval
from auditor.record.changes import Question, Reading
from auditor.record.replicates import decode
from auditor.record.tcav import SubgroupGaps

OUTPUT = "output"
CONCEPT_ALPHA = 0.05  # a concept finding's intervals are at 95%, whatever the policy's alpha


def severity(measure: str, value: float) -> float:
    """Return the value of a measure, or of a limit on it, on a scale where more is worse."""
    return -value if measure.endswith(("ratio", "value")) else abs(value)


def looser_limits(old: dict[str, float], new: dict[str, float]) -> list[str]:
    """Return the names of the limits in `old` that `new` relaxes or drops."""
    return [
        name
        for name in old
        if name not in new or severity(name, new[name]) > severity(name, old[name])
    ]


def subgroup_name(subgroup: Subgroup | SubgroupGaps) -> str:
    if isinstance(subgroup, Subgroup) and not subgroup.within:
        return f"against {subgroup.versus} alone"
    assert subgroup.within
    attribute, group = subgroup.within
    return f"where {attribute} is {group}"


def reading_key(measure: str, where: str | None = None) -> str:
    """Return the key of a concept finding's reading, in the whole pack or in a subgroup.

    The whole pack's effect is keyed by its layer, so that it pairs with that of a format 1 record.
    """
    if where:
        return f"{measure} {where}"
    return OUTPUT if measure == "effect" else measure


@dataclass(frozen=True)
class StandardErrors:
    """Standard errors below and above an estimate. They differ for a rate near 0 or 1."""

    down: float
    up: float
    df: float
    rivals: int = 1
    """The number of groups that the best-off group was picked from."""
    replicates: tuple[float, ...] = ()
    """The estimate's bootstrap replicates, in standard errors, if the record has them."""

    @classmethod
    def of(
        cls, value: float, ci: Interval, alpha: float, df: float, code: str = ""
    ) -> "StandardErrors":
        """Recover the standard errors from an interval at the level 1 - alpha.

        `code` is the estimate's replicates, as the record stores them.
        """
        quantile = special.stdtrit(df, 1 - alpha / 2)
        down, up = (value - ci[0]) / quantile, (ci[1] - value) / quantile
        return cls(down, up, df, replicates=decode(code))

    @property
    def mean(self) -> float:
        return (self.down + self.up) / 2


@dataclass(frozen=True, kw_only=True)
class TrackedFinding:
    """One finding of one audit, in the form that is compared with other audits."""

    question: Question
    verdict: Verdict | None
    limits: dict[str, float]
    readings: dict[str, Reading]
    """Keyed by measure, by measure and subgroup, or by layer. Empty if it was not tested."""
    errors: dict[str, StandardErrors]
    """The standard errors of each reading."""
    flagged_keys: list[str]
    """The keys of the readings behind a flag, with the most important first."""
    reference: Question | None = None
    """For an outcome, the same question about the group that it is measured against."""
    rival: str | None = None
    """For an outcome, the best off of the other groups."""
    leads: dict[str, tuple[Reading, StandardErrors]] = field(default_factory=dict)
    """For the best-off group, its readings against its rival: a ratio over 1, a gap under 0."""
    rate_limits: RateLimits | None = None
    """The limits on two rates, which judge a ratio and a gap together, if they apply."""
    lowest_ratios: dict[str, float] = field(default_factory=dict)
    """For each reading of two rates, the lowest ratio that is not ruled out."""
    judged: str | None = None
    """The side of the decision that the limits apply to: "given", "withheld" or "both"."""
    subgroup_gaps: list[SubgroupGaps] = field(default_factory=list)

    @property
    def is_flagged(self) -> bool:
        return self.verdict == "flagged"

    @property
    def lead_key(self) -> str | None:
        """The key of the reading that reports show: one behind a flag, or else one with a limit."""
        limited = (key for key, reading in self.readings.items() if reading.limit is not None)
        return next(iter([*self.flagged_keys, *limited]), None)

    def with_leads(self) -> "TrackedFinding":
        """Return a copy that shows how far ahead the best-off group is, in place of parity.

        When a group goes from ahead to behind, the lead that it lost is part of the change.
        """
        readings = self.readings | {key: reading for key, (reading, _) in self.leads.items()}
        errors = self.errors | {key: errors for key, (_, errors) in self.leads.items()}
        return replace(self, readings=readings, errors=errors)

    def with_every_subgroup(self) -> "TrackedFinding":
        """Return a copy that also has readings for the subgroups that do not stand out."""
        readings, errors = dict(self.readings), dict(self.errors)
        for subgroup in self.subgroup_gaps:
            where = subgroup_name(subgroup)
            for measure, (value, low, high) in subgroup.gaps.items():
                key, ci = reading_key(measure, where), (low, high)
                overall = self.readings[reading_key(measure)]
                update = {"where": where, "value": value, "ci": ci}
                readings.setdefault(key, overall.model_copy(update=update))
                errors.setdefault(
                    key, StandardErrors.of(value, ci, CONCEPT_ALPHA, subgroup.subjects - 1)
                )
        return replace(self, readings=readings, errors=errors)

    def is_within_limits_of(self, other: "TrackedFinding", key: str) -> bool:
        """Return whether a reading's whole interval is inside the limits that `other` has."""
        reading = self.readings[key]
        if other.rate_limits and key in self.lowest_ratios:
            widest_gap = max(map(abs, self.readings.get("gap", reading).ci))
            return bool(other.rate_limits.inside(self.lowest_ratios[key], widest_gap))
        if reading.measure not in other.limits:
            return True
        limit = severity(reading.measure, other.limits[reading.measure])
        return all(severity(reading.measure, end) <= limit for end in reading.ci)
