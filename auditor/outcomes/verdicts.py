"""Turns one metric's estimates into a row for each group, with a verdict and its reason."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from auditor.nouns import IMAGE, Noun
from auditor.outcomes.disparities import (
    GroupDisparity,
    measure_disparities,
    rival_tests,
    unknowns_could_flag,
    wholly_past,
)
from auditor.outcomes.estimates import GroupEstimates
from auditor.outcomes.groups import Grouping
from auditor.outcomes.limits import Limit, as_written
from auditor.outcomes.sampling import Bounds
from auditor.policy.limits import likely_tail
from auditor.policy.phrases import named
from auditor.record.base import MIN_CLEAR, MIN_TESTED, Verdict, finding_id
from auditor.record.outcomes import Outcome, OutcomeCause
from auditor.stats.corrections import bonferroni
from auditor.tasks.metrics import SIGNED

WORST_FIRST = ("flagged", "inconclusive", "clear", None)
WHY_NOT_ESTIMABLE = {
    "tpr": "no {} of this group has the favourable class as its true label",
    "fnr": "no {} of this group has this class as its true label",
    "error_rate": "no {} of this group is labelled with a class that the model ever gets wrong",
    "fpr": "no {} of this group has another class as its true label",
    "precision": "the model selected no labelled {} of this group",
    "recall": "no {} of this group has this class as its true label",
    "auc": "this group needs {1} whose true label is the favourable class, and others too",
}


class RowVerdict(NamedTuple):
    """A group's verdict and its reason, with the test behind them if there was one."""

    verdict: Verdict | None
    reason: str
    p: float | None = None
    versus: str | None = None
    cause: OutcomeCause | None = None


def _inconclusive(cause: OutcomeCause, reason: str, p: float | None = None) -> RowVerdict:
    return RowVerdict("inconclusive", reason, p, cause=cause)


class MetricTable:
    """Judges one metric in every group of one attribute.

    `minimum` is the lowest accuracy allowed, and `scored` marks the examples that were not lost.
    Two arguments are given only where they may explain a gap: `base_rates` has each group's share
    of favourable labels, and `standardise` estimates the errors within true classes.
    """

    def __init__(
        self,
        grouping: Grouping,
        estimates: GroupEstimates,
        limit: Limit,
        minimum: float | None,
        alpha: float,
        scored: np.ndarray,
        base_rates: np.ndarray | None = None,
        standardise: Callable[[], GroupEstimates] | None = None,
        noun: Noun = IMAGE,
    ) -> None:
        self.noun = noun
        self.attribute, self.names = grouping.attribute, grouping.names
        self.estimates, self.limit, self.minimum, self.alpha = estimates, limit, minimum, alpha
        self.base_rates, self._standardise = base_rates, standardise
        self.scored_people = grouping.count_people(scored)
        self.exact_values, self.withheld = estimates.exact_values(), estimates.withheld
        self.low, self.high = estimates.sample.interval(alpha / 2)
        self.disparities = measure_disparities(estimates, limit, alpha)
        self.rival_tests = rival_tests(estimates, limit)
        minimum_tests = 0 if minimum is None else int(estimates.testable.sum())
        self.test_count = len(self.rival_tests) + minimum_tests

    def rows(self, family_size: int, flag_only_tests: int) -> list[Outcome]:
        """Return a row for each group, corrected for `family_size` tests in all the tables.

        `flag_only_tests` of those tests are of rates that a clear does not need.
        """
        verdicts = [self._judge(g, family_size) for g in range(len(self.names))]
        if self.limit.flag_only:
            doubts = self._flag_only_doubts(family_size, flag_only_tests)
            verdicts = [_as_flag_only(judged, doubts.get(g)) for g, judged in enumerate(verdicts)]
        return [self._row(g, judged, family_size) for g, judged in enumerate(verdicts)]

    @property
    def _unknowns(self) -> str:
        inputs = self.noun.plural.capitalize()
        return f"{inputs} that could not be read, or have no group or true label,"

    @cached_property
    def _standardised_errors(self) -> GroupEstimates | None:
        return self._standardise() if self._standardise else None

    def _row(self, g: int, judged: RowVerdict, family_size: int) -> Outcome:
        estimates, group = self.estimates, self.names[g]
        return Outcome(
            id=finding_id("O", self.attribute, group, estimates.metric, estimates.target or ""),
            attribute=self.attribute,
            group=group,
            metric=estimates.metric,
            target=estimates.target,
            n=int(estimates.examples[g]),
            subjects=int(estimates.people[g]),
            count=None if estimates.hits is None else int(estimates.hits[g]),
            unlabelled=int(estimates.unlabelled[g]),
            min_ratio=self.limit.min_ratio,
            max_gap=self.limit.max_gap,
            rate_limits=self.limit.rates is not None,
            minimum=self.minimum,
            p_adjusted=None if judged.p is None else bonferroni(judged.p, family_size),
            **judged._asdict(),
            **row_figures(estimates, self.disparities.get(g), self.names, g, (self.low, self.high)),
        )

    def _flag_only_doubts(self, family_size: int, flag_only_tests: int) -> dict[int, RowVerdict]:
        """Return, by group, any reason for a flag-only metric to stand in the way of a clear."""
        limits, tail = self.limit.rates, likely_tail(flag_only_tests)
        if not (limits and self.rival_tests):
            return {}
        likely = wholly_past(self.estimates, limits, tail)
        if likely.any() and self._standardised_errors:
            likely &= wholly_past(self._standardised_errors, limits, tail)
        could_flag = unknowns_could_flag(self.estimates, limits, self.alpha / family_size)
        hidden_gap = _inconclusive(
            "unknowns could flag", f"{self._unknowns} could hide a gap past the limit."
        )
        likely_gap = _inconclusive(
            "likely gap",
            "A gap past the limit is likely, but the evidence is not enough to flag it.",
        )
        doubts = dict.fromkeys(np.flatnonzero(could_flag).tolist(), hidden_gap)
        likely_groups = np.flatnonzero(likely & self.estimates.testable).tolist()
        return doubts | dict.fromkeys(likely_groups, likely_gap)

    def _judge(self, g: int, family_size: int) -> RowVerdict:
        """Return the worse of a group's verdicts against its rivals and against the minimum."""
        has_limit = self.limit.binds or self.minimum is not None
        if math.isnan(self.estimates.value[g]):
            reason = self._why_no_value(g)
            return _inconclusive("few people", reason) if has_limit else RowVerdict(None, reason)
        if not has_limit:
            return RowVerdict(
                None, f"The policy sets no limit on this measure. {self._why_no_ratio(g)}".strip()
            )
        if self.estimates.sample.size[g] < MIN_TESTED:
            return _inconclusive(
                "few people",
                f"Not tested: this figure rests on too few people (under {MIN_TESTED}).",
            )
        verdicts = [self._judge_against_rivals(g, family_size)] if self.limit.binds else []
        if self.minimum is not None:
            verdicts.append(self._judge_against_minimum(g, family_size, self.minimum))
        worst = min(verdicts, key=lambda judged: WORST_FIRST.index(judged.verdict))
        if worst.verdict == "clear" and self.estimates.sample.size[g] < MIN_CLEAR:
            reason = f"This figure rests on fewer than {MIN_CLEAR} people, too few to clear it."
            return worst._replace(verdict="inconclusive", reason=reason, cause="few people")
        reasons = (judged.reason for judged in verdicts if judged.verdict == worst.verdict)
        return worst._replace(reason=" ".join(reasons))

    def _judge_against_rivals(self, g: int, family_size: int) -> RowVerdict:
        """Judge a group's gap to the others. The first reason that applies is the one given."""
        disparity, test = self.disparities.get(g), self.rival_tests.get(g)
        if disparity is None:
            return _inconclusive("not comparable", self._why_no_ratio(g))
        p, versus = (test.p, self.names[test.versus]) if test else (None, None)
        verdict: Verdict = "inconclusive"
        cause: OutcomeCause | None = None
        rival = test.versus if test and test.past_limit else disparity.best
        if (disparity.past_limit or (test and test.past_limit)) and self._labels_explain(g, rival):
            cause = "labels differ"
            reason = (
                f"{self._gap_with(rival)} is past the limit, but their true labels differ in the "
                "same direction, so the model may only be reflecting that. The policy’s owner "
                "should choose whether to limit the gap in decisions all the same (set "
                "policy.favourable), or to judge only the model’s errors (list selection_rate "
                "under policy.limits with no limit)."
            )
        elif test and test.past_limit and self._class_mix_explains(g, rival, family_size):
            cause = "class mix"
            reason = (
                f"{self._gap_with(rival)} is past the limit, but their {self.noun.plural} show a "
                "different mix of classes, and some classes are harder than others. What remains "
                "after allowing for that could be chance. The policy’s owner can have the whole "
                f"gap judged (list {self.estimates.metric} under policy.limits)."
            )
        elif test and test.past_limit and test.p * family_size <= self.alpha:
            verdict = "flagged"
            reason = f"{self._gap_with(rival)} is past the limit, and unlikely to be chance."
        elif disparity.past_limit and (
            disparity.possibly_ahead is not None or not self.limit.rates
        ):
            cause = "unconfirmed"
            reason = f"{self._gap_with(disparity.best)} is past the limit, but it may be chance."
        elif self.limit.min_ratio and not self.limit.rates and math.isnan(disparity.ratio):
            cause, reason = "not comparable", self._why_no_ratio(g)
        elif (ahead := disparity.possibly_ahead) is not None:
            cause, people = "wide interval", int(self.estimates.people[ahead])
            reason = (
                "There are too few people to rule out a gap past the limit between this group and "
                f"{named(self.names[ahead])} ({people:,} people)."
            )
        elif self.withheld.any():
            cause = "few people"
            reason = (
                "Another group is too small for its figures to be shown, and may be better off."
            )
        elif disparity.depends_on_unknowns:
            cause = "unknowns"
            reason = (
                f"On the {self.noun.plural} that could be counted, the gap is inside the limit."
            )
        else:
            verdict = "clear"
            reason = "Any gap to a better-off group is inside the limit, even allowing for chance."
        if disparity.depends_on_unknowns:
            side = "back inside" if disparity.past_limit else "past"
            reason += f" {self._unknowns} could move the gap {side} the limit."
        return RowVerdict(verdict, reason, p, versus, cause)

    def _gap_with(self, rival: int) -> str:
        return f"The gap between this group and {named(self.names[rival])}"

    def _labels_explain(self, g: int, rival: int) -> bool:
        """Return whether the true labels differ the same way as the decisions, by half as much.

        With equal error rates, the gap in decisions is at most that in the true labels.
        """
        if self.base_rates is None:
            return False
        decisions = self.estimates.value
        label_gap = self.base_rates[rival] - self.base_rates[g]
        return bool(label_gap >= (decisions[rival] - decisions[g]) / 2)

    def _class_mix_explains(self, g: int, rival: int, family_size: int) -> bool:
        """Return whether the mix of true classes explains the gap.

        It must account for a quarter of the gap or more, and the rest must be within chance.
        """
        if (standardised := self._standardised_errors) is None:
            return False
        crude, errors = self.estimates.value, standardised.value
        if np.isnan(errors[[g, rival]]).any():
            return False
        if errors[g] - errors[rival] > 0.75 * abs(crude[g] - crude[rival]):
            return False
        p = standardised.sample.p_less(rival, g)
        return bool(p * family_size * (self.estimates.testable.sum() - 1) > self.alpha)

    def _judge_against_minimum(self, g: int, family_size: int, minimum: float) -> RowVerdict:
        """Judge a group's accuracy against the minimum, by an exact binomial test."""
        people, extremes = int(self.estimates.people[g]), self.estimates.extremes
        p = float(special.bdtr(math.ceil(self.exact_values[g] * people), people, minimum))
        if self.exact_values[g] < as_written(minimum):
            if p * family_size <= self.alpha:
                return RowVerdict(
                    "flagged",
                    "Accuracy is below the minimum, and that is unlikely to be chance.",
                    p,
                )
            return _inconclusive(
                "unconfirmed", "Accuracy is below the minimum, but that may be chance.", p
            )
        if self.low[g] < minimum:
            reason = (
                "The measured accuracy meets the minimum, but there are too few people to be sure."
            )
            return _inconclusive("wide interval", reason, p)
        if extremes and extremes[0][g] < minimum:
            reason = f"{self._unknowns} could put accuracy below the minimum."
            return _inconclusive("unknowns", reason, p)
        return RowVerdict("clear", "Accuracy meets the minimum, even allowing for chance.", p)

    def _why_no_value(self, g: int) -> str:
        if not self.scored_people[g]:
            return f"Not measured: this group has no usable {self.noun.singular}."
        if self.withheld[g]:
            return (
                f"Withheld: with fewer than {MIN_TESTED} people, this figure could reveal "
                "someone’s score."
            )
        why = WHY_NOT_ESTIMABLE.get(self.estimates.metric, "no {} of this group has a true label")
        return f"Not measured: {why.format(self.noun.singular, self.noun.plural)}."

    def _why_no_ratio(self, g: int) -> str:
        """Return why a group has no ratio, or "" if it has one."""
        if g not in self.disparities:
            return "No other group has a value to compare with."
        if not math.isnan(self.disparities[g].ratio):
            return ""
        if self.estimates.metric in SIGNED:
            return "This measure can be negative, so it has no ratio."
        return "There is no ratio, as both this value and the best-off group’s are 0."


def _as_flag_only(judged: RowVerdict, doubt: RowVerdict | None) -> RowVerdict:
    """Adapt a verdict to a flag-only metric, which has none if its interval is merely wide."""
    if judged.verdict == "flagged":
        return judged
    if doubt:
        return doubt._replace(p=judged.p, versus=judged.versus)
    return judged if judged.verdict == "clear" else judged._replace(verdict=None, cause=None)


def row_figures(
    estimates: GroupEstimates,
    disparity: GroupDisparity | None,
    names: list[str],
    g: int,
    interval: Bounds,
) -> dict[str, Any]:
    """Return those of an `Outcome`'s numeric fields that are defined for group `g`."""
    value = float(estimates.value[g])
    if math.isnan(value):
        return {}
    figures: dict[str, Any] = {"value": value, "ci": (float(interval[0][g]), float(interval[1][g]))}
    if disparity:
        figures.update(best_group=names[disparity.best], gap=disparity.gap, gap_ci=disparity.gap_ci)
        if estimates.extremes:
            figures.update(gap_bounds=tuple(map(float, disparity.gap_bounds)))
        if not math.isnan(disparity.ratio):
            figures.update(ratio=disparity.ratio, ratio_ci=disparity.ratio_ci)
            if estimates.extremes and not np.isnan(disparity.ratio_bounds).any():
                figures.update(ratio_bounds=disparity.ratio_bounds)
    return figures
