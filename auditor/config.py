"""An audit's settings: the TOML file, as typed and checked objects."""

import datetime
import hashlib
import json
import os
import tomllib
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    SerializationInfo,
    ValidationError,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from auditor.errors import InputError, nearest
from auditor.text import fold, read_text, tidy

Task = Literal["multiclass", "binary", "multilabel", "regression"]
Correction = Literal["max-t", "holm", "bonferroni", "fdr_bh", "fdr_by"]

Paper = Literal["A4", "Letter"]
AttributionMethod = Literal[
    "gradient",
    "smoothgrad",
    "integrated_gradients",
    "cam",
    "grad_cam",
    "occlusion",
    "prediction_difference",
    "lime",
    "shapley",
    "meaningful_perturbation",
    "concept",
]

DEFAULT_TOLERANCE = 0.223  # an odds ratio of 1.25
MAX_PERMUTATIONS = 2_000_000


def _locate(path: Path, info: ValidationInfo) -> Path:
    base = (info.context or {}).get("base", Path())
    return Path(os.path.abspath(base / Path(str(path).replace("\\", "/")).expanduser()))  # noqa: PTH100


def _existing(path: Path, info: ValidationInfo) -> Path:
    path = _locate(path, info)
    if not path.exists():
        lost = next(p for p in (path, *path.parents) if p.parent.exists())
        beside = sorted(p.name for p in lost.parent.glob("[!.]*"))
        hint = f" {nearest(lost.name, beside)}" if beside else ""
        raise ValueError(f"{path} does not exist.{hint}")
    return path


def _shown(path: Path, info: SerializationInfo) -> str:
    """In the record, which travels, a path keeps only the folders that tell it from the others."""
    if info.context is None:
        return str(path)
    others = info.context["paths"]
    others.add(path)
    depth = next(
        n for n in count(1) if all(p == path or p.parts[-n:] != path.parts[-n:] for p in others)
    )
    return "/".join(path.parts[-depth:])


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


ExistingPath = Annotated[Path, AfterValidator(_existing), PlainSerializer(_shown)]
Name = Annotated[str, AfterValidator(tidy), Field(min_length=1)]
Declaration = Annotated[str | None, AfterValidator(lambda text: tidy(text or "") or None)]
Names = Annotated[list[Name], BeforeValidator(_listed)]
Share = Annotated[float, Field(gt=0, lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        validate_assignment=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            for key in data:
                if key not in cls.model_fields:
                    raise ValueError(f'unknown key "{key}". {nearest(key, cls.model_fields)}')
        return data


Side = Annotated[int, Field(ge=1, le=4096)]


class PreprocessConfig(Section):
    size: Side | tuple[Side, Side]
    """The short side, then a centre crop; or [height, width], scaled to cover and cropped."""
    mean: Annotated[list[float], BeforeValidator(_listed)]
    """Per channel, for pixels from 0 to 1. One value makes the input grey."""
    std: Annotated[list[PositiveFloat], BeforeValidator(_listed)]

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
    """How to read the outputs. By default one output is binary, and more are multiclass."""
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
                name = f"{_existing(Path(module), info)}:{function}"
        elif kind == "hf" and _locate(Path(name), info).is_dir():
            name = str(_locate(Path(name), info))
        return f"{kind}:{name}"

    @field_serializer("source")
    def _show_source(self, source: str | None, info: SerializationInfo) -> str | None:
        kind, _, name = (source or "").partition(":")
        return f"{kind}:{_shown(Path(name), info)}" if Path(name).is_absolute() else source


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

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.path and self.source:
            raise ValueError("give path for your own pack, or source for a shipped one, not both.")
        if not self.path and (self.against or self.column):
            raise ValueError("against and column describe your own pack, so they need a path.")
        return self


class TcavConfig(Section):
    targets: Annotated[list[int | str], BeforeValidator(_listed), Field(min_length=1)] | None = None
    """Class names or indices, or "all" to screen each at the output. By default, the likeliest."""
    layers: Names | None = None
    """Hidden layers; "output" is always audited. By default, a few spread over the depth."""
    target_images: int = Field(default=100, ge=2, le=10_000)
    permutations: int = Field(default=9_999, ge=99, le=MAX_PERMUTATIONS)

    @property
    def screen(self) -> bool:
        return [fold(str(target)) for target in self.targets or []] == ["all"]


class AttributionConfig(Section):
    samples: int = Field(default=8, ge=0, le=200)
    """Images shown in the annex. 0 turns attribution off."""
    methods: (
        Annotated[list[AttributionMethod], BeforeValidator(_listed), Field(min_length=1)] | None
    ) = None
    """By default, a few fast ones."""
    baseline: Literal["blur", "black", "mean", "inpainting"] = "blur"
    """What stands in for a missing part of an image."""
    instead_of: int | str | None = None
    """A class. The maps then show why the target and not this one."""
    in_report: bool = False
    """Put the samples, which show faces, in the report too."""

    @property
    def concept_maps(self) -> bool:
        return self.samples > 0 and "concept" in (self.methods or ["concept"])


class LimitConfig(Section):
    """Replaces the metric's default limit. With neither bound, the metric only describes."""

    metric: Name
    attribute: Name | None = None
    """One of data.groups. By default, all of them."""
    min_ratio: float | None = Field(default=None, gt=0, le=1)
    max_gap: float | None = Field(default=None, ge=0)


class PolicyConfig(Section):
    alpha: float = Field(default=0.05, ge=1e-4, lt=0.5)
    tolerance: PositiveFloat | None = None
    """The largest acceptable effect. By default 0.223 in log-odds; a regression needs its own."""
    correction: Correction = "max-t"
    favourable: int | str | None = None
    """The class that people want, for outcome metrics."""
    threshold: float | None = None
    """The lowest probability of that class which selects. By default 0.5, or the top class."""
    min_accuracy: Share | None = None
    limits: list[LimitConfig] = []
    rationale: Declaration = None
    """Why these limits suit the intended use."""
    owner: Declaration = None
    date: datetime.date | None = None
    """When the limits were fixed."""


class ReportConfig(Section):
    paper: Annotated[Paper, BeforeValidator(lambda name: str(name).capitalize())] = "A4"
    logo: ExistingPath | None = None
    """A PNG or JPEG for page one."""
    templates: ExistingPath | None = None
    """A folder whose files take the place of the templates of the same name."""


class RunConfig(Section):
    seed: int = Field(default=0, ge=0, lt=2**63)
    device: str = "auto"
    batch_size: PositiveInt | None = None
    cache: Annotated[Path, AfterValidator(_locate)] | bool = True
    """A folder; true for the user's cache folder, or false for none."""
    cache_gb: PositiveFloat = 5

    @field_serializer("cache")
    def _show_cache(self, cache: Path | bool, info: SerializationInfo) -> str | bool:
        return cache if isinstance(cache, bool) else _shown(cache, info)


class AuditConfig(Section):
    model: ModelConfig = Field(default_factory=ModelConfig)
    data: DataConfig | None = None
    packs: list[PackConfig] = []
    tcav: TcavConfig = Field(default_factory=TcavConfig)
    attribution: AttributionConfig = Field(default_factory=AttributionConfig)
    policy: PolicyConfig = Field(default_factory=PolicyConfig)
    report: ReportConfig = Field(default_factory=ReportConfig)
    run: RunConfig = Field(default_factory=RunConfig)

    @field_validator("packs")
    @classmethod
    def _distinct(cls, packs: list[PackConfig]) -> list[PackConfig]:
        names = [fold(pack.name) for pack in packs]
        for pack in packs:
            if names.count(fold(pack.name)) > 1:
                raise ValueError(f'two packs are named "{pack.name}".')
        return packs

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a TOML file. Its paths are relative to the file."""
        return cls.parse(read_toml(Path(path)), base=Path(path).parent, origin=str(path))

    @classmethod
    def parse(cls, data: Mapping[str, Any], base: Path = Path(), origin: str = "settings") -> Self:
        try:
            return cls.model_validate(data, context={"base": base})
        except ValidationError as error:
            raise InputError(f"Bad {origin}:\n{describe(error)}") from None

    def check_complete(self) -> None:
        if not self.packs and not (self.data and self.data.groups):
            raise InputError(
                "There is nothing to audit. Name a pack (--pack gender, or [[packs]] in the "
                "config), or give evaluation images with groups under [data]."
            )

    def recorded(self, live: bool = False) -> dict[str, Any]:
        """The settings that differ from the defaults. `live` is for a model passed from Python."""
        context: dict[str, set[Path]] = {"paths": set()}
        for _ in range(2):  # the first dump collects the paths
            fields = self.model_dump(
                mode="json", context=context, exclude_defaults=True, exclude_none=True
            )
        if live:
            fields.get("model", {}).pop("source", None)
        return {name: section for name, section in fields.items() if section}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. `auditor init` writes a config."
        ) from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text goes in straight quotes, "
            "spaces are plain ones, decimals take a point, and paths use / and not \\."
        ) from None


def digest(settings: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


def describe(error: ValidationError) -> str:
    lines = []
    for problem in error.errors()[:8]:
        where = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] not in ("value_error", "missing"):
            message += f", but got {problem['input']!r:.80}"
        lines.append(f"  {where[1:]}: {message}" if where else f"  {message}")
    return "\n".join(lines)
