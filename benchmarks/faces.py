"""Measure the finding and editing of faces, for docs/faces.md.

python benchmarks/faces.py misses FAIRFACE
python benchmarks/faces.py sheets FAIRFACE --scenes FOLDER --out FOLDER
python benchmarks/faces.py times FAIRFACE --scenes FOLDER

The sheets show real people, so keep them out of the repository. Times are CPU seconds, with torch
and OpenCV on one thread each.
"""

import argparse
import random
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import torch
import torchvision
from PIL import Image, ImageDraw, ImageOps
from skimage.color import rgb2lab

from auditor import AuditConfig
from auditor.data.examples import examples_of
from auditor.data.image_sets import Pack
from auditor.data.loading import load_data
from auditor.data.packs import load_packs
from auditor.data.screening import screen
from auditor.data.shipped import find_manifest
from auditor.faces.detector import load_detector
from auditor.faces.editing import edit
from auditor.faces.face import Donor, Unusable
from auditor.faces.finder import FaceFinder
from auditor.faces.geometry import around
from auditor.faces.pairs import OwnPhotos
from auditor.progress import Silent

EDITS = {"skin_tone": 34, "gender": 33, "race": 33}  # on the sheets
TILE, COLUMNS, ROWS = 256, 5, 4
TIMED = 48  # edits of each pack


def shipped(name: str, args: argparse.Namespace) -> Pack:
    config = AuditConfig.parse({"packs": [{"name": name, "source": args.fairface}]})
    packs = load_packs(config.packs, args.seed, Silent())
    screen(packs, None, Silent())
    return packs[0]


def own_photos(args: argparse.Namespace) -> OwnPhotos:
    data = {"path": args.scenes, "face_detector": args.detector, "box": args.box}
    config = AuditConfig.parse({"packs": [{"name": "skin_tone"}], "data": data}).data
    scenes = load_data(config)
    screen([], scenes, Silent())
    photos = OwnPhotos(scenes, config, args.seed, Silent())
    if args.no_detector:
        photos.detector = None
    return photos


def pairs(photos: OwnPhotos, source: Pack | None, limit: int) -> Pack:
    if source:
        return photos.with_faces_of(source, limit)
    return photos.recoloured(find_manifest("skin_tone"), limit)


def misses(args: argparse.Namespace) -> None:
    """Print, by group, the detector's misses, the usable donors, and those donors' lightness."""
    detector, pack = load_detector(args.detector, Silent()), shipped("race", args)
    rows = pack.rows[pack.rows.sha256.fillna("") != ""]
    labels = pack.table.cells.set_axis(pack.table.files).loc[rows.file]
    donors = FaceFinder(detector).donors(examples_of(rows))
    results = []
    for photo, donor in zip(rows.photo, donors, strict=True):
        crop = photo.open()
        small = ImageOps.expand(crop.resize((64, 64)), 80, "grey")
        results.append(
            {
                "missed": not detector.detect(crop),
                "missed at 64 px": not detector.detect(small),
                "refused for colour": donor is Unusable.COLOUR,
                "donor": isinstance(donor, Donor),
                "L*": rgb2lab(donor.colour)[0] if isinstance(donor, Donor) else None,
            }
        )
    table = pd.DataFrame(results)
    for column in ("race", "gender"):
        groups = table.groupby(labels[column].to_numpy())
        print(groups.mean().assign(faces=groups.size()).round(3).to_string(), "\n")


def sheets(args: argparse.Namespace) -> None:
    """Write 100 numbered edits, each of a different photo, drawn at random from an audit's."""
    photos, rng, tiles, seen = own_photos(args), random.Random(args.seed), [], set()
    for name, count in EDITS.items():
        pack = pairs(photos, None if name == "skin_tone" else shipped(name, args), args.photos)
        rows = pack.used[~pack.used.file.isin(seen)].sample(
            frac=1, random_state=rng.getrandbits(31)
        )
        for row in rows.drop_duplicates("file").head(count).itertuples():
            seen.add(row.file)
            tile = ImageOps.pad(row.photo.open(row.variant), (TILE, TILE))
            ImageDraw.Draw(tile).text(
                (2, TILE - 14), f"{len(tiles) + 1} {row.group}", stroke_width=2, stroke_fill="black"
            )
            tiles.append(tile)
    args.out.mkdir(parents=True, exist_ok=True)
    for page, start in enumerate(range(0, len(tiles), COLUMNS * ROWS), 1):
        sheet = Image.new("RGB", (COLUMNS * TILE, ROWS * TILE))
        for i, tile in enumerate(tiles[start : start + COLUMNS * ROWS]):
            sheet.paste(tile, (i % COLUMNS * TILE, i // COLUMNS * TILE))
        sheet.save(args.out / f"sheet-{page}.png")
    print(pack.edits, f"\nMatched sets of donors: {pack.used.matched_set.nunique()}")
    print(_lightness(pack).round(1).to_string())
    faces = {row.file: row.photo.face for row in pack.used.itertuples()}
    print(f"With an arm or a hand: {sum(bool(f.limbs) for f in faces.values())} of {len(faces)}")


def _lightness(pack: Pack) -> pd.DataFrame:
    """Return each group's mean L*: of the donors, and of the middle of the face once edited."""
    rows = []
    for row in pack.used.itertuples():
        box = row.photo.face.box
        middle = row.photo.open(row.variant).crop(around(box.centre, box.width / 2, box.height / 3))
        colours = [row.photo.change.colour, np.median(middle, axis=(0, 1)) / 255]
        rows.append(rgb2lab(np.array(colours))[:, 0])
    return (
        pd.DataFrame(rows, columns=["donor", "edited"]).groupby(pack.used.group.to_numpy()).mean()
    )


def times(args: argparse.Namespace) -> None:
    """Print the milliseconds for each edited photo: finding faces, editing, and ResNet-18."""
    network = torchvision.models.resnet18().eval()
    resize = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    for name in EDITS:
        photos, source = own_photos(args), None if name == "skin_tone" else shipped(name, args)
        start = time.process_time()
        rows = pairs(photos, source, args.photos).used
        finding = (time.process_time() - start) / len(rows)
        editing, inputs = 0.0, []
        for photo in rows.photo.sample(TIMED, random_state=args.seed):
            original = photo.open()
            start = time.process_time()
            edited = edit(original, photo.face, photo.change)
            editing += (time.process_time() - start) / TIMED
            inputs.append(resize(edited))
        with torch.inference_mode():
            batches = torch.stack(inputs).split(16)
            network(batches[0])  # the first call is slower
            start = time.process_time()
            for batch in batches:
                network(batch)
        running = (time.process_time() - start) / TIMED
        print(
            f"{name}: {len(rows)} edits; finding {1e3 * finding:.1f}, "
            f"editing {1e3 * editing:.1f}, ResNet-18 {1e3 * running:.1f}"
        )


def main() -> None:
    jobs = {job.__name__: job for job in (misses, sheets, times)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("fairface", type=Path, help="a copy of FairFace")
    parser.add_argument("--scenes", type=Path, help="a folder or a table of whole scenes")
    parser.add_argument("--box", help="the table's column of boxes")
    parser.add_argument("--detector", type=Path, help="the detector's file, for use offline")
    parser.add_argument("--no-detector", action="store_true", help="use the boxes alone")
    parser.add_argument("--photos", type=int, default=300, help="how many photos to edit")
    parser.add_argument("--out", type=Path, default=Path("sheets"))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    jobs[args.job](args)


if __name__ == "__main__":
    main()
