"""What reports call each kind of input. It is apart from the modalities, which need torch."""

from typing import NamedTuple


class Noun(NamedTuple):
    singular: str
    plural: str


IMAGE = Noun("image", "images")
