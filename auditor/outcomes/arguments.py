"""What an assessment is given, whether a model was run or its predictions were read."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from auditor.config import PolicyConfig
from auditor.outcomes.limits import Limit
from auditor.tasks.predictions import Predictions
from auditor.text import CROSS, name_key


class AssessArguments(TypedDict):
    """The arguments that `assess` and `check_arguments` share."""

    predictions: Predictions
    groups: dict[str, np.ndarray]
    subjects: np.ndarray
    listed: dict[str, set[str]]
    limits: list[Limit]
    min_accuracy: float | None
    alpha: float


def policy_limits(policy: PolicyConfig, attributes: Sequence[str]) -> list[Limit]:
    """Return the policy's limits, with each attribute spelled as it is in `data.groups`."""
    spelling = {name_key(name): name for name in [*attributes, CROSS.join(attributes)]}
    limits = []
    for limit in policy.limits:
        attribute = limit.attribute and spelling.get(name_key(limit.attribute), limit.attribute)
        limits.append(Limit(limit.metric, attribute, limit.min_ratio, limit.max_gap))
    return limits
