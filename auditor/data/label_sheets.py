"""A random sample of the evaluation photos, as a table for people to label by group."""

import csv
import io
import os
from collections.abc import Sequence
from pathlib import Path

from auditor.data.image_sets import ImageSet
from auditor.data.ordering import draw_order
from auditor.errors import InputError


def draw_files(data: ImageSet, size: int, seed: int) -> list[str]:
    """Return the paths of up to `size` photos of a screened set, each of another person.

    The draw never looks at a photo, so it takes in those in which no face would be detected.
    """
    used = data.used
    if any(photo.data is not None for photo in used.photo):
        raise InputError(
            f"{data.origin} holds the photos themselves, so there are no files for people to look "
            "at. Save the photos as files, and list those under [data]."
        )
    turn = draw_order(used.subject, seed, "label") + draw_order(used.identity, seed, "label")
    drawn = used.loc[turn.sort_values().index].drop_duplicates("subject").head(size)
    return [photo.location for photo in drawn.photo]


def label_sheet(files: Sequence[str], attributes: Sequence[str], folder: Path) -> bytes:
    """Return a CSV file, to be saved in `folder`, with an empty column for each attribute."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["file", *attributes])
    for file in files:
        # With "./" in front, no name is a formula to a spreadsheet.
        path = Path(os.path.relpath(Path(file).resolve(), folder.resolve())).as_posix()
        writer.writerow([f"./{path}", *[""] * len(attributes)])
    return text.getvalue().encode("utf-8-sig", "surrogateescape")
