"""What every part of the record shares."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Verdict = Literal["flagged", "clear", "inconclusive"]
Interval = tuple[float, float]


class Entry(BaseModel):
    """Strict JSON: an undefined value is None, with a reason, and never NaN."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, frozen=True, use_attribute_docstrings=True
    )
