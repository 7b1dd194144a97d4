"""One function for each earlier format of audit.json."""

from typing import Any


def from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Releases 0.1.0 and 0.2.0. Every verdict stays as it was given, under the rule that gave
    it."""
    method = record.get("method")
    if isinstance(method, dict):
        # Release 0.2.0 brought the self-check and the allowance for skew together.
        record = record | {"method": method | {"skew_allowed": bool(method.get("self_check"))}}
    return record | {"format": 2, "rule": "log-odds"}
