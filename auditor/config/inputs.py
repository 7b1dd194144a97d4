"""The settings that say what to audit: the model, the packs and the evaluation images."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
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
    absolute_path,
    as_list,
    existing_path,
    serialise_path,
)
from auditor.nouns import InputKind
from auditor.text import name_key

TaskName = Literal["multiclass", "binary", "multilabel", "regression", "verification"]
Distance = Literal["cosine", "euclidean"]
Returns = Literal["logits", "probabilities", "percentages", "decisions"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "hamming", "area"]
Side = Annotated[int, Field(ge=1, le=4096)]
Size = Side | tuple[Side, Side]
LowerCase = BeforeValidator(
    lambda value: value.strip().lower() if isinstance(value, str) else value
)
PREDICTIONS = "predictions"  # the source of an audit that has results and no model
DECODING_KEYS = ("bit_depth", "exif_rotation", "transparency")
OTHER_FORMATS = (".h5", ".keras", ".tflite", ".pb", ".engine", ".mlmodel")
PICKLES = (".joblib", ".pkl", ".pickle")


class PreprocessConfig(Section):
    """How an image is prepared for the model.

    With size, mean and std, this replaces the source's own preprocessing. Otherwise it amends it.
    """

    size: Size | None = None
    """The size of the model's input: the side of a square, or [height, width]."""
    mean: Annotated[list[float], BeforeValidator(as_list)] | None = None
    """The mean to subtract from each channel, in the model's channel order. A single value makes
    the input grey."""
    std: Annotated[list[PositiveFloat], BeforeValidator(as_list)] | None = None
    """The standard deviation to divide each channel by."""
    fit: Annotated[Literal["crop", "stretch", "pad"], LowerCase] | None = None
    """How a photo of another shape is brought to `size`. By default, the audit guesses that it is
    cropped."""
    resize: Size | None = None
    """A larger size to fit the photo to, before its centre is cropped to `size`."""
    interpolation: Annotated[Interpolation, LowerCase] | None = None
    """The filter used for resizing. By default bilinear."""
    antialias: bool | None = None
    """By default true, which resizes as Pillow does. Use false to resize as OpenCV and TensorFlow
    do."""
    fill: int | None = Field(default=None, ge=0, le=255)
    """The grey level of the padding. By default 0."""
    channels: Annotated[Literal["rgb", "bgr"], LowerCase] | None = None
    """The order of the colour channels that the model expects."""
    range: (
        Annotated[Literal[1, 255], BeforeValidator(lambda v: int(v) if str(v).isdecimal() else v)]
        | None
    ) = None
    """The value of a white pixel before mean and std apply. By default 1."""
    bit_depth: int | None = Field(default=None, ge=8, le=16)
    """The number of bits that a 16-bit file really uses."""
    exif_rotation: bool | None = None
    """By default true, which turns each photo upright. Use false to leave it as it is stored."""
    transparency: Annotated[Literal["white", "ignore"], LowerCase] | None = None
    """By default "white", which lays the image over white. "ignore" drops the alpha channel, as
    Pillow's convert does."""
    function: str | None = None
    """Your own function from an RGB image to the model's input, as FILE.py:NAME or MODULE:NAME."""

    @field_validator("function")
    @classmethod
    def _resolve_function(cls, function: str | None, info: ValidationInfo) -> str | None:
        return function and _resolve_python_name(
            function.removeprefix("python:"), info, "transform"
        )

    @field_serializer("function")
    def _serialise_function(self, function: str | None, info: SerializationInfo) -> str | None:
        return function and _serialise_name(function, info)

    @model_validator(mode="after")
    def _check_consistent(self) -> Self:
        if self.function and (extra := self.given.keys() - {"function", *DECODING_KEYS}):
            raise ValueError(
                f"function takes the place of {', '.join(sorted(extra))}. Remove those."
            )
        if self.antialias is False and self.interpolation in ("lanczos", "hamming"):
            raise ValueError(f"{self.interpolation} always antialiases. Remove antialias.")
        if not (self.mean or self.std or self.range == 255):
            return self
        if not (self.mean and self.std and (len(self.mean), len(self.std)) in ((1, 1), (3, 3))):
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
        """The keys that the user set, with their values."""
        return {key: value for key, value in self if value is not None}


def _resolve_python_name(name: str, info: ValidationInfo, example: str, prefix: str = "") -> str:
    """Return FILE.py:NAME with the file's absolute path, or MODULE:NAME unchanged."""
    module, _, function = name.rpartition(":")
    if not module or function.endswith(".py"):
        raise ValueError(f'name the function too: "{prefix}{name}:{example}".')
    return f"{existing_path(Path(module), info)}:{function}" if module.endswith(".py") else name


def _serialise_name(name: str, info: SerializationInfo) -> str:
    return serialise_path(Path(name), info) if Path(name).is_absolute() else name


class CallsConfig(Section):
    """How a function that stands for the model is called."""

    batch_size: PositiveInt | None = None
    """Pass a list of up to this many inputs to each call. By default a call gets one input, unless
    the function's parameter is annotated as a list or has a plural name."""
    workers: int = Field(default=1, ge=1, le=64)
    """The number of calls to have under way at once, each on a thread of its own."""
    per_minute: PositiveFloat | None = None
    """The most calls to start in a minute."""
    retries: int = Field(default=3, ge=0, le=10)
    """How many more times a failed call is tried before its input counts as lost."""
    wait: NonNegativeFloat = 0.5
    """The seconds before the first retry. Each later retry waits twice as long."""
    limit: NonNegativeInt | None = None
    """Stop before the first call if the audit would need more calls than this."""
    attribution: NonNegativeInt = 1000
    """The most altered inputs to send for attribution maps."""


class ModelConfig(Section):
    """The model to audit, and how to read its outputs."""

    source: str | None = None
    """Where the model comes from: timm:NAME, torchvision:NAME, hf:NAME-OR-FOLDER, onnx:FILE,
    skops:FILE or python:FILE:FUNCTION. With "predictions" there is no model, and [data] holds its
    results."""
    input: Annotated[InputKind, LowerCase] | None = None
    """What the model is given. By default, what the source says, or else images."""
    weights: ExistingPath | None = None
    """A checkpoint to load into the model."""
    weights_key: str | None = None
    """The entry to load, if the checkpoint holds several sets of weights."""
    classes: Names | None = None
    """The class names in output order, or "imagenet" for ImageNet's thousand classes."""
    columns: (
        Annotated[list[NonNegativeInt], BeforeValidator(as_list), Field(min_length=1)] | None
    ) = None
    """The indices of the outputs to audit, counted from 0, if several heads share one output."""
    features: LongNames | None = None
    """The columns that a tabular model reads, in order. By default those that it was fitted on, or
    else all that have no other role."""
    blocks: dict[Name, LongNames] | None = None
    """Named sets of a tabular model's columns, which move together when a gap is shared out."""
    prompts: LongNames | None = None
    """One text for each class, for a CLIP-style model."""
    max_tokens: int | None = Field(default=None, ge=8)
    """The number of tokens to which a text classifier cuts a long text, if it is served with fewer
    than its own limit."""
    task: TaskName | None = None
    """What the outputs mean. Without it or the source's own, a single output is read as binary.
    Several are guessed to be multiclass, and the model then cannot be cleared."""
    distance: Annotated[Distance, LowerCase] | None = None
    """For verification, how two embeddings are compared. By default "cosine", a similarity. Use
    "euclidean" too for a table of scores in which lower is more alike."""
    dimensions: PositiveInt | None = None
    """For verification by a function, the length of the embeddings that it returns."""
    output: int | str | None = None
    """The key or position of the scores, if the model returns several tensors."""
    returns: Annotated[Returns, LowerCase] | None = None
    """What the outputs of a function or an ONNX graph are, where the audit cannot tell."""
    preprocess: PreprocessConfig | None = None
    calls: CallsConfig | None = None
    fitted_on: Literal[False] | ExistingPath | None = None
    """For a model that `auditor fix` made, the fix-annex.json that lists who fitted it, if that has
    moved. False declares that the audit has none of those people."""
    name: OptionalName = None
    """What the report calls the model. By default, its source."""
    intended_use: Declaration = None
    """What the model decides, and about whom. Printed in the report."""

    @field_validator("source")
    @classmethod
    def _resolve_source(cls, source: str | None, info: ValidationInfo) -> str | None:
        if source is None:
            return None
        if source.strip().lower() == PREDICTIONS:
            return PREDICTIONS
        kind, _, name = (part.strip() for part in source.partition(":"))
        if Path(source).suffix.lower() == ".onnx" and kind not in ("onnx", "timm", "hf"):
            kind, name = "onnx", source
        if Path(source).suffix.lower() == ".skops" and kind not in ("skops", "timm", "hf"):
            kind, name = "skops", source
        if Path(source).suffix.lower() in PICKLES and kind not in ("timm", "hf"):
            raise ValueError(
                "a pickle is never opened, because that can run any code. Save a scikit-learn "
                "model with skops, as skops:FILE, or load the file in a function of your own, as "
                "python:FILE:FUNCTION."
            )
        if Path(source).suffix.lower() in OTHER_FORMATS and kind not in ("timm", "hf"):
            raise ValueError(
                f"{Path(source).suffix} models are not supported. Export the model to ONNX, or "
                "name a function that calls it, as python:FILE:FUNCTION."
            )
        if kind not in ("timm", "torchvision", "hf", "onnx", "skops", "python") or not name:
            raise ValueError(
                f'"{source}" is not one of timm:NAME, torchvision:NAME, hf:NAME-OR-FOLDER, '
                "onnx:FILE, skops:FILE, python:FILE:FUNCTION and predictions."
            )
        if kind == "python":
            name = _resolve_python_name(name, info, "build", "python:")
        elif kind in ("onnx", "skops"):
            name = str(existing_path(Path(name), info))
        elif kind == "timm" and name.startswith("local-dir:"):
            name = f"local-dir:{existing_path(Path(name.removeprefix('local-dir:')), info)}"
        elif kind == "hf" and absolute_path(Path(name), info).is_dir():
            name = str(absolute_path(Path(name), info))
        return f"{kind}:{name}"

    @field_serializer("source")
    def _serialise_source(self, source: str | None, info: SerializationInfo) -> str | None:
        parts = re.fullmatch(r"(timm:local-dir:|\w+:)(.*)", source or "")
        return parts[1] + _serialise_name(parts[2], info) if parts else source

    @field_validator("features", "blocks")
    @classmethod
    def _check_distinct_features(cls, given: Any) -> Any:
        lists = given.values() if isinstance(given, dict) else [given or []]
        names = [name_key(name) for each in lists for name in each]
        if len(set(names)) < len(names):
            raise ValueError("a column is listed twice.")
        if isinstance(given, dict) and not all(lists):
            raise ValueError("a block has no columns.")
        return given

    @field_validator("columns")
    @classmethod
    def _check_distinct_columns(cls, columns: list[int] | None) -> list[int] | None:
        if columns and len(set(columns)) < len(columns):
            raise ValueError("an output is listed twice.")
        return columns


class ImagesConfig(Section):
    """The keys that packs and evaluation images share."""

    images: ExistingPath | None = None
    """The folder that holds the photos, directly or in subfolders. By default, the table's own
    folder."""
    join: Listing | None = None
    """A second table, whose other columns are added by file name."""
    allow_missing: bool = False
    """Whether to continue however many of the files are missing. They count as lost."""
    file: Name | None = None
    """The column of file names, if it is not called file, path, image or similar."""
    text: Name | None = None
    """The column of texts, for a model that reads text. By default "text"."""
    subject: Name | Literal[False] | None = None
    """The column that identifies the person in each photo. By default it is detected, such as
    person_id. Use false if there is none."""
    subject_pattern: str | None = None
    """A regular expression for the part of each photo's path that identifies the person."""
    labelled_by: Declaration = None
    """Who made the labels, and how. Printed in the report."""

    @field_validator("subject_pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None, info: ValidationInfo) -> str | None:
        if pattern and info.data.get("subject") is not None:
            raise ValueError("give subject or subject_pattern, not both.")
        try:
            return pattern and re.compile(pattern).pattern
        except re.error as error:
            raise ValueError(f"it is not a regular expression: {error}.") from None


class LabelledConfig(ImagesConfig):
    """Images with their true classes."""

    path: Listing
    """A table of files and labels, or a folder with one subfolder for each class."""
    label: Literal[False] | Name | list[Name] | None = None
    """The column of true classes, or a list with a yes-or-no column for each class. By default
    "label", if the table has it. Use false if there is none."""
    labels: ValueClasses = {}
    """Maps each value of the label column to a class, or to "unknown"."""


def _as_paths(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value


class DataConfig(LabelledConfig):
    """The evaluation images, on which decisions and errors are measured by group."""

    groups: Names = []
    """The columns that hold the groups for the outcome metrics."""
    bands: dict[Name, dict[Name, Values]] = {}
    """For each column, the values that make up each group: a range such as "0-39" or "60+", or a
    list."""
    score: Name | dict[Name, Name] | None = None
    """The column of the served model's scores, which the audit must reproduce, or a table that
    gives a column for each class."""
    decision: Name | None = None
    """The column of the served model's decisions, which the audit must reproduce."""
    decisions: ValueClasses = {}
    """Maps each value of the decision column to a class, or to "unknown"."""
    pairs: Annotated[list[ExistingPath], BeforeValidator(_as_paths)] = []
    """For verification, one or more LFW, RFW or BFW lists of pairs. By default, every pair."""
    match: Names | None = None
    """For verification, the columns to match pairs on. By default, any for gender and for age."""
    box: Name | None = None
    """The column that gives the face in each photo, as "x y width height". By default, a detector
    finds the faces."""
    face_detector: ExistingPath | None = None
    """A local copy of the face detector's file, to work offline."""
    period: Declaration = None
    """When the images were taken or collected. Printed in the report."""
    origin: Declaration = None
    """Where the images come from. Printed in the report."""


class PackConfig(ImagesConfig):
    """A concept pack: images of the groups of one attribute."""

    name: Name
    """The attribute's name."""
    path: Listing | None = None
    """A table or a folder of your own images. Without it, `name` selects a shipped pack."""
    source: ExistingPath | None = None
    """A local copy of the shipped packs' data set."""
    term: Name | None = None
    """The column of names or other terms to put into texts. By default "term" or, if the table has
    no column of texts, "name"."""
    column: Names = []
    """The column that holds the groups. By default, the pack's name. If you list several, each
    combination of values is a group."""
    groups: dict[Name, Values] = {}
    """For each group, the values or ranges to merge into it. Values that are not listed are left
    out."""
    against: Listing | None = None
    """Other images to compare with, if `path` holds examples of only one concept."""
    match: Names | None = None
    """Columns to match on. People are compared only with others who have the same values."""
    reference: Name | None = None
    """The group that every other group is compared with. By default, each is compared with the
    rest."""
    limit: PositiveInt | None = None
    """The approximate number of photos to sample, for a quicker audit."""
    representative: bool = False
    """Declares that a shipped pack resembles the model's inputs, when there are no evaluation
    images to measure this with."""
    within: Annotated[Literal["data", False], LowerCase] | None = None
    """With "data", the attribute is changed in the evaluation examples themselves. By default that
    is done if a shipped pack proves unlike them. Use false to prevent it."""

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if self.path and self.source:
            raise ValueError("give path for your own pack, or source for a shipped one, not both.")
        if self.term and (self.text or not self.path):
            raise ValueError(
                "term names a column of your own pack, so it needs a path and no text."
            )
        if not self.path and (self.against or self.column):
            raise ValueError("against and column describe your own pack, so they need a path.")
        return self
