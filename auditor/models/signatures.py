"""Tells from a callable's signature and code what it takes, and which one it is."""

import hashlib
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

PLURAL_NAMES = {"images", "imgs", "photos", "texts", "sentences", "rows", "inputs", "batch"}
POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def needs_input(function: Callable[..., Any]) -> bool:
    """Return whether it must be given an argument. A function that builds a model need not."""
    first = _first_parameter(function)
    return first is not None and first.default is first.empty


def accepts_input(function: Callable[..., Any]) -> bool:
    """Return whether it can be called with one argument."""
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    except ValueError:  # some built-in callables have no signature
        pass
    return True


def takes_list(function: Callable[..., Any]) -> bool:
    """Return whether its first parameter is annotated or named as several inputs."""
    first = _first_parameter(function)
    if first is None:
        return False
    annotated = re.search(r"\b(list|List|Sequence|Iterable|DataFrame)\b", str(first.annotation))
    return bool(annotated) or first.name in PLURAL_NAMES


def name_of(function: Callable[..., Any]) -> str:
    inner = function.func if isinstance(function, partial) else function
    return getattr(inner, "__name__", type(inner).__name__).strip("<>")


def source_sha256(function: Callable[..., Any]) -> str:
    """Hash a callable's source code or, if that cannot be found, its name."""
    inner = function.func if isinstance(function, partial) else function
    source = name_of(inner)
    with suppress(OSError, TypeError):  # built in, or typed at a prompt
        source = inspect.getsource(inner if inspect.isroutine(inner) else type(inner))
    return hashlib.sha256(source.encode()).hexdigest()


def plain_settings(function: Any) -> list[str | float]:
    """List the texts and fractions that a callable carries, such as an address or a threshold."""
    values = [*getattr(getattr(function, "__self__", function), "__dict__", {}).values()]
    values += getattr(function, "__defaults__", None) or ()
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # an empty cell
            values.append(cell.cell_contents)
    if isinstance(function, partial):
        values += [*function.args, *function.keywords.values(), *plain_settings(function.func)]
    return [value for value in values if isinstance(value, str | float)]


def _first_parameter(function: Callable[..., Any]) -> inspect.Parameter | None:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # some built-in callables have no signature
        return None
    return next((parameter for parameter in parameters if parameter.kind in POSITIONAL), None)
