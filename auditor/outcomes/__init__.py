"""Outcome metrics by group, with intervals and verdicts. See docs/outcomes.md."""
