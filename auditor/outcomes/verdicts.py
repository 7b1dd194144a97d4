"""From the numbers to one row a group, with its verdict and reason."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from auditor.outcomes.comparison import Standing, at_worst, evidence, standings, wholly_past
from auditor.outcomes.estimates import Estimate
from auditor.outcomes.groups import Grouping
from auditor.outcomes.limits import Limit, as_written
from auditor.outcomes.sampling import Bounds
from auditor.policy.limits import likely_tail
from auditor.record.base import MIN_CLEAR, MIN_SHOWN, MIN_TESTED, Verdict, finding_id
from auditor.record.outcomes import Outcome
from auditor.tasks.metrics import SIGNED

WORST_FIRST = ("flagged", "inconclusive", "clear", None)
LIKELY = "A gap past the limit is likely, and not confirmed."
HIDDEN = "Photos that are lost, or of unknown group or label, could hide a gap past the limit."
TOO_FEW = f"Withheld: it would show the results of fewer than {MIN_SHOWN} people."
COMPLEMENT = (
    f"Its figures are withheld, since with the others they would give the results of fewer than "
    f"{MIN_SHOWN} people by subtraction. Fill in blank groups and labels, or merge small groups."
)
NUMBERS = (
    "value",
    "ci",
    "best_group",
    "ratio",
    "ratio_ci",
    "ratio_bounds",
    "gap",
    "gap_ci",
    "gap_bounds",
)
MISSING = {
    "tpr": "no photo of this group has the favourable class as its true label",
    "fnr": "no photo of this group has this class as its true label",
    "error_rate": "no photo of this group has a true class in which the model errs",
    "fpr": "no photo of this group has another class as its true label",
    "precision": "no labelled photo of this group was selected",
    "recall": "no photo of this group has this class as its true label",
    "auc": "it needs photos of this group both in and out of the favourable class",
}


class Ruling(NamedTuple):
    verdict: Verdict | None
    reason: str
    p: float | None = None
    versus: str | None = None


class Table:
    """One metric for one attribute. Its rows need the number of tests in the whole family."""

    def __init__(
        self,
        grouping: Grouping,
        estimate: Estimate,
        limit: Limit,
        minimum: float | None,
        alpha: float,
        scored: np.ndarray,
        true_rates: np.ndarray | None = None,
        by_true_class: Callable[[], Estimate] | None = None,
    ) -> None:
        """`true_rates` has each group's share of favourable labels, if they can explain a gap.
        `by_true_class` gives the errors within true classes, if the mix of those can."""
        self.true_rates, self._by_true_class = true_rates, by_true_class
        self.attribute, self.names = grouping.attribute, grouping.names
        self.members = grouping.per_group(grouping.per_member(scored) > 0)
        self.estimate, self.limit, self.minimum, self.alpha = estimate, limit, minimum, alpha
        self.exact, self.withheld = estimate.exact(), estimate.withheld
        self.low, self.high = estimate.sample.bounds(alpha / 2)
        self.standings = standings(estimate, limit, alpha)
        self.evidence = evidence(estimate, limit)
        self.likely = self.hidden = np.zeros(len(self.names), bool)
        self.tests = len(self.evidence) + (0 if minimum is None else int(estimate.large.sum()))

    def rows(self, family: int, flag_only: int) -> list[Outcome]:
        """`flag_only` of the family's tests are of rates that a clear does not need."""
        if self.limit.flag_only and self.limit.rates and self.evidence:
            self.likely = wholly_past(self.estimate, self.limit.rates, likely_tail(flag_only))
            if self.likely.any() and (adjusted := self._adjusted):
                self.likely &= wholly_past(adjusted, self.limit.rates, likely_tail(flag_only))
            self.hidden = at_worst(self.estimate, self.limit, self.alpha / family)
        return [self._row(g, family) for g in range(len(self.names))]

    def published(self, rows: list[Outcome], shown: Estimate, hidden: np.ndarray) -> list[Outcome]:
        """The rows with their verdicts as they are, and numbers from `shown`, which has no value
        for the `hidden` groups."""
        names = {self.names[g] for g in np.flatnonzero(hidden & self.estimate.large)}
        standing, bounds = (
            standings(shown, self.limit, self.alpha),
            shown.sample.bounds(self.alpha / 2),
        )
        found = []
        for g, row in enumerate(rows):
            update: dict[str, Any] = dict.fromkeys(NUMBERS) | {
                "unlabelled": int(shown.unlabelled[g])
            }
            against_hidden = bool(names & {row.best_group, row.versus})
            uneven = shown.uneven is not None and shown.uneven[g]
            rounded = shown.hits is not None and shown.fractions is None
            if hidden[g] or against_hidden:
                update |= {"p": None, "p_adjusted": None}
            elif rounded and row.p is not None:
                update |= {name: float(f"{getattr(row, name):.0e}") for name in ("p", "p_adjusted")}
            if hidden[g] or uneven:
                update |= {"count": None}
            if not hidden[g]:
                own = None if against_hidden else standing.get(g)
                update |= _numbers(shown, own, self.names, g, bounds)
            else:
                update |= {"versus": None, "withheld": True}
                if self.estimate.sample.units[g] < MIN_SHOWN:
                    update |= {"reason": TOO_FEW}
                elif not self.withheld[g]:
                    update |= {"reason": f"{row.reason} {COMPLEMENT}"}
                if self.estimate.metric == "precision":  # these count who was selected
                    update |= {"n": 0, "subjects": 0}
            found.append(row.model_copy(update=update))
        return found

    @cached_property
    def _adjusted(self) -> Estimate | None:
        return self._by_true_class() if self._by_true_class else None

    def _row(self, g: int, family: int) -> Outcome:
        estimate = self.estimate
        ruling = self._rule(g, family)
        if self.limit.flag_only:
            ruling = self._flag_only(g, ruling)
        return Outcome(
            id=finding_id(
                "O", self.attribute, self.names[g], estimate.metric, estimate.target or ""
            ),
            attribute=self.attribute,
            group=self.names[g],
            metric=estimate.metric,
            target=estimate.target,
            n=int(estimate.photos[g]),
            subjects=int(estimate.people[g]),
            count=None if estimate.hits is None else int(estimate.hits[g]),
            unlabelled=int(estimate.unlabelled[g]),
            min_ratio=self.limit.min_ratio,
            max_gap=self.limit.max_gap,
            rate_limits=self.limit.rates is not None,
            minimum=self.minimum,
            p_adjusted=None if ruling.p is None else min(1, ruling.p * family),
            **ruling._asdict(),
            **_numbers(estimate, self.standings.get(g), self.names, g, (self.low, self.high)),
        )

    def _flag_only(self, g: int, ruling: Ruling) -> Ruling:
        """An interval that is merely wide leaves it without a verdict."""
        if ruling.verdict == "flagged":
            return ruling
        if self.likely[g] and self.estimate.large[g]:
            return ruling._replace(verdict="inconclusive", reason=LIKELY)
        if self.hidden[g]:
            return ruling._replace(verdict="inconclusive", reason=HIDDEN)
        return ruling if ruling.verdict == "clear" else ruling._replace(verdict=None)

    def _rule(self, g: int, family: int) -> Ruling:
        judged = self.limit.binds or self.minimum is not None
        if math.isnan(self.estimate.sample.value[g]):
            return Ruling("inconclusive" if judged else None, self._why_missing(g))
        if not judged:
            return Ruling(None, f"No limit is set for this metric. {self._why_no_ratio(g)}".strip())
        if self.estimate.sample.units[g] < MIN_TESTED:
            return Ruling(
                "inconclusive", f"Not tested: it rests on fewer than {MIN_TESTED} people."
            )
        rulings = [self._against_others(g, family)] if self.limit.binds else []
        if self.minimum is not None:
            rulings.append(self._against_minimum(g, family, self.minimum))
        worst = min(rulings, key=lambda ruling: WORST_FIRST.index(ruling.verdict))
        if worst.verdict == "clear" and self.estimate.sample.units[g] < MIN_CLEAR:
            reason = f"It rests on fewer than {MIN_CLEAR} people, too few to clear."
            return worst._replace(verdict="inconclusive", reason=reason)
        reasons = (ruling.reason for ruling in rulings if ruling.verdict == worst.verdict)
        return worst._replace(reason=" ".join(reasons))

    def _against_others(self, g: int, family: int) -> Ruling:
        standing, test = self.standings.get(g), self.evidence.get(g)
        if standing is None:
            return Ruling("inconclusive", self._why_no_ratio(g))
        p, versus = (test.p, self.names[test.versus]) if test else (None, None)
        verdict: Verdict = "inconclusive"
        rival = test.versus if test and test.past else standing.best
        if (standing.past or (test and test.past)) and self._labels_explain(g, rival):
            reason = (
                f'The gap to "{self.names[rival]}" is past the limit, but their true labels differ '
                "in the same way. To apply the four-fifths rule all the same, set "
                "policy.favourable. To judge the errors alone, list selection_rate under "
                "policy.limits with no limit."
            )
        elif test and test.past and self._class_mix_explains(g, rival, family):
            reason = (
                f'The gap to "{versus}" is past the limit, but they have another mix of true '
                "classes, and no gap is shown within those. To judge it all the same, list "
                f"{self.estimate.metric} under policy.limits."
            )
        elif test and test.past and test.p * family <= self.alpha:
            verdict = "flagged"
            reason = f'The measured gap to "{versus}" is past the limit, and is more than chance.'
        elif standing.past and (standing.doubt is not None or not self.limit.rates):
            reason = (
                f'The gap to "{self.names[standing.best]}" is past the limit, but may be chance.'
            )
        elif self.limit.min_ratio and not self.limit.rates and math.isnan(standing.ratio):
            reason = self._why_no_ratio(g)
        elif standing.doubt is not None:
            people = int(self.estimate.people[standing.doubt])
            reason = (
                f'Too few people to rule out a gap past the limit to "{self.names[standing.doubt]}"'
                f" ({people} people)."
            )
        elif self.withheld.any():
            reason = "A group that is too small to show may be better off."
        elif standing.fragile:
            reason = "The interval is inside the limit for the photos that could be counted."
        else:
            verdict, reason = "clear", "The whole interval is inside the limit."
        if standing.fragile:
            side = "back inside" if standing.past else "past"
            reason += (
                f" Photos that are lost, or of unknown group or label, could move the gap {side} "
                "the limit."
            )
        return Ruling(verdict, reason, p, versus)

    def _labels_explain(self, g: int, rival: int) -> bool:
        """With equal error rates, the gap in decisions is at most that in the true labels."""
        if self.true_rates is None:
            return False
        decisions = self.estimate.sample.value
        return bool(
            self.true_rates[rival] - self.true_rates[g] >= (decisions[rival] - decisions[g]) / 2
        )

    def _class_mix_explains(self, g: int, rival: int, family: int) -> bool:
        """Whether it makes a quarter of the gap or more, and the rest may be chance."""
        if (adjusted := self._adjusted) is None:
            return False
        plain, errors = self.estimate.sample.value, adjusted.sample.value
        if np.isnan(errors[[g, rival]]).any():
            return False
        if errors[g] - errors[rival] > 0.75 * abs(plain[g] - plain[rival]):
            return False
        p = adjusted.sample.p_less(np.array(rival), np.array(g), np.array(1))
        return bool(p * family * (self.estimate.large.sum() - 1) > self.alpha)

    def _against_minimum(self, g: int, family: int, minimum: float) -> Ruling:
        people, extremes = int(self.estimate.people[g]), self.estimate.extremes
        p = float(special.bdtr(math.ceil(self.exact[g] * people), people, minimum))
        if self.exact[g] < as_written(minimum):
            if p * family <= self.alpha:
                return Ruling("flagged", "Accuracy is below the minimum, by more than chance.", p)
            return Ruling("inconclusive", "Accuracy is below the minimum, but may be by chance.", p)
        if self.low[g] < minimum:
            return Ruling("inconclusive", "Too few people to show the minimum accuracy is met.", p)
        if extremes and extremes[0][g] < minimum:
            reason = "Photos of unknown group or label could put accuracy below the minimum."
            return Ruling("inconclusive", reason, p)
        return Ruling("clear", "The whole interval is above the minimum accuracy.", p)

    def _why_missing(self, g: int) -> str:
        if not self.members[g]:
            return "Not estimable: no photo is in this group."
        if self.withheld[g]:
            return f"Withheld: with fewer than {MIN_TESTED} people it could reveal someone's score."
        cause = MISSING.get(self.estimate.metric, "no photo of this group has a true label")
        return f"Not estimable: {cause}."

    def _why_no_ratio(self, g: int) -> str:
        if g not in self.standings:
            return "No other group has a value to compare with."
        if not math.isnan(self.standings[g].ratio):
            return ""
        if self.estimate.metric in SIGNED:
            return "It has a sign, and so no ratio."
        return "There is no ratio, as both this value and the best-off group's are 0."


def _numbers(
    estimate: Estimate, standing: Standing | None, names: list[str], g: int, bounds: Bounds
) -> dict[str, Any]:
    value = float(estimate.sample.value[g])
    if math.isnan(value):
        return {}
    numbers: dict[str, Any] = {"value": value, "ci": (float(bounds[0][g]), float(bounds[1][g]))}
    if standing:
        numbers.update(best_group=names[standing.best], gap=standing.gap, gap_ci=standing.gap_ci)
        if estimate.extremes:
            numbers.update(gap_bounds=tuple(map(float, standing.gap_bounds)))
        if not math.isnan(standing.ratio):
            numbers.update(ratio=standing.ratio, ratio_ci=standing.ratio_ci)
            if estimate.extremes and not np.isnan(standing.ratio_bounds).any():
                numbers.update(ratio_bounds=standing.ratio_bounds)
    return numbers
