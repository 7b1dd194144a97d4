"""An audit's settings: the TOML file, as typed and checked objects."""

import hashlib
import json
import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    SerializationInfo,
    ValidationError,
    field_serializer,
    field_validator,
)

from auditor.config.base import ExistingPath, Section, locate, shown
from auditor.config.explain import ExplainConfig
from auditor.config.inputs import (
    DataConfig,
    ImagesConfig,
    ModelConfig,
    PackConfig,
    PreprocessConfig,
    TaskName,
)
from auditor.config.methods import (
    MAX_PERMUTATIONS,
    AttributionConfig,
    AttributionMethod,
    TcavConfig,
)
from auditor.config.policy import (
    DEFAULT_LIMITS,
    DEFAULT_TOLERANCE,
    Correction,
    LimitConfig,
    PolicyConfig,
    WaivedMeasure,
)
from auditor.errors import InputError
from auditor.text import name_key, read_text

__all__ = [
    "DEFAULT_LIMITS",
    "DEFAULT_TOLERANCE",
    "MAX_PERMUTATIONS",
    "AttributionConfig",
    "AttributionMethod",
    "AuditConfig",
    "Correction",
    "DataConfig",
    "ExplainConfig",
    "ImagesConfig",
    "LimitConfig",
    "Location",
    "ModelConfig",
    "PackConfig",
    "Paper",
    "PolicyConfig",
    "PreprocessConfig",
    "ReportConfig",
    "RunConfig",
    "Settings",
    "TaskName",
    "TcavConfig",
    "WaivedMeasure",
    "check_series",
    "describe",
    "digest",
    "read_toml",
]

Location = str | os.PathLike[str]
Paper = Literal["A4", "Letter"]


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
    cache: Annotated[Path, AfterValidator(locate)] | bool = True
    """A folder; true for the user's cache folder, or false for none."""
    cache_gb: PositiveFloat = 5

    @field_serializer("cache")
    def _show_cache(self, cache: Path | bool, info: SerializationInfo) -> str | bool:
        return cache if isinstance(cache, bool) else shown(cache, info)


class AuditConfig(Section):
    model: ModelConfig = Field(default_factory=ModelConfig)
    data: DataConfig | None = None
    packs: list[PackConfig] = []
    tcav: TcavConfig = Field(default_factory=TcavConfig)
    attribution: AttributionConfig = Field(default_factory=AttributionConfig)
    policy: PolicyConfig = Field(default_factory=PolicyConfig)
    report: ReportConfig = Field(default_factory=ReportConfig)
    run: RunConfig = Field(default_factory=RunConfig)
    explain: ExplainConfig = Field(default_factory=ExplainConfig)

    @field_validator("packs")
    @classmethod
    def _distinct(cls, packs: list[PackConfig]) -> list[PackConfig]:
        names = [name_key(pack.name) for pack in packs]
        for pack in packs:
            if names.count(name_key(pack.name)) > 1:
                raise ValueError(f'two packs are named "{pack.name}".')
        return packs

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a TOML file. Its paths are relative to the file."""
        return cls.parse(read_toml(Path(path)), base=Path(path).parent, origin=str(path))

    @classmethod
    def of(cls, config: "Settings") -> "AuditConfig":
        """From a config, a dict with the keys of one, or the path of a TOML file."""
        if isinstance(config, Mapping):
            return cls.parse(config)
        return config if isinstance(config, AuditConfig) else cls.load(config)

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
                mode="json",
                context=context,
                exclude={"explain"},
                exclude_defaults=True,
                exclude_none=True,
            )
        if live:
            fields.get("model", {}).pop("source", None)
        return {name: section for name, section in fields.items() if section}


Settings = AuditConfig | Mapping[str, Any] | Location


def check_series(configs: Sequence[AuditConfig]) -> None:
    """Raise InputError unless each config is complete and all can share one loaded model."""
    model, run = configs[0].model, configs[0].run
    for config in configs:
        config.check_complete()
        if dict(config.model) != dict(model) or dict(config.run) | {"seed": run.seed} != dict(run):
            raise InputError("Audits in one call must share [model], and [run] but for its seed.")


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
        keys = (p for p in problem["loc"] if "[" not in str(p))  # without the types of a union
        where = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in keys)
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] not in ("value_error", "missing"):
            message += f", but got {problem['input']!r:.80}"
        lines.append(f"  {where[1:]}: {message}" if where else f"  {message}")
    return "\n".join(dict.fromkeys(lines))
