"""Simple drawn portraits, in the ten tones of the Monk scale."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from auditor.data.skin import MONK_TONES

SIZE = 48
HAIR_COLOURS = ("#1d1a18", "#4a2f1d", "#8a5a2b", "#c9a55c", "#9a9a9a", "#8c3b1b")


@dataclass(frozen=True)
class Person:
    """Everything that determines a portrait."""

    tone: int
    """On the Monk scale, 1 to 10."""
    smile: float
    """From 0, a frown, to 1, a grin."""
    glasses: bool
    seed: int
    """Seeds everything else: hair, clothes, background and pose."""


def random_person(rng: np.random.Generator, tones: tuple[int, ...] = tuple(range(1, 11))) -> Person:
    tone, seed = int(rng.choice(tones)), int(rng.integers(2**31))
    return Person(tone, rng.random(), rng.random() < 0.5, seed)


def draw(person: Person) -> Image.Image:
    """Return the person's portrait, which is `SIZE` pixels square."""
    rng = np.random.default_rng(person.seed)
    background = tuple(rng.integers(130, 225, 3).tolist())
    shirt = tuple(rng.integers(30, 190, 3).tolist())
    hair, skin = HAIR_COLOURS[rng.integers(len(HAIR_COLOURS))], MONK_TONES[person.tone - 1]
    x, y = 96 + rng.uniform(-7, 7), 90 + rng.uniform(-6, 6)
    w, h = rng.uniform(44, 53), rng.uniform(56, 64)
    image = Image.new("RGB", (192, 192), background)  # drawn large, then reduced, for soft edges
    pen = ImageDraw.Draw(image)

    def box(dx: float, dy: float, rx: float, ry: float) -> tuple[float, ...]:
        """Return the bounding box with radii (rx, ry), at (dx, dy) from the face's centre."""
        return (x + dx - rx, y + dy - ry, x + dx + rx, y + dy + ry)

    length = rng.uniform(0, 26)
    pen.ellipse(box(0, length - 14, w + 9, h + length), fill=hair)
    pen.ellipse(box(0, 122, 84, 52), fill=shirt)
    pen.rounded_rectangle(box(0, h, 18, 22), 14, fill=skin)
    pen.ellipse(box(0, 0, w, h), fill=skin)
    pen.chord(box(0, -2, w + 1, h), 215, 325, fill=hair)

    def tinted(colour: str, share: float) -> tuple[int, ...]:
        # Features take their colour from the skin, so that no tone comes out as a caricature.
        base, other = np.array(ImageColor.getrgb(skin)), np.array(ImageColor.getrgb(colour))
        return tuple((base + share * (other - base)).astype(int).tolist())

    for dx in (-20, 20):
        pen.ellipse(box(dx, -6, 8, 4), fill=tinted("white", 0.45))
        pen.ellipse(box(dx, -6, 4, 4), fill="#140e0a")
        if person.glasses:
            pen.rounded_rectangle(box(dx, -6, 17, 12), 7, outline="#4f7ca3", width=3)
    bend = 30 * (person.smile - 0.4)
    mouth = [(x + 19 * t, y + 30 + bend * (0.5 - t * t)) for t in np.linspace(-1, 1, 15)]
    lips = tinted("#40201e", 0.7) if person.tone < 8 else tinted("#c9a090", 0.4)
    pen.line(mouth, fill=lips, width=5, joint="curve")
    return image.reduce(192 // SIZE)
