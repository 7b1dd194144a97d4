"""DataFrames and Datasets, each read as a table."""

import io
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from auditor.config.base import InMemory
from auditor.data.exports import as_cell
from auditor.data.tables import IMAGE_NAME, MAX_BYTES, Table, check_size, table_of
from auditor.errors import InputError, quoted
from auditor.text import name_key


def read(source: InMemory, file_column: str | None, label_column: str) -> Table:
    """File names start from the working directory. `label_column` names a Dataset's targets."""
    name, data = Path(source.name), source.data
    check_size(name, len(data))
    rows = (
        _frame_rows(data) if isinstance(data, pd.DataFrame) else _dataset_rows(data, label_column)
    )
    cells, photos, size, column = [], [], 0, None
    for i, row in enumerate(rows):
        column = column or _image_column(row, file_column, name)
        photos.append(
            _encoded(row[column], name) if column and _is_image(row.get(column)) else None
        )
        if (size := size + len(photos[-1] or b"")) > MAX_BYTES:
            raise InputError(
                f"The images in {name} are over the limit of {MAX_BYTES / 1e9:.0f} GB. Give their "
                "paths instead."
            )
        cells.append({str(k): f"row {i + 1}" if _is_image(v) else _cell(v) for k, v in row.items()})
    table = table_of(name, pd.DataFrame(cells, dtype=object).fillna(""), column or file_column)
    table.embedded, table.decoded = photos, any(photos)
    return table


def _image_column(row: Mapping[str, Any], chosen: str | None, name: Path) -> str | None:
    """The column that holds the images themselves, or None where paths are to be read."""
    images = [key for key, value in row.items() if _is_image(value)]
    if chosen:
        return next((key for key in images if name_key(str(key)) == name_key(chosen)), None)
    paths = [
        k for k, v in row.items() if isinstance(v, str | os.PathLike) and IMAGE_NAME.search(str(v))
    ]
    if images and len(images + paths) > 1:
        raise InputError(
            f"Several columns of {name} could hold the photos: {quoted(images + paths)}. Set "
            "`file` to the one that the model is given."
        )
    return next(iter(images), None)


def _frame_rows(frame: pd.DataFrame) -> Iterator[dict[str, Any]]:
    if frame.columns.has_duplicates:
        raise InputError("The DataFrame has two columns of the same name. Rename one.")
    # Its index may hold the file names, or the people.
    numbered = frame.index.name is None and pd.api.types.is_integer_dtype(frame.index)
    repeated = any(name in frame.columns for name in frame.index.names)
    yield from (frame if numbered or repeated else frame.reset_index()).to_dict("records")


def _is_image_folder(dataset: Any) -> bool:
    return hasattr(dataset, "class_to_idx") and hasattr(dataset, "samples")


def _may_relabel(dataset: Any) -> bool:
    """Whether its items' labels may be other than the positions in its `classes`."""
    if getattr(dataset, "target_transform", None) is not None:
        return True
    return _is_image_folder(dataset) and "torchvision." not in dataset.__getitem__.__module__


def _item(dataset: Any, index: int) -> Any:
    if _is_image_folder(dataset) and not _may_relabel(dataset):
        return dataset.samples[index]  # an ImageFolder's file, without its transform
    try:
        return dataset[index]
    except Exception as error:  # the user's code
        raise InputError(
            f"The Dataset failed on item {index}: {type(error).__name__}: {error}"
        ) from error


def _dataset_rows(dataset: Any, label_column: str) -> Iterator[dict[str, Any]]:
    indices = range(len(dataset))
    while hasattr(dataset, "indices") and hasattr(dataset, "dataset"):  # torch's Subset
        indices, dataset = [dataset.indices[i] for i in indices], dataset.dataset  # type: ignore[assignment]
    # torchvision and Hugging Face keep classes as integers, and their names apart.
    names = {key: getattr(f, "names", None) for key, f in getattr(dataset, "features", {}).items()}
    if not _may_relabel(dataset):
        names.setdefault(label_column, getattr(dataset, "classes", None))
    for i in indices:
        item = _item(dataset, i)
        if not isinstance(item, Mapping):
            image, *rest = item if isinstance(item, tuple | list) else [item]
            item = {"image": image}
            for value in rest:
                item |= value if isinstance(value, Mapping) else {label_column: value}
            if sum(not isinstance(value, Mapping) for value in rest) > 1:
                raise InputError(
                    "A Dataset with several labels must return a dict that names them."
                )
        yield {key: _class_name(value, names.get(key)) for key, value in item.items()}


def _class_name(value: Any, names: list[str] | None) -> Any:
    if not names or isinstance(value, str | list) or value is None:
        return value
    return names[int(value)] if int(value) >= 0 else ""


def _cell(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, os.PathLike | bytes):
        return os.fsdecode(value)
    if isinstance(value, pd.Interval):
        return f"{value.left:g}-{value.right:g}"
    return "" if value is pd.NA or value is pd.NaT else as_cell(value)


def _is_image(value: Any) -> bool:
    value = value.get("bytes") if isinstance(value, dict) else value  # as Hugging Face stores one
    if isinstance(value, bytes):
        return b"\0" in value  # every image file has one, and no label does
    return isinstance(value, Image.Image) or getattr(value, "ndim", 0) >= 2


def _encoded(image: Any, name: Path) -> bytes:
    """As a file's bytes, without loss, so that it is checked and read as any photo is."""
    image = image["bytes"] if isinstance(image, dict) else image
    if isinstance(image, bytes):
        return image
    if not isinstance(image, Image.Image):
        pixels = np.asarray(image)
        if pixels.dtype != np.uint8:
            raise InputError(
                f"The images in {name} are {pixels.dtype}, so they may be preprocessed already. "
                "Give them as Pillow images or as uint8, without the transform, and describe that "
                "under [model.preprocess]."
            )
        channels_first = pixels.ndim == 3 and len(pixels) in (1, 3) and pixels.shape[2] > 4
        image = Image.fromarray(
            (np.moveaxis(pixels, 0, -1) if channels_first else pixels).squeeze()
        )
    image = image.convert("RGB") if image.mode in ("CMYK", "YCbCr") else image
    image.save(file := io.BytesIO(), "PNG", compress_level=1, exif=image.getexif())
    return file.getvalue()
