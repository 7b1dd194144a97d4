"""Read a pandas DataFrame or a torch Dataset as a table."""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from auditor.config.base import InMemory
from auditor.data.exports import as_cell
from auditor.data.spelling import TEXT
from auditor.data.tables import IMAGE_NAME, MAX_BYTES, Table, check_size, number_rows, table_of
from auditor.errors import InputError, quoted
from auditor.nouns import Noun
from auditor.text import name_key


def read_in_memory(source: InMemory, file_column: str | None, label_column: str) -> Table:
    """Return a DataFrame or Dataset as a table. File names are relative to the working directory.

    `label_column` names the column for a Dataset's bare labels.
    """
    name, data = Path(source.name), source.data
    check_size(name, len(data))
    rows = (
        _frame_rows(data) if isinstance(data, pd.DataFrame) else _dataset_rows(data, label_column)
    )
    cells, photos = [], []
    total_bytes, image_column = 0, None
    for i, row in enumerate(rows):
        image_column = image_column or _image_column(row, file_column, name)
        photo = None
        if image_column and _is_image(row.get(image_column)):
            photo = _encode_image(row[image_column], name)
            total_bytes += len(photo)
        if total_bytes > MAX_BYTES:
            raise InputError(
                f"The images in {name} are over the limit of {MAX_BYTES / 1e9:.0f} GB. Give their "
                "paths instead."
            )
        photos.append(photo)
        cells.append(
            {str(k): f"row {i + 1}" if _is_image(v) else _cell_text(v) for k, v in row.items()}
        )
    frame = pd.DataFrame(cells, dtype=object).fillna("")
    table = table_of(name, frame, image_column or file_column)
    table.embedded, table.decoded = photos, any(photos)
    return table


def read_rows_in_memory(source: InMemory, noun: Noun) -> Table:
    """Return a DataFrame, or a Dataset of dicts, as a table that names no files."""
    name, data = Path(source.name), source.data
    check_size(name, len(data), noun)
    if not isinstance(data, pd.DataFrame):
        if not isinstance(_get_item(data, 0), Mapping):
            raise InputError(f"Each item of {name} must be a dict that names its columns.")
        data = pd.DataFrame(_dataset_rows(data, "label"))
    typed = _with_index(data).reset_index(drop=True).rename(columns=str)
    cells = pd.DataFrame({column: _column_text(typed[column]) for column in typed})
    return number_rows(Table(name, [], cells, noun=noun, typed=typed))


def _column_text(column: pd.Series) -> pd.Series:
    """Return a column's cells as text, converting each distinct value once where that is safe."""
    if column.dtype.kind in "iuf":
        import pyarrow as pa

        return pd.Series(pa.array(column).cast(pa.string()), dtype=TEXT).fillna("")
    if column.dtype == object:  # which may hold lists, or both 1 and True
        texts = [v if type(v) is str else _cell_text(v) for v in column.tolist()]
        return pd.Series(texts, dtype=object).mask(column.isna(), "")
    codes, values = pd.factorize(column)
    return pd.Series(np.array([*map(_cell_text, values.tolist()), ""], object)[codes], dtype=object)


def _image_column(row: Mapping[str, Any], file_column: str | None, name: Path) -> str | None:
    """Return the column that holds the images themselves, or None if the rows give paths."""
    images = [key for key, value in row.items() if _is_image(value)]
    if file_column:
        return next((key for key in images if name_key(str(key)) == name_key(file_column)), None)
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
    yield from _with_index(frame).to_dict("records")


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the DataFrame with its index as a column, unless that only numbers the rows."""
    if frame.columns.has_duplicates:
        raise InputError("The DataFrame has two columns of the same name. Rename one.")
    # Its index may hold the file names, or the people.
    numbered = frame.index.name is None and pd.api.types.is_integer_dtype(frame.index)
    repeated = any(name in frame.columns for name in frame.index.names)
    return frame if numbered or repeated else frame.reset_index()


def _is_image_folder(dataset: Any) -> bool:
    return hasattr(dataset, "class_to_idx") and hasattr(dataset, "samples")


def _may_relabel(dataset: Any) -> bool:
    """Return whether the items' labels may be other than indices into the dataset's `classes`."""
    if getattr(dataset, "target_transform", None) is not None:
        return True
    return _is_image_folder(dataset) and "torchvision." not in dataset.__getitem__.__module__


def _get_item(dataset: Any, index: int) -> Any:
    if _is_image_folder(dataset) and not _may_relabel(dataset):
        return dataset.samples[index]  # an ImageFolder's file, without its transform
    try:
        return dataset[index]
    except Exception as error:  # the user's code
        raise InputError(
            f"The Dataset failed on item {index}: {type(error).__name__}: {error}"
        ) from error


def _dataset_rows(dataset: Any, label_column: str) -> Iterator[dict[str, Any]]:
    indices: Sequence[int] = range(len(dataset))
    while hasattr(dataset, "indices") and hasattr(dataset, "dataset"):  # torch's Subset
        indices, dataset = [dataset.indices[i] for i in indices], dataset.dataset
    # torchvision and Hugging Face keep classes as integers, and their names apart.
    class_names = {
        key: getattr(f, "names", None) for key, f in getattr(dataset, "features", {}).items()
    }
    if not _may_relabel(dataset):
        class_names.setdefault(label_column, getattr(dataset, "classes", None))
    for i in indices:
        item = _get_item(dataset, i)
        if not isinstance(item, Mapping):
            item = _item_as_dict(item, label_column)
        yield {key: _class_name(value, class_names.get(key)) for key, value in item.items()}


def _item_as_dict(item: Any, label_column: str) -> dict[str, Any]:
    """Name the parts of an item that is an image, or a tuple of an image and its labels."""
    image, *labels = item if isinstance(item, tuple | list) else [item]
    if sum(not isinstance(value, Mapping) for value in labels) > 1:
        raise InputError("A Dataset with several labels must return a dict that names them.")
    row = {"image": image}
    for value in labels:
        row |= value if isinstance(value, Mapping) else {label_column: value}
    return row


def _class_name(value: Any, names: list[str] | None) -> Any:
    """Return the name of an integer class, or "" for a negative one. Other values are unchanged."""
    if not names or isinstance(value, str | list) or value is None:
        return value
    return names[int(value)] if int(value) >= 0 else ""


def _cell_text(value: Any) -> str:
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


def _encode_image(image: Any, name: Path) -> bytes:
    """Return an image as the bytes of a lossless file, so that it is read as any photo is."""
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
        if channels_first:
            pixels = np.moveaxis(pixels, 0, -1)
        image = Image.fromarray(pixels.squeeze())
    image = image.convert("RGB") if image.mode in ("CMYK", "YCbCr") else image
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1, exif=image.getexif())
    return file.getvalue()
