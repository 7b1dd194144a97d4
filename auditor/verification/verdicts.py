"""Judges one group's error rate against the overall rate."""

from dataclasses import dataclass, replace
from typing import Any

from auditor.record import MIN_CLEAR, MIN_TESTED
from auditor.stats.corrections import bonferroni
from auditor.stats.pair_rates import AgainstOverall

NIST_RATES = {"fmr": 1e-4, "fnmr": 1e-2}  # the highest overall rates that SP 800-63A allows
LEAST_MATCHED = 0.8  # of a group's pairs, for it to be cleared
Fields = dict[str, Any]


@dataclass(frozen=True)
class Rule:
    """The settings that every verdict of an audit shares."""

    limit: float
    alpha: float
    tests: int
    """The number of findings over which flags are corrected."""


def judge(
    against: AgainstOverall | None,
    people: int,
    metric: str,
    rule: Rule,
    all_pairs: bool,
    excess_lost: float = 0,
) -> Fields:
    """Return the fields of an `Outcome` that hold its comparison and its verdict.

    `excess_lost` is the share of the group's pairs that were lost, beyond the share of the rest.
    """
    if people < MIN_TESTED:
        return _open("few people", f"A group needs {MIN_TESTED} people to be tested.")
    if against is None:
        return _open("not comparable", "No other group has pairs of the same kind.")
    tail, p = rule.alpha / 2, against.p_above(rule.limit)
    fields: Fields = {"overall": against.overall, "p": p, "p_adjusted": bonferroni(p, rule.tests)}
    if against.value is not None:
        interval = against.lower(tail), against.upper(tail)
        fields |= {"multiple": against.value, "multiple_ci": interval}
    if fields["p_adjusted"] <= rule.alpha:
        return fields | {"verdict": "flagged", "reason": "It is significantly past the limit."}
    # A group with most of the pairs is nearly the overall rate itself, so could never be past it.
    capped = replace(against, share=min(against.share, 0.5))
    if capped.lower(tail) > rule.limit >= against.lower(tail):
        reason = "It is well above the other groups’ rate, and makes up most of the overall rate."
        return fields | _open("outweighs the rest", reason)
    if capped.upper(tail) >= rule.limit:
        needed = capped.people_needed(rule.limit, tail, NIST_RATES[metric], all_pairs)
        fields["people_needed"] = needed
        if against.value is None:
            reason = "No group has any such errors, so a ratio between them cannot be measured."
        elif against.value > rule.limit:
            return fields | _open("unconfirmed", "It is past the limit, but that may be chance.")
        else:
            reason = "It is inside the limit, but a rate past the limit is not ruled out."
        return fields | _open("wide interval", reason)
    if min(people, against.rest.people) < MIN_CLEAR:
        return fields | _open("few people", f"A clear needs {MIN_CLEAR} people on each side.")
    if against.matched < LEAST_MATCHED:
        reason = "Many of its pairs are of a kind that no other group has."
        return fields | _open("not comparable", reason)
    if metric == "fnmr" and capped.upper(tail) + excess_lost / against.overall >= rule.limit:
        reason = (
            "Counting its faces that could not be read as failures could put it past the limit."
        )
        return fields | _open("unknowns", reason)
    return fields | {"verdict": "clear", "reason": "Its whole interval is inside the limit."}


def _open(cause: str, reason: str) -> Fields:
    return {"verdict": "inconclusive", "cause": cause, "reason": reason}
