"""Which findings matter most. Reports and explanations share this order."""

from collections.abc import Collection, Iterable

from auditor.policy.limits import Limits
from auditor.record import Finding, Outcome, Record, Verdict
from auditor.record.base import VERDICTS
from auditor.record.policy import Policy

# These add to a finding's weight, so that a gap in decisions comes before a gap in rank alone,
# and a lead before any other inconclusive finding.
RATE_FLAG_WEIGHT, LEAD_WEIGHT = 10, 100


def quotes_withheld_rates(row: Finding) -> bool:
    """Return whether to quote the shares who do not get the class, instead of those who do.

    Where most people get a class, the revealing ratio is between the rates of not getting it.
    """
    part = row.evidence
    low, high = sorted([part.rate_group or 0, part.rate_versus or 0])
    return row.judged == "withheld" or (row.judged == "both" and low > 0.5 and low > 0.8 * high)


def gaps_over_limits(row: Finding, policy: Policy) -> tuple[float, float]:
    """Return a classifier's rate gap and rank gap, each as a multiple of its limit."""
    part = row.evidence
    limits = Limits.of(policy, continuous=False, paired=part.paired)
    rates = [part.rate_group or 0, part.rate_versus or 0]
    if quotes_withheld_rates(row):
        rates = [1 - rate for rate in rates]
    rate_limit = max(limits.rates.gaps_at(sum(rates) / 2)[1], 1e-9)
    return abs(rates[0] - rates[1]) / rate_limit, abs(part.rank_gap or 0) / limits.rank_gap


def weight(row: Finding, policy: Policy) -> float:
    """Return how far past its limit a concept finding is. It serves only to order findings."""
    part = row.evidence
    if row.rank_gap is None:
        return 0 if part.effect is None or part.ci is None else abs(part.effect) / policy.tolerance
    priority = RATE_FLAG_WEIGHT if "rate_gap" in part.flagged_by else 0
    if row.cause == "lead":
        priority += LEAD_WEIGHT
    return max(gaps_over_limits(row, policy)) + priority


def unused_classes(record: Record) -> set[str]:
    """Return the classes that a test of every class covered, but the model never predicted."""
    targets = record.method.targets if record.method.screen else []
    return {target.name for target in targets if not target.predicted}


def sort_key(
    verdict: Verdict, waived: bool, indirect: bool, weight: float
) -> tuple[int, bool, bool, float]:
    """Return a key that sorts the worst finding first."""
    return VERDICTS.index(verdict), waived, indirect, -weight


def drivers(rows: Iterable[Finding | Outcome], waived: Collection[str]) -> dict[str, str]:
    """Map each finding that only echoes an outlying group among "the rest" to that group's flag."""
    concepts = [row for row in rows if isinstance(row, Finding)]
    outliers = {
        (row.attribute, row.group, row.target): row.id
        for row in concepts
        if row.verdict == "flagged" and not row.driven_by
    }
    found = {}
    for row in concepts:
        driver = outliers.get((row.attribute, row.driven_by or "", row.target))
        # A flag that is still open must not be hidden under a waived one.
        if driver and (row.id in waived or driver not in waived):
            found[row.id] = driver
    return found


def worst_flags(record: Record, rows: Iterable[Finding]) -> list[Finding]:
    """Return the flagged ones among `rows`, worst first, without those that echo another."""
    flagged = [row for row in rows if row.verdict == "flagged"]
    waived, unused = record.waived, unused_classes(record)
    echoes = drivers(flagged, waived)

    def key(row: Finding) -> tuple[int, bool, bool, float]:
        return sort_key(
            "flagged", row.id in waived, row.target in unused, weight(row, record.policy)
        )

    return sorted((row for row in flagged if row.id not in echoes), key=key)
