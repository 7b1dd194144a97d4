"""Brings an explain.json of an earlier release up to date."""

from typing import TypeVar

from auditor import __version__
from auditor.explain.record import ExplanationRecord
from auditor.record.header import Header
from auditor.record.policy import Presentation

AnyExplanation = TypeVar("AnyExplanation", bound=ExplanationRecord)


def add_rendering_fields(explanation: AnyExplanation) -> AnyExplanation:
    """Fill in the header and the classes' short names, if the file lacks them.

    Earlier releases took these from the audit. Such a file is rendered with no logo, on the
    default paper, and with the number of the release that renders it. Its device stays unknown.
    """
    if explanation.header:
        return explanation
    header = Header(
        model=explanation.model.name,
        created=explanation.created,
        version=__version__,
        presentation=Presentation(paper="A4", logo=None),
    )
    short_names = {}
    for finding in explanation.findings:
        # The stored sentence shows whether the audit called the class by its first synonym.
        first_synonym = finding.target.partition(", ")[0]
        if first_synonym != finding.target and f"“{first_synonym}”" in finding.sentence:
            short_names[finding.target] = first_synonym
    update = {"format": 2, "header": header, "short_names": short_names}
    return explanation.model_copy(update=update)
