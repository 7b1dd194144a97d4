"""What keeps an audit from being clear, whatever its intervals say."""

from typing import Literal

from auditor.record.base import Entry

Kind = Literal[
    "likely gap",
    "model not working",
    "pack unlike inputs",
    "people lost",
    "guess",
    "scrambled labels",
]


class Blocker(Entry):
    kind: Kind
    scope: Literal["audit", "pack", "outcomes", "verdict"]
    """The findings that it keeps from being clear. "verdict" leaves each as it is."""
    attribute: str | None = None
    """The pack, or the outcomes' attribute. None for all of them."""
    reason: str
    step: str
    """What lifts it."""
    findings: list[str] = []
    """If it is about these findings alone, waiving them all lifts it too."""
