"""Outcome metrics per group, with intervals and verdicts. See docs/outcomes.md."""

from auditor.outcomes.assessment import EVERYONE, assess, check_arguments
from auditor.outcomes.limits import Limit
from auditor.outcomes.predictions import Predictions

__all__ = ["EVERYONE", "Limit", "Predictions", "assess", "check_arguments"]
