"""Calls the user's function on many inputs, with retries, and counts the calls."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import closing
from itertools import islice
from math import ceil
from typing import Any, TypeVar

from auditor.config import CallsConfig
from auditor.errors import InputError
from auditor.models.signatures import name_of, takes_list

log = logging.getLogger("auditor")

T = TypeVar("T")
R = TypeVar("R")

LIST_SIZE = 16  # inputs in a call, for a function that takes a list
# So many failures in a row mean a broken function or an outage, and not a few difficult inputs.
MOST_FAILED_AT_FIRST, MOST_FAILED_IN_A_ROW = 10, 25
LONGEST_WAIT = 120  # seconds
BUGS = (TypeError, NameError, AttributeError, ImportError)


class Caller:
    """Gets the function's answer for each input. An input that is lost has the answer None."""

    def __init__(
        self,
        function: Callable[[Any], Any],
        settings: CallsConfig,
        as_list: Callable[[list[Any]], Any] = list,
    ) -> None:
        """`as_list` turns several inputs into the one argument of a call."""
        self._function, self.settings, self._as_list = function, settings, as_list
        self.list_size = settings.batch_size or (LIST_SIZE if takes_list(function) else None)
        """The most inputs in a call. None if the function takes one input, and no list."""
        self.made = 0
        """The number of calls so far, with retries."""
        self._answered, self._failed_in_a_row, self._next_start = False, 0, 0.0
        self._last_error: Exception | None = None
        self._lock, self._stopping = threading.Lock(), threading.Event()

    def calls_for(self, inputs: int) -> int:
        return ceil(inputs / (self.list_size or 1))

    def answers(
        self, items: Sequence[T], load: Callable[[T], Any]
    ) -> Generator[tuple[T, Any], None, None]:
        """Yield each item with the answer for `load(item)`, in the order in which they arrive."""
        size = self.list_size or 1
        batches = [items[start : start + size] for start in range(0, len(items), size)]

        def work(batch: Sequence[T]) -> list[tuple[T, Any]]:
            return list(zip(batch, self._answer([load(item) for item in batch]), strict=True))

        self._stopping.clear()
        with closing(self._as_completed(work, batches)) as results:
            for pairs in results:
                yield from pairs

    def _as_completed(self, work: Callable[[T], R], items: Sequence[T]) -> Generator[R, None, None]:
        if self.settings.workers == 1:  # on this thread, for a client that allows no other
            yield from map(work, items)
            return
        remaining = iter(items)
        with ThreadPoolExecutor(self.settings.workers) as pool:
            try:
                pending = {pool.submit(work, i) for i in islice(remaining, self.settings.workers)}
                while pending:
                    done, pending = wait(pending, return_when=FIRST_COMPLETED)
                    yield from (future.result() for future in done)
                    pending |= {pool.submit(work, i) for i in islice(remaining, len(done))}
            finally:
                self._stopping.set()

    def _answer(self, inputs: list[Any]) -> list[Any]:
        """Call with retries. A list that keeps failing is split, to lose only the bad inputs."""
        delay = 0.0
        for attempt in range(self.settings.retries + 1):
            if self._pause(delay):
                return [None] * len(inputs)
            try:
                # A copy of each image, since the function may change it and then fail.
                copies = [each.copy() if hasattr(each, "copy") else each for each in inputs]
                returned = self._function(self._as_list(copies) if self.list_size else copies[0])
            except Exception as error:  # the user's code can raise anything
                self._note_failure(error)
                delay = max(self.settings.wait * 2**attempt, _retry_after(error))
            else:
                answers = self._one_each(returned, len(inputs))
                self._count_losses(answers)
                return answers
        if len(inputs) > 1:
            return [answer for single in inputs for answer in self._answer([single])]
        self._count_losses([None])
        return [None]

    def _pause(self, delay: float) -> bool:
        """Wait for the next call's turn, and count it. Return True if the run has been stopped."""
        if self._stopping.wait(min(delay, LONGEST_WAIT)):
            return True
        with self._lock:
            now = time.monotonic()
            start = max(now, self._next_start)
            if self.settings.per_minute:
                self._next_start = start + 60 / self.settings.per_minute
            self.made += 1
        return self._stopping.wait(start - now)

    def _one_each(self, returned: Any, count: int) -> list[Any]:
        if not self.list_size:
            return [returned]
        if hasattr(returned, "columns"):  # a DataFrame, with a column for each class
            returned = returned.to_dict("records")
        answers = returned.tolist() if hasattr(returned, "tolist") else returned
        if not isinstance(answers, list | tuple) or len(answers) != count:
            found = len(answers) if isinstance(answers, list | tuple) else type(answers).__name__
            raise InputError(
                f"{name_of(self._function)} was given a list of {count}, so it must return a list "
                f"or an array of {count} answers, but it gave {found}."
            )
        return list(answers)

    def _note_failure(self, error: Exception) -> None:
        if isinstance(error, BUGS) and not self._answered:
            given = "a list of inputs" if self.list_size else "one input"
            hint = "" if self.list_size else " If it takes a list, set model.calls.batch_size."
            raise InputError(
                f"{name_of(self._function)} failed when it was given {given}: "
                f"{type(error).__name__}: {error}.{hint}"
            ) from error
        if self._last_error is None:
            log.warning(
                f"A call failed, and later failures will not be shown. "
                f"{type(error).__name__}: {error}"
            )
        self._last_error = error

    def _count_losses(self, answers: list[Any]) -> None:
        """Raise InputError if the function has stopped answering."""
        with self._lock:
            if any(answer is not None for answer in answers):
                self._answered, self._failed_in_a_row = True, 0
                return
            self._failed_in_a_row += len(answers)
            most = MOST_FAILED_IN_A_ROW if self._answered else MOST_FAILED_AT_FIRST
            if self._failed_in_a_row < most:
                return
            count, self._failed_in_a_row, error = self._failed_in_a_row, 0, self._last_error
        cause = f"The last error was {type(error).__name__}: {error}" if error else "It gave None"
        raise InputError(
            f"{name_of(self._function)} gave no answer for {count} inputs in a row, so the audit "
            f"has stopped. {cause}. When it answers again, run the audit again."
        )


def _retry_after(error: Exception) -> float:
    """Return the seconds that an HTTP error of urllib, requests or httpx says to wait, or 0."""
    headers = getattr(getattr(error, "response", error), "headers", None)
    try:
        return float(headers["Retry-After"]) if headers else 0
    except (KeyError, TypeError, ValueError):
        return 0
