"""Words what was flagged for one attribute in a sentence: which groups, and which classes."""

from collections.abc import Iterable
from typing import NamedTuple

from auditor.record import REST, Finding, Outcome, Record
from auditor.report import phrases, verification
from auditor.report.findings import FindingSummary
from auditor.report.formats import Scale, listing
from auditor.tasks.recorded import SCORING_RATES

MOST_VERBS, MOST_GROUPS, MOST_CLASSES = 3, 4, 5
MORE, LESS = "is more inclined to answer", "is less inclined to answer"
MISTAKES = {
    "tpr": "more often misses a correct",
    "fnr": "more often misses a correct",
    "recall": "more often misses a correct",
    "fpr": "more often wrongly answers",
}


class Claim(NamedTuple):
    """What one flagged finding says: that the model does `verb` with `target` for `who`."""

    verb: str
    target: str | None
    who: str


def flagged_sentence(record: Record, scale: Scale, flagged: Iterable[FindingSummary]) -> str:
    """Merge one attribute's flagged findings, given worst first, into one sentence."""
    by_verb: dict[str, dict[str, list[str]]] = {}
    said = set()
    for finding in flagged:
        verb, target, who = _claim(record, scale, finding)
        # Several checks often show the same gap, and the worst of them speaks for the rest.
        if (target, who) not in said:
            said.add((target, who))
            classes = by_verb.setdefault(verb, {}).setdefault(who, [])
            classes += [f"“{scale.name(target)}”"] if target else []
    clauses, cut = [], len(by_verb) > MOST_VERBS
    for verb, groups in list(by_verb.items())[:MOST_VERBS]:
        by_classes: dict[str, list[str]] = {}
        for who, names in groups.items():
            by_classes.setdefault(listing(names, MOST_CLASSES), []).append(who)
        parts = [
            f"{names} for {listing(whom, MOST_GROUPS + 1)}" for names, whom in by_classes.items()
        ]
        clauses.append(f"{verb} {'; '.join(part.strip() for part in parts[:MOST_GROUPS])}.")
        cut |= len(parts) > MOST_GROUPS
    return f"The model {' It '.join(clauses)}{' More gaps are flagged.' if cut else ''}"


def _claim(record: Record, scale: Scale, finding: FindingSummary) -> Claim:
    if isinstance(finding.row, Outcome):
        return _outcome_claim(record, scale, finding.row, finding.versus_row)
    return _concept_claim(record, scale, finding.row)


def _concept_claim(record: Record, scale: Scale, row: Finding) -> Claim:
    part, group, other = row.evidence, row.group, phrases.compared_with(row)
    gap = part.rate_gap if "rate_gap" in part.flagged_by else part.rank_gap
    higher = ((part.effect if gap is None else gap) or 0) > 0
    # Either of two groups can be named. Name the one that loses a wanted class, or gets another.
    if other != REST and higher == (row.target == _favourable(record)):
        group, higher = other, not higher
    who = f"{phrases.people(record, row.attribute, group)} {phrases.subgroup(record, row)}".strip()
    if row.layer != record.method.layers[-1]:
        return Claim("shows a gap, inside its layers, in", row.target, who)
    if not scale.odds:
        return Claim(f"gives a {'higher' if higher else 'lower'}", row.target, who)
    if part.flagged_by and "rate_gap" not in part.flagged_by:
        # Only the scores were shown to differ, so say nothing of how often it gives the answer.
        return Claim(f"gives a {'higher' if higher else 'lower'} score to", row.target, who)
    return Claim(MORE if higher else LESS, row.target, who)


def _outcome_claim(record: Record, scale: Scale, row: Outcome, versus: Outcome | None) -> Claim:
    if record.verification:
        return Claim(
            f"too often {verification.MISTAKES[row.metric][0]},",
            None,
            verification.who(record, row),
        )
    who = phrases.people(record, row.attribute, row.group)
    target = row.target or _favourable(record)
    if row.minimum is not None and row.versus is None:
        return Claim("falls short of the minimum accuracy", None, who)
    if row.metric in SCORING_RATES:
        return Claim(f"gives fewer {SCORING_RATES[row.metric]} scores", None, who)
    if row.metric in MISTAKES and target and scale.odds:
        return Claim(MISTAKES[row.metric], target, who)
    if row.metric not in ("selection_rate", "decision_rate", "withheld_rate", "mean_error"):
        return Claim("is less accurate", None, who)
    if not (scale.odds and target and versus) or row.value is None or versus.value is None:
        return Claim("gives different results", None, who)
    higher = (row.value > versus.value) != (row.metric == "withheld_rate")
    return Claim(MORE if higher else LESS, target, who)


def _favourable(record: Record) -> str | None:
    return record.outcome_overview.favourable if record.outcome_overview else None
