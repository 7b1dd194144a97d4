"""What reports and messages call each kind of input.

A sentence about the inputs takes its word from a `Noun` as it is written. Finished text is never
rewritten, since it holds users' own names, and one of their classes may be called "image".
"""

from typing import Literal, NamedTuple

InputKind = Literal["image", "text", "table"]


class Noun(NamedTuple):
    """The words for one kind of input."""

    kind: InputKind
    singular: str
    plural: str
    indefinite: str
    """The singular with its article, such as "an image"."""
    unusable: str
    """What is wrong with inputs that were lost, to follow "were"."""
    stored_as: str
    """What the user must restore when inputs are lost."""


IMAGE = Noun("image", "image", "images", "an image", "missing or unreadable", "files")
TEXT = Noun("text", "text", "texts", "a text", "empty or unreadable", "texts")
ROW = Noun("table", "row", "rows", "a row", "incomplete or unreadable", "rows")
NOUNS = {noun.kind: noun for noun in (IMAGE, TEXT, ROW)}
