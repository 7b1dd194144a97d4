"""Read the JSON and XML files that Hugging Face, Label Studio, FiftyOne and CVAT export."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pandas as pd

from auditor.errors import InputError
from auditor.text import read_text

SUFFIXES = (".json", ".jsonl", ".ndjson", ".xml")
Row = dict[str, Any]


def read_export(path: Path) -> pd.DataFrame:
    """Return an exported file as columns of text, with one row for each photo."""
    try:
        rows = _read_cvat(path) if path.suffix.lower() == ".xml" else _read_json(path)
    except (json.JSONDecodeError, ElementTree.ParseError) as error:
        raise InputError(f"{path} is not valid {path.suffix[1:].upper()}: {error}.") from None
    except (AttributeError, LookupError, TypeError):
        rows = []
    if not rows:
        raise InputError(
            f"{path} is not a list of photos with their labels. JSON needs one object for each "
            'photo, and XML must be "CVAT for images". A table with a column "file" always works.'
        )
    cells = [{str(key): as_cell(value) for key, value in row.items()} for row in rows]
    return pd.DataFrame(cells, dtype=object).fillna("")


def as_cell(value: Any) -> str:
    """Return a value as the text of a cell. A list is joined by ";", as multiple labels are."""
    if isinstance(value, dict) and "choices" in value:  # Label Studio's JSON-MIN
        value = value["choices"]
    if isinstance(value, list):
        return ";".join(map(as_cell, value)) or "none"
    return "" if value is None else str(value)


def _read_json(path: Path) -> list[Row]:
    text = read_text(path)
    if path.suffix.lower() != ".json":
        # Make one array of the lines, keeping their breaks so that an error gives the right line.
        text = "[" + re.sub(r"\}[ \t]*(?=[\r\n]\s*\S)", "},", text) + "]"
    data = json.loads(text)
    if isinstance(data, list):
        return [_flatten_task(item) for item in data]
    if "annotations" in data and "categories" in data:
        raise InputError(
            f"{path} is in COCO's format, which is for detectors, and those are not supported. "
            'Give a table with a column "file" and one row for each photo.'
        )
    classes = dict(enumerate(data.get("classes") or []))  # FiftyOne's labels.json
    return [{"file": k, "label": classes.get(v, v)} for k, v in data["labels"].items()]


def _flatten_task(item: Row) -> Row:
    """Return a Label Studio task's data with its annotations, or any other object unchanged."""
    if not (isinstance(item.get("data"), dict) and "annotations" in item):
        return dict(item.items())
    answers: dict[str, set[str]] = defaultdict(set)
    for annotation in (a for a in item["annotations"] if not a.get("was_cancelled")):
        for result in annotation["result"]:
            if (answer := result["value"].get(result["type"])) is not None:
                answers[result["from_name"]].add(as_cell(answer))
    # Where the annotators disagree, the label is unknown.
    return item["data"] | {name: min(a) if len(a) == 1 else "" for name, a in answers.items()}


def _read_cvat(path: Path) -> list[Row]:
    images = ElementTree.parse(path).getroot().findall("image")
    several_subsets = len({image.get("subset") for image in images}) > 1
    rows = []
    for image in images:
        name = image.attrib["name"]
        row: Row = {a.attrib["name"]: a.text for a in image.findall("tag/attribute")}
        row["file"] = f"{image.get('subset')}/{name}" if several_subsets else name
        row["label"] = ";".join(tag.attrib["label"] for tag in image.findall("tag"))
        rows.append(row)
    return rows
