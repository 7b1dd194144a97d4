"""A finding in plain words, and the order in which findings are told."""

from collections import Counter
from dataclasses import dataclass, field

from auditor.record import Finding, Outcome, Record, Verdict, overall
from auditor.record.policy import WaiverState
from auditor.text import CROSS

ORDER = ("flagged", "inconclusive", "clear")
HEADLINES = 5
NO_ACTION = "No action. Audit again when the model or its use changes."


@dataclass
class FindingSummary:
    id: str
    verdict: Verdict
    attribute: str
    sentence: str
    detail: str
    advice: str
    weight: float
    """How far past its limit it is, for ranking."""
    lead: Finding | Outcome
    knock_ons: list["FindingSummary"] = field(default_factory=list)
    remote: bool = False
    """Further from decisions: seen only inside the model, or in a class that it never predicts."""
    waiver: WaiverState | None = None
    rival: Outcome | None = None
    """For an outcome, the row of the group that it is held against."""

    @property
    def waived(self) -> bool:
        return self.waiver is not None and self.waiver.state == "waived"

    @property
    def rank(self) -> tuple[int, bool, bool, float]:
        return ORDER.index(self.verdict), self.waived, self.remote, -self.weight


def with_waivers(stories: list[FindingSummary], record: Record) -> list[FindingSummary]:
    states = {waiver.finding: waiver for waiver in record.waivers}
    for story in stories:
        story.waiver = states.get(story.id)
    return stories


def told(stories: list[FindingSummary]) -> list[FindingSummary]:
    """Worst first, with each knock-on flag under the finding that drives it."""
    flagged = {
        (s.attribute, s.lead.group, s.lead.target): s for s in stories if s.verdict == "flagged"
    }
    top = []
    for story in sorted(stories, key=lambda story: story.rank):
        key = (story.attribute, getattr(story.lead, "driven_by", None) or "", story.lead.target)
        driver = flagged.get(key)
        # An open flag must not hide under a waived one.
        if driver and not getattr(driver.lead, "driven_by", None) and driver.waived <= story.waived:
            driver.knock_ons.append(story)
        else:
            top.append(story)
    return top


def headlines(
    outcomes: list[FindingSummary], concepts: list[FindingSummary]
) -> list[FindingSummary]:
    """Page one's findings: the worst verdict's, with attributes and methods taking turns.

    Intersections and remote findings wait, since they mostly echo a plainer one. Waived ones come
    last.
    """
    worst = overall(story.verdict for story in [*outcomes, *concepts])
    turns: Counter[tuple[int, str]] = Counter()
    ranked = []
    for kind, stories in enumerate((outcomes, concepts)):
        for story in (story for story in stories if story.verdict == worst):
            turns[kind, story.attribute] += 1
            wait = 1.5 * (story.remote or CROSS in story.attribute)
            ranked.append((story.waived, turns[kind, story.attribute] + wait, story.rank, story))
    return [story for *_, story in sorted(ranked, key=lambda entry: entry[:3])[:HEADLINES]]
