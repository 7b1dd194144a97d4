"""The settings that say what to audit: the model, the packs and the evaluation images."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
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
    Name,
    Names,
    Section,
    existing,
    listed,
    locate,
    shown,
)

Task = Literal["multiclass", "binary", "multilabel", "regression"]
Side = Annotated[int, Field(ge=1, le=4096)]


class PreprocessConfig(Section):
    size: Side | tuple[Side, Side]
    """The short side, then a centre crop; or [height, width], scaled to cover and cropped."""
    mean: Annotated[list[float], BeforeValidator(listed)]
    """Per channel, for pixels from 0 to 1. One value makes the input grey."""
    std: Annotated[list[PositiveFloat], BeforeValidator(listed)]
    fit: Literal["crop", "stretch", "pad"] | None = None
    """How a photo of another shape is brought to `size`. By default a crop, as a guess."""

    @model_validator(mode="after")
    def _channels(self) -> Self:
        if len(self.mean) not in (1, 3) or len(self.std) != len(self.mean):
            raise ValueError("mean and std take three values each, or one each for grey input.")
        if max(self.mean + self.std) > 2:
            raise ValueError("mean and std apply to pixels from 0 to 1. Divide yours by 255.")
        return self


class ModelConfig(Section):
    source: str | None = None
    """timm:NAME, torchvision:NAME, hf:NAME-OR-FOLDER or python:FILE:FUNCTION."""
    weights: ExistingPath | None = None
    weights_key: str | None = None
    """The entry to load, where a checkpoint holds several sets of weights."""
    classes: Names | None = None
    prompts: Names | None = None
    """One text a class, for a CLIP-style model."""
    task: Task | None = None
    """How to read the outputs. One is binary. More are guessed to be multiclass, which cannot
    clear."""
    output: int | str | None = None
    """The key or position of the scores, where the model returns several tensors."""
    preprocess: PreprocessConfig | None = None
    name: Declaration = None
    """What the report calls it. By default, its source."""
    intended_use: Declaration = None

    @field_validator("source")
    @classmethod
    def _source(cls, source: str | None, info: ValidationInfo) -> str | None:
        if source is None:
            return None
        kind, _, name = (part.strip() for part in source.partition(":"))
        if kind not in ("timm", "torchvision", "hf", "python") or not name:
            raise ValueError(
                f'"{source}" is not one of timm:NAME, torchvision:NAME, hf:NAME-OR-FOLDER '
                "and python:FILE:FUNCTION."
            )
        if kind == "python":
            module, _, function = name.rpartition(":")
            if not module:
                raise ValueError(f'name the function that builds the model: "{source}:build".')
            if module.endswith(".py"):
                name = f"{existing(Path(module), info)}:{function}"
        elif kind == "hf" and locate(Path(name), info).is_dir():
            name = str(locate(Path(name), info))
        return f"{kind}:{name}"

    @field_serializer("source")
    def _show_source(self, source: str | None, info: SerializationInfo) -> str | None:
        kind, _, name = (source or "").partition(":")
        return f"{kind}:{shown(Path(name), info)}" if Path(name).is_absolute() else source


class ImagesConfig(Section):
    """What packs and evaluation data share."""

    images: ExistingPath | None = None
    """The folder that a table's file names start from. By default, the table's own."""
    file: Name | None = None
    """The column of file names, where it is not called file, path, image or the like."""
    subject: Name | Literal[False] | None = None
    """The column that names the person. By default one such as person_id; false for none."""
    labelled_by: Declaration = None
    """Who made the labels, and how. Printed in the report."""


class DataConfig(ImagesConfig):
    path: ExistingPath
    label: Name | None = None
    """The column of true classes. By default "label", where there is one."""
    groups: Names = []
    """Columns for outcome metrics."""
    period: Declaration = None
    """When the images were taken or collected."""
    origin: Declaration = None
    """Where they come from."""


class PackConfig(ImagesConfig):
    name: Name
    path: ExistingPath | None = None
    """A table or a folder. Without it, the shipped pack of this name."""
    source: ExistingPath | None = None
    """A local copy of a shipped pack's data set."""
    column: Names = []
    """The column of groups, by default the pack's name. Several are crossed."""
    groups: dict[Name, Names] = {}
    """Values merged into groups. Values that are not listed are left out."""
    against: ExistingPath | None = None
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
