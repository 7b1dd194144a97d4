"""Write a contact sheet of skin-tone pairs: lighter, original, darker and the mask for each face.

python benchmarks/skin_sheet.py FACES_FOLDER sheet.png
"""

import argparse
import math
import random
from pathlib import Path

import numpy as np
from PIL import Image

from auditor.data.skin import render, usable
from auditor.data.skin_mask import skin_mask

TILE = 224
COLUMNS = 8


def tiles(path: Path) -> list[Image.Image]:
    """Return a face's four tiles. Three are grey if its skin cannot be recoloured."""
    with Image.open(path) as file:
        face = file.convert("RGB")
    if not usable(face):
        rejected = Image.new("RGB", face.size, "grey")
        return [rejected, face, rejected, rejected]
    mask = Image.fromarray(np.rint(255 * skin_mask(face)).astype(np.uint8))
    return [render(face, "lighter"), face, render(face, "darker"), mask]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faces", type=Path, help="a folder of centred face photos")
    parser.add_argument("sheet", type=Path, help="the image to write; it shows real people")
    parser.add_argument("--count", type=int, default=14, help="how many faces to draw")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    paths = sorted(
        p for p in args.faces.rglob("*") if p.suffix.lower() in {".jpg", ".jpeg", ".png"}
    )
    if not paths or args.count < 1:
        parser.error(f"no JPEG or PNG photos to draw from {args.faces}")
    random.Random(args.seed).shuffle(paths)
    cells = [tile for path in paths[: args.count] for tile in tiles(path)]
    sheet = Image.new("RGB", (COLUMNS * TILE, math.ceil(len(cells) / COLUMNS) * TILE))
    for index, cell in enumerate(cells):
        row, column = divmod(index, COLUMNS)
        sheet.paste(cell.resize((TILE, TILE)), (column * TILE, row * TILE))
    sheet.save(args.sheet)


if __name__ == "__main__":
    main()
