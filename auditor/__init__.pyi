from .api import accept, audit, audit_each, compare, drift, fix, purge_annexes, sign, verify
from .config import AuditConfig
from .errors import InputError
from .mitigation.fix import Fix
from .monitoring.history import History
from .report.audit_comparison import AuditComparison
from .report.audit_record import AuditRecord

__version__: str
__all__ = [
    "AuditComparison",
    "AuditConfig",
    "AuditRecord",
    "Fix",
    "History",
    "InputError",
    "accept",
    "audit",
    "audit_each",
    "compare",
    "drift",
    "fix",
    "purge_annexes",
    "sign",
    "verify",
]
