"""Audit an image model for bias with concept activation vectors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from auditor.errors import InputError

if TYPE_CHECKING:
    from auditor.config import AuditConfig
    from auditor.record import AuditRecord
    from auditor.review.annexes import purge_annexes
    from auditor.review.comparison import compare
    from auditor.review.history import History
    from auditor.review.probe import drift
    from auditor.review.signing import sign
    from auditor.review.verification import verify
    from auditor.runner import audit, audit_each

__version__ = "0.3.0"
__all__ = [
    "AuditConfig",
    "AuditRecord",
    "History",
    "InputError",
    "audit",
    "audit_each",
    "compare",
    "drift",
    "purge_annexes",
    "sign",
    "verify",
]

# Loaded on first use, so that `auditor --help` and `auditor render` never import torch.
_HOMES = {
    "AuditConfig": "config",
    "AuditRecord": "record",
    "History": "review.history",
    "audit": "runner",
    "audit_each": "runner",
    "compare": "review.comparison",
    "drift": "review.probe",
    "purge_annexes": "review.annexes",
    "sign": "review.signing",
    "verify": "review.verification",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'auditor' has no attribute {name!r}")
    return getattr(import_module(f"auditor.{_HOMES[name]}"), name)
