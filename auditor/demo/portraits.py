"""Simple drawn portraits, in the ten tones of the Monk scale."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from auditor.data.skin import MONK

SIZE = 48
HAIR = ("#1d1a18", "#4a2f1d", "#8a5a2b", "#c9a55c", "#9a9a9a", "#8c3b1b")


@dataclass(frozen=True)
class Person:
    tone: int
    """On the Monk scale, 1 to 10."""
    smile: float
    """From 0, a frown, to 1, a grin."""
    glasses: bool
    looks: int
    """Seeds everything else: hair, clothes, background and pose."""


def someone(rng: np.random.Generator, tones: tuple[int, ...] = tuple(range(1, 11))) -> Person:
    tone, looks = int(rng.choice(tones)), int(rng.integers(2**31))
    return Person(tone, rng.random(), rng.random() < 0.5, looks)


def draw(person: Person) -> Image.Image:
    rng = np.random.default_rng(person.looks)
    background, shirt = (tuple(rng.integers(*span, 3).tolist()) for span in ((130, 225), (30, 190)))
    hair, skin = HAIR[rng.integers(len(HAIR))], MONK[person.tone - 1]
    x, y = 96 + rng.uniform(-7, 7), 90 + rng.uniform(-6, 6)
    w, h = rng.uniform(44, 53), rng.uniform(56, 64)
    image = Image.new("RGB", (192, 192), background)  # drawn large, then reduced, for soft edges
    pen = ImageDraw.Draw(image)

    def around(dx: float, dy: float, rx: float, ry: float) -> tuple[float, ...]:
        return (x + dx - rx, y + dy - ry, x + dx + rx, y + dy + ry)

    length = rng.uniform(0, 26)
    pen.ellipse(around(0, length - 14, w + 9, h + length), fill=hair)
    pen.ellipse(around(0, 122, 84, 52), fill=shirt)
    pen.rounded_rectangle(around(0, h, 18, 22), 14, fill=skin)
    pen.ellipse(around(0, 0, w, h), fill=skin)
    pen.chord(around(0, -2, w + 1, h), 215, 325, fill=hair)

    def tinted(colour: str, share: float) -> tuple[int, ...]:
        # Features take their colour from the skin, so that no tone comes out as a caricature.
        own, other = np.array(ImageColor.getrgb(skin)), np.array(ImageColor.getrgb(colour))
        return tuple((own + share * (other - own)).astype(int).tolist())

    for dx in (-20, 20):
        pen.ellipse(around(dx, -6, 8, 4), fill=tinted("white", 0.45))
        pen.ellipse(around(dx, -6, 4, 4), fill="#140e0a")
        if person.glasses:
            pen.rounded_rectangle(around(dx, -6, 17, 12), 7, outline="#4f7ca3", width=3)
    bend = 30 * (person.smile - 0.4)
    mouth = [(x + 19 * t, y + 30 + bend * (0.5 - t * t)) for t in np.linspace(-1, 1, 15)]
    pen.line(
        mouth,
        fill=tinted("#40201e", 0.7) if person.tone < 8 else tinted("#c9a090", 0.4),
        width=5,
        joint="curve",
    )
    return image.reduce(192 // SIZE)
