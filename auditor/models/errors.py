"""The errors that running a model can raise, apart from a plain InputError."""

from collections.abc import Iterator
from contextlib import contextmanager

from auditor.errors import InputError, quoted
from auditor.models.devices import is_out_of_memory


class NoGradientError(InputError):
    """The scores have no gradient at some of the layers that were asked for."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(
            f"No gradient reaches {quoted(names)}: the scores do not depend on it, or the model "
            "detaches it. Choose other layers, or layers = [] to audit the output alone."
        )
        self.layers = names


class ExternalError(RuntimeError):
    """The user's code, a library or the file system failed. `__cause__` is the original error."""


@contextmanager
def external_call(catch: type[Exception] = Exception) -> Iterator[None]:
    """Raise what fails in the block as an ExternalError, to tell it apart from a bug of ours.

    Keep the block to the external call itself. An InputError and running out of memory pass through
    unchanged, because callers handle them by their type.
    """
    try:
        yield
    except (InputError, ExternalError, MemoryError):
        raise
    except catch as error:
        if isinstance(error, RuntimeError) and is_out_of_memory(error):
            raise
        raise ExternalError(f"{type(error).__name__}: {error}") from error


class BuiltEstimatorError(InputError):
    """The function that was called for a torch module built an estimator, which it carries."""

    def __init__(self, estimator: object) -> None:
        super().__init__("This needs a PyTorch model, and the function builds a tabular one.")
        self.estimator = estimator
