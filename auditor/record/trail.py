"""What a history holds beside its audits: reviews, approved baselines and signatures."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import AwareDatetime

from auditor.record.base import Document, Entry, Interval, Verdict
from auditor.record.changes import Comparison, Part, Question, Reading


class Promotion(Document):
    """The contents of baseline.json: who made which run the baseline."""

    run: str
    record_sha256: str
    name: str
    reason: str | None
    created: AwareDatetime


class Certificate(Entry):
    """The certificate that a PDF was signed with."""

    subject: str
    sha256: str


class Signature(Document):
    """The contents of signature.json: a person's decision, bound to the hashes of an audit."""

    run: str | None
    """The name of the run, or None for an audit that is in no history."""
    record_sha256: str
    review_sha256: str | None
    chain_sha256: str | None
    """The hash of the previous entry's manifest, which pins every earlier entry."""
    name: str
    role: str
    date: datetime.date
    decision: str
    created: AwareDatetime
    certificate: Certificate | None
    """The certificate of the digital signature in the PDF beside this file."""


class PastRun(Entry):
    """One row in a review's table of runs."""

    name: str
    created: AwareDatetime
    verdict: Verdict
    status: Verdict
    flagged: int
    waived: int
    """How many of the flagged findings are waived."""
    changed: list[Part] | None
    """The inputs that changed since the run before. None for the first run."""
    accepted: list[str]
    """Who signed it or made it the baseline, and when."""


class Point(Entry):
    """A finding's value in one run."""

    run: int
    """The run's index in the review's `runs`."""
    value: float
    ci: Interval
    verdict: Verdict | None
    waived: bool


class Trend(Entry):
    """One finding over the runs of a history."""

    question: Question
    latest: Reading
    points: list[Point]


class Review(Document):
    """The contents of review.json: one run, compared with the history before it."""

    format: Literal[1, 2] = 2
    """Format 2 only adds to format 1."""
    run: str
    """The name of the run's folder."""
    status: Verdict
    """What the exit status says: the verdict after waivers, and after the comparisons."""
    promotion: Promotion | None
    baseline: Comparison | None
    baseline_damaged: bool
    """Whether a baseline was approved, but can no longer be compared with."""
    last: Comparison | None
    damaged: list[str]
    """What is wrong with earlier entries."""
    total_runs: int
    runs: list[PastRun]
    """The runs, oldest first and ending with this one. A long history is thinned."""
    trends: list[Trend]
    lost_since: list[str] = []
    """The runs with a flag that this one cannot check. A later baseline leaves them behind."""

    def dump(self) -> bytes:
        # The run's audit.json has the logo already, and each header would repeat it.
        headers = {"baseline": {"header"}, "last": {"header"}}
        return self.model_dump_json(indent=1, exclude=headers).encode()

    @property
    def unchanged(self) -> bool:
        """Whether the model and all images are those of the last run."""
        return self.last is not None and set(self.last.changed) <= {"policy"}

    @property
    def notices(self) -> list[str]:
        """The notices of both comparisons, without repeats."""
        comparisons = self.comparisons.values()
        return list(dict.fromkeys(notice for c in comparisons for notice in c.notices))

    @property
    def comparisons(self) -> dict[str, Comparison]:
        """The comparisons, by what each is against. If the last run is the baseline, just one."""
        both = {"the baseline": self.baseline, "the last run": self.last}
        if self.baseline and self.last and self.baseline.old == self.last.old:
            del both["the last run"]
        return {name: comparison for name, comparison in both.items() if comparison}


@dataclass(frozen=True)
class Trail:
    """What a report shows beyond the record."""

    review: Review | None = None
    signatures: Sequence[Signature] = ()
