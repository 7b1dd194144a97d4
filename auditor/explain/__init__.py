"""Explain an audit's findings. It is exploratory: it changes no verdict."""

from auditor.explain.record import Explanation
from auditor.explain.runner import explain

__all__ = ["Explanation", "explain"]
