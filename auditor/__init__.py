"""Audit an image model for bias with concept activation vectors."""

import lazy_loader

__version__ = "0.3.0"

# The names in __init__.pyi load on first use, so that `auditor --help` starts at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
