"""Names discovered concepts by what was measured: their mean colour, size and place in the image.

A name never guesses what a concept shows, such as hair or skin.
"""

import colorsys
from collections.abc import Collection
from itertools import count

import numpy as np

from auditor.explain.record import DiscoveredConcept

SPOT_AREA = 0.02  # a segment that covers less of the image than this is a spot
CONCENTRATED = 0.7  # a place is named only if it holds this share of the concept's pixels
# Each hue's name, by the angle in degrees at which it ends.
HUES = {
    15: "red",
    45: "orange",
    70: "yellow",
    165: "green",
    195: "teal",
    255: "blue",
    290: "purple",
    335: "magenta",
    360: "red",
}
# Hues that go by another name when they are muted, by whether they are light or dark.
MUTED = {
    ("red", "light"): "pink",
    ("red", "dark"): "brown",
    ("orange", "light"): "beige",
    ("orange", "dark"): "brown",
    ("yellow", "light"): "beige",
    ("yellow", "dark"): "olive",
}
# The cells of the map's 8 rows or 8 columns that each band covers.
ROWS = {"top": [0, 1, 2], "middle": [2, 3, 4, 5], "bottom": [5, 6, 7]}
COLUMNS = {"left": [0, 1, 2], "centre": [2, 3, 4, 5], "right": [5, 6, 7], "sides": [0, 1, 6, 7]}


def name_concept(concept: DiscoveredConcept, taken: Collection[str]) -> str:
    """Return a name such as "blue spot at the top left", with a number if that is `taken`."""
    size = "spot" if concept.area < SPOT_AREA else "area"
    name = f"{colour_name(concept.colour)} {size} {place_name(concept.cells)}"
    numbered = (f"{name} ({number})" if number > 1 else name for number in count(1))
    return next(candidate for candidate in numbered if candidate not in taken)


def colour_name(colour: str) -> str:
    """Name a colour given as #rrggbb. It is never "black" or "white", which could mean a race."""
    rgb = [channel / 255 for channel in bytes.fromhex(colour[1:])]
    angle, lightness, _ = colorsys.rgb_to_hls(*rgb)
    chroma = max(rgb) - min(rgb)
    shade = "dark " if lightness < 0.35 else "pale " if lightness > 0.65 else ""
    if chroma < 0.08:
        return f"{shade}grey"
    hue = next(name for end, name in HUES.items() if 360 * angle <= end)
    if chroma < 0.45:
        hue = MUTED.get((hue, "light" if lightness > 0.58 else "dark"), hue)
    return f"{shade}{hue}"


def place_name(cells: list[list[float]]) -> str:
    """Say where most of a concept lies, given the map of how often it covers each cell."""
    shares = np.array(cells) / np.sum(cells)
    match _band(shares.sum(1), ROWS), _band(shares.sum(0), COLUMNS):
        case None, None:
            return "in no one place"
        case "middle", "centre":
            return "in the centre"
        case "middle", None:
            return "across the middle"
        case None, "centre":
            return "down the middle"
        case "middle" | None, column:
            return f"at the {column}"
        case row, None:
            return f"at the {row}"
        case row, column:
            return f"at the {row} {'corners' if column == 'sides' else column}"


def _band(shares: np.ndarray, bands: dict[str, list[int]]) -> str | None:
    """Return the densest of the bands that hold most of the shares, if any does."""
    holding = [name for name, cells in bands.items() if shares[cells].sum() >= CONCENTRATED]
    return max(holding, key=lambda name: shares[bands[name]].mean(), default=None)
