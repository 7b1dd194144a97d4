"""`FindingSummary`, a finding in plain words, and the order in which reports give findings."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from auditor.record import Finding, Outcome, Record, Verdict, overall
from auditor.record.base import VERDICTS
from auditor.record.policy import WaiverState
from auditor.text import CROSS

MOST_HEADLINES = 5
ECHO_DELAY = 1.5  # the turns that a likely echo of another finding waits for a place on page one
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
    lead: Finding | Outcome
    """The row of the record that the sentence describes."""
    driven: list["FindingSummary"] = field(default_factory=list)
    """The findings that are flagged only because this one's group is among "the rest"."""
    indirect: bool = False
    """Whether it shows only inside the model, or in a class that the model never predicts."""
    waiver: WaiverState | None = None
    rival: Outcome | None = None
    """For an outcome, the row of the group that it is compared with."""

    @property
    def group(self) -> str:
        return self.lead.group

    @property
    def waived(self) -> bool:
        return self.waiver is not None and self.waiver.state == "waived"

    @property
    def rank(self) -> tuple[int, bool, bool, float]:
        """A sort key that puts the worst finding first."""
        return VERDICTS.index(self.verdict), self.waived, self.indirect, -self.weight


def worst_first(findings: Iterable[FindingSummary]) -> list[FindingSummary]:
    return sorted(findings, key=lambda finding: finding.rank)


def attach_waivers(findings: list[FindingSummary], record: Record) -> None:
    """Set each finding's `waiver` from the record."""
    states = {waiver.finding: waiver for waiver in record.waivers}
    for finding in findings:
        finding.waiver = states.get(finding.id)


def told(findings: list[FindingSummary]) -> list[FindingSummary]:
    """Return the findings worst first, moving each that another drives into that one's `driven`."""
    flagged = {(f.attribute, f.group, f.lead.target): f for f in findings if f.verdict == "flagged"}
    top_level = []
    for finding in worst_first(findings):
        driver = flagged.get((finding.attribute, _driving_group(finding), finding.lead.target))
        # A flag that is still open must not be hidden under a waived one.
        if driver and not _driving_group(driver) and (finding.waived or not driver.waived):
            driver.driven.append(finding)
        else:
            top_level.append(finding)
    return top_level


def _driving_group(finding: FindingSummary) -> str:
    """Return the outlying group that causes a finding's flag, or "" if there is none."""
    row = finding.lead
    return (row.driven_by or "") if isinstance(row, Finding) else ""


def choose_headlines(
    outcomes: list[FindingSummary], concepts: list[FindingSummary]
) -> list[FindingSummary]:
    """Choose page one's findings from those with the worst verdict.

    Each attribute's outcome checks and concept tests take turns. Intersections and indirect
    findings wait, since they mostly echo a plainer finding. Waived ones come last.
    """
    worst = overall(finding.verdict for finding in [*outcomes, *concepts])
    candidates = []
    for findings in (outcomes, concepts):
        turns: Counter[str] = Counter()
        for finding in findings:
            if finding.verdict != worst:
                continue
            turns[finding.attribute] += 1
            delay = ECHO_DELAY if finding.indirect or CROSS in finding.attribute else 0
            priority = (finding.waived, turns[finding.attribute] + delay, finding.rank)
            candidates.append((priority, finding))
    candidates.sort(key=lambda candidate: candidate[0])
    return [finding for _, finding in candidates[:MOST_HEADLINES]]
