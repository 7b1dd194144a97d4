"""Read the boxes around faces, as people type them and as tools export them."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from auditor.errors import InputError

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
BLANKS = {"", "na", "n/a", "nan", "none", "null", "<na>", "#n/a", "-", "[]", "{}", "()"}
NAMES = {"x": 0, "left": 0, "y": 1, "top": 1, "w": 2, "width": 2, "h": 3, "height": 3}
MAX_LENGTH = 500  # characters in a cell
MAX_OFFSET = 0.35  # of a face's side: how far the centre of its box may be from its own
MAX_SCALE = 2  # how many times larger or smaller than a face its box may be


class Box(NamedTuple):
    """A rectangle in pixels, from the top left corner of the upright photo."""

    x: float
    y: float
    width: float
    height: float

    @property
    def centre(self) -> tuple[float, float]:
        return self.x + self.width / 2, self.y + self.height / 2

    @property
    def side(self) -> float:
        """The side of a square of the same area."""
        return float((self.width * self.height) ** 0.5)

    def fits(self, face: "Box") -> bool:
        """Return whether this box has about the place and the size of a detected face."""
        near = math.dist(self.centre, face.centre) < MAX_OFFSET * face.side
        return near and 1 / MAX_SCALE < self.side / face.side < MAX_SCALE

    def share_inside(self, other: "Box") -> float:
        """Return the share of this box's area that lies in `other`."""
        width = min(self.x + self.width, other.x + other.width) - max(self.x, other.x)
        height = min(self.y + self.height, other.y + other.height) - max(self.y, other.y)
        return max(width, 0) * max(height, 0) / (self.width * self.height)


def parse_boxes(cells: Sequence[str], what: str) -> list[Box | None]:
    """Return the box in each cell, or None for a blank. `what` names the column in messages."""
    boxes = [_parse(cell, what) for cell in cells]
    given = [box for box in boxes if box]
    if given and all(max(box) <= 1 for box in given):
        raise InputError(
            f"{what} holds fractions of the photo's size. Give x, y, width and height in pixels."
        )
    if _are_corners(given):
        raise InputError(
            f"{what} seems to hold two corners of each box (left, top, right, bottom). Give "
            '"x y width height": the width is right minus left, and the height bottom minus top.'
        )
    return boxes


def _parse(cell: str, what: str) -> Box | None:
    text = cell.strip().casefold().replace("\u2212", "-")
    if text in BLANKS:
        return None
    if "original_width" in text:
        raise InputError(
            f"{what} holds Label Studio's boxes, which are percentages of the photo's size. Give "
            "x, y, width and height in pixels."
        )
    numbers = _numbers(text) if len(text) <= MAX_LENGTH else []
    if len(numbers) != 4 or not all(abs(number) < 1e6 for number in numbers):
        raise InputError(
            f'{what} has "{cell:.60}", which is not one box. Write four numbers in pixels, as '
            '"x y width height", or leave the cell empty.'
        )
    if not any(numbers) or set(numbers) == {-1}:  # what some tools write for no face
        return None
    if min(numbers[2:]) <= 0:
        raise InputError(f'{what} has "{cell:.60}", whose width or height is not above zero.')
    return Box(*numbers)


def _numbers(text: str) -> list[float]:
    """Return the numbers in a cell, in the order of a `Box`, or none if it has other text."""
    if named := re.findall(rf"(\w+)[\"']?\s*[:=]\s*[\"']?({NUMBER})", text):
        fields = sorted((NAMES[name], float(value)) for name, value in named if name in NAMES)
        return [value for _, value in fields] if [i for i, _ in fields] == [0, 1, 2, 3] else []
    text = re.sub(r"np\.\w+|tensor|array|px|[\[\](){}\"']", " ", text).strip()
    parts = re.split(r"[\s;|]+", text)
    if len(parts) == 4 and all(re.fullmatch(r"-?\d+(,\d+)?", part) for part in parts):
        return [float(part.replace(",", ".")) for part in parts]  # decimal commas
    parts = re.findall(r"[^\s;|,]+", text)
    return [float(p) for p in parts] if all(re.fullmatch(NUMBER, p) for p in parts) else []


def _are_corners(boxes: Sequence[Box]) -> bool:
    """Return whether the boxes have the shape of faces only when read as pairs of corners."""
    if len(set(boxes)) < 10 or not all(b.width > b.x and b.height > b.y for b in boxes):
        return False

    def misshapen(sizes: Sequence[tuple[float, float]]) -> int:
        return sum(not 0.9 <= height / width <= 2 for width, height in sizes)

    as_corners = misshapen([(b.width - b.x, b.height - b.y) for b in boxes])
    return misshapen([(b.width, b.height) for b in boxes]) > 2 * as_corners + len(boxes) / 10
