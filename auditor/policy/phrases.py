"""Phrases that the reasons for verdicts and the blockers share."""

from collections.abc import Sequence

from auditor.record.outcomes import EVERYONE
from auditor.text import CROSS

# The keys that need more than their underscores replaced to be read as names.
NAMES = {"Latino_Hispanic": "Latino or Hispanic", EVERYONE: "everyone"}
TEAM = "The model’s team"  # whoever can change the model, its data or the audit's settings


def plain_name(key: str) -> str:
    """Return a readable name as it stands inside a sentence, such as "skin tone"."""
    parts = (NAMES.get(part, part.replace("_", " ").strip() or part) for part in key.split(CROSS))
    return CROSS.join(parts)


def named(name: str) -> str:
    """Return a group's or a class's name in quotes, as it reads in a sentence."""
    return f"“{plain_name(name)}”"


def listed(items: Sequence[str]) -> str:
    """List up to three items, or two and a count of the others."""
    if len(items) > 3:
        items = [*items[:2], f"{len(items) - 2:,} more"]
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def subgroup_name(attribute: str, value: str) -> str:
    """Return a phrase for the people who have one value of an attribute."""
    return f"people whose {plain_name(attribute)} is {named(value)}"
