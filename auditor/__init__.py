"""Audit an image model for bias with concept activation vectors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from auditor.errors import InputError

if TYPE_CHECKING:
    from auditor.config import AuditConfig
    from auditor.monitoring.annexes import purge_annexes
    from auditor.monitoring.comparison import compare
    from auditor.monitoring.history import History
    from auditor.monitoring.probe import drift
    from auditor.monitoring.signing import sign
    from auditor.monitoring.verification import verify
    from auditor.record import AuditRecord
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
    "History": "monitoring.history",
    "audit": "runner",
    "audit_each": "runner",
    "compare": "monitoring.comparison",
    "drift": "monitoring.probe",
    "purge_annexes": "monitoring.annexes",
    "sign": "monitoring.signing",
    "verify": "monitoring.verification",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'auditor' has no attribute {name!r}")
    return getattr(import_module(f"auditor.{_HOMES[name]}"), name)
