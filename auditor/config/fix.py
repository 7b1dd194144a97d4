"""The settings of `auditor fix`. An audit neither reads nor records them."""

from pydantic import Field

from auditor.config.base import Section


class FixConfig(Section):
    """What a fix may cost. Each limit holds overall, and for each class and each group."""

    max_accuracy_loss: float = Field(default=0.05, ge=0, le=1)
    """The most accuracy that may be lost, where there are true labels. 0.05 is 5 points."""
    max_changed: float = Field(default=0.25, ge=0, le=1)
    """The largest share of decisions that may change, where there are no true labels."""
