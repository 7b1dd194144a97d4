"""What the frame around any rendered document shows."""

from pydantic import AwareDatetime

from auditor.record.base import Entry
from auditor.record.policy import Presentation


class Header(Entry):
    """A document that holds one of these can be rendered without the audit's record."""

    model: str
    """The model's name."""
    created: AwareDatetime
    version: str
    """The release of concept-auditor that made the document."""
    presentation: Presentation
