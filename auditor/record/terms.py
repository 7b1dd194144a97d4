"""How a pack of names or other terms was put into texts."""

from auditor.record.base import Entry


class TermSummary(Entry):
    """The terms and the texts of one pack, as counts. The record holds none of them."""

    slot: str
    """The slot that the terms filled, such as "name" for {name}."""
    own_texts: bool
    """Whether the texts are the user's evaluation texts, and not the shipped neutral sentences."""
    texts: int
    """The number of different texts that the terms were put into."""
    terms: dict[str, int]
    """The number of terms that were used, by group."""
    unmatched: int
    """The number of terms left out because some other group had no match for them."""
