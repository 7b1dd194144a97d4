"""Surrogate models and their rules, as explanations and audits of tabular models store them."""

from typing import Literal

from auditor.record.base import Entry, Interval

ConditionKind = Literal["group", "presence", "area", "level", "value"]


class Measure(Entry):
    """An estimate with its interval."""

    value: float
    ci: Interval
    """The 95% interval over held-out people, not corrected for multiple tests."""


class RuleCondition(Entry):
    """A range of one concept's values."""

    concept: str
    kind: ConditionKind
    span: tuple[int, int]
    """The range's ends. A level's are percentiles, and a value's count its column's intervals.
    Otherwise 0 is no, 1 is yes and 2 is large."""
    text: str


class Rule(Entry):
    """Conditions under which the model mostly makes one decision."""

    conditions: list[RuleCondition]
    selects: bool
    people: int
    """The number of held-out people whom it covers."""
    precision: Measure
    """The share of them for whom the model decides as the rule says."""
    p_adjusted: float
    weight: float | None = None
    """What a RuleFit rule adds to the chance of being selected."""
    counterfactual: list[RuleCondition] = []
    """What would have to hold to reach a tree's nearest leaf that decides otherwise."""


class Surrogate(Entry):
    """A simple model that was fitted to the audited model's decisions."""

    people: int
    fidelity: Measure
    """The share of held-out people on whom it agrees with the model."""
    baseline: float
    """The fidelity of always giving the commoner decision."""
    p_adjusted: float
    beats_baseline: bool
    rules: list[Rule] = []
    """The rules confirmed on held-out people. There are none unless it beats the baseline."""
    unconfirmed: int = 0
    """The number of its other rules."""
