"""What every part of the record shares."""

import hashlib
import json
from typing import Literal

from pydantic import BaseModel, ConfigDict

Verdict = Literal["flagged", "clear", "inconclusive"]
Interval = tuple[float, float]

# People. A smaller group is not tested, sets no yardstick and shows no continuous value. Tested,
# it would also swamp the max-t null for all the others.
MIN_TESTED = 10
MIN_CLEAR = 20


class Entry(BaseModel):
    """Strict JSON: an undefined value is None, with a reason, and never NaN."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, frozen=True, use_attribute_docstrings=True
    )


def finding_id(kind: str, *names: str) -> str:
    """The same in every audit that asks the same question."""
    return f"{kind}-{hashlib.sha256(json.dumps(names).encode()).hexdigest()[:8]}"
