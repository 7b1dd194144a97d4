"""The results of the concept tests."""

from collections.abc import Iterable
from typing import Literal

from auditor.record.base import Entry, Interval, Verdict

REST = "rest"


class Finding(Entry):
    """One contrast, for one class, at one layer. Untested, its numbers are None."""

    id: str
    """Shared by the layers of one contrast and class."""
    attribute: str
    """The pack's name."""
    group: str
    versus: str
    """A group, or "rest"."""
    target: str
    layer: str
    n_group: int
    """Images compared on the group's side."""
    n_versus: int
    subjects_group: int
    subjects_versus: int
    n_unmatched: int
    """Images left out because their stratum has only one of the two sides."""
    effect: float | None = None
    """The change in the class's log-odds from `versus` to `group`."""
    se: float | None = None
    ci: Interval | None = None
    """95%, over the sampling of pack images and target images."""
    p: float | None = None
    p_adjusted: float | None = None
    score: float | None = None
    """The TCAV score: the share of sensitivities above zero. It never decides."""
    cav_auc: float | None = None
    """How well the CAV separates the two sides, on held-out subjects."""
    mean_group: float | None = None
    """The class's mean probability, or a regression's mean output, weighted as the effect is."""
    mean_versus: float | None = None
    verdict: Verdict
    reason: str | None = None
    """Why it is inconclusive."""
    more_images: int | None = None
    """About how many more pack images would settle it."""
    driven_by: str | None = None
    """The outlying group in the rest without which this effect is inside the tolerance."""
    target_se: float | None = None
    """The mean sensitivity's, for a fixed CAV. 0 at the output; None under 10 target images."""
    detectable: float | None = None
    """The smallest true effect that would be flagged four times in five. None if none would."""


class Target(Entry):
    name: str
    index: int
    images: int
    """How many images' gradients stand for the class."""
    origin: Literal["evaluation", "packs"] | None
    """None where only the output was audited, which needs no gradients."""
    predicted: int
    """The pack images that the model assigns to the class."""
    negligible: bool
    """In a screen: under 1% probable on every image. Its findings do not set the verdict."""


class SelfCheck(Entry):
    """The audit's own procedure, on shuffles of the group labels."""

    shuffles: int
    flagged: int
    """The shuffles in which any concept test would have been flagged."""


class PaperResult(Entry):
    """One group against random sets, for one class, at one hidden layer."""

    attribute: str
    group: str
    target: str
    layer: str
    images: int
    """In the concept's set, and in each random set."""
    score: float
    """The mean TCAV score over the runs."""
    sd: float
    relative_score: float
    """Of one CAV against the pack's other groups."""
    p_adjusted: float
    """The paper's t-test against 0.5, with Bonferroni's correction."""
    p_adjusted_random: float
    """tensorflow/tcav's t-test against the scores of random CAVs, with the same."""


class PaperProtocol(Entry):
    """The TCAV paper's protocol, for comparison only."""

    runs: int
    results: list[PaperResult]
    control_tests: int
    """The same tests, on random sets in place of a concept."""
    false_alarms: int
    """Those that the paper's test found significant."""
    false_alarms_random: int
    """Those that tensorflow/tcav's did."""


class Method(Entry):
    """The concept tests' settings as they were applied, with every default filled in."""

    permutations: int
    layers: list[str]
    targets: list[Target]
    screen: bool = False
    """Whether every class was tested, at the output alone."""
    self_check: SelfCheck | None = None
    """None where nothing was tested."""
    paper: PaperProtocol | None = None

    def deciding(self, findings: Iterable[Finding]) -> list[Finding]:
        """The findings that count towards the verdict."""
        apart = {target.name for target in self.targets if target.negligible}
        return [finding for finding in findings if finding.target not in apart]


class Overlap(Entry):
    first: tuple[str, str]
    """A pack and a group."""
    second: tuple[str, str]
    layer: str
    cosine: float
