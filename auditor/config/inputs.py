"""The settings that say what to audit: the model, the packs and the evaluation images."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializationInfo,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from auditor.config.base import (
    Declaration,
    ExistingPath,
    Listing,
    LongNames,
    Name,
    Names,
    OptionalName,
    Section,
    ValueClasses,
    Values,
    existing,
    listed,
    locate,
    shown,
)

TaskName = Literal["multiclass", "binary", "multilabel", "regression"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "hamming", "area"]
Side = Annotated[int, Field(ge=1, le=4096)]
Size = Side | tuple[Side, Side]
LowerCase = BeforeValidator(
    lambda value: value.strip().lower() if isinstance(value, str) else value
)
DECODING_KEYS = ("bit_depth", "exif_rotation", "transparency")
OTHER_FORMATS = (".onnx", ".h5", ".keras", ".tflite", ".pb", ".engine", ".mlmodel", ".joblib")


class PreprocessConfig(Section):
    """With size, mean and std it stands alone. Otherwise it amends the model's own settings."""

    size: Size | None = None
    """What the model takes: one side, or [height, width]."""
    mean: Annotated[list[float], BeforeValidator(listed)] | None = None
    """Per channel, in the model's own order. One value makes the input grey."""
    std: Annotated[list[PositiveFloat], BeforeValidator(listed)] | None = None
    fit: Annotated[Literal["crop", "stretch", "pad"], LowerCase] | None = None
    """How a photo of another shape is brought to `size`. By default a crop, as a guess."""
    resize: Size | None = None
    """Fit the photo to this larger size first, then crop its centre to `size`."""
    interpolation: Annotated[Interpolation, LowerCase] | None = None
    """By default bilinear."""
    antialias: bool | None = None
    """False resizes as OpenCV and TensorFlow do. By default true, as Pillow does."""
    fill: int | None = Field(default=None, ge=0, le=255)
    """The grey level of the padding. By default 0."""
    channels: Annotated[Literal["rgb", "bgr"], LowerCase] | None = None
    range: (
        Annotated[Literal[1, 255], BeforeValidator(lambda v: int(v) if str(v).isdecimal() else v)]
        | None
    ) = None
    """The value of a white pixel before mean and std apply. By default 1."""
    bit_depth: int | None = Field(default=None, ge=8, le=16)
    """How many bits of a 16-bit file are in use."""
    exif_rotation: bool | None = None
    """False leaves a photo as it is stored. By default it is turned upright."""
    transparency: Annotated[Literal["white", "ignore"], LowerCase] | None = None
    """By default over white. "ignore" drops the alpha channel, as Pillow's convert does."""
    function: str | None = None
    """FILE.py:NAME or MODULE:NAME of your own function, from an RGB image to the model's input."""

    @field_validator("function")
    @classmethod
    def _function(cls, function: str | None, info: ValidationInfo) -> str | None:
        return function and _python_name(function.removeprefix("python:"), info, "transform")

    @field_serializer("function")
    def _show_function(self, function: str | None, info: SerializationInfo) -> str | None:
        return function and _shown_name(function, info)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.function and (extra := self.given.keys() - {"function", *DECODING_KEYS}):
            raise ValueError(
                f"function takes the place of {', '.join(sorted(extra))}. Remove those."
            )
        if self.antialias is False and self.interpolation in ("lanczos", "hamming"):
            raise ValueError(f"{self.interpolation} always antialiases. Remove antialias.")
        if not (self.mean or self.std or self.range == 255):
            return self
        if not (self.mean and self.std and len(self.mean) == len(self.std) in (1, 3)):
            raise ValueError(
                "mean and std take three values each, or one each for grey input. For pixels that "
                "are not normalised, give mean = [0, 0, 0] and std = [1, 1, 1]."
            )
        if self.range != 255 and max(self.mean + self.std) > 2:
            raise ValueError(
                "mean and std apply to pixels from 0 to 1. If yours run to 255, set range = 255."
            )
        return self

    @property
    def given(self) -> dict[str, Any]:
        return {key: value for key, value in self if value is not None}


def _python_name(name: str, info: ValidationInfo, example: str, prefix: str = "") -> str:
    """FILE.py:NAME with the file's whole path, or MODULE:NAME as it is."""
    module, _, function = name.rpartition(":")
    if not module or function.endswith(".py"):
        raise ValueError(f'name the function too: "{prefix}{name}:{example}".')
    return f"{existing(Path(module), info)}:{function}" if module.endswith(".py") else name


def _shown_name(name: str, info: SerializationInfo) -> str:
    return shown(Path(name), info) if Path(name).is_absolute() else name


class ModelConfig(Section):
    source: str | None = None
    """timm:NAME, torchvision:NAME, hf:NAME-OR-FOLDER or python:FILE:FUNCTION."""
    weights: ExistingPath | None = None
    weights_key: str | None = None
    """The entry to load, where a checkpoint holds several sets of weights."""
    classes: Names | None = None
    """Names in output order, or "imagenet" for ImageNet's thousand."""
    columns: (
        Annotated[list[NonNegativeInt], BeforeValidator(listed), Field(min_length=1)] | None
    ) = None
    """The outputs that form the head to audit, where several heads share one output."""
    prompts: LongNames | None = None
    """One text a class, for a CLIP-style model."""
    task: TaskName | None = None
    """How to read the outputs. One is binary. More are guessed to be multiclass, which cannot
    clear."""
    output: int | str | None = None
    """The key or position of the scores, where the model returns several tensors."""
    preprocess: PreprocessConfig | None = None
    name: OptionalName = None
    """What the report calls it. By default, its source."""
    intended_use: Declaration = None

    @field_validator("source")
    @classmethod
    def _source(cls, source: str | None, info: ValidationInfo) -> str | None:
        if source is None:
            return None
        kind, _, name = (part.strip() for part in source.partition(":"))
        if Path(source).suffix.lower() in OTHER_FORMATS and kind not in ("timm", "hf"):
            raise ValueError(
                f"{Path(source).suffix} models are not supported. Name the PyTorch model that it "
                "was made from."
            )
        if kind not in ("timm", "torchvision", "hf", "python") or not name:
            raise ValueError(
                f'"{source}" is not one of timm:NAME, torchvision:NAME, hf:NAME-OR-FOLDER '
                "and python:FILE:FUNCTION."
            )
        if kind == "python":
            name = _python_name(name, info, "build", "python:")
        elif kind == "timm" and name.startswith("local-dir:"):
            name = f"local-dir:{existing(Path(name.removeprefix('local-dir:')), info)}"
        elif kind == "hf" and locate(Path(name), info).is_dir():
            name = str(locate(Path(name), info))
        return f"{kind}:{name}"

    @field_serializer("source")
    def _show_source(self, source: str | None, info: SerializationInfo) -> str | None:
        parts = re.fullmatch(r"(timm:local-dir:|\w+:)(.*)", source or "")
        return parts[1] + _shown_name(parts[2], info) if parts else source

    @field_validator("columns")
    @classmethod
    def _columns(cls, columns: list[int] | None) -> list[int] | None:
        if columns and len(set(columns)) < len(columns):
            raise ValueError("an output is listed twice.")
        return columns


class ImagesConfig(Section):
    """What packs and evaluation data share."""

    images: ExistingPath | None = None
    """The folder that holds a table's photos, in it or below it. By default, the table's own."""
    join: Listing | None = None
    """A second table, whose other columns are added by file name."""
    allow_missing: bool = False
    """Go on however many of the files are absent. They count as lost."""
    file: Name | None = None
    """The column of file names, where it is not called file, path, image or the like."""
    subject: Name | Literal[False] | None = None
    """The column that names the person. By default one such as person_id; false for none."""
    subject_pattern: str | None = None
    """A regular expression for the part of each photo's path that names the person."""
    labelled_by: Declaration = None
    """Who made the labels, and how. Printed in the report."""

    @field_validator("subject_pattern")
    @classmethod
    def _pattern(cls, pattern: str | None, info: ValidationInfo) -> str | None:
        if pattern and info.data.get("subject") is not None:
            raise ValueError("give subject or subject_pattern, not both.")
        try:
            return pattern and re.compile(pattern).pattern
        except re.error as error:
            raise ValueError(f"it is not a regular expression: {error}.") from None


class LabelledConfig(ImagesConfig):
    path: Listing
    """A table of files and labels, or a folder with one subfolder a class."""
    label: Literal[False] | Name | list[Name] | None = None
    """The column of true classes, or a yes-or-no column for each class. By default "label", where
    there is one; false for none."""
    labels: ValueClasses = {}
    """The class that each value stands for, or "" for unknown."""


class DataConfig(LabelledConfig):
    groups: Names = []
    """Columns for outcome metrics."""
    bands: dict[Name, dict[Name, Values]] = {}
    """For a column, its groups: each a range such as "0-39" or "60+", or a list of values."""
    score: Name | dict[Name, Name] | None = None
    """The column of the served model's scores, which the audit must reproduce; or a table of them
    by class."""
    decision: Name | None = None
    """The column of its decisions, likewise."""
    decisions: ValueClasses = {}
    """The class that each value of that column stands for, or "unknown"."""
    period: Declaration = None
    """When the images were taken or collected."""
    origin: Declaration = None
    """Where they come from."""


class PackConfig(ImagesConfig):
    name: Name
    path: Listing | None = None
    """A table or a folder. Without it, the shipped pack of this name."""
    source: ExistingPath | None = None
    """A local copy of a shipped pack's data set."""
    column: Names = []
    """The column of groups, by default the pack's name. Several are crossed."""
    groups: dict[Name, Values] = {}
    """Values merged into groups. Values that are not listed are left out."""
    against: Listing | None = None
    """A pool of other images, where `path` holds one concept."""
    match: Names | None = None
    """Columns to compare within."""
    reference: Name | None = None
    """The group that the others are compared with, in place of the rest."""
    limit: PositiveInt | None = None
    """Use only about this many photos, for a quicker look."""
    representative: bool = False
    """Your word that a shipped pack is like the model's inputs, where that cannot be measured."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.path and self.source:
            raise ValueError("give path for your own pack, or source for a shipped one, not both.")
        if not self.path and (self.against or self.column):
            raise ValueError("against and column describe your own pack, so they need a path.")
        return self
