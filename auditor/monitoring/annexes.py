"""This module has moved to auditor.store.annexes. Import from there."""

from auditor.store.annexes import purge_annexes as purge_annexes
