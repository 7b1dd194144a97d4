"""Spares a command the garbage collector's searches through objects that it cannot free.

These change the whole process, so only commands use them, and the Python functions never do.
"""

import atexit
import gc
from importlib import import_module


def stop_collecting() -> None:
    """Collect no more cycles, even at exit. It suits a short command that runs no user's code."""
    gc.disable()
    atexit.register(gc.freeze)


def import_for_good(module: str) -> None:
    """Import a large module, and leave all that exists so far out of later collections.

    Call it before loading a model, whose own garbage must still be collected.
    """
    gc.disable()
    try:
        import_module(module)
        gc.freeze()
    finally:
        gc.enable()
