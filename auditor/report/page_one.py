"""What page one needs beyond the summary: plain words for blockers, and a fit to one sheet."""

import html
import re
import unicodedata
from collections.abc import Callable
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from auditor.record import Record
from auditor.report import overview as grid
from auditor.report.certainty import how_sure
from auditor.report.formats import plain_name

__all__ = ["clip", "fit", "grid", "how_sure", "plain_step", "readable", "run_in", "topics"]

# A blocker's own step names settings, so page one gives the gist of each kind's.
STEPS = {
    "likely gap": "Test the likely gaps directly, or on more people.",
    "model not working": "Check that the right model was loaded and set up, and that it works.",
    "pack unlike inputs": "Supply examples of the model’s real inputs, and test on those.",
    "people lost": "Restore the missing data and labels.",
    "guess": "State the settings that the audit had to guess.",
    "scrambled labels": "Check that the test set’s groups are labelled correctly.",
    "only faces changed": "Have a random sample of real photos labelled by group, and test on it.",
}

# The space inside the margins, in points. The width is A4's, which is the narrower.
PAGE_WIDTH, PAGE_HEIGHTS = 493, {"A4": 744, "Letter": 694}
# In ems. They follow page-one.css, and the letters are DejaVu Sans's, a little over.
LINE_HEIGHT, BLOCK_GAP, FRAME_HEIGHT, INDENT = 1.32, 0.25, 10.5, 2
LETTER, CAPITAL, WIDE_LETTER, SPACE = 0.55, 0.75, 1.05, 0.32


class Layout(NamedTuple):
    """How much page one says, and in what size of type."""

    size: float
    """In points."""
    findings: int
    brevity: int = 0
    """From 0, which says everything, to 4. Each step sums up more, and points to the rest."""


# The layouts to try in turn. Smaller type than the last would be hard to read.
LAYOUTS = [
    *(Layout(size, 5) for size in (9.2, 8.8, 8.4, 8.1)),
    Layout(8.1, 4),
    Layout(8.1, 3),
    *(Layout(8, *cut) for cut in ((3, 0), (3, 1), (2, 1), (2, 2), (1, 2), (1, 3), (0, 3), (0, 4))),
]


def plain_step(kind: str) -> str:
    """Return what to do about a kind of blocker, without naming any setting."""
    return STEPS[kind.lower()]


def readable(text: str, record: Record) -> str:
    """Replace the keys of attributes and groups with their names, in finished text."""
    keys = {key for row in record.deciding for key in (row.attribute, row.group)}
    keys |= {pack.name for pack in record.packs}
    keys |= {name for pack in record.packs for name in pack.subgroups}
    for key in sorted((key for key in keys if "_" in key), key=lambda key: (-len(key), key)):
        text = text.replace(key, plain_name(key))
    return text


def run_in(lines: list[str]) -> str:
    """Join lines of the form "Topic: reason." into one sentence, with the reasons in brackets."""
    items = []
    for line in lines:
        topic, _, reason = line.removesuffix(".").partition(": ")
        items.append(f"{topic[0].lower()}{topic[1:]}{f' ({reason})' if reason else ''}")
    return f"{'; '.join(items)}."


def topics(lines: list[str]) -> str:
    """Join lines of the form "Topic: reason." into one sentence, without the reasons."""
    return run_in([line.partition(": ")[0] for line in lines])


def clip(text: str, most: int) -> str:
    """Cut text to the width of `most` ordinary letters, after a whole sentence where possible."""
    widths = accumulate(map(_letter_width, text))
    kept = text[: sum(width <= most * LETTER for width in widths)]
    if kept == text:
        return text
    sentences, stop, _ = kept.rpartition(". ")
    return f"{sentences}. …" if stop and len(sentences) > len(kept) / 2 else f"{kept.rstrip()}…"


def fit(render: Callable[[int, int], str], picture: grid.Overview | None, paper: str) -> Layout:
    """Return the first layout with which page one fits on one sheet.

    `render` gives the page's HTML for a number of findings and a level of brevity.
    """

    @cache
    def measure(findings: int, brevity: int) -> tuple[list[list[float]], float]:
        page = render(findings, brevity)
        return _word_widths(page), picture.height / 10 if picture and "<svg" in page else 0

    for layout in LAYOUTS:
        blocks, picture_height = measure(layout.findings, layout.brevity)
        lines = sum(_lines(block, PAGE_WIDTH / layout.size - INDENT) for block in blocks)
        height = FRAME_HEIGHT + picture_height + lines * LINE_HEIGHT + len(blocks) * BLOCK_GAP
        if layout.size * height <= PAGE_HEIGHTS[paper]:
            return layout
    return LAYOUTS[-1]


def _word_widths(page: str) -> list[list[float]]:
    """Estimate how wide each word of each paragraph is, in ems."""
    blocks = re.split(r"</(?:p|li|tr|h\d|figcaption)>", re.sub(r"(?s)<svg.*?</svg>", "", page))
    return [widths for widths in map(_block_widths, blocks) if widths]


def _block_widths(block: str) -> list[float]:
    """A row of equal columns is as high as its longest cell would be with wider words."""
    cells = re.split(r"</t[hd]>", block)[:-1] if 'class="equal"' in block else [block]
    words = max((html.unescape(re.sub(r"<[^>]*>", "", cell)) for cell in cells), key=len).split()
    stretch = 1 + 1.3 * (len(cells) - 1)  # with the padding, and the ragged ends of short lines
    return [stretch * (sum(map(_letter_width, word)) + SPACE) - SPACE for word in words]


def _lines(words: list[float], room: float) -> int:
    """Count the lines that words of these widths fill. A word wider than a line is broken."""
    lines, used = 1, 0.0
    for width in words:
        if used and used + width > room:
            lines, used = lines + 1, 0
        whole, rest = divmod(width, room)
        lines, used = lines + int(whole), used + rest + SPACE
    return lines


def _letter_width(letter: str) -> float:
    if letter in "MWmw@%" or unicodedata.east_asian_width(letter) in "WF":
        return WIDE_LETTER
    return CAPITAL if letter.isupper() else LETTER
