"""The settings of how an audit is run, and of how its reports look."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    SerializationInfo,
    field_serializer,
)

from auditor.config.base import ExistingPath, Section, absolute_path, serialise_path

Paper = Literal["A4", "Letter"]
Precision = Literal["float32", "tf32", "bfloat16"]


class ReportConfig(Section):
    """How the reports look."""

    paper: Annotated[Paper, BeforeValidator(lambda name: str(name).capitalize())] = "A4"
    """The paper size of the PDF."""
    logo: ExistingPath | None = None
    """A PNG or JPEG file to print on the first page."""
    templates: ExistingPath | None = None
    """A folder of templates, each of which replaces the built-in one of the same name."""


class RunConfig(Section):
    """The seed, the device and the cache."""

    seed: int = Field(default=0, ge=0, lt=2**63)
    """The seed for all random sampling."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps. auto tries CUDA, then MPS, then the CPU."""
    precision: Annotated[Precision, BeforeValidator(lambda name: str(name).lower())] = "float32"
    """The arithmetic in which a PyTorch model runs. Set the one in which it is served."""
    batch_size: PositiveInt | None = None
    """The number of images in a batch, which is halved whenever memory runs out. The default
    depends on the device."""
    cache: Annotated[Path, AfterValidator(absolute_path)] | bool = True
    """The cache folder. Use true for the user's cache folder, or false for no cache."""
    cache_gb: PositiveFloat = 5
    """The cache's size limit in GB."""

    @field_serializer("cache")
    def _serialise_cache(self, cache: Path | bool, info: SerializationInfo) -> str | bool:
        return cache if isinstance(cache, bool) else serialise_path(cache, info)
