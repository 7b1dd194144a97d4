"""The record of an explanation. explain.json is its dump, and its report is rendered from it.

Like an audit's record it holds no CAV, no picture, no file name and no individual's score.
"""
# ruff: noqa: RUF012  (pydantic copies its defaults)

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, PrivateAttr

from auditor.record import ModelSummary, Verdict
from auditor.record.base import Document, Entry, Interval
from auditor.report.audit_record import AuditRecord


class Measure(Entry):
    value: float
    ci: Interval
    """95%, over held-out people. Not corrected."""


class Section(Entry):
    answer: str
    """One plain sentence."""
    skipped: bool = False
    """Whether an input was missing. The answer then says what the method needs."""


class Explained(Entry):
    """A finding of the audit, as the audit gave it."""

    id: str
    verdict: Verdict
    sentence: str
    attribute: str
    group: str
    versus: str
    target: str
    within: tuple[str, str] | None = None
    """The attribute and the group within which it was flagged, if it was not overall."""


class DecisionRule(Entry):
    target: str
    kind: Literal["top class", "threshold", "stand-in"]
    """A stand-in selects the higher-scoring half, where the model's own decision barely varies."""
    own_share: float | None
    """The share of images that the model itself selects. None if it makes no decision."""
    sentence: str


class Flips(Entry):
    """What moving each held-out person towards the other side does to the decision."""

    share: Measure
    """Of decisions that flip at one group gap."""
    curve: list[float]
    """The share that has flipped by each of the section's `steps`."""
    distance: float | None
    """The median distance to a flip, in group gaps. None if over half never flip."""


class Counterfactual(Entry):
    finding: str
    people: int
    cav: Flips
    random: Flips
    p_adjusted: float
    """One-sided, that the CAV flips more decisions than random directions do."""
    beats_random: bool
    own_decisions: Measure | None
    """Where the decision is a stand-in: the share of the model's own that flip at one gap."""
    dependence: list[Measure]
    """The mean probability, or a regression's output, at each of the section's `positions`."""


class Counterfactuals(Section):
    steps: list[float] = []
    positions: list[float] = []
    """Along the CAV: 0 is the other side's mean, and 1 the group's."""
    results: list[Counterfactual] = []


class Depth(Entry):
    attribute: str
    group: str
    versus: str
    within: tuple[str, str] | None = None
    auc: list[float]
    """At each of the section's `layers`, cross-validated among the people used for fitting."""
    separable: bool
    """Whether it beats chance at some layer, corrected over layers."""


class Layers(Section):
    layers: list[str] = []
    chosen: str | None = None
    results: list[Depth] = []


class Reliance(Entry):
    target: str
    people: int
    effect: Measure
    """The score with the concept's segments, minus the score with them averaged away."""
    excess: Measure
    """The effect, minus that of a hole of the same shape elsewhere in the image."""
    p_adjusted: float
    relied_on: bool
    """Both are significant, and at least the tolerance."""
    tcav_score: float | None
    """The share of held-out images whose score rises along the concept's CAV. It never decides."""


class Link(Entry):
    """A discovered concept, set against one protected contrast."""

    attribute: str
    group: str
    versus: str
    within: tuple[str, str] | None = None
    cosine: float
    auc: float
    """How well the concept tells the sides apart on held-out people. Over 0.5: more in `group`."""
    p_adjusted: float
    linked: bool


class Discovered(Entry):
    name: str
    colour: str
    """The mean colour of its segments, as #rrggbb."""
    cells: list[list[float]]
    """Where in the image its segments lie, from 0 to 1."""
    area: float
    """A typical segment's share of the image."""
    found_in: float
    """The share of held-out images that have it."""
    accuracy: float
    """Its detector's balanced accuracy on held-out images' segments."""
    reliance: list[Reliance]
    links: list[Link]
    proxy_for: list[str]
    """The findings whose score relies on it, and whose sides it tells apart."""


class Named(Entry):
    name: str
    accuracy: float | None
    """Its detector's balanced accuracy on held-out people. None if they are too few."""
    used: bool


class Cluster(Entry):
    people: int
    high: list[str]
    low: list[str]
    selected: Measure
    """The share that gets the first finding's class."""


class Concepts(Section):
    clusters_tried: int = 0
    images: tuple[int, int] = (0, 0)
    """Segmented to find the concepts, and to test them."""
    discovered: list[Discovered] = []
    named: list[Named] = []
    withheld: list[str] = []
    """Concepts that follow a protected attribute, by which no image is sorted."""
    sorted_by: list[str] = []
    clusters: list[Cluster] = []


class Condition(Entry):
    concept: str
    kind: Literal["group", "presence", "area", "level"]
    span: tuple[int, int]
    """For a level, percentiles. Otherwise 0 is no and 1 is yes; for an area, 2 is large."""
    text: str


class Rule(Entry):
    conditions: list[Condition]
    selects: bool
    people: int
    """Held-out people whom it covers."""
    precision: Measure
    """The share of them for whom the model decides as the rule says."""
    p_adjusted: float
    weight: float | None = None
    """In RuleFit: what it adds to the chance of being selected."""
    counterfactual: list[Condition] = []
    """In a tree: what would have to hold to reach the nearest leaf that decides otherwise."""


class Surrogate(Entry):
    people: int
    fidelity: Measure
    """The share of held-out people on whom it agrees with the model."""
    baseline: float
    """The same, for always giving the commoner decision."""
    p_adjusted: float
    beats_baseline: bool
    rules: list[Rule] = []
    """Only those confirmed on held-out people, and none unless it beats the baseline."""
    unconfirmed: int = 0


class Share(Entry):
    concept: str
    value: Measure
    """Its Shapley value: what it adds to the forest's agreement with the model."""
    share: float


class Ruleset(Entry):
    target: str
    concepts: list[str]
    tree: Surrogate
    depth: int
    by_depth: dict[int, float]
    rulefit: Surrogate
    decision_set: Surrogate
    forest: Surrogate
    raw_tree: Measure
    raw_forest: Measure
    local: Surrogate | None
    """Its rules are about one person, so they are in the annex. None with no concept to use."""
    shares: list[Share]
    """Empty unless the forest beats the baseline."""


class Rules(Section):
    results: list[Ruleset] = []


class Change(Entry):
    before: Measure
    after: Measure
    change: Measure


class Intervention(Entry):
    finding: str
    people: int
    gap: Change
    """In log-odds, or in a regression's own units."""
    rank_gap: Change | None = None
    """In percentile points. For a classifier it decides `outcome`, since rescaling cannot move
    it."""
    p_adjusted: float
    outcome: Literal["narrows", "widens", "reverses", "shifts", "unclear"]
    """It "shifts" where the change is clear, but these people do not show the gap's direction."""
    rate_gap: Change
    """The group's share of selections, minus the other side's."""
    unchanged: Measure
    """The share of the model's top classes, or else of its decisions, that stay as they were."""
    metric: Literal["accuracy", "mae"]
    quality: Change | None
    """The metric, on held-out evaluation images. None without labelled ones."""
    labelled: int


class Interventions(Section):
    results: list[Intervention] = []


class Cell(Entry):
    label: str
    group: str | None
    top: float
    """Its share of the most influential images."""
    overall: float


class Influence(Entry):
    finding: str
    images: int
    top: int
    gap: Measure
    without_top: Measure
    """The first-order change in the held-out gap, were the last layer refitted without them."""
    without_random: Measure
    p_adjusted: float
    confirmed: bool
    cells: list[Cell]


class Influences(Section):
    listed: int = 0
    """Training images in all, of which a sample may have been ranked."""
    results: list[Influence] = []


@dataclass(frozen=True)
class LocalRule:
    target: str
    file: str
    jpeg: bytes
    selected: bool
    """By the model."""
    rule: list[Condition] | None
    """None unless the local tree beats its baseline, and agrees with the model on this image."""
    counterfactual: list[Condition]


@dataclass(frozen=True)
class Influential:
    finding: str
    files: list[str]
    """By name, so that the order says nothing of any one person."""
    jpegs: list[bytes]


@dataclass
class Annex:
    """What only the annex may show: pictures of people, and the names of files."""

    patches: dict[str, list[bytes]] = field(default_factory=dict)
    sortings: dict[str, list[bytes]] = field(default_factory=dict)
    clusters: list[list[bytes]] = field(default_factory=list)
    local: list[LocalRule] = field(default_factory=list)
    influential: list[Influential] = field(default_factory=list)


class Explanation(Document):
    format: Literal[1, 2] = 2
    """Format 2 only adds to format 1."""
    created: AwareDatetime
    model: ModelSummary
    audit_verdict: Verdict
    """The audit's, which nothing here changes."""
    config_sha256: str
    """Of the audit's settings, as in audit.json."""
    seed: int
    alpha: float
    seconds: float
    findings: list[Explained]
    not_explained: list[str]
    """The ids of other flagged findings."""
    people: tuple[int, int]
    """Used for fitting, and held out."""
    decisions: list[DecisionRule]
    counterfactuals: Counterfactuals
    layers: Layers
    concepts: Concepts
    rules: Rules
    interventions: Interventions
    influence: Influences

    _audit: AuditRecord | None = PrivateAttr(None)
    _annex: Annex = PrivateAttr(default_factory=Annex)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Explanation) and dict(self) == dict(other)

    @property
    def annex(self) -> Annex:
        """Restricted: personal data. It is no part of the record's dump."""
        return self._annex

    @property
    def sections(self) -> dict[str, Section]:
        return {
            "Would decisions change?": self.counterfactuals,
            "Which layer holds the concept?": self.layers,
            "What else does it rely on?": self.concepts,
            "What rules does it follow?": self.rules,
            "What would fix it?": self.interventions,
            "Where did it learn this?": self.influence,
        }

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the record, the report and the annex. An earlier explanation there is kept."""
        from auditor.explain.report import save

        return save(self, self._audit, Path(folder))
