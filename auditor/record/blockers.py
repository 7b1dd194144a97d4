"""Problems that keep an audit from being clear, whatever its intervals say."""

from typing import Literal

from auditor.record.base import Entry

Kind = Literal[
    "likely gap",
    "model not working",
    "pack unlike inputs",
    "people lost",
    "guess",
    "scrambled labels",
    "fitted on these people",
    "only faces changed",
]


class Blocker(Entry):
    """A problem that keeps the audit from being clear, whatever its intervals say."""

    kind: Kind
    scope: Literal["audit", "pack", "outcomes", "verdict"]
    """Which findings cannot be clear: all of the audit's, a pack's, or the outcomes. With
    "verdict", each finding keeps its verdict and only the audit as a whole cannot be clear."""
    attribute: str | None = None
    """The pack or the outcome attribute that it applies to. None if it applies to all."""
    reason: str
    """What is wrong."""
    step: str
    """What the user should do to lift the blocker."""
    findings: list[str] = []
    """The ids of the findings that it is about, if any. Waiving all of them also lifts it."""
