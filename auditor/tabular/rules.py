"""Fits surrogate rules to a model's decisions, in terms of its own columns."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from auditor.record import MIN_TESTED
from auditor.record.columns import SurrogateKind
from auditor.record.rules import RuleCondition, Surrogate
from auditor.stats.contrasts import Ints
from auditor.surrogates import learners
from auditor.surrogates.confirming import SurrogateData, SurrogateTester
from auditor.surrogates.inference import Bools
from auditor.surrogates.rules import LEVELS, Feature
from auditor.tabular import values

MOST_CATEGORIES = 12  # of one column


@dataclass(frozen=True)
class NumberFeature(Feature):
    """A column of numbers. Level 0 is a missing value, and the others lie between the cuts."""

    has_missing: bool = False

    def condition(self, low: int, high: int) -> RuleCondition:
        above = f"over {values.number_text(self.cuts[low - 2])}" if low > 1 else ""
        is_capped = 0 < high <= len(self.cuts)
        below = f"at most {values.number_text(self.cuts[high - 1])}" if is_capped else ""
        text = " and ".join(filter(None, (above, below))) or ("given" if low else "missing")
        if self.has_missing and not low and high:
            text += " or missing"
        text = f"“{self.name}” is {text}"
        return RuleCondition(concept=self.name, kind=self.kind, span=(low, high), text=text)


@dataclass(frozen=True)
class CategoryFeature(Feature):
    """Whether a column has one value."""

    value: str = ""

    def condition(self, low: int, high: int) -> RuleCondition:
        text = f"“{self.name}” is {'' if low else 'not '}“{self.value}”"
        return RuleCondition(concept=self.name, kind=self.kind, span=(low, low), text=text)


def fit_rules(
    people: pd.DataFrame, selected: Bools, alpha: float, seed: int
) -> dict[SurrogateKind, Surrogate]:
    """Fit each surrogate on half of the people, who are in a random order, and test it on the rest.

    There are none if the decision barely varies, or if no column has values that many share.
    """
    held, described = np.arange(len(people)) % 2 == 1, list(_features(people))
    if not described or min(selected[~held].sum(), (~selected[~held]).sum()) < MIN_TESTED:
        return {}
    features, levels = zip(*described, strict=True)
    data = SurrogateData(features, np.array(levels).T, selected, held)
    tester, candidates = SurrogateTester(alpha, 1), learners.mine_rules(*data.fitting, seed)
    return {
        "tree": tester.evaluate(learners.fit_tree(*data.fitting, seed)[0], data),
        "rulefit": tester.evaluate(learners.fit_rulefit(candidates, *data.fitting), data),
        "decision_set": tester.evaluate(learners.fit_decision_set(candidates, *data.fitting), data),
    }


def _features(people: pd.DataFrame) -> Iterator[tuple[Feature, Ints]]:
    for name, column in people.items():
        if values.is_graded(column):
            numbers, cuts = values.as_floats(column), values.round_quantiles(column, LEVELS - 1)
            missing = np.isnan(numbers)
            feature = NumberFeature(name, "value", cuts, has_missing=bool(missing.any()))
            yield feature, np.where(missing, 0, 1 + feature.levels(numbers))
        else:
            for value, rows in values.common_values(people[[name]], MOST_CATEGORIES):
                levels = np.bincount(rows, minlength=len(people))
                yield CategoryFeature(name, "presence", np.zeros(1), value=value), levels
