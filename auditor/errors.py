"""The error raised for bad input, and helpers for wording its messages."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Raised when a setting, a file or a model cannot be used as it was given.

    The message says what is wrong and, where it can, how to fix it. The command line prints it
    with no traceback, and exits with status 2.

    Examples
    --------
    >>> try:
    ...     auditor.AuditConfig.parse({"policy": {"alpha": 5}})
    ... except auditor.InputError as error:
    ...     print(error)
    Bad settings:
      policy.alpha: Input should be less than 0.5, but got 5
    """


def suggest_names(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the valid names, with those most like `name` first."""
    names = list(dict.fromkeys(valid))
    if not names:
        return "There are none."

    def similarity(other: str) -> tuple[bool, float]:
        a, b = name.casefold(), other.casefold()
        return a in b, difflib.SequenceMatcher(None, a, b).ratio()

    ranked = sorted(names, key=similarity, reverse=True)
    if len(names) <= 12:
        return f"Choose from: {quoted(ranked)}."
    return f"Nearest: {quoted(ranked[:5])}."


def quoted(names: Iterable[object]) -> str:
    """Return the names in double quotes, separated by commas."""
    return ", ".join(f'"{name}"' for name in names)
