"""The `AuditConfig` type, which holds every section of the settings."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import (
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
)

from auditor.config.base import Section
from auditor.config.documents import describe_errors, read_toml
from auditor.config.explain import ExplainConfig
from auditor.config.fix import FixConfig
from auditor.config.inputs import (
    PREDICTIONS,
    DataConfig,
    ModelConfig,
    PackConfig,
)
from auditor.config.methods import (
    AttributionConfig,
    TcavConfig,
)
from auditor.config.policy import (
    PolicyConfig,
)
from auditor.config.run import ReportConfig, RunConfig
from auditor.errors import InputError
from auditor.text import name_key

Location = str | os.PathLike[str]


def _keep_summary(schema: dict[str, Any]) -> None:
    """Leave the rest of the docstring, which is about Python, out of the JSON Schema."""
    schema["description"] = schema.get("description", "").partition("\n\n")[0]


class AuditConfig(Section):
    """The settings of an audit, with one attribute for each section of the TOML file.

    Build one with `load` or `parse`, which report mistakes as an `InputError`. Assignments to its
    fields are checked too.

    Parameters
    ----------
    model
        The model, and how its inputs are prepared.
    data
        The evaluation images, if there are any.
    packs
        The concept packs to test.
    tcav, attribution
        The settings of the concept tests and of the attribution maps.
    policy
        The limits that the model is held to.
    report, run
        The look of the reports; and the seed, device and cache.
    explain, fix
        The settings of `auditor explain` and `auditor fix`, which an audit ignores.

    Examples
    --------
    >>> config = auditor.AuditConfig.load("audit.toml")
    >>> config.run.seed = 7
    >>> config.run.seed
    7
    """

    model_config = ConfigDict(json_schema_extra=_keep_summary)

    model: ModelConfig = Field(default_factory=ModelConfig)
    data: DataConfig | None = None
    packs: list[PackConfig] = []
    tcav: TcavConfig = Field(default_factory=TcavConfig)
    attribution: AttributionConfig = Field(default_factory=AttributionConfig)
    policy: PolicyConfig = Field(default_factory=PolicyConfig)
    report: ReportConfig = Field(default_factory=ReportConfig)
    run: RunConfig = Field(default_factory=RunConfig)
    explain: ExplainConfig = Field(default_factory=ExplainConfig)
    fix: FixConfig = Field(default_factory=FixConfig)

    @field_validator("packs")
    @classmethod
    def _check_distinct_names(cls, packs: list[PackConfig]) -> list[PackConfig]:
        names = [name_key(pack.name) for pack in packs]
        for pack in packs:
            if names.count(name_key(pack.name)) > 1:
                raise ValueError(f'two packs are named "{pack.name}".')
        return packs

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a config from a TOML file.

        Parameters
        ----------
        path
            The file. Relative paths in it start from its folder.

        Returns
        -------
        AuditConfig
            The checked settings. An unreadable file or a bad setting raises `InputError`.

        Examples
        --------
        >>> config = auditor.AuditConfig.load("audit.toml")
        >>> [pack.name for pack in config.packs]
        ['tone']
        """
        return cls.parse(read_toml(Path(path)), base=Path(path).parent, origin=str(path))

    @classmethod
    def of(cls, config: "Settings") -> "AuditConfig":
        """Return a config, given a config, a dict with its keys or the path of a TOML file."""
        if isinstance(config, Mapping):
            return cls.parse(config)
        return config if isinstance(config, AuditConfig) else cls.load(config)

    @classmethod
    def parse(cls, data: Mapping[str, Any], base: Path = Path(), origin: str = "settings") -> Self:
        """Build a config from a dict with the keys of the TOML file.

        Parameters
        ----------
        data
            The settings. A DataFrame or a torch Dataset may replace the path of a table.
        base
            The folder that relative paths start from. By default, the working directory.
        origin
            What error messages call the settings, such as the name of their file.

        Returns
        -------
        AuditConfig
            The checked settings. An unknown key or a bad value raises `InputError`.

        Examples
        --------
        >>> config = auditor.AuditConfig.parse({"packs": [{"name": "gender"}]})
        >>> config.packs[0].name, config.policy.alpha
        ('gender', 0.05)
        """
        try:
            return cls.model_validate(data, context={"base": base})
        except ValidationError as error:
            raise InputError(f"Bad {origin}:\n{describe_errors(error)}") from None

    def check_complete(self) -> None:
        """Raise InputError if the config names nothing to audit."""
        if self.model.source == PREDICTIONS:
            self._check_predictions()
        if not self.packs and not (self.data and self.data.groups):
            raise InputError(
                "There is nothing to audit. Name a pack (--pack gender, or [[packs]] in the "
                "config), or give evaluation images with groups under [data]."
            )
        self.check_within()

    def _check_predictions(self) -> None:
        """Raise InputError for what a table of predictions lacks, or for what it would ignore."""
        if not (self.data and self.data.groups):
            raise InputError(
                "Name the table of predictions and its columns of groups: --predictions FILE "
                "--group COLUMN, or path and groups under [data]."
            )
        if not (self.data.decision or self.data.score):
            raise InputError(
                "Name the column that holds the model's results: --decision or --score, or "
                "decision or score under [data]."
            )
        ignored = [
            *(f"model.{key}" for key in self.model.model_dump(exclude_defaults=True)),
            *(["packs"] if self.packs else []),
        ]
        kept = ("source", "input", "classes", "task", "distance", "name", "intended_use")
        if key := next((k for k in ignored if k.removeprefix("model.") not in kept), None):
            raise InputError(f"A table of predictions has no model to run. Remove {key}.")

    def check_not_verification(self) -> None:
        """Raise InputError for a setting that only verification would obey."""
        given = {
            "model.distance": self.model.distance,
            "model.dimensions": self.model.dimensions,
            "policy.fmr": self.policy.fmr,
            "policy.max_error_multiple": self.policy.max_error_multiple,
            "data.pairs": self.data and self.data.pairs,
            "data.match": self.data and self.data.match,
        }
        if key := next((key for key, value in given.items() if value), None):
            raise InputError(f'{key} applies only with model.task = "verification".')

    def check_within(self) -> None:
        """Raise InputError if a pack is to be tested within evaluation data that are not given."""
        for pack in self.packs:
            if pack.within and not self.data:
                raise InputError(
                    f'Pack "{pack.name}" has within = "data", and there is no [data]. Give the '
                    "evaluation examples as path under [data]. They need no labels."
                )

    def recorded(self, live: bool = False) -> dict[str, Any]:
        """Return the settings that differ from the defaults, as the record stores them.

        `live` says that the model was passed from Python, so `model.source` was not used.
        """
        context: dict[str, set[Path]] = {"paths": set()}
        for _ in range(2):  # the first dump only collects the paths, for `serialise_path`
            fields = self.model_dump(
                mode="json",
                context=context,
                exclude={"explain", "fix"},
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
        same_run = dict(config.run) | {"seed": run.seed} == dict(run)
        if dict(config.model) != dict(model) or not same_run:
            raise InputError("Audits in one call must share [model], and [run] but for its seed.")
