"""The details that the frame around every rendered document shows."""

from pydantic import AwareDatetime

from auditor.nouns import InputKind
from auditor.record.base import Entry
from auditor.record.policy import Presentation


class Header(Entry):
    """A document's model, date and appearance, so that it renders without the audit's record."""

    model: str
    """The model's name."""
    input: InputKind = "image"
    """The kind of input that was audited."""
    created: AwareDatetime
    version: str
    """The release of concept-auditor that made the document."""
    presentation: Presentation
