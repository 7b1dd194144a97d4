"""Converts earlier formats of audit.json to the current one, with one function for each.

A migration never changes a verdict. Whatever differed in an earlier release goes into an explicit
field, so that no other code has to ask which release wrote a record.
"""

from typing import Any


def migrate(record: dict[str, Any]) -> dict[str, Any]:
    """Return the parsed JSON of a record in the current format."""
    if record.get("format") == 1:
        record = _from_format_1(record)
    return _with_causes(record)


def _from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Convert a record of release 0.1.0 or 0.2.0, which judged by the log-odds rule."""
    method = record.get("method")
    if isinstance(method, dict):
        # Release 0.2.0 brought the self-check and the allowance for skew together.
        record = record | {"method": method | {"skew_allowed": bool(method.get("self_check"))}}
    return record | {"format": 2, "rule": "log-odds"}


# Words that earlier releases put in a row's reason, with the code that each stands for.
CODES_IN_WORDS: dict[str, dict[str, dict[str, Any]]] = {
    "tcav": {"No practical number": {"near_limit": True}},
    "outcomes": {
        "cannot be cleared": {"cause": "blocked"},
        "true labels differ": {"cause": "labels differ"},
        "mix of classes": {"cause": "class mix"},
        "figure rests on": {"cause": "few people"},
        "Not measured": {"cause": "few people"},
    },
}


def _with_causes(record: dict[str, Any]) -> dict[str, Any]:
    """Add the codes that a record lacks if its release gave causes only in words."""
    for key in ("outcomes", "tcav"):
        if isinstance(rows := record.get(key), list):
            record = record | {key: [_with_codes(row, CODES_IN_WORDS[key]) for row in rows]}
    return record


def _with_codes(row: Any, codes: dict[str, dict[str, Any]]) -> Any:
    if not isinstance(row, dict) or row.get("verdict") != "inconclusive":
        return row
    return next(
        (code | row for words, code in codes.items() if words in str(row.get("reason"))), row
    )
