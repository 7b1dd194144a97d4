"""Exploratory explanations of an audit's findings. They change no verdict.

The package imports without torch, so that a saved explanation can be rendered without it.
"""

from auditor.explain.api import explain
from auditor.explain.explanation import Explanation

__all__ = ["Explanation", "explain"]
