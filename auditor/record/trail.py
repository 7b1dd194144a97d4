"""What a history holds beside its audits: reviews, approved baselines and signatures."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import AwareDatetime

from auditor.record.base import Document, Entry, Interval, Verdict
from auditor.record.changes import Comparison, Part, Question, Reading

REVIEW, PROMOTION, SIGNATURE = "review.json", "baseline.json", "signature.json"


class Promotion(Document):
    """Someone made a run the baseline."""

    run: str
    record_sha256: str
    name: str
    reason: str | None
    created: AwareDatetime


class Certificate(Entry):
    subject: str
    sha256: str


class Signature(Document):
    run: str | None
    """None for an audit that is in no history."""
    record_sha256: str
    review_sha256: str | None
    chain_sha256: str | None
    """Of the manifest of the entry before this one, which pins every earlier entry."""
    name: str
    role: str
    date: datetime.date
    decision: str
    created: AwareDatetime
    certificate: Certificate | None
    """That of the digital signature in the PDF beside this file."""


class PastRun(Entry):
    name: str
    created: AwareDatetime
    verdict: Verdict
    status: Verdict
    flagged: int
    waived: int
    """Of those flagged."""
    changed: list[Part] | None
    """Since the run before it. None for the first."""
    accepted: list[str]
    """Who signed it or made it the baseline, and when."""


class Point(Entry):
    run: int
    """Its place in the review's `runs`."""
    value: float
    ci: Interval
    verdict: Verdict | None
    waived: bool


class Trend(Entry):
    question: Question
    latest: Reading
    points: list[Point]


class Review(Document):
    format: Literal[1, 2] = 2
    """Format 2 only adds to format 1."""
    run: str
    """The name of its folder."""
    status: Verdict
    """What the exit status says: the verdict after waivers, and after the comparisons."""
    promotion: Promotion | None
    baseline: Comparison | None
    baseline_damaged: bool
    """One was approved, and can no longer be compared with."""
    last: Comparison | None
    damaged: list[str]
    """What is wrong with earlier entries."""
    total_runs: int
    runs: list[PastRun]
    """Oldest first, ending with this one. A long history is thinned."""
    trends: list[Trend]
    lost_since: list[str] = []
    """The runs with a flag that this one cannot check. A later baseline leaves them behind."""

    @property
    def unchanged(self) -> bool:
        """Whether the model and all images are those of the last run."""
        return self.last is not None and set(self.last.changed) <= {"policy"}

    @property
    def notices(self) -> list[str]:
        return list(dict.fromkeys(n for each in self.comparisons.values() for n in each.notices))

    @property
    def comparisons(self) -> dict[str, Comparison]:
        """By what each is against. Where the last run is the baseline, there is one."""
        both = {"the baseline": self.baseline, "the last run": self.last}
        if self.baseline and self.last and self.baseline.old == self.last.old:
            del both["the last run"]
        return {name: comparison for name, comparison in both.items() if comparison}


@dataclass(frozen=True)
class Trail:
    """What a report shows beyond the record."""

    review: Review | None = None
    signatures: Sequence[Signature] = ()
