"""`FindingSummary`, a finding in plain words, and the order in which reports give findings."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from auditor.policy import ranking
from auditor.record import Finding, Outcome, Record, Verdict, overall
from auditor.record.policy import WaiverState
from auditor.text import CROSS

MOST_HEADLINES, MOST_UNFLAGGED = 5, 3
ECHO_DELAY = 1.5  # the turns that a likely echo of another finding waits for a place on page one
MISTAKE_RATES = ("fnr", "fpr", "error_rate")
NO_ACTION = "No action. Audit again when the model or its use changes."


@dataclass
class FindingSummary:
    """One concept finding or outcome check, worded for a report."""

    id: str
    verdict: Verdict
    attribute: str
    sentence: str
    """What was found."""
    detail: str
    """The intervals, limits and counts behind the sentence."""
    advice: str
    """What the reader should do next."""
    weight: float
    """How far past its limit the finding is. It is used only for ordering."""
    row: Finding | Outcome
    """The row of the record that the sentence describes."""
    driven: list["FindingSummary"] = field(default_factory=list)
    """The findings that are flagged only because this one's group is among "the rest"."""
    indirect: bool = False
    """Whether it shows only inside the model, in a class that the model never predicts, or on a
    pack that was also tested in the owner's photos."""
    waiver: WaiverState | None = None
    versus_row: Outcome | None = None
    """For an outcome, the row of the group that it is compared with."""
    same_as: str | None = None
    """The id of a finding with the same result and verdict, which is described in its place."""
    repeats: list[str] = field(default_factory=list)
    """The ids of the findings in whose place this one is described."""
    flagged_as: str | None = None
    """If it is inconclusive, the id of a finding that flags the same result by another limit."""

    @property
    def group(self) -> str:
        return self.row.group

    @property
    def waived(self) -> bool:
        return self.waiver is not None and self.waiver.state == "waived"

    @property
    def sort_key(self) -> tuple[int, bool, bool, float]:
        """A sort key that puts the worst finding first."""
        return ranking.sort_key(self.verdict, self.waived, self.indirect, self.weight)


def worst_first(findings: Iterable[FindingSummary]) -> list[FindingSummary]:
    return sorted(findings, key=lambda finding: finding.sort_key)


def attach_waivers(findings: list[FindingSummary], record: Record) -> None:
    """Set each finding's `waiver` from the record."""
    states = {waiver.finding: waiver for waiver in record.waivers}
    for finding in findings:
        finding.waiver = states.get(finding.id)


def group_by_driver(findings: list[FindingSummary]) -> list[FindingSummary]:
    """Return the findings worst first, moving each that another drives into that one's `driven`."""
    by_id = {finding.id: finding for finding in findings}
    drivers = ranking.drivers((f.row for f in findings), {f.id for f in findings if f.waived})
    top_level = []
    for finding in worst_first(findings):
        if finding.id in drivers:
            by_id[drivers[finding.id]].driven.append(finding)
        else:
            top_level.append(finding)
    return top_level


def choose_headlines(
    outcomes: list[FindingSummary], concepts: list[FindingSummary]
) -> list[FindingSummary]:
    """Choose page one's findings from those with the worst verdict.

    Each attribute's outcome checks and concept tests take turns. Intersections and indirect
    findings wait, since they mostly echo a plainer finding. Waived ones come last.
    """
    worst = overall(finding.verdict for finding in [*outcomes, *concepts])
    if worst == "clear":
        # A clear gap in rare mistakes looks large as a ratio, and says little.
        outcomes = [f for f in outcomes if _metric(f) not in MISTAKE_RATES] or outcomes
    # A selection rate repeats a concept finding on the same attribute, with other figures.
    told = {finding.attribute for finding in concepts if finding.verdict == worst}
    outcomes = [f for f in outcomes if f.attribute not in told or _metric(f) != "selection_rate"]
    candidates = []
    for findings in (outcomes, concepts):
        turns: Counter[str] = Counter()
        for finding in findings:
            if finding.verdict != worst or finding.same_as:
                continue
            turns[finding.attribute] += 1
            delay = ECHO_DELAY if finding.indirect or CROSS in finding.attribute else 0
            priority = (finding.waived, turns[finding.attribute] + delay, finding.sort_key)
            candidates.append((priority, finding))
    candidates.sort(key=lambda candidate: candidate[0])
    return [
        finding
        for _, finding in candidates[: MOST_HEADLINES if worst == "flagged" else MOST_UNFLAGGED]
    ]


def _metric(finding: FindingSummary) -> str | None:
    return finding.row.metric if isinstance(finding.row, Outcome) else None
