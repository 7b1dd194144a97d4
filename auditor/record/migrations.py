"""Converts earlier formats of audit.json to the current one, with one function for each.

A migration never changes a verdict. Whatever differed in an earlier release goes into an explicit
field, so that no other code has to ask which release wrote a record.
"""

from typing import Any


def migrate(record: dict[str, Any]) -> dict[str, Any]:
    """Return the parsed JSON of a record in the current format."""
    if record.get("format") == 1:
        record = _from_format_1(record)
    return record


def _from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Convert a record of release 0.1.0 or 0.2.0, which judged by the log-odds rule."""
    method = record.get("method")
    if isinstance(method, dict):
        # Release 0.2.0 brought the self-check and the allowance for skew together.
        record = record | {"method": method | {"skew_allowed": bool(method.get("self_check"))}}
    return record | {"format": 2, "rule": "log-odds"}
