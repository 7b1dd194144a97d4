"""How the library says what it is doing. It stays silent unless the caller listens."""

from collections.abc import Callable
from typing import Protocol

Advance = Callable[[int], None]


class Progress(Protocol):
    def stage(self, name: str, total: int) -> Advance:
        """Start a stage of `total` steps. The result is called with the steps just done."""

    def say(self, message: str) -> None: ...


class Silent:
    def stage(self, name: str, total: int) -> Advance:
        return lambda steps: None

    def say(self, message: str) -> None:
        pass
