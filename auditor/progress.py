"""How the library reports its progress. It prints nothing unless the caller asks it to."""

from collections.abc import Callable
from typing import Protocol

Advance = Callable[[int], None]


class Progress(Protocol):
    """Receives updates while an audit runs.

    Pass any object with the methods `stage` and `say` as `progress=`. It need not inherit from
    this class.

    Examples
    --------
    >>> class Printer:
    ...     def stage(self, name, total):
    ...         return lambda steps: print(f"{name}: {steps} more of {total}")
    ...
    ...     def say(self, message):
    ...         print(message)
    >>> advance = Printer().stage("Checking images", 160)
    >>> advance(64)
    Checking images: 64 more of 160
    """

    def stage(self, name: str, total: int) -> Advance:
        """Start a stage of the work.

        Parameters
        ----------
        name
            What the stage does, such as "Checking images".
        total
            The number of steps in it.

        Returns
        -------
        callable
            A function that the audit calls with the number of steps done since its last call.
        """

    def say(self, message: str) -> None:
        """Show a message.

        Parameters
        ----------
        message
            A line of text for the user, such as the notice of a download.
        """


class Silent:
    """A `Progress` that shows nothing, which is the default.

    Inherit from it to handle only one kind of update.

    Examples
    --------
    >>> from auditor.progress import Silent
    >>> class MessagesOnly(Silent):
    ...     def say(self, message):
    ...         print(message)
    >>> progress = MessagesOnly()
    >>> advance = progress.stage("Checking images", 160)
    >>> advance(64)
    >>> progress.say("Loading the model")
    Loading the model
    """

    def stage(self, name: str, total: int) -> Advance:
        """Return a function that ignores the stage's steps."""
        return lambda steps: None

    def say(self, message: str) -> None:
        """Ignore the message."""
