"""The failures that attribution expects, and how they become notes in the record.

Maps only illustrate an audit, so an expected failure must not stop it. Any other exception is a bug
in this package, and propagates.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from auditor.errors import InputError
from auditor.models.base import Model
from auditor.models.devices import is_out_of_memory
from auditor.models.errors import ExternalError, external_call

log = logging.getLogger("auditor")


class NotApplicableError(Exception):
    """The method does not suit this model or data. The message says why, for the report."""


class IncompleteMapError(Exception):
    """The map's sum misses the change in score that it must equal. The report gives the message."""


class Notes:
    """What could not be drawn in one run, and why, as sentences for the record."""

    def __init__(self) -> None:
        self.sentences: list[str] = []

    def add(self, sentence: str) -> None:
        self.sentences.append(sentence)

    def on_failure(self, pictures: str) -> AbstractContextManager[None]:
        """Leave the block on an expected failure, and note that `pictures` are left out."""
        return catch_expected(lambda reason: self.add(f"{pictures} are left out. {reason}"))


@contextmanager
def catch_expected(report: Callable[[str], None]) -> Iterator[None]:
    """Leave the block on an expected failure, and give `report` a sentence that holds no path."""
    try:
        yield
    except NotApplicableError as error:
        report(f"The method does not apply, because {error}.")
    except IncompleteMapError as error:
        report(str(error))
    except InputError as error:  # the model failed on an input, or a file changed
        report(_log_and_name(error))
    except ExternalError as error:
        report(_log_and_name(error.__cause__ or error))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not is_out_of_memory(error):
            raise
        report("The computer ran out of memory.")


def model_call(model: Model) -> AbstractContextManager[None]:
    """Mark a block that runs the model, or loads examples and runs it on them."""
    return external_call(model.failures)


def _log_and_name(error: BaseException) -> str:
    """Log the error's message, which can hold a path, and return only its type for the record."""
    log.warning(f"A map could not be drawn. {type(error).__name__}: {error}")
    return f"An error stopped the drawing ({type(error).__name__})."
