"""The outcome metrics: how the model performs for each group of the evaluation set."""

from typing import Literal

from auditor.record.base import Entry, Interval, Verdict
from auditor.record.blockers import Blocker

EVERYONE = "(everyone)"

OutcomeCause = Literal[
    "few people",
    "wide interval",
    "unconfirmed",
    "likely gap",
    "labels differ",
    "class mix",
    "unknowns",
    "unknowns could flag",
    "not comparable",
    "outweighs the rest",
    "blocked",
]


class Outcome(Entry):
    """One metric for one group. Its intervals are at the level 1 - alpha."""

    id: str
    """The finding's id, which is the same in every audit that measures this."""
    attribute: str
    """The grouping column, the joined names of several for their intersection, or "(everyone)"."""
    group: str
    """The group, or the groups' names joined for a cell of the intersection."""
    metric: str
    """One of selection_rate, decision_rate, withheld_rate, tpr, fnr, fpr, error_rate, precision,
    accuracy, auc, calibration, recall, mae, mean_error, scoring_rate, low_scoring_rate, fmr and
    fnmr. The last two count pairs of photos, and each pair weighs the same."""
    target: str | None = None
    """The class that is measured, for `recall` and for any class but the favourable one."""
    n: int
    """The number of examples behind the value. For `tpr`, those with the favourable true label."""
    subjects: int
    """The number of people in those examples."""
    count: int | None = None
    """For a rate, how many of the `n` examples count towards it."""
    unlabelled: int = 0
    """How many more of the group's examples might be among the `n` if labelled and readable."""
    value: float | None = None
    """The metric's value, with each person weighing the same. None if undefined or withheld."""
    ci: Interval | None = None
    """The confidence interval of the value."""
    best_group: str | None = None
    """The best-off group, among this one and those with 10 people or more."""
    ratio: float | None = None
    """The ratio to `best_group`, at most 1. Where less is better, that group's value over this."""
    ratio_ci: Interval | None = None
    """The interval of the ratio to whichever group is truly best off, however small."""
    ratio_bounds: Interval | None = None
    """The range that unknown groups and labels allow a rate's ratio. None if nothing is unknown."""
    gap: float | None = None
    """How far the value falls short of `best_group`'s, never negative."""
    gap_ci: Interval | None = None
    """The interval of the gap to whichever group is truly best off."""
    gap_bounds: Interval | None = None
    """The range that unknown groups and labels allow a rate's gap. None if nothing is unknown."""
    min_ratio: float | None = None
    """The limit on the ratio that was applied."""
    max_gap: float | None = None
    """The limit on the gap that was applied."""
    rate_limits: bool = False
    """Whether the policy's combined limits on two rates applied. `min_ratio` is one of them."""
    minimum: float | None = None
    """The minimum accuracy that was applied."""
    versus: str | None = None
    """The group that `p` compares with, which need not be `best_group`. None against `minimum`."""
    p: float | None = None
    """The one-sided p-value, allowing for the choice of `versus`. None if it was not tested."""
    p_adjusted: float | None = None
    """The p-value, corrected over all the outcome tests of the audit."""
    verdict: Verdict | None = None
    """None for a metric with no limit, and for an error rate that is neither flagged nor clear."""
    cause: OutcomeCause | None = None
    """Why the outcome is inconclusive, as a code."""
    reason: str
    """Why the verdict is what it is, or why a number is missing."""
    withheld: bool = False
    """Whether its numbers are left out, since they would reveal the results of under five people.
    """
    overall: float | None = None
    """For `fmr` and `fnmr`, the rate over all the pairs within this attribute's groups. If pairs
    are matched, they are weighted to the mix that this group shares with the rest."""
    multiple: float | None = None
    """The group's rate, weighted likewise, divided by `overall`."""
    multiple_ci: Interval | None = None
    max_multiple: float | None = None
    """The limit on `multiple` that was applied. `p` tests whether the multiple is above it."""
    people_needed: int | None = None
    """About how many people in the group could clear it, if its true rate is the overall one."""

    @property
    def question(self) -> tuple[str, str, str, str, str]:
        """The arguments from which `finding_id` makes its id."""
        return "O", self.attribute, self.group, self.metric, self.target or ""


class Gap(Entry):
    """The largest difference between any two groups."""

    value: float | None = None
    """The difference. None if fewer than two groups have enough people."""
    ci: Interval | None = None
    """Its interval. This allows for the two groups being picked from the data, so can include 0."""
    left_out: list[str]
    """Groups with fewer than 10 people behind a rate, which take no part for that rate."""
    reason: str | None = None
    """Why there is no value."""


class SweepPoint(Entry):
    """The gaps that one decision threshold would give, among groups with 10 people or more."""

    threshold: float
    """A point of a fixed grid, or the threshold in use."""
    demographic_parity: float | None
    """The largest gap in selection rate."""
    equalised_odds: float | None
    """The largest gap in true or in false positive rate."""
    lowest_ratio: float | None
    """The lowest selection rate over the highest. None where nobody is selected."""


class AttributeSummary(Entry):
    """The outcomes of one attribute, or of the intersection, taken as a whole."""

    attribute: str
    """The attribute, named as in `Outcome`."""
    sizes: dict[str, int]
    """The number of examples in each group. With `unknown`, they add up to the whole set."""
    unknown: int
    """The number of examples whose group is unknown."""
    unknown_people: int | None = None
    """The number of people whose group is unknown in all their examples, lost ones included."""
    unlabelled: int
    """The number of examples whose true label is unknown, whatever their group."""
    demographic_parity: Gap | None
    """The largest gap in selection rate. None if there is no favourable outcome to select for."""
    equalised_odds: Gap | None
    """The largest gap in true or in false positive rate. None if those are not measured."""
    sweep: list[SweepPoint]
    """The gaps at rising thresholds. Empty without a favourable outcome, or enough large groups."""


class Skill(Entry):
    """A test of whether the model does better than chance on the labelled examples."""

    value: float
    """The balanced accuracy or, for a regression, the rank correlation of outputs with truth."""
    chance: float
    """The value that guessing would give."""
    p: float
    """The one-sided p-value."""


class OutcomeOverview(Entry):
    """What applies to all the outcome metrics."""

    favourable: str | None
    """The class that counts as selected, if there is one."""
    summaries: list[AttributeSummary]
    """A summary of each attribute, with the intersection last."""
    threshold: float | None
    """The lowest prediction that is selected. None if the top class decides, or nothing does."""
    median_score: float | None = None
    """The median of a table's scores, which the scoring rates are measured from."""
    tests: int
    """The number of tests that the correction covers."""
    classes_left_out: list[str] = []
    """Classes that occur in the labels but have no `recall` rows. Only the log-odds rule has any.
    """
    skill: Skill | None = None
    """None if the labels cannot show whether the model works, or if `small_cells` is true."""
    small_cells: bool = False
    """Whether some mix of groups and label has under five people, so figures may be withheld."""


class Assessment(OutcomeOverview):
    """All that the outcome checks return. The record stores its parts separately."""

    outcomes: list[Outcome]
    """The rows, ordered by attribute, then metric, then group."""
    blockers: list[Blocker] = []
    class_order_doubted: bool = False
    """Whether the labels fit another order of the model's classes far better."""

    def overview(self) -> OutcomeOverview:
        """Return the part that the record stores as `outcome_overview`."""
        fields = {name: getattr(self, name) for name in OutcomeOverview.model_fields}
        # A figure for everyone would give a withheld one away.
        fields["skill"] = None if self.small_cells else self.skill
        return OutcomeOverview(**fields)
