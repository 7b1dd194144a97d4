"""The options that commands share. Command-line options override the config file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from auditor.errors import InputError

if TYPE_CHECKING:
    from auditor.config import AuditConfig

Config = Annotated[Path | None, Argument(help="A TOML config file. `auditor init` writes one.")]
Model = Annotated[
    str | None,
    Option(
        help="The model: timm:NAME, torchvision:NAME, hf:NAME, onnx:FILE or python:FILE:FUNCTION."
    ),
]
Weights = Annotated[Path | None, Option(help="A checkpoint to load into the model.")]
Packs = Annotated[
    list[str] | None,
    Option(
        help="The name of a shipped pack or of one in the config, or NAME=PATH for a table or "
        "folder of your own. Can be repeated."
    ),
]
Source = Annotated[Path | None, Option(help="A local copy of the shipped packs' data set.")]
Templates = Annotated[
    Path | None, Option(help="A folder of templates that replace the built-in ones.")
]
Device = Annotated[str | None, Option(help="The device: auto, cpu, cuda, cuda:N or mps.")]
NoCache = Annotated[bool, Option("--no-cache", help="Neither read nor write the cache.")]
Limit = Annotated[
    int | None, Option(help="Sample about this many photos from each pack, for a quicker result.")
]


def build_config(
    path: Path | None,
    overrides: dict[str, Any],
    packs: list[str] | None = None,
    source: Path | None = None,
    limit: int | None = None,
) -> "AuditConfig":
    """Return the config in the file at `path`, if any, with command-line options applied.

    `overrides` maps "section.key" to a value, or to None if the option was not given.
    """
    from auditor.config import AuditConfig

    data = _read_config(path, overrides) if path else {}
    for name, value in overrides.items():
        if value is not None:
            *sections, key = name.split(".")
            table = data
            for section in sections:
                table = table.setdefault(section, {})
            table[key] = value
    _apply_pack_options(data, packs, source, limit)
    return AuditConfig.parse(data)


def require_model(config: "AuditConfig") -> "AuditConfig":
    """Return `config`, or raise InputError if it names no model, without waiting for torch."""
    if config.model.source is None:
        raise InputError("No model is named. Give --model, or a config with source under [model].")
    return config


def _read_config(path: Path, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the settings in a config file, checked and with absolute paths."""
    from auditor.config import AuditConfig, read_toml

    data = read_toml(path)
    # A file that an option replaces may no longer exist, so replace it before the check.
    for name, value in overrides.items():
        section, _, key = name.partition(".")
        if isinstance(value, Path) and isinstance(data.get(section), dict):
            data[section][key] = str(value.absolute())
    return AuditConfig.parse(data, path.parent, str(path)).model_dump(exclude_unset=True)


def _apply_pack_options(
    data: dict[str, Any], packs: list[str] | None, source: Path | None, limit: int | None
) -> None:
    """Apply --pack, --source and --limit to `data`, in place."""
    from auditor.text import name_key

    if packs:
        # Naming a pack that the file defines selects it, and must not swap in the shipped one.
        defined = {name_key(pack["name"]): pack for pack in data.get("packs", [])}
        data["packs"] = [defined.get(name_key(text)) or _parse_pack(text) for text in packs]
    if source:
        shipped = [pack for pack in data.get("packs", []) if not pack.get("path")]
        if not shipped:
            raise InputError("--source is for the shipped packs, and none is in use.")
        for pack in shipped:
            pack["source"] = source
    if limit is not None:
        for pack in data.get("packs", []):
            pack["limit"] = limit


def _parse_pack(text: str) -> dict[str, str]:
    """Return the settings for a --pack value, which is NAME, PATH or NAME=PATH."""
    name, _, path = text.partition("=")
    if not path and ("/" in text or "\\" in text or Path(text).suffix):
        name, path = Path(text).stem, text
    return {"name": name, "path": path} if path else {"name": name}
