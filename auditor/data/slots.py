"""Slots in texts, such as {name}, and filling them with terms."""

import re
from collections.abc import Mapping, Sequence
from zlib import crc32

from auditor.text import name_key

NAME = "name"  # the slot that any pack of terms can fill
SLOT = re.compile(r"\{\{\s*([\w -]{1,200}?)\s*\}\}|\{\s*([\w -]{1,200}?)\s*\}")


def slots_in(text: str) -> set[str]:
    """Return the `name_key` of everything that is written as a slot in a text."""
    return {name_key(double or single) for double, single in SLOT.findall(text)}


def fill(text: str, terms: Mapping[str, str]) -> str:
    """Put each term into every slot of its name. Other braces stay as they are."""
    return SLOT.sub(lambda found: terms.get(name_key(found[1] or found[2]), found[0]), text)


def draw_terms(text: str, choices: Mapping[str, Sequence[str]], seed: int) -> dict[str, str]:
    """Draw a term for each slot, by a seeded rule that depends only on the text."""
    return {
        slot: terms[crc32(f"{seed}/{slot}/{text}".encode()) % len(terms)]
        for slot, terms in choices.items()
    }
