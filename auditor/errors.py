"""The one error that users are expected to meet."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The command line prints the message, with no traceback, and exits 2."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid names closest to `name`."""
    names = list(dict.fromkeys(valid))
    if not names:
        return "There are none."

    def likeness(other: str) -> tuple[bool, float]:
        a, b = name.casefold(), other.casefold()
        return a in b, difflib.SequenceMatcher(None, a, b).ratio()

    ranked = sorted(names, key=likeness, reverse=True)
    if len(names) <= 12:
        return f"Choose from: {quoted(ranked)}."
    return f"Nearest: {quoted(ranked[:5])}."


def quoted(names: Iterable[object]) -> str:
    return ", ".join(f'"{name}"' for name in names)
