"""What the record keeps of attribution. It shows no individual."""

from auditor.record.base import Entry


class Attribution(Entry):
    samples: int
