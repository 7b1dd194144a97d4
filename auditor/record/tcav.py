"""The results of the concept tests."""

from collections.abc import Iterable
from typing import Literal

from auditor.record.base import INTERVALS, Entry, Interval, Measure, Verdict

REST = "rest"  # stands for all the other groups of a pack together

Cause = Literal[
    "few people",
    "wide interval",
    "unconfirmed",
    "small effect",
    "confidence",
    "single group",
    "subgroup",
    "idle",
    "blocked",
    "lead",
    "edited",
]


class Measures(Entry):
    """How two sides differ on one class. A gap is the group's value minus the other side's."""

    subjects_group: int
    """The number of people on the group's side."""
    subjects_versus: int
    """The number of people on the other side."""
    rate_group: float | None = None
    """The share of the group that gets the class, weighted as the comparison is."""
    rate_versus: float | None = None
    """The same share for the other side."""
    rate_ci: Interval | None = None
    """The 95% interval of the gap between the two rates."""
    rate_ratio: float | None = None
    """The lower rate over the higher. If the rates of getting and of not getting the class are both
    judged, it is the smaller of their two ratios."""
    rate_ratio_low: float | None = None
    """The lowest value of `rate_ratio` that the data do not rule out."""
    rate_p_adjusted: float | None = None
    """The corrected p-value of the gap in rates."""
    rank_gap: float | None = None
    """The gap in mean percentile, in points, with the whole pack ranked by the class's margin."""
    rank_ci: Interval | None = None
    """The 95% interval of the rank gap."""
    rank_p_adjusted: float | None = None
    """The corrected p-value of the rank gap."""
    effect: float | None = None
    """The change in the class's log-odds, or in a regression's output."""
    ci: Interval | None = None
    """The 95% interval of the effect, over the sampling of pack examples and target examples."""
    p_adjusted: float | None = None
    """The corrected p-value. At a classifier's output, the smaller of the rate's and the rank's."""
    paired: bool = False
    """Whether the same people are on both sides, so that the paired limits apply."""
    lost: tuple[float, float] = (0.0, 0.0)
    """The share of each side's people whose examples are missing, unreadable or unmatched."""
    flagged_by: list[Measure] = []
    """The measures that are significant and past their limits."""

    @property
    def rate_gap(self) -> float | None:
        if self.rate_group is None or self.rate_versus is None:
            return None
        return self.rate_group - self.rate_versus

    def nearest_to_zero(self, measure: Measure) -> float:
        """Return the value in a measure's interval that is nearest to zero."""
        low, high = getattr(self, INTERVALS[measure]) or (0, 0)
        return min(max(0.0, low), high)


class Subgroup(Measures):
    """A finding's comparison, repeated within a group of another attribute or against one group."""

    within: tuple[str, str] | None
    """The other attribute and its group. None for a comparison against one single group."""
    versus: str
    """The group that is compared with, or "rest" for all the others."""


class SubgroupGaps(Entry):
    """The gaps measured within one subgroup, kept so that two audits can be compared."""

    within: tuple[str, str]
    """The other attribute and its group."""
    subjects: int
    """The number of people on the smaller side."""
    gaps: dict[Measure, tuple[float, float, float]]
    """For each measure, the estimate and then the two ends of its 95% interval."""


class Finding(Measures):
    """One comparison, for one class, at one layer. If it was not tested, its numbers are None."""

    id: str
    """The finding's id, which all the layers of one comparison and class share."""
    attribute: str
    """The pack's name."""
    group: str
    versus: str
    """The group that is compared with, or "rest" for all the others."""
    target: str
    """The class whose score is compared."""
    layer: str
    """The hidden layer that was tested, or "output"."""
    verdict: Verdict | None
    """None at a hidden layer, and for an idle class (see `Target`) that the user did not name."""
    cause: Cause | None = None
    """Why the finding is inconclusive, as a code."""
    reason: str | None = None
    """Why it is inconclusive, in words, with the size of gap that is ruled out."""
    more_images: int | None = None
    """About how many more examples the pack would need to settle the finding."""
    near_limit: bool = False
    """Whether it is so near a limit that no practical number of examples would settle it."""
    driven_by: str | None = None
    """An outlying group among the rest, without which this finding would not be flagged."""
    n_group: int
    """The number of examples compared on the group's side."""
    n_versus: int
    """The number of examples compared on the other side."""
    n_unmatched: int
    """The number of examples left out because their stratum has only one of the two sides."""
    count_group: int | None = None
    """How many of the `n_group` examples get the class."""
    count_versus: int | None = None
    """How many of the `n_versus` examples get the class."""
    changed: float | None = None
    """In a paired pack, the share of people whose decision differs, in either direction."""
    judged: Literal["given", "withheld", "both"] | None = None
    """Whether the limits apply to the rates of getting the class, of not getting it, or to both."""
    subgroups: list[Subgroup] = []
    """The subgroups that are flagged or have a likely gap, with the clearest first."""
    subgroup_gaps: list[SubgroupGaps] = []
    """The gaps in every tested subgroup of a flagged or clear finding, for comparing audits."""
    se: float | None = None
    """The standard error of the effect."""
    p: float | None = None
    """The p-value before correction."""
    significant: bool | None = None
    """At a hidden layer, whether the effect exceeds the sampling noise of both the pack and the
    target examples."""
    score: float | None = None
    """The TCAV score: the share of sensitivities above zero. It never decides a verdict."""
    cav_auc: float | None = None
    """How well the CAV separates the two sides, as an AUC on held-out people."""
    mean_group: float | None = None
    """The group's mean probability, or a regression's mean output, weighted as the effect is."""
    mean_versus: float | None = None
    """The same mean for the other side."""
    target_se: float | None = None
    """The standard error of the mean sensitivity, for a fixed CAV. It is 0 at the output, and None
    with fewer than 10 target examples."""
    detectable: float | None = None
    """The smallest true effect that would be found four times in five. None if none would."""
    layer_effects: dict[str, float] = {}
    """For a flagged class with no rows at the hidden layers, an untested effect at each one."""

    @property
    def question(self) -> tuple[str, str, str, str, str]:
        """The arguments from which `finding_id` makes its id."""
        return "T", self.attribute, self.group, self.versus, self.target

    def side(self, part: Measures) -> str:
        """Name what the group is compared with in `part`: this finding, or a subgroup of it."""
        if not isinstance(part, Subgroup):
            return self.versus
        if part.within is None:
            return part.versus
        attribute, group = part.within
        return f"{part.versus}, where {attribute} is {group}"

    @property
    def evidence(self) -> Measures:
        """The numbers that reports quote.

        They are a subgroup's if only that subgroup is flagged, or if its gap is clearly twice the
        overall one. Otherwise they are the finding's own.
        """
        if self.verdict != "flagged" and self.cause != "lead":
            return self
        flagged = [subgroup for subgroup in self.subgroups if subgroup.flagged_by]
        if not self.flagged_by:
            return flagged[0] if flagged else self

        def stands_out(part: Subgroup) -> bool:
            return any(
                abs(part.nearest_to_zero(m)) >= 2 * abs(getattr(self, m)) for m in part.flagged_by
            )

        return next((part for part in flagged if part.within and stands_out(part)), self)


class Target(Entry):
    """A class that the concept tests cover."""

    name: str
    index: int
    """The class's position among the model's classes."""
    images: int
    """The number of target examples, whose gradients stand for the class. 0 if the class was
    audited only at the output."""
    origin: Literal["evaluation", "packs"] | None
    """Where the target examples were drawn from. None if there are none."""
    predicted: int
    """The number of pack examples that the model gives the class."""
    idle_in: list[str] = []
    """The packs in which the class is idle: under 10 people get it, or under 10 do not."""
    negligible: bool = False
    """Whether the class was left out of the verdict for being under 1% probable on every example.
    Only the log-odds rule does that."""


class SelfCheck(Entry):
    """A check for false alarms: the concept tests, repeated on shuffled group labels."""

    shuffles: int
    flagged: int
    """The number of shuffles in which any comparison of a whole pack would have been flagged."""


class PaperResult(Entry):
    """One group tested against random sets, for one class, at one hidden layer."""

    attribute: str
    group: str
    target: str
    layer: str
    images: int
    """The number of examples in the concept's set, and in each random set."""
    score: float
    """The mean TCAV score over the runs."""
    sd: float
    """The standard deviation of the TCAV score over the runs."""
    relative_score: float
    """The TCAV score of one CAV trained against the pack's other groups."""
    p_adjusted: float
    """The p-value of the paper's t-test against 0.5, with Bonferroni's correction."""
    p_adjusted_random: float
    """The p-value of tensorflow/tcav's t-test against random CAVs, with the same correction."""


class PaperProtocol(Entry):
    """The results of the TCAV paper's protocol. They are for comparison, and set no verdict."""

    runs: int
    """The number of random sets that each concept was tested against."""
    results: list[PaperResult]
    control_tests: int
    """The number of control tests, which have a random set in place of a concept."""
    false_alarms: int
    """How many control tests the paper's t-test found significant."""
    false_alarms_random: int
    """How many control tests tensorflow/tcav's t-test found significant."""


class Method(Entry):
    """The concept tests' settings as they were applied, with every default filled in."""

    permutations: int
    """The number of label shuffles. 0 if there were too many tests, and t-tests alone were used."""
    layers: list[str]
    """The layers that were tested, ending with the output."""
    targets: list[Target]
    """The classes that have findings. Those that were traced through hidden layers come first."""
    untested: list[str] = []
    """The classes that are idle in every pack, and that the user did not name."""
    subgroup_tests: int = 0
    """The number of tests within subgroups and between single groups."""
    screen: bool = False
    """Whether targets = "all" asked for every class, at the output alone."""
    skew_allowed: bool = True
    """Whether the tests and intervals allow for skew."""
    self_check: SelfCheck | None = None
    """The check for false alarms. None if nothing was permuted."""
    paper: PaperProtocol | None = None
    """The results of the TCAV paper's protocol, if it was asked for."""

    def deciding(self, findings: Iterable[Finding]) -> list[Finding]:
        """Return the findings that count towards the verdict."""
        negligible = {target.name for target in self.targets if target.negligible}
        return [row for row in findings if row.verdict and row.target not in negligible]


class Overlap(Entry):
    """How alike the CAVs of two groups from different packs are."""

    first: tuple[str, str]
    """One concept, as a pack and a group."""
    second: tuple[str, str]
    """The other concept."""
    layer: str
    cosine: float
    """The cosine similarity of their CAVs at `layer`."""
