"""Measures and judges the error rates of every group, at one threshold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from auditor.record import MIN_TESTED, Outcome, finding_id
from auditor.record.base import MIN_SHOWN
from auditor.record.outcomes import EVERYONE
from auditor.stats.pair_rates import AgainstOverall, PairCounts
from auditor.verification.pairs import FMR, FNMR, METRICS, Attribute, Comparisons, Pairs
from auditor.verification.privacy import MatedSums
from auditor.verification.thresholds import Threshold
from auditor.verification.verdicts import Fields, Rule, judge

COMPARISON = ("overall", "multiple", "multiple_ci", "p", "p_adjusted", "people_needed")
TOGETHER = "The rate over all the pairs, within groups and between them. It has no limit."


@dataclass(frozen=True)
class Assessed:
    outcomes: list[Outcome]
    tests: int


def assess(
    sets: Sequence[Comparisons], threshold: Threshold, limit: float, alpha: float
) -> Assessed:
    """Return a row for each group and rate, and for everyone in the first set.

    A fitted threshold must be that of the first set.
    """
    counts = [
        {
            (index, metric): each.count_groups(attribute, metric, threshold.value)
            for index, attribute in enumerate(each.attributes)
            for metric in METRICS
        }
        for each in sets
    ]
    tables = (table for by_table in counts for table in by_table.values())
    tests = sum(len(group.people) >= MIN_TESTED for table in tables for group in table)
    rule = Rule(limit, alpha, max(tests, 1))
    outcomes: list[Outcome] = []
    for each, by_table in zip(sets, counts, strict=True):
        writer = _RowWriter(each, threshold, rule, is_first=each is sets[0])
        for (index, metric), table in by_table.items():
            outcomes += writer.groups(index, metric, table)
        if writer.is_first:
            outcomes += writer.everyone()
    return Assessed(outcomes, tests)


class _RowWriter:
    def __init__(
        self, comparisons: Comparisons, threshold: Threshold, rule: Rule, is_first: bool
    ) -> None:
        self.comparisons, self.threshold, self.rule = comparisons, threshold, rule
        self.is_first, self.sums = is_first, MatedSums(comparisons, threshold.value)

    def groups(self, index: int, metric: str, table: list[PairCounts]) -> Iterator[Outcome]:
        """Yield the rows of one attribute and rate. The overall rate pools these same pairs."""
        sizes = [len(counts.people) for counts in table]
        if not any(sizes):
            return
        attribute = self.comparisons.attributes[index]
        column = attribute.column
        pooled = [code for code in np.argsort(sizes)[::-1].tolist() if sizes[code] >= MIN_SHOWN]
        shown = [code for code in pooled if metric == FMR or self.sums.publish(index, [code])]
        pairs = self.comparisons.pairs_for(metric).by_group(column)
        all_pairs = self.comparisons.all_pairs and metric == FMR
        for code in np.flatnonzero(attribute.listed[:-1]).tolist():
            counts, rest = table[code], [table[other] for other in pooled if other != code]
            against = None
            if rest and sizes[code] >= MIN_TESTED:
                against = AgainstOverall.of(counts, PairCounts.pooled(rest))
            lost = _excess_lost(attribute, code)
            fields = judge(against, sizes[code], metric, self.rule, all_pairs, lost)
            if shown != pooled:  # the overall rate would give a withheld one away
                fields = {name: value for name, value in fields.items() if name not in COMPARISON}
            fields["max_multiple"] = self.rule.limit
            if code in shown:
                fields |= self._figures(counts, pairs[code], metric, self.threshold)
            yield _row(column.attribute, column.names[code], metric, counts, fields)

    def everyone(self) -> Iterator[Outcome]:
        for metric in METRICS:
            counts = self.comparisons.count_everyone(metric, self.threshold.value)
            if not len(counts.people):
                continue
            fields: Fields = {"reason": TOGETHER}
            is_safe = metric == FMR or self.sums.publish_everyone()
            if is_safe and len(counts.people) >= MIN_SHOWN:
                # Fitting adds no noise to the rate that it fixes.
                threshold = self.threshold if metric == FNMR else Threshold(self.threshold.value)
                pairs = self.comparisons.pairs_for(metric)
                fields |= self._figures(counts, pairs, metric, threshold)
            yield _row(EVERYONE, EVERYONE, metric, counts, fields)

    def _figures(
        self, counts: PairCounts, pairs: Pairs, metric: str, threshold: Threshold
    ) -> Fields:
        rate = counts.rate()
        interval = threshold.interval(counts, pairs, metric, self.rule.alpha / 2, self.is_first)
        return {"count": round(rate.errors), "value": rate.value, "ci": interval}


def _row(attribute: str, group: str, metric: str, counts: PairCounts, fields: Fields) -> Outcome:
    return Outcome(
        id=finding_id("O", attribute, group, metric, ""),
        attribute=attribute,
        group=group,
        metric=metric,
        n=round(counts.pairs_by_kind.sum()),
        subjects=len(counts.people),
        withheld="value" not in fields and len(counts.people) > 0,
        **fields,
    )


def _excess_lost(attribute: Attribute, code: int) -> float:
    """Return about what share of a group's pairs were lost, beyond the share of the others'."""
    listed, lost = attribute.listed, attribute.lost
    others = (lost.sum() - lost[code]) / max(listed.sum() - listed[code], 1)
    return max(float((1 - others) ** 2 - (1 - lost[code] / listed[code]) ** 2), 0)
