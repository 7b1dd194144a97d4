"""Finding every implementation of a type, so that none can escape its shared tests."""

import inspect
import pkgutil
from importlib import import_module


def implementations(base):
    """Return the concrete subclasses of `base` in the package that defines it."""
    package = import_module(base.__module__.rpartition(".")[0])
    found = set()
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        for _, kind in inspect.getmembers(import_module(module.name), inspect.isclass):
            if issubclass(kind, base) and not inspect.isabstract(kind):
                found.add(kind)
    return found
