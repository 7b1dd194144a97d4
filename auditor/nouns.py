"""What reports and messages call each kind of input.

A sentence about the inputs takes its word from a `Noun` as it is written. Finished text is never
rewritten, since it holds users' own names, and one of their classes may be called "image".
"""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

InputKind = Literal["image", "text", "table"]


@dataclass(frozen=True)
class Noun:
    """The words for one kind of input. Nouns of one kind are equal."""

    kind: InputKind
    singular: str
    plural: str
    indefinite: str
    """The singular with its article, such as "an image"."""
    unusable: str = field(compare=False)
    """What is wrong with inputs that were lost, to follow "were"."""
    stored_as: str = field(compare=False)
    """What the user must restore when inputs are lost."""

    def or_unanswered(self) -> Self:
        """Return the words for a model that can itself fail on an input."""
        return replace(
            self,
            unusable="left unanswered by the model, or unreadable",
            stored_as=f"model’s answers for the {self.plural}",
        )


IMAGE = Noun("image", "image", "images", "an image", "missing or unreadable", "files")
TEXT = Noun("text", "text", "texts", "a text", "empty or unreadable", "texts")
ROW = Noun("table", "row", "rows", "a row", "incomplete or unreadable", "rows")
NOUNS = {noun.kind: noun for noun in (IMAGE, TEXT, ROW)}
