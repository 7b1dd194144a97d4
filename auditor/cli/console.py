"""Print to the terminal: progress and errors to standard error, results to standard output."""

import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from auditor.progress import Advance, Progress

LOG_INTERVAL = 10.0  # seconds
COLOURS = {
    "flagged": "bold red",
    "clear": "green",
    "inconclusive": "yellow",
    "new": "bold red",
    "worse": "bold red",
}


def printable(text: str) -> str:
    """Replace control characters, so that text from users cannot send commands to the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)


def print_error(message: str) -> None:
    print(f"Error: {printable(message)}", file=sys.stderr)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(name, overflow="fold") for name in header)
    table = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    for row in rows:
        table.add_row(*(Text(printable(str(cell)), COLOURS.get(str(cell), "")) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


class LogProgress:
    """Progress for a log file: a line as each stage starts, and now and then while it lasts."""

    def stage(self, name: str, total: int) -> Advance:
        self.say(f"{name} ({total:,})" if total > 1 else name)
        done, last_logged = 0, time.monotonic()

        def advance(steps: int) -> None:
            nonlocal done, last_logged
            done += steps
            if time.monotonic() - last_logged > LOG_INTERVAL:
                last_logged = time.monotonic()
                self.say(f"{name}: {done:,} of {total:,}")

        return advance

    def say(self, message: str) -> None:
        print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Show progress as bars in a terminal, or as lines of text anywhere else."""
    if not sys.stderr.isatty():
        yield LogProgress()
        return
    from rich import progress as bars
    from rich.console import Console

    display = bars.Progress(
        "{task.description}",
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        refresh_per_second=4,
        redirect_stdout=False,
    )

    class BarProgress:
        def stage(self, name: str, total: int) -> Advance:
            task = display.add_task(name, total=total)
            return lambda steps: display.advance(task, steps)

        def say(self, message: str) -> None:
            display.console.print(printable(message), markup=False, highlight=False)

    with display:
        yield BarProgress()
