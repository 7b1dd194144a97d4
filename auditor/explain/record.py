"""The record of an explanation. explain.json is its dump, and its report is rendered from it.

Like an audit's record it holds no CAV, no picture, no file name and no individual's score.
"""

# ruff: noqa: RUF012  (pydantic copies its defaults)
import hashlib
from typing import Literal

from pydantic import AwareDatetime, PrivateAttr

from auditor.record import ModelSummary, Verdict
from auditor.record.base import Document, Entry
from auditor.record.header import Header
from auditor.record.rules import Measure, Surrogate

DecisionKind = Literal["top class", "threshold", "stand-in"]
InterventionOutcome = Literal["narrows", "widens", "reverses", "shifts", "unclear"]


class ExplanationSection(Entry):
    """The answer to one of the explanation's six questions."""

    answer: str
    """The answer in plain words. Of several findings, it describes the first."""
    skipped: bool = False
    """Whether an input was missing. The answer then says what the method needs."""


class ExplainedFinding(Entry):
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
    edited_sides: tuple[str, str] | None = None
    """What to call the two sides, if they are edited versions of the same photos."""


class DecisionSummary(Entry):
    """What it means, in this explanation, for an image to be selected for one class."""

    target: str
    kind: DecisionKind
    """A stand-in selects the higher-scoring half, where the model's own decision barely varies."""
    own_share: float | None
    """The share of images that the model itself selects. None if it makes no decision."""
    sentence: str


class Flips(Entry):
    """What moving each held-out person towards the other side does to the decision.

    Distances are in group gaps. One gap is the distance between the two sides' mean activations.
    """

    share: Measure
    """The share of decisions that flip at one gap."""
    curve: list[float]
    """The share that has flipped by each of the section's `steps`."""
    distance: float | None
    """The median distance to a flip. None if over half never flip."""


class Counterfactual(Entry):
    """One finding's flips along the CAV, and along random directions for comparison."""

    finding: str
    people: int
    cav: Flips
    random: Flips
    p_adjusted: float
    """From a one-sided test that the CAV flips more decisions than random directions do."""
    beats_random: bool
    own_decisions: Measure | None
    """The share of the model's own decisions that flip at one gap, if a stand-in is used."""
    dependence: list[Measure]
    """The mean probability, or a regression's output, at each of the section's `positions`."""


class Counterfactuals(ExplanationSection):
    """Would decisions change?"""

    steps: list[float] = []
    """The distances moved, in group gaps."""
    positions: list[float] = []
    """Points along the CAV, where 0 is the other side's mean and 1 is the group's."""
    results: list[Counterfactual] = []


class LayerSeparation(Entry):
    """How well each layer's CAV tells the two sides of one contrast apart."""

    attribute: str
    group: str
    versus: str
    within: tuple[str, str] | None = None
    auc: list[float]
    """The AUC at each of the section's `layers`, cross-validated within the fitting split."""
    separable: bool
    """Whether the CAV beats chance at some layer, corrected over layers."""


class Layers(ExplanationSection):
    """Which layer tells the groups apart?"""

    layers: list[str] = []
    chosen: str | None = None
    """The layer at which the other sections work."""
    results: list[LayerSeparation] = []


class Reliance(Entry):
    """How much one class's score depends on a discovered concept."""

    target: str
    people: int
    effect: Measure
    """The score with the concept's segments, minus the score with them averaged away."""
    excess: Measure
    """The effect, minus that of a hole of the same shape elsewhere in the image."""
    p_adjusted: float
    relied_on: bool
    """Whether the effect and the excess are both significant, and at least the tolerance."""
    tcav_score: float | None
    """The share of held-out images whose score rises along the concept's CAV. It never decides."""


class GroupLink(Entry):
    """How closely a discovered concept follows one protected contrast."""

    attribute: str
    group: str
    versus: str
    within: tuple[str, str] | None = None
    cosine: float
    """The cosine between the concept's CAV and the contrast's."""
    auc: float
    """How well the concept tells held-out people's sides apart. Over 0.5, `group` has more."""
    p_adjusted: float
    linked: bool


class DiscoveredConcept(Entry):
    """A kind of segment that recurs in the images."""

    name: str
    """Its mean colour, size and place in words. Earlier releases gave a number, such as D1."""
    colour: str
    """The mean colour of its segments, as #rrggbb."""
    cells: list[list[float]]
    """A grid over the image that shows, from 0 to 1, how often its segments lie in each cell."""
    area: float
    """A typical segment's share of the image."""
    found_in: float
    """The share of held-out images that have it."""
    accuracy: float
    """Its detector's balanced accuracy on held-out images' segments."""
    reliance: list[Reliance]
    links: list[GroupLink]
    proxy_for: list[str]
    """The findings whose score relies on it, and whose sides it tells apart."""


class NamedConcept(Entry):
    """A concept that the user gave as a pack."""

    name: str
    accuracy: float | None
    """Its detector's balanced accuracy on held-out people. None if they are too few."""
    used: bool
    """Whether the detector is accurate enough for rules to use the concept."""


class Cluster(Entry):
    """Held-out people who are alike in the concepts that follow no protected group."""

    people: int
    high: list[str]
    """The concepts of which they have more than average."""
    low: list[str]
    selected: Measure
    """The share that gets the first finding's class."""


class Concepts(ExplanationSection):
    """What else does the model rely on?"""

    clusters_tried: int = 0
    images: tuple[int, int] = (0, 0)
    """How many images were segmented to find the concepts, and how many to test them."""
    discovered: list[DiscoveredConcept] = []
    named: list[NamedConcept] = []
    withheld: list[str] = []
    """Concepts that follow a protected attribute, by which no image is sorted."""
    sorted_by: list[str] = []
    """Concepts by which the annex sorts images."""
    clusters: list[Cluster] = []


class ConceptShare(Entry):
    """One concept's part in the forest's agreement with the model."""

    concept: str
    value: Measure
    """Its Shapley value, which is what it adds to that agreement."""
    share: float
    """Its share of the sum of the positive values."""


class Ruleset(Entry):
    """Every surrogate of one class's decisions."""

    target: str
    concepts: list[str]
    tree: Surrogate
    depth: int
    by_depth: dict[int, float]
    """The fidelity of a tree of each depth."""
    rulefit: Surrogate
    decision_set: Surrogate
    forest: Surrogate
    raw_tree: Measure
    """The fidelity of a tree on raw activations, in place of concepts."""
    raw_forest: Measure
    local: Surrogate | None
    """The tree for one person, whose rules are in the annex. None if it has no concept to use."""
    shares: list[ConceptShare]
    """Empty unless the forest beats the baseline."""


class Rules(ExplanationSection):
    """What rules does the model follow?"""

    results: list[Ruleset] = []


class BeforeAfter(Entry):
    """A quantity before and after an intervention."""

    before: Measure
    after: Measure
    change: Measure


class Intervention(Entry):
    """What projecting out one finding's CAV does to its gap, and what that costs."""

    finding: str
    people: int
    gap: BeforeAfter
    """The gap in log-odds, or in a regression's own units."""
    rank_gap: BeforeAfter | None = None
    """A classifier's gap in percentile points. Rescaling cannot move it, so it sets `outcome`."""
    p_adjusted: float
    outcome: InterventionOutcome
    """It "shifts" where the change is clear, but these people do not show the gap's direction."""
    rate_gap: BeforeAfter
    """The group's share of selections, minus the other side's."""
    unchanged: Measure
    """The share of the model's top classes, or else of its decisions, that stay as they were."""
    metric: Literal["accuracy", "mae"]
    quality: BeforeAfter | None
    """The metric, on held-out evaluation images. None without labelled ones."""
    labelled: int
    """The number of held-out people with a true label."""


class Interventions(ExplanationSection):
    """What would fix it?"""

    results: list[Intervention] = []


class LabelShare(Entry):
    """How common one label, within one group, is among the training images."""

    label: str
    group: str | None
    top: float
    """Its share of the most influential images."""
    overall: float
    """Its share of all the images that were ranked."""


class Influence(Entry):
    """What dropping the most influential training images would do to one finding's gap."""

    finding: str
    images: int
    """The number of training images that were ranked."""
    top: int
    """The number that would be dropped."""
    gap: Measure
    without_top: Measure
    """The first-order change in the held-out gap, were the last layer refitted without them."""
    without_random: Measure
    """The same change, for as many images chosen at random."""
    p_adjusted: float
    confirmed: bool
    cells: list[LabelShare]


class Influences(ExplanationSection):
    """Where did the model learn this?"""

    listed: int = 0
    """The number of labelled training images, of which only a sample may have been ranked."""
    results: list[Influence] = []


class ExplanationRecord(Document):
    """The contents of explain.json. `Explanation` adds saving and loading to it."""

    format: Literal[1, 2] = 2
    """Format 2 only adds to format 1."""
    created: AwareDatetime
    model: ModelSummary
    audit_verdict: Verdict
    """The audit's verdict, which nothing here changes."""
    config_sha256: str
    """The hash of the audit's settings, as in audit.json."""
    seed: int
    alpha: float
    seconds: float
    findings: list[ExplainedFinding]
    not_explained: list[str]
    """The ids of other flagged findings."""
    people: tuple[int, int]
    """How many people were used for fitting, and how many were held out."""
    decisions: list[DecisionSummary]
    counterfactuals: Counterfactuals
    layers: Layers
    concepts: Concepts
    rules: Rules
    interventions: Interventions
    influence: Influences
    header: Header | None = None
    """What the frame around the report shows. Files from earlier releases have none."""
    device: str | None = None
    """The device that the model ran on. Files from earlier releases do not say."""
    short_names: dict[str, str] = {}
    """What the report calls each explained class, where that is shorter than its name."""
    flagged_sentences: dict[str, str] = {}
    """What the audit says of each flagged finding, by id and worst first."""

    _sealed: bytes = PrivateAttr(b"")

    def __eq__(self, other: object) -> bool:
        # The annex travels with a fresh explanation, but is no part of it.
        return isinstance(other, ExplanationRecord) and dict(self) == dict(other)

    @property
    def sections(self) -> dict[str, ExplanationSection]:
        """Each section, by the question that it answers."""
        return {
            "Would decisions change?": self.counterfactuals,
            "Which layer tells the groups apart?": self.layers,
            "What else does the model rely on?": self.concepts,
            "What rules does the model follow?": self.rules,
            "What would fix it?": self.interventions,
            "Where did the model learn this?": self.influence,
        }

    def seal(self) -> None:
        """Mark the contents as genuine: just computed, or read from a file that is unchanged."""
        self._sealed = hashlib.sha256(self.dump()).digest()

    def is_sealed(self, dump: bytes) -> bool:
        """Return whether `dump` is what was sealed, so that a manifest may list it."""
        return self._sealed == hashlib.sha256(dump).digest()
